"""The states that the reference's arrays and variables passed through, read from its trace."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from matrixlog.check.reference import Reference
from matrixlog.model.recording import Ints, Mask

_MOST_STATES = 512
"""Of one array or variable. Past that, as for an inner loop's sum, no kernel would keep them."""


@dataclass(frozen=True, eq=False)
class Stage:
    """An array or a scalar variable between two passes over it."""

    name: str
    """Empty for an array that was never given to a variable."""
    shape: tuple[int, ...]
    """With a last axis of parts."""
    nodes: Ints
    """What each number held, flat; 0 where it had not been set."""

    @property
    def time(self) -> int:
        return int(self.nodes.max())


class Stages:
    def __init__(self, reference: Reference) -> None:
        self._recording = recording = reference.recording
        self._loop_ends = np.sort(np.concatenate([[0], *(loop.ends for loop in recording.loops)]))
        writes = np.flatnonzero((recording.address >= 0) & ~recording.nodes_with(["merge"]))
        self._writes = writes[np.argsort(recording.address[writes], kind="stable")]
        self._addresses = recording.address[self._writes]
        self._is_given = recording.nodes_with(
            ["input", "outside", "parameter", "empty", "constant"]
        )
        self._arrays = list(self._find_arrays(writes))
        self._by_size: dict[int, list[Stage]] = {}

    def of_size(self, size: int) -> list[Stage]:
        """The stages with this many numbers that hold anything computed, the earliest first."""
        if size not in self._by_size:
            stages = list(self._of_variables()) if size == 1 else []
            for name, addresses in self._arrays:
                if addresses.size == size:
                    stages += self._of_array(name, addresses)
            computed = (each for each in stages if not self._is_given[each.nodes].all())
            self._by_size[size] = sorted(computed, key=lambda each: each.time)
        return self._by_size[size]

    def _find_arrays(self, writes: NDArray[np.intp]) -> Iterator[tuple[str, Ints]]:
        """The name and addresses of each array: those at the end, earlier ones and temporaries."""
        recording, blocks = self._recording, self._recording.blocks
        named = [(each.name, each.addresses) for each in recording.arrays.values()]
        for start, label in zip(blocks.starts.tolist(), blocks.labels.tolist(), strict=True):
            shape = blocks.shapes[label]
            addresses = np.arange(start, start + math.prod(shape), dtype=np.int32)
            named.append((blocks.names[label], addresses.reshape(shape)))
        is_named, seen = np.zeros(len(recording.final), bool), set()
        for name, addresses in named:
            if addresses.size and (key := (name, addresses.tobytes())) not in seen:
                seen.add(key)
                is_named[addresses] = True
                yield name, addresses
        # An operation on whole arrays makes consecutive nodes at consecutive addresses.
        rest = writes[~is_named[recording.address[writes]]]
        columns = np.stack([rest, recording.address[rest], recording.site[rest]])
        starts = np.flatnonzero((np.diff(columns).T != (1, 1, 0)).any(axis=1)) + 1
        for start, end in zip([0, *starts], [*starts, len(rest)], strict=True):
            if end - start > 1:
                yield "", recording.address[rest[start:end], None]

    def _of_array(self, name: str, addresses: Ints) -> Iterator[Stage]:
        flat = addresses.ravel()
        first, end = (np.searchsorted(self._addresses, flat, side) for side in ("left", "right"))
        cells = np.repeat(np.arange(len(flat)), end - first)
        nodes = self._writes[first[cells] + np.arange(len(cells)) - np.searchsorted(cells, cells)]
        order = np.argsort(nodes, kind="stable")
        cells, nodes = cells[order], nodes[order]
        sites = self._recording.site[nodes]
        in_bulk = (np.diff(nodes) == 1) & (np.diff(sites) == 0)
        ends_bulk = np.append(False, in_bulk[:-1])[: len(in_bulk)] & ~in_bulk
        pauses = ends_bulk | (np.diff(self._is_given[nodes]) != 0)
        for state in self._states(len(flat), cells, nodes, pauses):
            yield Stage(name, addresses.shape, state)

    def _of_variables(self) -> Iterator[Stage]:
        recording = self._recording
        sites: dict[tuple[int, str], list[int]] = {}
        for number, site in enumerate(recording.sites):
            if site.variable.isidentifier() and site.op != "gap":
                sites.setdefault((site.scope, site.variable), []).append(number)
        runs_once = np.bincount(recording.site) == 1
        for (_, name), own in sites.items():
            nodes = np.flatnonzero(np.isin(recording.site, own))
            pauses = runs_once[recording.site[nodes[:-1]]]
            for state in self._states(1, np.zeros_like(nodes), nodes, pauses):
                yield Stage(name, (1,), state)

    def _states(
        self, size: int, cells: NDArray[np.intp], nodes: NDArray[np.intp], pauses: Mask
    ) -> list[Ints]:
        """The array's nodes after each pass over it, given its writes in order.

        A pass can end where a loop does, or after a write that `pauses` marks. It does end there if
        it has written half of the cells that the function ever sets, and the next write starts over
        on one of them. So a sum that is still growing is no state.
        """
        if not len(nodes):
            return []
        loops_ended = np.searchsorted(self._loop_ends, nodes, side="right")
        ends = np.flatnonzero(pauses | (np.diff(loops_ended) > 0)) + 1
        enough = max(1, len(np.unique(cells[~self._is_given[nodes]])) / 2)
        state, is_fresh = np.zeros(size, np.int32), np.zeros(size, bool)
        states: list[Ints] = []
        for start, end in zip([0, *ends], [*ends, len(nodes)], strict=True):
            state[cells[start:end]], is_fresh[cells[start:end]] = nodes[start:end], True
            if end == len(nodes) or (is_fresh[cells[end]] and is_fresh.sum() >= enough):
                states.append(state.copy())
                is_fresh[:] = False
                if len(states) > _MOST_STATES:
                    return []
        return states
