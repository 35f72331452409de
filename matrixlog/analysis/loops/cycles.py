"""Classifies a value that goes into its own next value.

A *counter* (an induction variable) grows by the same amount in every iteration, so a kernel can
work it out from its index. A *fold* combines one term after another with an associative operator,
so it can run as a tree. The operations on the cycle suggest which it is, and the recorded nodes
then have to bear that out.
"""

import re
from collections.abc import Set
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from matrixlog.analysis.columns import distinct
from matrixlog.analysis.iterations import CONTROL, LEFT, RIGHT, Edges
from matrixlog.analysis.loops.extremes import ORDERINGS, Extreme
from matrixlog.analysis.loops.site_graph import PASSING, SiteGraph
from matrixlog.model.recording import INDEXED_OPS, LENGTH, Mask, Number

_FAMILIES = {
    "a sum": {"add", "subtract"},
    "a product": {"multiply", "divide"},
    "a maximum": {"maximum", "fmax"},
    "a minimum": {"minimum", "fmin"},
    "an and": {"bitwise_and", "logical_and"},
    "an or": {"bitwise_or", "logical_or"},
    "an exclusive or": {"bitwise_xor", "logical_xor"},
    "a greatest common divisor": {"gcd"},
    "a least common multiple": {"lcm"},
    "a log-sum-exp": {"logaddexp"},
    "a length": {"hypot"},
}
"""The operations that may be mixed in one fold, by what the fold is called in messages."""
_LEFT_ONLY = ("subtract", "divide", "remainder")
"""These make a fold only with the running value on the left: `s - x` does, and `x - s` does not."""
_PRESENCE = frozenset(("contains", "logical_not", "branch"))
"""The operations of `if key not in table`."""
_ADDS_AN_ITEM = re.compile(r"\.(append|extend|add)\(")
"""Finds the code that puts an item into a group."""
_FLOAT64_ROUNDING = 1e-12
"""Allows for adding up the same float steps in another order."""


@dataclass(frozen=True)
class Recurrence:
    """What a cycle computes. A `linear` one has the form `x = a * x + b`."""

    kind: Literal["counter", "fold", "linear", "other"]
    operator: str = ""
    """For a fold, what it makes, such as "a sum"."""
    partials_used: bool = False
    """Whether anything reads the fold before its last step, which makes it a scan."""
    by_data_index: bool = False
    """Whether the data chooses the cell that each term goes to, which makes it a scatter."""


class Cycle:
    """Sites that all feed each other. `carried` are their edges between iterations."""

    def __init__(self, graph: SiteGraph, sites: set[int], carried: Edges) -> None:
        self.graph, self.sites, self.carried = graph, sites, carried
        self.loop, self.history = graph.loop, graph.loop.history
        self.recording = self.loop.recording
        self.op = {site: self.recording.sites[site].op for site in sites}
        self.operands = {
            (site, slot) for site in sites for slot in range(3) if graph.feeds[site, slot] & sites
        }
        """The operands through which the cycle runs."""
        self.is_member = np.zeros(len(self.recording.sites), bool)
        self.is_member[list(sites)] = True

    def classify(self) -> Recurrence:
        """Decide what the cycle computes. Whatever is not shown to be more regular is `other`."""
        if ORDERINGS & set(self.op.values()):
            return self._as_running_extreme()
        # `if key in table` only tells a fold's first step from the others.
        guards = {site for site, op in self.op.items() if op in _PRESENCE}
        if "contains" not in self.op.values():
            guards = set()
        steps = {
            site: op for site, op in self.op.items() if op not in PASSING and site not in guards
        }
        ops = set(steps.values())
        if not ops:
            return self._as_last_write() if not guards else self._as_first_write(guards)
        for site, slot in self.operands:
            op = self.op[site]
            if slot == CONTROL and self.graph.feeds[site, slot] & self.sites <= guards:
                continue
            if slot == CONTROL or (slot == RIGHT and op in (*INDEXED_OPS, "divide", "remainder")):
                return Recurrence("other")
        if not self._is_chain(guards):
            return Recurrence("other")
        moduli = [(site, RIGHT) for site, op in steps.items() if op == "remainder"]
        plain = ops - {"remainder"} if not self.graph.varies(moduli, self.sites) else ops
        family = next(
            (name for name, members in _FAMILIES.items() if plain and plain <= members), ""
        )
        reversed_ = any(
            steps.get(site) in _LEFT_ONLY and slot == RIGHT for site, slot in self.operands
        )
        if not family or reversed_ or (moduli and family not in ("a sum", "a product")):
            is_linear = ops <= _FAMILIES["a sum"] | _FAMILIES["a product"]
            return Recurrence("linear" if is_linear else "other")
        if self._is_narrowed(family):
            return Recurrence("other")
        if family == "a sum" and self._is_counter(steps):
            return Recurrence("counter", partials_used=self._is_read_in_loop(guards))
        is_read = self._is_read_in_loop(guards) or self._is_guard_used(guards)
        if is_read and family in ("a maximum", "a minimum"):
            is_read = not self._is_only_compared(family)
        return self._fold(family, is_read)

    def _is_narrowed(self, family: str) -> bool:
        """Whether storing in an integer cell changes the running value, so that order matters.

        Truncating a float does. Wrapping around does not harm a sum, a product or bits.
        """
        recording = self.recording
        stores = self.loop.nodes[self._nodes_of({s for s, op in self.op.items() if op == "store"})]
        stores = stores[recording.number[stores] == Number.INT]
        given = recording.left[stores]
        changes = recording.value[stores] != recording.value[given]
        is_float = recording.number[given] == Number.FLOAT
        is_extreme = family in ("a maximum", "a minimum")
        # Truncation keeps the order of values, so it does not harm an extreme.
        return bool((changes & (given > 0) & (is_float != is_extreme)).any())

    def _is_only_compared(self, operator: str) -> bool:
        """Whether `best = min(best, x)` is only read as in `if x < best: which = i`."""
        readers = {s for s in self._outside_readers(set()) if self.recording.sites[s].op != "merge"}
        if len(readers) != 1 or self.recording.sites[test := readers.pop()].op not in ORDERINGS:
            return False
        slots = {
            (test, slot) for slot in (LEFT, RIGHT) if self.graph.feeds[test, slot] & self.sites
        }
        extreme = Extreme(self.graph, self.sites | {test}, self.operands | slots)
        return (
            extreme.operator == operator
            and not self._is_read_in_loop(set(), allowed={test})
            and not extreme.steers()
        )

    def _fold(self, operator: str, is_read: bool, may_stay: bool = False) -> Recurrence:
        """Describe the cycle as a fold, working out whether its partial results are used.

        They are if `is_read` says so, or if one is read after the loop. With `may_stay`, as for a
        running maximum, a value that no later iteration replaced is the final result and not a
        partial one.
        """
        partial = self.carried.origin
        end = self.loop.end[self.loop.index_of(partial)]
        replaced = self.history.next_write[partial] < end if may_stay else True
        outlives = bool((replaced & (self.history.last_use[partial] >= end)).any())
        stores = [(site, RIGHT) for site, op in self.op.items() if op == "store"]
        return Recurrence(
            "fold", operator, is_read or outlives, self.graph.varies(stores, self.sites)
        )

    def _nodes_of(self, sites: set[int]) -> Mask:
        """A mask of the loop's nodes that were made at one of `sites`."""
        chosen = np.zeros(len(self.recording.sites), bool)
        chosen[list(sites)] = True
        return chosen[self.loop.site]

    def _outside_readers(self, ignored: set[int]) -> set[int]:
        """The other sites of the loop that read from the cycle's sites, except from those
        `ignored`.
        """
        watched = self.sites - ignored
        return {
            site
            for (site, _), producers in self.graph.feeds.items()
            if site not in self.sites and producers & watched
        }

    def _is_read_in_loop(self, ignored: set[int], allowed: Set[int] = frozenset()) -> bool:
        """Whether other code in the loop uses a value of the cycle's sites, less `ignored`.

        The sites in `allowed` may read it.
        """
        sites = self.recording.sites
        readers = self._outside_readers(ignored)
        # A merge only passes the value on, as after an inner loop: those who read from it count.
        while passing := {site for site in readers if sites[site].op == "merge"} - ignored:
            ignored = ignored | passing
            readers |= {site for (site, _), of in self.graph.feeds.items() if of & passing}
        return any(sites[site].op not in ("merge", "contains") for site in readers - allowed)

    def _is_chain(self, guards: set[int]) -> bool:
        """Whether the cycle's nodes form separate chains, as the steps of a fold do.

        In a chain each value is computed from one earlier value and goes into one later value. A
        Fibonacci sum, which takes two, is no chain. The sites in `guards` only test the values and
        are left out.
        """
        loop, history = self.loop, self.history
        own = self._nodes_of(self.sites - guards) & ~loop.is_unused
        masks = [
            own & inside & self.is_member[self.recording.site[parent]] & (slot != CONTROL)
            for slot, (parent, inside) in enumerate(zip(loop.parents, loop.inside, strict=True))
        ]
        if (masks[LEFT] & masks[RIGHT]).any():
            return False
        edges = loop.edges(masks)
        edges = edges[loop.reads(edges) & (edges.origin >= loop.begin[loop.index_of(edges.reader)])]
        edges = edges[~history.is_given[edges.origin]]
        origin, reader = loop.index_of(edges.origin), loop.index_of(edges.reader)
        onward = np.arange(len(loop.nodes), dtype=np.int32)
        onward[origin] = reader
        if not np.array_equal(onward[origin], reader):
            return False

        # A value that moves on to another cell while its own is reused is a shift, and no fold.
        before, address = self.carried.origin, self.recording.address
        reused = history.next_write[before] < loop.end[loop.index_of(before)]
        reused &= (address[before] >= 0) & ~np.isin(
            self.recording.site[self.carried.reader], list(guards)
        )
        if not reused.any():
            return True
        crosses = edges.origin < loop.start[reader]
        onward[origin[crosses]] = origin[crosses]
        last = loop.index_of(self.carried.reader[reused])
        while not np.array_equal(further := onward[last], last):
            last, onward = further, onward[onward]
        return bool((address[loop.nodes[last]] == address[before[reused]]).all())

    @cached_property
    def _place_count(self) -> int:
        """The most places that one site of the cycle writes, counted anew in each execution."""
        return max(self._places_of(site) for site in self.sites)

    def _places_of(self, site: int) -> int:
        """How many different places a site writes, counted anew in each execution."""
        return len(distinct(self.loop.place_keys(self.loop.site == site)))

    def _is_counter(self, steps: dict[int, str]) -> bool:
        """Whether this sum is one variable that every iteration increases equally, whatever the
        data.

        `steps` gives the operation of each site of the cycle that computes.
        """
        loop, recording, carried = self.loop, self.recording, self.carried
        is_named = np.array([bool(site.variable) for site in recording.sites])
        if (
            (recording.address[carried.origin] >= 0) & ~is_named[recording.site[carried.origin]]
        ).any():
            return False  # A cell of an array, to which invocations cannot all write.
        others = {(site, slot) for site in self.sites for slot in range(3)} - self.operands
        if self.graph.varies(others, self.sites):
            return False
        if self._place_count > len(
            distinct(loop.begin[self._nodes_of(self.sites)].astype(np.int64))
        ):
            return False
        advance = np.zeros(len(loop.execution))
        for site, op in steps.items():
            if op != "remainder":
                at = loop.site == site
                step = recording.value[loop.parents[(site, LEFT) in self.operands][at]]
                advance += np.bincount(
                    loop.iteration[at], -step if op == "subtract" else step, len(advance)
                )
        equal = np.isclose(
            advance, advance[loop.first][loop.execution], rtol=_FLOAT64_ROUNDING, atol=0
        )
        equal[loop.first + loop.loop.counts - 1] = True  # What the last one adds, no other sees.
        return bool(equal.all())

    def _as_last_write(self) -> Recurrence:
        """Classify a cycle that only moves values.

        `last = x if keep else last` is a fold, whose operator keeps the later value. A swap or a
        shift is not.
        """
        chooses = {"select", "merge"} & set(self.op.values())
        sites = distinct(self.recording.site[self.carried.origin]).tolist()
        if len({self.recording.sites[site].variable for site in sites} - {""}) > 1:
            return Recurrence("other")
        if chooses and all(slot == LEFT for _, slot in self.operands) and self._is_chain(set()):
            return self._fold("the last value written", self._is_read_in_loop(set()))
        return Recurrence("other")

    def _as_first_write(self, guards: set[int]) -> Recurrence:
        """Classify `if key not in groups: groups[key] = []`, which only makes room for a group."""
        stores = self._nodes_of({site for site, op in self.op.items() if op == "store"})
        holds_numbers = self.recording.number[self.loop.nodes[stores]].any()
        is_once = len(distinct(self.loop.place_keys(stores))) == stores.sum()
        if holds_numbers or not is_once or self._is_guard_used(guards):
            return Recurrence("other")
        return self._fold("the first value written", False, may_stay=True)

    def _is_guard_used(self, guards: set[int]) -> bool:
        """Whether `if key in table` decides more than how a fold or a group starts."""
        sites, graph = self.recording.sites, self.graph
        feeding = set().union(*(of for (s, _), of in graph.feeds.items() if s in graph.cyclic))
        return any(
            sites[site].op not in ("merge", "join")
            and sites[site].variable != LENGTH
            and site not in feeding | graph.cyclic
            and not _ADDS_AN_ITEM.search(sites[site].text)
            for site in self._outside_readers(self.sites - guards)
        )

    def _as_running_extreme(self) -> Recurrence:
        """Classify a cycle with a comparison in it, such as `if x > best: best = x`."""
        extreme = Extreme(self.graph, self.sites, self.operands)
        if not extreme.operator:
            return Recurrence("other")
        is_read = self._is_read_in_loop(extreme.decisions) or extreme.steers()
        return self._fold(extreme.operator, is_read, extreme.stays)
