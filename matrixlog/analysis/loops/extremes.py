"""Recognises a running maximum or minimum that is written as a comparison.

In `if x > best: best = x` each comparison is between the *incumbent*, which is the best so far,
and a *candidate*. The comparisons of one extreme form a *group*: a depth buffer has a group for
each pixel. What else is written under the comparison, such as the winner's index or colour, is a
*companion*. The extreme is a reduction only if the last winner's companions are all that is left.
"""

from functools import cached_property

import numpy as np

from matrixlog.analysis.columns import Positions, distinct, group_ids, run_starts, stable_order
from matrixlog.analysis.history import NOWHERE
from matrixlog.analysis.iterations import CONTROL, LEFT, RIGHT
from matrixlog.analysis.loops.site_graph import PASSING, SiteGraph
from matrixlog.model.recording import INDEXED_OPS, Ints, Mask

ORDERINGS = frozenset(("less", "less_equal", "greater", "greater_equal"))
_CONJUNCTIONS = frozenset(("logical_and", "bitwise_and"))
_DECIDING = frozenset(
    (
        *ORDERINGS,
        *_CONJUNCTIONS,
        *(
            "logical_or",
            "logical_not",
            "bitwise_or",
            "invert",
            "equal",
            "not_equal",
            "is",
            "branch",
        ),
    )
)
"""The operations that a condition or a mask is made of."""
_CALLS = frozenset(("maximum", "minimum", "fmax", "fmin"))
"""With these the extreme keeps itself, and the comparison is only there for the companions."""
_FLOAT32_ROUNDING = 1e-6
"""A few units in the last place of a float32, in which an extreme may have been stored."""
_MOST_ROUNDS = 32
"""How many operations past a comparison its effects are traced; a loop body has fewer in a row."""


class Extreme:
    """A cycle of `sites` with a comparison in it. It runs through `operands`."""

    def __init__(self, graph: SiteGraph, sites: set[int], operands: set[tuple[int, int]]) -> None:
        self.graph, self.sites, self.operands = graph, sites, operands
        self.loop, self.recording = graph.loop, graph.loop.recording
        self.op = {site: self.recording.sites[site].op for site in sites}
        self.operator = ""
        """What the fold is called in messages; empty if the cycle is no maximum or minimum."""
        self.stays = False
        """Whether the extreme is kept in one place, rather than passed from cell to cell."""
        slots = {s: slot for s, slot in operands if self.op[s] in ORDERINGS and slot != CONTROL}
        # Where it is the winner's index that is kept, its value is worked out anew each time.
        by_index = any(slot == RIGHT and self.op[s] in INDEXED_OPS for s, slot in operands)
        self._is_called = bool(_CALLS.intersection(self.op.values()))
        computes = set(self.op.values()) - PASSING - _DECIDING - _CALLS - {"join"}
        is_one_sided = not any((site, 1 - slot) in operands for site, slot in slots.items())
        if slots and is_one_sided and (by_index or not computes):
            first = min(slots)  # Any other comparison breaks ties.
            self._at = np.flatnonzero(self.loop.site == first)
            self._recognise(slots[first], by_index)

    def _recognise(self, slot: int, by_index: bool) -> None:
        """Test whether the better of each comparison is the incumbent of the group's next."""
        loop, at, value = self.loop, self._at, self.recording.value
        incumbent, candidate = loop.parents[slot][at], loop.parents[1 - slot][at]
        self._group = self._groups(incumbent, by_index)
        self._order = order = stable_order(self._group)
        held, offered = value[incumbent[order]], value[candidate[order]]
        follows = np.flatnonzero(np.diff(self._group[order]) == 0)
        for operator, better in (("a maximum", np.fmax), ("a minimum", np.fmin)):
            # The winner may be stored in a narrower type, and a further test may turn it down.
            best = better(held, offered)
            kept, won = (_same(held[follows + 1], x[follows]) for x in (held, best))
            if won.all() or ((kept | won).all() and self._is_filtered()):
                self.operator = operator
                self._lost, self._replaced = np.zeros((2, len(at)), bool)
                self._lost[order] = ~_same(best, offered)
                self._replaced[order[follows]] = ~kept
                return

    def _groups(self, incumbent: Ints, by_index: bool) -> Positions:
        """Number the comparisons by the extreme that they belong to."""
        loop, at, recording = self.loop, self._at, self.recording
        is_load = recording.sites_with(["load"])[recording.site[incumbent]]
        place = loop.history.place[np.where(is_load, recording.left[incumbent], incumbent)]
        by_place = group_ids(loop.begin[at], place - place.min())[0]
        self.stays = by_index or len(distinct(by_place)) < len(at)
        if self.stays and not by_index:
            return by_place
        if self._is_called and not by_index:
            return group_ids(loop.begin[at], _ordinals(loop.iteration[at]))[0]
        # `best = np.where(...)` makes a new array each time: follow each cell back to its first.
        before = np.arange(len(at))
        inside = np.flatnonzero(incumbent >= loop.begin[at])
        made_by = self._owner[loop.index_of(incumbent[inside])]
        before[inside[made_by >= 0]] = made_by[made_by >= 0]
        if by_index or len(at) <= len(loop.execution) or not (made_by >= 0).all():
            return group_ids(loop.begin[at])[0]
        while not np.array_equal(further := before[before], before):
            before = further
        return before

    def _is_filtered(self) -> bool:
        """Whether a further condition can keep a better candidate from replacing the incumbent."""
        ops = list(self.op.values())
        return (
            ops.count("branch") > 1
            or bool(_CONJUNCTIONS.intersection(ops))
            or any(self.graph.feeds[site, CONTROL] - self.sites for site in self.sites)
        )

    @cached_property
    def _downstream(self) -> set[int]:
        """The sites of the cycle, and all in the loop that depend on them."""
        found = set(self.sites)
        while more := {s for (s, _), of in self.graph.feeds.items() if of & found} - found:
            found |= more
        return found

    @cached_property
    def decisions(self) -> set[int]:
        """The sites whose values are outcomes of the comparison, rather than the extreme itself."""
        feeds, sites = self.graph.feeds, self.recording.sites
        found = {site for site, op in self.op.items() if op in _DECIDING}
        ops = _DECIDING - ORDERINGS | {"copy", "cast", "truth", "join"}
        while more := {
            site
            for site in self._downstream - found
            if sites[site].op in ops and (feeds[site, LEFT] | feeds[site, RIGHT]) & found
        }:
            found |= more
        return found

    @cached_property
    def _owner(self) -> Positions:
        """For each node of the loop, the latest comparison of its iteration behind it, or -1."""
        loop = self.loop
        owner = np.full(len(loop.nodes) + 1, -1)
        owner[self._at] = np.arange(len(self._at))
        rows = np.flatnonzero(np.isin(loop.site, list(self._downstream)) & (owner[:-1] < 0))
        start = loop.start[rows]
        parents = [
            np.where(parent >= start, loop.index_of(np.maximum(parent, start)), -1)
            for parent in (column[rows] for column in loop.parents)
        ]
        for _ in range(_MOST_ROUNDS):
            latest = np.maximum.reduce([owner[parent] for parent in parents])
            if np.array_equal(latest, owner[rows]):
                break
            owner[rows] = latest
        return owner[:-1]

    def steers(self) -> bool:
        """Whether the comparisons' outcomes leave more behind than the winner's companions."""
        if self._is_counted() or self._outlives():
            return True
        for site in self._downstream:
            rows = np.flatnonzero((self.loop.site == site) & (self._owner >= 0))
            op = self.recording.sites[site].op
            if op in ("store", "merge") and (self._moves(rows) or self._losers_write(rows, op)):
                return True
            if op == "merge" and self._winners_skip(rows):
                return True
            if op == "select" and self._losers_change(rows):
                return True
        return False

    def _is_counted(self) -> bool:
        """Whether an outcome is used as a value, or decides the steps of another running value."""
        graph, sites = self.graph, self.recording.sites
        for site in self._downstream - self.decisions:
            op = sites[site].op
            slots = (LEFT,) if op in INDEXED_OPS else (LEFT, RIGHT)
            if any(graph.feeds[site, slot] & self.decisions for slot in slots):
                return True
            if site in graph.cyclic - self.sites and op not in PASSING:
                return True
        return False

    def _outlives(self) -> bool:
        """Whether what a comparison decided is read after the loop, though a later one won."""
        loop, order = self.loop, self._order
        latest_win = np.full(int(self._group.max()) + 1, -1)
        winners = order[self._replaced[order]]
        latest_win[self._group[winners]] = winners
        is_outdone = np.arange(len(order)) < latest_win[self._group]
        lasts = (self._owner >= 0) & (loop.history.last_use[loop.part] >= loop.end)
        return bool(is_outdone[self._owner[lasts]].any())

    def _moves(self, rows: Positions) -> bool:
        """Whether the comparisons of one group write, or skip, different places at a site."""
        place = self.loop.history.place[self.loop.nodes[rows]]
        rows, place = rows[place != NOWHERE], place[place != NOWHERE]
        if not len(rows):
            return False
        owner, place = self._owner[rows], place - place.min()
        is_new = np.unique(group_ids(owner, place)[0], return_index=True)[1]
        most = np.zeros(int(self._group.max()) + 1, np.intp)
        np.maximum.at(most, self._group, np.bincount(owner[is_new], minlength=len(self._group)))
        return len(distinct(group_ids(self._group[owner], place)[0])) > int(most.sum())

    def _losers_write(self, rows: Positions, op: str) -> bool:
        """Whether a candidate that lost made an assignment because of that, as in an `else`."""
        loop = self.loop
        rows = rows[self._lost[self._owner[rows]]]
        control = loop.parents[CONTROL][rows]
        is_decided = np.isin(self.recording.site[control], list(self.decisions))
        was_assigned = op == "store" or loop.history.origin(loop.nodes[rows]) > control
        return bool((is_decided & was_assigned).any())

    def _winners_skip(self, rows: Positions) -> bool:
        """Whether a candidate that won left a companion variable as an earlier winner set it."""
        loop = self.loop
        nodes = loop.nodes[rows[self._replaced[self._owner[rows]]]]
        nodes = nodes[self.recording.address[nodes] < 0]
        origin, start = loop.history.origin(nodes), loop.start[loop.index_of(nodes)]
        return bool(((origin > 0) & (origin < start)).any())

    def _losers_change(self, rows: Positions) -> bool:
        """Whether a choice such as `np.where` gives a new value although the candidate lost."""
        rows = rows[stable_order(self._owner[rows])]
        owner = self._owner[rows]
        series = group_ids(self._group[owner], _ordinals(owner))[0]
        order = stable_order(series)
        values = self.recording.value[self.loop.nodes[rows[order]]]
        changes = (np.diff(series[order]) == 0) & ~_same(values[1:], values[:-1])
        return bool((changes & self._lost[owner[order][1:]]).any())


def _ordinals(keys: np.ndarray) -> Positions:
    """The position of each key within its run of equal ones."""
    firsts = np.flatnonzero(run_starts(keys))
    return np.arange(len(keys)) - np.repeat(firsts, np.diff(firsts, append=len(keys)))


def _same(a: np.ndarray, b: np.ndarray) -> Mask:
    return np.asarray(np.isclose(a, b, rtol=_FLOAT32_ROUNDING, atol=0, equal_nan=True))
