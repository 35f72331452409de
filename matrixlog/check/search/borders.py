"""Moves inputs exactly onto the borders of the reference's comparisons.

Random floats are never equal to a threshold or to each other, so they cannot tell `>` from `>=`, or
the first of two equal maxima from the last. For each comparison in the code, a few of its
executions are turned into exact ties, and both sides run on that input.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from matrixlog.check.cells import cell_at, parts_of
from matrixlog.check.reference import sources
from matrixlog.check.search.close_calls import settled
from matrixlog.check.search.equation import Equation
from matrixlog.check.search.trials import Trial, Trials
from matrixlog.check.search.variation import FEW, Room
from matrixlog.model.evidence import Changes
from matrixlog.model.recording import Ints, Number, Site

COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
_SEARCHES = ("searchsorted", "digitize")
_CONTESTS = ("argmax", "argmin")
_STEPS = ("rint", "ceil", "sign", "heaviside")
"""Not `floor`: right kernels often reach a bin's edge through a reciprocal, which rounds."""
_TIES = 6
"""For each comparison. One may have no effect on the results, as in a maximum that is beaten."""
_MISSES = 3
"""A comparison with this many executions that cannot be tied is given up: the rest are alike."""
_MOST_SITES = 48
"""Solving takes about 10 ms for each comparison in the code."""


@dataclass(frozen=True)
class Tie:
    """New values, by input node, that make one execution of the comparison at `site` a tie."""

    site: Site
    values: dict[int, float]


class Borders:
    """Makes the ties for one check, and runs both sides on them."""

    def __init__(self, trials: Trials, seed: int) -> None:
        self._trials, self._rng = trials, np.random.default_rng(seed)
        self._graph = trials.first.reference.graph
        self._recording = self._graph.recording
        self.agreed: Changes = {}
        """The latest changed input on which both sides gave the same."""

    def run(self) -> tuple[Trial, list[Site]] | None:
        """A trial that fails, with the comparisons that it puts on their borders; or None."""
        ties = list(self._ties())
        if (trial := self._failure(ties)) is None:
            return None
        while len(ties) > 1:
            for half in (ties[: len(ties) // 2], ties[len(ties) // 2 :]):
                if smaller := self._failure(half):
                    ties, trial = half, smaller
                    break
            else:
                break
        return trial, list(dict.fromkeys(tie.site for tie in ties))

    def _failure(self, ties: list[Tie]) -> Trial | None:
        trials, changes = self._trials, self._changes(ties)
        if not changes:
            return None
        if (trial := trials.run(changes)) is None:
            # The reference may refuse one border, such as a zero, and accept the others.
            sites = list(dict.fromkeys(tie.site for tie in ties))
            if len(sites) == 1:
                return None
            first = sites[: len(sites) // 2]
            halves = ([x for x in ties if (x.site in first) == side] for side in (True, False))
            return next(filter(None, map(self._failure, halves)), None)
        trial = settled(trials, trial)
        if trial.fails:
            return trial
        self.agreed = changes
        return None

    def _ties(self) -> Iterator[Tie]:
        recording = self._recording
        decides = recording.nodes_with([*COMPARISONS, *_SEARCHES, *_CONTESTS, *_STEPS])
        # `if x:` compares a number with zero.
        is_number = recording.number[recording.left] > Number.BOOL
        decides |= recording.nodes_with(["branch", "truth", "logical_not"]) & is_number
        nodes = np.flatnonzero(decides & self._graph.from_data)
        sites = recording.site[nodes]
        moved: dict[int, float] = {}
        for site in self._rng.permutation(np.unique(sites))[:_MOST_SITES].tolist():
            made = misses = 0
            for node in self._promising(nodes[sites == site]):
                sides = self._sides(node)
                equation = Equation(recording, sides, self._room, self._leader(node, sides) | moved)
                if values := equation.solve(self._rng):
                    moved |= values
                    yield Tie(recording.sites[site], values)
                made, misses = made + bool(values), misses + bool(equation.unknowns and not values)
                if made == _TIES or misses - made == _MISSES:
                    break

    @cached_property
    def _source(self) -> Ints:
        return sources(self._recording)

    @cached_property
    def _times_compared(self) -> NDArray[np.intp]:
        recording = self._recording
        nodes = recording.nodes_with(COMPARISONS)
        operands = np.concatenate([recording.left[nodes], recording.right[nodes]])
        return np.bincount(self._source[operands], minlength=len(recording))

    def _leader(self, node: int, sides: tuple[int, int, float]) -> dict[int, float]:
        """The input that must keep its value, if any: a maximum that was lowered would be beaten.

        In a loop it is the side that is compared more often.
        """
        recording = self._recording
        leader, other = (int(self._source[side]) for side in sides[:2])
        if recording.site_of(node).op not in _CONTESTS:
            if self._times_compared[leader] == self._times_compared[other]:
                return {}
            leader = max(leader, other, key=self._times_compared.__getitem__)
        is_input = recording.site_of(leader).op == "input"
        return {leader: float(recording.value[leader])} if is_input else {}

    def _promising(self, nodes: NDArray[np.intp]) -> list[int]:
        """Executions of one comparison, with those first whose tie is likeliest to show.

        Those are the last in a loop, which decides a running maximum, and the nearest to a tie.
        """
        recording, rng = self._recording, self._rng
        left, right = (recording.value[side[nodes]] for side in (recording.left, recording.right))
        with np.errstate(all="ignore"):  # Infinities give NaN, which sorts last.
            gaps = np.abs(left - right)
        if recording.site_of(nodes[0]).op in COMPARISONS:
            nodes, gaps = nodes[gaps != 0], gaps[gaps != 0]
        if not len(nodes):
            return []
        ends = np.concatenate([[len(recording)], *(loop.ends for loop in recording.loops)])
        last = nodes[np.unique(np.maximum(np.searchsorted(nodes, ends) - 1, 0))]
        kinds = (
            rng.choice(last, _TIES),
            np.resize(nodes[np.argsort(gaps)], _TIES),
            rng.choice(nodes, _TIES),
        )
        return list(dict.fromkeys(np.stack(kinds, axis=1).ravel().tolist()))

    def _sides(self, node: int) -> tuple[int, int, float]:
        """The two nodes that are equal, but for an offset, when `node` is on its border."""
        recording = self._recording
        op, left, right = recording.site_of(node).op, recording.left[node], recording.right[node]
        if op in ("rint", "ceil"):
            return int(left), 0, float(np.floor(recording.value[left]) + 0.5 * (op == "rint"))
        if op in _SEARCHES:
            return int(left), self._leaf(int(right), ("join",), None), 0
        if op in _CONTESTS:
            trees = ("maximum", "minimum")
            return self._leaf(left, trees, recording.value[left]), self._leaf(left, trees, None), 0
        return int(left), int(right) * (op in COMPARISONS), 0

    def _leaf(self, node: int, ops: tuple[str, ...], value: float | None) -> int:
        """A leaf of the tree of `ops` under `node`: one that has `value`, or any for None."""
        recording = self._recording
        while recording.site_of(node).op in ops:
            left, right = recording.left[node], recording.right[node]
            goes_left = (
                self._rng.random() < 0.5 if value is None else recording.value[left] == value
            )
            node = left if goes_left or not right else right
        return int(node)

    def _place(self, node: int) -> tuple[str, int, int] | None:
        """The input, the flat cell and the part that an input node is, if it can be changed."""
        address = self._recording.address[node]
        for name in self._trials.variation.arrays:
            if (flat := int(self._graph.positions(name)[address])) >= 0:
                addresses = self._graph.array(name).addresses
                own = addresses[cell_at(addresses.shape[:-1], flat)]
                return name, flat, int((own == address).argmax())
        return None

    def _room(self, node: int) -> Room | None:
        variation = self._trials.variation
        if (place := self._place(node)) is None or not np.isfinite(self._recording.value[node]):
            return None
        # A short array beside longer ones holds settings, such as the threshold itself.
        largest = max(array.size for array in variation.arrays.values())
        return None if variation.arrays[place[0]].size <= FEW < largest else variation.room(*place)

    def _changes(self, ties: list[Tie]) -> Changes:
        changes: Changes = {}
        for node, value in (item for tie in ties for item in tie.values.items()):
            if value == self._recording.value[node] or (place := self._place(node)) is None:
                continue
            name, flat, part = place
            array = self._trials.variation.arrays[name]
            cells, cell = changes.setdefault(name, {}), cell_at(array.shape, flat)
            if array.dtype.names:
                record = cells.get(cell) or parts_of(array[(*cell, None)])[0].tolist()
                cells[cell] = [*record[:part], value, *record[part + 1 :]]
            elif array.dtype.kind == "f":
                cells[cell] = float(str(array.dtype.type(value)))  # The shortest decimal.
            else:
                cells[cell] = int(value)
        return changes
