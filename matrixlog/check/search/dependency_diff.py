"""Compares the inputs that can reach each output cell on the GPU with those it needs on the CPU."""

import math
from collections.abc import Iterator

import numpy as np

from matrixlog.analysis.cells.needs import gather_in_blocks, members
from matrixlog.analysis.graph import Graph
from matrixlog.check.search.trials import Trials
from matrixlog.check.search.variation import Picks
from matrixlog.model.recording import Ints, Mask

_WIDTH = 8191
"""The most bits in a set, which keeps one to 1 kB. A prime, so that no row length lines up."""


class Suspicions:
    """For each flat cell of each output, the input cells that are behind it on one side only.

    Input cells are numbered through all inputs, and a set of them is an integer with a bit for each
    number modulo `_WIDTH`. The two sides are compared `_WIDTH` inputs at a time, so cells that
    share a bit never hide each other. For an output that is not in `followed`, the GPU's
    dependencies are unknown and every input is suspect.
    """

    def __init__(self, trials: Trials) -> None:
        reference, logged, arrays = trials.first.reference, trials.logged, trials.first.arrays
        self._numbers: dict[str, range] = {}
        total = 0
        for name in reference.graph.inputs():
            size = math.prod(reference.graph.array(name).shape)
            self._numbers[name], total = range(total, total + size), total + size
        self._blocks, self._all = -(-total // _WIDTH), (1 << min(total, _WIDTH)) - 1
        self._varying = list(trials.variation.arrays)

        names = [name for name in reference.outputs if name in arrays and not arrays[name].misfit]
        self.followed = [name for name in names if logged.follows(name, arrays[name].wrong.shape)]
        self.cpu = {name: [0] * arrays[name].wrong.size for name in names}
        """The inputs that each cell needs."""
        self._missing: dict[str, dict[int, int]] = {name: {} for name in self.followed}
        self._extra: dict[str, dict[int, int]] = {name: {} for name in self.followed}
        self._is_missing, self._is_extra = np.zeros((2, self._blocks * _WIDTH), bool)

        cpu = self._sets(reference.graph, {name: reference.nodes(name) for name in names})
        graph = logged.graph
        gpu = graph and self._sets(graph, {name: graph.final_nodes(name) for name in self.followed})
        for block, needed in enumerate(cpu):
            reached = next(gpu) if gpu else {}
            for name, sets in needed.items():
                known = self.cpu[name]
                for cell, bits in sets.items():
                    known[cell] = known[cell] | bits if known[cell] else bits
                if name in reached:
                    self._note(sets, reached[name], self._missing[name], self._is_missing, block)
                    self._note(reached[name], sets, self._extra[name], self._is_extra, block)

    def _sets(self, graph: Graph, outputs: dict[str, Ints]) -> Iterator[dict[str, dict[int, int]]]:
        """For each block of inputs, the sets that are not empty, by output and flat cell."""
        recording = graph.recording
        nodes = np.flatnonzero(recording.nodes_with(["input"]))
        sources, numbers = [nodes[:0]], [nodes[:0]]
        for name, own in self._numbers.items():
            if name in recording.arrays and math.prod(graph.array(name).shape) == len(own):
                cells = graph.positions(name)[recording.address[nodes]]
                sources.append(nodes[cells >= 0])
                numbers.append(own.start + cells[cells >= 0].astype(np.intp))
        wanted = np.concatenate([np.zeros(0, np.int32), *(x.ravel() for x in outputs.values())])
        owners = [name for name, finals in outputs.items() for _ in range(finals.size)]
        flat = [at // x.shape[-1] for x in outputs.values() for at in range(x.size)]
        seeds = np.concatenate(sources), np.concatenate(numbers)
        for found in gather_in_blocks(recording, *seeds, wanted, _WIDTH, self._blocks):
            sets: dict[str, dict[int, int]] = {name: {} for name in outputs}
            for place, bits in found.items():
                own_sets, cell = sets[owners[place]], flat[place]
                own_sets[cell] = own_sets[cell] | bits if cell in own_sets else bits
            yield sets

    @staticmethod
    def _note(
        ours: dict[int, int], theirs: dict[int, int], odd: dict[int, int], marks: Mask, block: int
    ) -> None:
        """Add what only `ours` has to each output cell in `odd`, and mark those inputs."""
        union = 0
        for cell, bits in ours.items():
            if bits != (other := theirs.get(cell, 0)) and (only := bits & ~other):
                odd[cell] = odd.get(cell, 0) | only
                union |= only
        marks[block * _WIDTH + members(union)] = True

    def missing(self, name: str, cell: int) -> int:
        """The inputs that an output cell needs on the CPU and that never reach it on the GPU."""
        return self._missing[name].get(cell, 0) if name in self._missing else self.cpu[name][cell]

    def extra(self, name: str, cell: int) -> int:
        """The inputs that can reach an output cell on the GPU, and that the CPU does not need."""
        if name in self._extra:
            return self._extra[name].get(cell, 0)
        return self._all & ~self.cpu[name][cell]

    def differing(self, name: str) -> list[int]:
        """The flat cells of a followed output that have a missing or an extra input."""
        return sorted(self._missing[name].keys() | self._extra[name].keys())

    def of_input(self, name: str) -> tuple[Mask, Mask]:
        """For each flat cell of an input: whether some output misses it, and has it as extra."""
        own = self._numbers[name]
        return self._is_missing[own.start : own.stop], self._is_extra[own.start : own.stop]

    def cells(self, bits: int) -> Picks:
        """The input cells of a set."""
        return self._picks(self._spread(bits))

    def suspect_cells(self, bits: int) -> Picks:
        """The input cells of a set of suspects, without those that only share a bit with one."""
        if len(self.followed) < len(self.cpu):
            return self.cells(bits)
        return self._picks(self._spread(bits) & (self._is_missing | self._is_extra))

    def _spread(self, bits: int) -> Mask:
        chosen = np.zeros(_WIDTH, bool)
        chosen[members(bits)] = True
        return np.tile(chosen, self._blocks)

    def _picks(self, chosen: Mask) -> Picks:
        picks = {n: np.flatnonzero(chosen[x.start : x.stop]) for n, x in self._numbers.items()}
        return {name: cells for name, cells in picks.items() if len(cells)}

    def bits(self, picks: Picks) -> int:
        """The set of these input cells."""
        chosen = np.zeros(_WIDTH, bool)
        for name, cells in picks.items():
            chosen[(self._numbers[name].start + cells) % _WIDTH] = True
        return int.from_bytes(np.packbits(chosen, bitorder="little").tobytes(), "little")

    def _changeable(self) -> int:
        return self.bits({name: np.arange(len(self._numbers[name])) for name in self._varying})

    def groups(self, count: int, rng: np.random.Generator) -> list[int]:
        """Divide the suspect inputs into at most `count` sets, each to be changed in a run of its
        own.

        Where possible, no set holds two inputs of one suspect output cell. If both inputs of a
        maximum were raised, either would hide that the kernel ignores the other.
        """
        chosen, guarded, done = [0] * count, [0] * count, ~self._changeable()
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

    def beside(self, rivals: Picks) -> list[Picks]:
        """Cells to try: the suspects of the output cells that need one of `rivals`, less those."""
        suspects, bits = 0, self.bits(rivals)
        for name, sets in self.cpu.items():
            for cell, needed in enumerate(sets):
                if needed & bits:
                    suspects |= self.missing(name, cell)
                    suspects |= self.extra(name, cell) if name in self.followed else 0
        picks = {
            name: others
            for name, cells in self.suspect_cells(suspects).items()
            if name in self._varying and len(others := np.setdiff1d(cells, rivals.get(name, [])))
        }
        if not picks or self.followed:
            return [picks] if picks else []
        # Without a log all cells are suspect, and the ends are the likeliest to be left out.
        return [{name: cells[[end]] for name, cells in picks.items()} for end in (-1, 0)]

    def _suspects(self, rng: np.random.Generator) -> Iterator[tuple[int, int]]:
        """Yield, for each suspect output cell in random order, what it needs and what is suspect.

        Missing inputs come before extra ones. They are the likelier faults, since the log may show
        reads that do not matter but never omits one that does.
        """
        cells = [
            (name, cell)
            for name, sets in self.cpu.items()
            for cell in (self.differing(name) if name in self.followed else range(len(sets)))
        ]
        order = rng.permutation(len(cells)).tolist()
        for suspects in (self.missing, self.extra):
            for at in order:
                name, cell = cells[at]
                yield self.cpu[name][cell], suspects(name, cell)
