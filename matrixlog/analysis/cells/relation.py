"""Which cells of one array need which cells of another, listed at a bounded cost."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from matrixlog.analysis.graph import Graph, TooManyPairs
from matrixlog.analysis.walk import Longs
from matrixlog.model.recording import INDEXED_OPS

_LEAST_STEPS = 2_000_000
"""The walk that any trace may take for one map: a fraction of a second."""
_STEPS_PER_NODE = 4
"""The walk that a large trace may take: about as long as recording it took."""
_NO_LIMIT = 2**62
_SAMPLE_RUNS = (16, 4, 2, 1)
"""The lengths of run to sample with, in turn. Fewer than two neighbours show no stride."""


@dataclass(frozen=True, eq=False)
class Relation:
    """For some cells of the array `of`, the cells of `source` that each depends on, as flat
    indices.
    """

    of: str
    source: str
    of_shape: tuple[int, ...]
    source_shape: tuple[int, ...]
    cells: Longs
    """Ascending."""
    starts: Longs
    """Cell `cells[i]` needs `needed[starts[i] : starts[i + 1]]`, ascending."""
    needed: Longs

    @property
    def counts(self) -> Longs:
        """How many source cells each of `cells` needs."""
        return np.diff(self.starts)

    def needs(self, cell: int) -> Longs:
        """The source cells that `cell` needs. It must be one of `cells`."""
        row = int(np.searchsorted(self.cells, cell))
        return self.needed[self.starts[row] : self.starts[row + 1]]

    def __iter__(self) -> Iterator[tuple[int, Longs]]:
        """Each cell that needs anything, with what it needs."""
        return ((cell, self.needs(cell)) for cell in self.cells[self.counts > 0].tolist())


def is_steered_by_data(graph: Graph) -> bool:
    """Whether any index or branch depends on the data, so that other inputs may differ."""
    recording = graph.recording
    indices = recording.right[recording.nodes_with(INDEXED_OPS)]
    return bool(graph.from_data[recording.control].any() or graph.from_data[indices].any())


def relation(graph: Graph, of: str, source: str, cells: Longs, limit: int = _NO_LIMIT) -> Relation:
    """The relation for `cells`, which ascend. Raises `TooManyPairs` past `limit` steps."""
    owners, needed = graph.pairs(of, source, cells, limit=limit)
    starts = np.append(np.searchsorted(owners, cells), len(owners))
    shapes = graph.array(of).shape, graph.array(source).shape
    return Relation(of, source, *shapes, cells, starts, needed)


def in_batches(graph: Graph, of: str, source: str, cells: Longs) -> Iterator[Relation]:
    """The whole relation in parts, each small enough to hold even if every cell needs all."""
    size = max(1, _LEAST_STEPS // max(1, math.prod(graph.array(source).shape)))
    for first in range(0, len(cells), size):
        yield relation(graph, of, source, cells[first : first + size])


def affordable(graph: Graph, of: str, source: str, cells: Longs) -> Relation:
    """The relation for `cells` if that takes time in proportion to the trace; else for a sample.

    A prefix sum's relation is quadratic. The sample keeps runs of neighbours at the start, the
    middle and the end of each axis, which is where patterns differ.
    """
    if len(cells) <= 1:
        return relation(graph, of, source, cells)
    budget = max(_LEAST_STEPS, _STEPS_PER_NODE * len(graph.recording))
    shape = graph.array(of).shape
    for run in (None, *_SAMPLE_RUNS):
        sample = cells if run is None else _sample(cells, shape, run)
        if not len(sample):
            break
        middle = sample[len(sample) // 2 :][:1]
        try:
            # One cell tells quickly whether many are out of reach.
            relation(graph, of, source, middle, max(1000, 2 * budget // len(sample)))
            return relation(graph, of, source, sample, budget)
        except TooManyPairs:
            continue
    return relation(graph, of, source, cells[len(cells) // 2 :][:1])


def _sample(cells: Longs, shape: tuple[int, ...], run: int) -> Longs:
    """The cells whose index along every axis is among the first, middle or last `run` in use."""
    keep = np.ones(len(cells), bool)
    for axis in np.unravel_index(cells, shape):
        used = np.unique(axis)
        middle = max(0, (len(used) - run) // 2)
        keep &= np.isin(axis, [used[:run], used[middle:][:run], used[-run:]])
    return cells[keep]
