"""Works out which barriers each invocation had passed when it made each record of the log.

Two accesses of one workgroup are ordered if a barrier for their address space lies between them.
The stretch between two such barriers is an *epoch*. A barrier is *divergent* if some invocations of
the workgroup reach it and others do not. `subgroupBarrier` does the same within a subgroup, for
workgroup memory alone: Metal fences nothing else with it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from matrixlog.analysis.columns import (
    Column,
    Positions,
    differs,
    distinct,
    group_ids,
    run_starts,
    stable_order,
)
from matrixlog.model.accesses import AccessLog, AccessSite, Act

Ints = NDArray[np.int32]


def is_barrier(site: AccessSite) -> bool:
    """Whether the whole workgroup must meet at this site: a barrier or `workgroupUniformLoad`."""
    return site.act == Act.BARRIER or site.fenced


def is_subgroup_barrier(site: AccessSite) -> bool:
    return site.act == Act.SUBGROUP_BARRIER


@dataclass(frozen=True)
class Divergence:
    """The first divergent barrier of one workgroup or subgroup: who arrived where, and who not."""

    arrivals: Positions
    """The record of each invocation that reached a barrier, by invocation."""
    together: NDArray[np.bool_]
    """Which of them reached the same one as the first."""
    absent: int | None
    """An invocation that reached none."""
    expected: int
    """How many invocations should have come."""


@dataclass(frozen=True)
class Level:
    """One way for accesses to be unordered: they agree in `grouping` and differ in `party`.

    To compare workgroups, for example, the grouping is the cell and the party is the workgroup.
    The columns have an entry for each of `rows`, the accesses to which this applies.
    """

    rows: Positions
    grouping: tuple[Column, ...]
    party: Column


class Ordering:
    """The barrier counts of one log, as columns with an entry for each record."""

    def __init__(self, log: AccessLog) -> None:
        self.log = log
        self._epochs: dict[str, Ints] = {}

    @cached_property
    def workgroup(self) -> Ints:
        """For each record, the number of the workgroup that made it."""
        return self.log.invocation // np.int32(self.log.lanes)

    @cached_property
    def _by_invocation(self) -> tuple[Positions, Positions]:
        """The records sorted by invocation, and where each invocation's begin in that order."""
        order = stable_order(self.log.invocation)
        return order, np.flatnonzero(run_starts(self.log.invocation[order]))

    def passed(self, test: Callable[[AccessSite], bool]) -> Ints:
        """For each record, how many its invocation had made before at sites that pass `test`."""
        counts, table = np.zeros(len(self.log.site), np.int32), self.log.table(test)
        if table.any() and len(counts):
            order, starts = self._by_invocation
            steps = table[self.log.site][order]
            before = np.cumsum(steps, dtype=np.int32) - steps
            counts[order] = before - np.repeat(before[starts], np.diff(starts, append=len(order)))
        return counts

    @cached_property
    def barriers(self) -> Ints:
        """For each record, how many workgroup-wide barriers its invocation had passed."""
        return self.passed(is_barrier)

    def epoch(self, space: str) -> Ints:
        """For each record, the number of its epoch for the address space `space`.

        `workgroupUniformLoad` has a barrier on either side, so its read gets an epoch to itself.
        """
        if space not in self._epochs:
            fences = space == "workgroup"

            def orders(site: AccessSite) -> bool:
                return space in site.orders or (fences and site.fenced)

            only_kind = all(orders(site) == is_barrier(site) for site in self.log.sites)
            epoch = self.barriers if only_kind else self.passed(orders)
            fenced = self.log.table(lambda site: site.fenced)
            if fences and fenced.any():
                epoch = 2 * epoch + fenced[self.log.site]
            self._epochs[space] = epoch
        return self._epochs[space]

    @cached_property
    def _workgroups(self) -> "_Meetings":
        lanes = self.log.lanes
        return _Meetings(
            self.log,
            self.log.where(is_barrier),
            self.workgroup,
            self.barriers,
            size=lambda groups: np.full(len(groups), lanes),
            members=lambda group: np.arange(group * lanes, (group + 1) * lanes),
        )

    @cached_property
    def subgroups(self) -> "_Meetings | None":
        """The meetings at `subgroupBarrier`, if there were any."""
        log = self.log
        if not len(met := log.where(is_subgroup_barrier)):
            return None
        # Each invocation begins by logging its subgroup, which is named after the first in it.
        roll = log.where(lambda site: site.act == Act.MEMBER)
        of_invocation = np.zeros(int(log.invocation.max()) + 1, np.int32)
        of_invocation[log.invocation[roll]] = log.value[roll]
        sizes = np.bincount(log.value[roll])
        return _Meetings(
            log,
            met,
            of_invocation[log.invocation],
            self.passed(is_subgroup_barrier),
            size=lambda groups: sizes[groups],
            members=lambda group: log.invocation[roll[log.value[roll] == group]],
        )

    def divergences(self) -> list[tuple[Divergence, int]]:
        """An example of each distinct divergence, and how many workgroups or subgroups have it."""
        return self._workgroups.divergences() + (
            self.subgroups.divergences() if self.subgroups else []
        )

    def in_step(self, records: Positions) -> NDArray[np.bool_]:
        """Which of `records` were made before their workgroup's first divergent barrier."""
        return self._workgroups.in_step(records)

    def levels(self, space: str, records: Positions, offset: Positions) -> Iterator[Level]:
        """Every way in which the accesses `records`, to the cells at `offset`, can be unordered."""
        rows, workgroup = np.arange(len(records)), self.workgroup[records]
        if space != "workgroup":
            yield Level(rows, (offset,), workgroup)
        if not (in_step := self.in_step(records)).all():
            rows = np.flatnonzero(in_step)
            records, offset, workgroup = records[rows], offset[rows], workgroup[rows]
        interval = (workgroup, self.epoch(space)[records], offset)
        if space != "workgroup" or not (subgroups := self.subgroups):
            yield Level(rows, interval, self.log.invocation[records])
            return
        yield Level(rows, interval, subgroups.group[records])
        keep = np.flatnonzero(subgroups.in_step(records))
        within = (*interval, subgroups.group[records], subgroups.passed[records])
        yield Level(rows[keep], tuple(c[keep] for c in within), self.log.invocation[records[keep]])


@dataclass
class _Meetings:
    """The barriers of one kind, at each of which a whole workgroup or subgroup must meet."""

    log: AccessLog
    arrivals: Positions
    """The records of those barriers."""
    group: Ints
    """For each record of the log, its workgroup or subgroup."""
    passed: Ints
    """For each record of the log, how many of those barriers came before it."""
    size: Callable[[Column], Column]
    members: Callable[[int], Column]

    def _which(self, met: Positions) -> NDArray[np.int64]:
        """An identity for the barrier of each record in `met`: its site and the calls to it."""
        site = self.log.site[met]
        calls = self.log.value[met] * self.log.table(lambda each: not each.fenced)[site]
        return np.asarray(site.astype(np.int64) << 32 | calls)

    @cached_property
    def _partings(self) -> Positions:
        """The arrivals at the first divergent barrier of each group, by group and invocation."""
        if not len(met := self.arrivals):
            return met
        ids, bound = group_ids(self.group[met], self.passed[met])
        odd = np.bincount(ids, minlength=bound)[ids] != self.size(self.group[met])
        odd |= differs(ids, bound, self._which(met))[ids]
        met, ids = met[odd], ids[odd]
        groups, count = group_ids(self.group[met])
        first = np.full(count, bound)
        np.minimum.at(first, groups, ids)
        met = met[ids == first[groups]]
        return np.asarray(met[np.lexsort((self.log.invocation[met], self.group[met]))])

    def divergences(self) -> list[tuple[Divergence, int]]:
        log, met = self.log, self._partings
        found: dict[bytes, tuple[Divergence, int]] = {}
        for arrivals in np.split(met, np.flatnonzero(run_starts(self.group[met])))[1:]:
            key = distinct(log.site[arrivals]).tobytes()
            if key not in found:
                members = self.members(int(self.group[arrivals[0]])).tolist()
                absent = min(set(members) - set(log.invocation[arrivals].tolist()), default=None)
                which = self._which(arrivals)
                found[key] = Divergence(arrivals, which == which[0], absent, len(members)), 0
            found[key] = found[key][0], found[key][1] + 1
        return list(found.values())

    def in_step(self, records: Positions) -> NDArray[np.bool_]:
        """Which of `records` were made before their group's first divergent barrier.

        After it, invocations count different barriers, so their epochs cannot be compared.
        """
        if not len(met := self._partings):
            return np.ones(len(records), bool)
        ids, bound = group_ids(self.group)
        limit = np.full(bound, np.iinfo(np.int32).max)
        limit[ids[met]] = self.passed[met]
        return np.asarray(self.passed[records] < limit[ids[records]])
