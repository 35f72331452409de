"""Races between atomic operations, from an access log.

Each atomic operation is whole, but nothing promises the order of two. That is a fault here:

    lost update     a store of a value computed from a load of the same cell, while others write it
    double claim    a load tests a cell and a store marks it, while others test it too
    wiped           a store, while others update the cell
    two values      stores of different values
    still changing  a result computed from a load, while others write the cell

Each rule asks only which accesses were unordered, and what the source does with a loaded value. So
it gives the same answer whichever order the driver chose. Updates alone never race: they commute,
or hand out tickets of which any order will do.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from matrixlog.analysis.accesses.barriers import Ordering
from matrixlog.analysis.accesses.races import Cause, Race, distinct_cells
from matrixlog.analysis.accesses.touched import own_offset, shared_cells
from matrixlog.analysis.columns import Column, Positions, differs, group_ids
from matrixlog.model.accesses import ATOMICS, AccessSite, Act, LoadUse

Mask = NDArray[np.bool_]
Uses = Mapping[int, LoadUse]
"""By site, for each atomic load and each old value that an update returns."""

_COUNTING = ("atomicAdd", "atomicSub", "atomicXor")
"""The updates that change a cell each time, where the others settle on a value."""
_NO_CHANGE = {**dict.fromkeys((*_COUNTING, "atomicOr"), 0), "atomicAnd": 0xFFFFFFFF}
"""The operand with which an update leaves its cell as it is."""


def find_atomic_races(
    ordering: Ordering, variables: Sequence[str], uses: Callable[[], Uses]
) -> list[Race]:
    """The races between atomics on `variables`, which are one memory.

    `uses` is slow, and is called only if a cell is shared.
    """
    log = ordering.log
    ran = {log.sites[site].act for site in np.flatnonzero(log.counts).tolist()
           if log.sites[site].variable in variables}  # fmt: skip
    if Act.ATOMIC_WRITE not in ran and not {Act.ATOMIC_READ, Act.UPDATE} <= ran:
        return []
    atomics = _Atomics(ordering, variables, uses)
    # The first of these explain the later ones, which would only repeat them.
    rules = (atomics.lost_updates, atomics.overwrites, atomics.early_loads)
    return next(filter(None, (list(rule()) for rule in rules)), [])


class _Atomics:
    """The atomic accesses to cells that several invocations use. A *row* is one of them."""

    def __init__(
        self, ordering: Ordering, variables: Sequence[str], uses: Callable[[], Uses]
    ) -> None:
        self._ordering, self._variables, self._find_uses = ordering, variables, uses
        log = self._log = ordering.log
        records, offset = shared_cells(log, variables, ATOMICS)
        idle = log.table(lambda s: _NO_CHANGE.get(s.operation, -1) if s.number else -1, np.int64)
        keep = log.value[records] != idle[log.site[records]]
        keep |= log.table(lambda site: site.act != Act.UPDATE)[log.site[records]]
        cell, bound = group_ids(offset)
        keep &= differs(cell, bound, log.invocation[records])[cell]
        self._records, self._offset = records[keep], offset[keep]
        self._site, self._invocation = log.site[self._records], log.invocation[self._records]
        self._value = log.value[self._records].astype(np.int64)
        self._value[self._rows(lambda site: site.number == "<i4") & (self._value >> 31 > 0)] -= (
            1 << 32
        )
        self._stores = self._rows(lambda site: site.act == Act.ATOMIC_WRITE)
        self._updates = self._rows(lambda site: site.act == Act.UPDATE)
        self._loads = self._rows(lambda site: site.act == Act.ATOMIC_READ)

        # For each way of being unordered: the rows that it applies to, their groups and parties.
        space = log.regions[variables[0]].space
        self._levels = [
            (level.rows, *group_ids(*level.grouping), level.party)
            for level in ordering.levels(space, self._records, self._offset)
        ]

    @cached_property
    def _uses(self) -> Uses:
        found = self._find_uses().items()
        return {
            site: use for site, use in found if self._log.sites[site].variable in self._variables
        }

    def _rows(self, test: Callable[[AccessSite], bool]) -> Mask:
        return np.asarray(self._log.table(test)[self._site])

    @cached_property
    def _own_cells(self) -> tuple[Column, int]:
        """For each row, a number for its invocation and cell together; and a bound on those."""
        return group_ids(self._invocation, self._offset)

    def _follows_own(self, among: Mask) -> Mask:
        """The rows that come after a row of `among` by the same invocation on the same cell."""
        own_cell, bound = self._own_cells
        first = np.full(bound, len(self._log.site))
        np.minimum.at(first, own_cell[among], self._records[among])
        return np.asarray(first[own_cell] < self._records)

    def _rival(self, among: Mask, key: Column | None = None) -> Positions:
        """For each row, a row of `among` on the same cell that nothing orders it with, or -1.

        Of several, it is the one with the least `key`, and then of the lowest invocation.
        """
        candidates = np.flatnonzero(among)
        none = len(candidates)
        if not none:
            return np.full(len(among), -1)
        keys = (self._invocation,) if key is None else (self._invocation, key)
        by_rank = candidates[np.lexsort([column[candidates] for column in keys])]
        rank = np.full(len(among), none)
        rank[by_rank] = np.arange(none)
        best = np.full(len(among), none)
        for rows, group, bound, party in self._levels:
            # The best of a group serves all other parties, and the best of those serves its own.
            first, second, leader = np.full(bound, none), np.full(bound, none), np.full(bound, -1)
            np.minimum.at(first, group, rank[rows])
            leads = (rank[rows] == first[group]) & among[rows]
            leader[group[leads]] = party[leads]
            others = party != leader[group]
            np.minimum.at(second, group[others], rank[rows][others])
            best[rows] = np.minimum(best[rows], np.where(others, first[group], second[group]))
        return np.asarray(np.append(by_rank, -1)[best])

    def _races(
        self, cause: Cause, racing: Mask, rival: Positions, load: int | None = None
    ) -> Iterator[Race]:
        """A race for each pair of sites among the rows `racing` and their rivals."""
        rows = np.flatnonzero(racing & (rival >= 0))
        pair = self._site[rows].astype(np.int64) << 32 | self._site[rival[rows]]
        for each in np.unique(pair):
            these = rows[pair == each]
            own = these[np.lexsort((self._invocation[these], self._offset[these]))[0]]
            write, other = (rival[own], own) if self._loads[own] else (own, rival[own])
            record, name = int(self._records[write]), self._variables[0]
            offset = own_offset(self._log, self._variables, record, int(self._offset[own]))
            cells = distinct_cells(self._ordering, name, self._records[these], self._offset[these])
            yield Race(record, int(self._records[other]), offset, cells, cause, load)

    def lost_updates(self) -> Iterator[Race]:
        """A load and a store of one cell that belong together, and others may come between."""
        exchanges = self._rows(lambda site: "Exchange" in site.operation)
        if not ((self._stores | exchanges).any() and self._loads.any()):
            return
        writer = self._rival(self._stores | self._updates)
        for site, use in self._uses.items():
            loads = self._site == site
            if not (loads.any() and (use.stored_back or use.claims)):
                continue
            follows = self._follows_own(loads)
            stored = follows & np.isin(self._site, use.stored_back)
            yield from self._races("lost update", stored, writer, site)
            # Whether a second invocation passes the test is luck. That it makes the test is not.
            claimed = follows & np.isin(self._site, use.claims) & ~stored
            yield from self._races("double claim", claimed, self._rival(loads), site)

    def overwrites(self) -> Iterator[Race]:
        """Stores that are unordered with an update, or with a store of another value."""
        if not self._stores.any():
            return
        wipes = self._stores & ((updater := self._rival(self._updates)) >= 0)
        if wipes.any():
            # The holder of the last ticket may reset a counter. Under every schedule its store is
            # logged after all the updates, since those are logged before they happen.
            released = [site for use in self._find_uses().values() for site in use.releases]
            latest = self._records[self._rival(self._updates, -self._records)]
            is_early = (latest > self._records) | self._holds_a_middle_ticket()
            wipes &= ~np.isin(self._site, released) | is_early
        if wipes.any() and any(use.polled and not use.confirmed for use in self._uses.values()):
            # Data that is stored for others to wait for may be taken, or supplied, by an update.
            counter = self._rival(self._updates & self._rows(lambda s: s.operation in _COUNTING))
            updater = np.where(self._rows(lambda site: site.constant), updater, counter)
        yield from self._races("wiped", wipes, updater)

        known = self._stores & self._rows(lambda site: bool(site.number))
        rival = self._rival(known, self._value)
        if (same := known & (rival >= 0) & (self._value[rival] == self._value)).any():
            rival = np.where(same, self._rival(known, -self._value), rival)
        yield from self._races("two values", known & (self._value[rival] != self._value), rival)

    def _holds_a_middle_ticket(self) -> Mask:
        """The rows whose invocation drew neither the first nor the last ticket from their cell.

        A GPU may hand out all tickets before anyone acts on one, which hides that in the log.
        """
        log = self._log
        results = log.where(lambda s: s.variable in self._variables and s.act == Act.RESULT)
        if not len(results):
            return np.zeros(len(self._site), bool)
        # A ticket is its invocation's next result after the update, from the same cell.
        keys = np.sort(log.invocation[results].astype(np.int64) << 32 | results)
        at = np.searchsorted(keys, self._invocation.astype(np.int64) << 32 | self._records)
        result = keys[np.minimum(at, len(keys) - 1)] & 0xFFFFFFFF
        draws = self._rows(lambda site: site.operation in ("atomicAdd", "atomicSub"))
        draws &= (log.invocation[result] == self._invocation) & (result > self._records)
        draws &= log.offset[result] == log.offset[self._records]
        ticket = log.value[result].astype(np.int32).astype(np.int64)
        lowest, highest = self._rival(draws, ticket), self._rival(draws, -ticket)
        middle = draws & (lowest >= 0) & (ticket[lowest] < ticket) & (ticket < ticket[highest])
        own_cell, bound = self._own_cells
        last_draw = np.full(bound, -1)
        np.maximum.at(last_draw, own_cell[draws], self._records[draws])
        return np.isin(own_cell, own_cell[middle & (self._records == last_draw[own_cell])])

    def early_loads(self) -> Iterator[Race]:
        """Loads whose value reaches a result, of cells that others may change before or after."""
        writes = self._stores | self._updates
        if not (self._loads & (self._rival(writes) >= 0)).any():
            return
        for site, use in self._uses.items():
            if use.confirmed or not (loads := self._loads & (self._site == site)).any():
                continue
            for results, changes in self._dangers(use, loads):
                racing = loads & self._writes_at(results, use.passed_on)
                if not (results and racing.any()):
                    continue
                if results is use.decides:
                    # Which bidder passed the test is luck. Any of them could have, in its turn.
                    bids = self._rows(lambda site: site.operation in ("atomicMin", "atomicMax"))
                    racing |= loads & self._follows_own(bids)
                rival = self._changer(changes)
                if use.signalled:
                    # Updates are logged before they happen and loads after, so a load that did
                    # wait for all of them comes later in the log under every schedule.
                    racing &= self._records[self._rival(changes, -self._records)] > self._records
                if (racing & (rival >= 0)).any():
                    yield from self._races("still changing", racing, rival)
                    break

    def _dangers(self, use: LoadUse, loads: Mask) -> Iterator[tuple[tuple[int, ...], Mask]]:
        """The results that `loads` reach, each with the writes that must not be unordered."""
        counting = self._updates & self._rows(lambda site: site.operation in _COUNTING)
        if use.polled:  # It waits for what one invocation publishes. A sum of many is never that.
            yield use.computes, counting & (self._rival(counting) >= 0)
            return
        # A flag that is only ever raised, or a value that is published whole, can be tested first.
        flags = self._stores | self._rows(lambda site: site.operation == "atomicExchange")
        flags |= self._rows(lambda site: site.constant) & ~counting
        accumulating = self._updates & ~flags
        yield use.computes, accumulating if use.tested else self._stores | self._updates
        if use.guards_update:
            return
        if use.computes:
            yield use.decides, accumulating
            return
        # A flag that saves work is a constant in storage, and the workgroups that raise it heed it.
        workgroup = self._ordering.workgroup[self._records]
        saves_work = self._rows(lambda site: site.constant) & np.isin(workgroup, workgroup[loads])
        saves_work &= self._log.regions[self._variables[0]].space != "workgroup"
        yield use.decides, accumulating | (flags & ~saves_work)

    def _writes_at(self, sites: tuple[int, ...], whole_workgroup: bool) -> Mask:
        """Which rows' invocations, or workgroups, wrote at one of `sites` and so can use a load."""
        who = self._ordering.workgroup if whole_workgroup else self._log.invocation
        return np.isin(who[self._records], who[np.isin(self._log.site, sites)])

    def _changer(self, writes: Mask) -> Positions:
        """For each load, an unordered row of `writes` that can change what it gets, or -1."""
        found = np.full(len(writes), -1)
        for operation, sign in (("atomicMin", 1), ("atomicMax", -1)):
            these = writes & self._rows(lambda s: s.operation == operation and bool(s.number))  # noqa: B023
            # An operand that loses against the loaded value loses in every order.
            best = self._rival(these, sign * self._value)
            found = np.where(
                (best >= 0) & (sign * self._value[best] <= sign * self._value), best, found
            )
            writes = writes & ~these
        rival = self._rival(writes)
        return np.where(rival >= 0, rival, found)
