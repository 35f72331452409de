"""Compares the inputs that can reach each output cell on the GPU with those it needs on the CPU."""

import functools
import operator
from collections.abc import Iterator

import numpy as np

from matrixlog.analysis.cells.needs import gather, members
from matrixlog.analysis.graph import Graph
from matrixlog.check.search.trials import Trials
from matrixlog.check.search.variation import Picks
from matrixlog.model.recording import Ints

_MOST_BITS = 8191
"""Past this many input cells, several share a bit. A prime, so that no row length lines up."""


class Suspicions:
    """For each flat cell of each output, the set of input cells behind it on either side.

    A set is an integer with a bit for each input cell. Where the GPU side was not followed, `gpu`
    lacks the output and every input is suspect.
    """

    def __init__(self, trials: Trials) -> None:
        reference, logged = trials.first.reference, trials.logged
        self._bits: dict[str, np.ndarray[tuple[int, ...], np.dtype[np.intp]]] = {}
        total = 0
        for name in reference.graph.inputs():
            size = int(np.prod(reference.graph.array(name).shape))
            # An input that cannot be varied gets a single bit.
            varies = name in trials.variation.arrays
            self._bits[name] = (total + np.arange(size) * varies) % _MOST_BITS
            total += size if varies else 1
        self._all = (1 << min(total, _MOST_BITS)) - 1

        arrays = trials.first.arrays
        names = [name for name in reference.outputs if name in arrays and not arrays[name].misfit]
        self.cpu = self._sets(reference.graph, {name: reference.nodes(name) for name in names})
        self.gpu: dict[str, list[int]] = {}
        if graph := logged.graph:
            followed = [name for name in names if logged.follows(name, arrays[name].wrong.shape)]
            self.gpu = self._sets(graph, {name: graph.final_nodes(name) for name in followed})

    def _sets(self, graph: Graph, outputs: dict[str, Ints]) -> dict[str, list[int]]:
        recording = graph.recording
        nodes = np.flatnonzero(recording.nodes_with(["input"]))
        single = [1 << bit for bit in range(self._all.bit_length())]
        seeds: dict[int, int] = {}
        for name, bits in self._bits.items():
            if name in recording.arrays and np.prod(graph.array(name).shape) == len(bits):
                cells = graph.positions(name)[recording.address[nodes]]
                inside = cells >= 0
                for node, bit in zip(
                    nodes[inside].tolist(), bits[cells[inside]].tolist(), strict=True
                ):
                    seeds[node] = seeds[node] | single[bit] if node in seeds else single[bit]
        wanted = np.concatenate([np.zeros(0, np.int32), *(x.ravel() for x in outputs.values())])
        sets = iter(gather(recording, seeds, wanted))
        return {
            name: [
                functools.reduce(operator.or_, [next(sets) for _ in range(finals.shape[-1])])
                for _ in range(finals.size // finals.shape[-1])
            ]
            for name, finals in outputs.items()
        }

    def missing(self, name: str, cell: int) -> int:
        """The inputs that an output cell needs on the CPU and that never reach it on the GPU."""
        needed = self.cpu[name][cell]
        return needed & ~self.gpu[name][cell] if name in self.gpu else needed

    def extra(self, name: str, cell: int) -> int:
        """The inputs that can reach an output cell on the GPU, and that the CPU does not need."""
        return (self.gpu[name][cell] if name in self.gpu else self._all) & ~self.cpu[name][cell]

    def differing(self, name: str) -> list[int]:
        """The flat cells of a followed output whose two sets differ."""
        pairs = enumerate(zip(self.cpu[name], self.gpu[name], strict=True))
        return [cell for cell, (needed, reached) in pairs if needed != reached]

    def cells(self, bits: int) -> Picks:
        """The input cells of a set."""
        chosen = np.zeros(_MOST_BITS, bool)
        chosen[members(bits)] = True
        picks = {name: np.flatnonzero(chosen[own]) for name, own in self._bits.items()}
        return {name: cells for name, cells in picks.items() if len(cells)}

    def bits(self, picks: Picks) -> int:
        """The set of these input cells."""
        chosen = np.zeros(_MOST_BITS, bool)
        for name, cells in picks.items():
            chosen[self._bits[name][cells]] = True
        return int.from_bytes(np.packbits(chosen, bitorder="little").tobytes(), "little")

    def groups(self, count: int, rng: np.random.Generator) -> list[int]:
        """Divide the suspect inputs into at most `count` sets, each to be changed in a run of its
        own.

        Where possible, no set holds two inputs of one suspect output cell. If both inputs of a
        maximum were raised, either would hide that the kernel ignores the other.
        """
        chosen, guarded, done = [0] * count, [0] * count, 0
        for needed, suspects in self._suspects(rng):
            if not (fresh := suspects & ~done):
                continue
            done |= fresh
            for bit in rng.permutation(members(fresh)).tolist():
                free = (
                    g for g in range(count) if not (needed & chosen[g] or guarded[g] >> bit & 1)
                )
                if (group := next(free, None)) is None:
                    group = int(rng.integers(count))
                else:
                    guarded[group] |= needed
                chosen[group] |= 1 << bit
        return [bits for bits in chosen if bits]

    def beside(self, rivals: int) -> list[int]:
        """Sets to try: the suspects of the output cells that need one of `rivals`, less those."""
        suspects = 0
        for name, sets in self.cpu.items():
            for cell, needed in enumerate(sets):
                if needed & rivals:
                    suspects |= self.missing(name, cell)
                    suspects |= self.extra(name, cell) if name in self.gpu else 0
        if not (suspects := suspects & ~rivals):
            return []
        # Without a log all cells are suspect, and the ends are the likeliest to be left out.
        return [suspects] if self.gpu else [1 << suspects.bit_length() - 1, suspects & -suspects]

    def _suspects(self, rng: np.random.Generator) -> Iterator[tuple[int, int]]:
        """Yield, for each suspect output cell in random order, what it needs and what is suspect.

        Missing inputs come before extra ones. They are the likelier faults, since the log may show
        reads that do not matter but never omits one that does.
        """
        cells = [
            (name, cell)
            for name, sets in self.cpu.items()
            for cell in (self.differing(name) if name in self.gpu else range(len(sets)))
        ]
        order = rng.permutation(len(cells)).tolist()
        for suspects in (self.missing, self.extra):
            for at in order:
                name, cell = cells[at]
                yield self.cpu[name][cell], suspects(name, cell)
