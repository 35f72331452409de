"""Works out which barriers each invocation had passed when it made each record of the log.

Two accesses of one workgroup are ordered if a barrier for their address space lies between them.
The stretch between two such barriers is an *epoch*. A barrier is *divergent* if some invocations of
the workgroup reach it and others do not.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from matrixlog.analysis.columns import (
    Positions,
    differs,
    group_ids,
    run_starts,
    spans,
    stable_order,
)
from matrixlog.model.accesses import AccessLog, AccessSite, Act

Ints = NDArray[np.int32]


def is_barrier(site: AccessSite) -> bool:
    """Whether the whole workgroup must meet at this site: a barrier or `workgroupUniformLoad`."""
    return site.act == Act.BARRIER or site.fenced


@dataclass(frozen=True)
class Divergence:
    """The first divergent barrier of one workgroup: who arrived where, and who did not arrive."""

    arrivals: Positions
    """The record of each invocation that reached a barrier, by invocation."""
    together: NDArray[np.bool_]
    """Which of them reached the same one as the first."""
    absent: int | None
    """An invocation that reached none."""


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
    def subgroups(self) -> tuple[Ints, Ints] | None:
        """Each record's subgroup and its count of subgroup barriers, if there were any."""
        log = self.log
        met = log.where(lambda site: site.act == Act.SUBGROUP_BARRIER)
        if not len(met):
            return None
        # A subgroup is named after its first invocation. Who meets no such barrier stands alone.
        ids, bound = group_ids(log.invocation)
        subgroup = np.empty(bound, np.int32)
        subgroup[ids] = log.invocation
        subgroup[ids[met]] = log.value[met]
        return subgroup[ids], self.passed(lambda site: site.act == Act.SUBGROUP_BARRIER)

    def _which(self, met: Positions) -> NDArray[np.int64]:
        """An identity for the barrier of each record in `met`: its site and the calls to it."""
        site = self.log.site[met]
        calls = self.log.value[met] * self.log.table(lambda each: each.act == Act.BARRIER)[site]
        return np.asarray(site.astype(np.int64) << 32 | calls)

    @cached_property
    def _partings(self) -> Positions:
        """The arrivals at the first divergent barrier of each workgroup, sorted by invocation."""
        log = self.log
        met = log.where(is_barrier)
        if not len(met):
            return met
        ids, bound = group_ids(self.workgroup[met], self.barriers[met])
        odd = (np.bincount(ids, minlength=bound) != log.lanes) | differs(
            ids, bound, self._which(met)
        )
        met, ids = met[odd[ids]], ids[odd[ids]]
        workgroups, count = group_ids(self.workgroup[met])
        first = np.full(count, bound)
        np.minimum.at(first, workgroups, ids)
        met = met[ids == first[workgroups]]
        return np.asarray(met[stable_order(log.invocation[met])])

    def divergences(self) -> list[tuple[Divergence, int]]:
        """An example of each distinct divergence, and how many workgroups have it."""
        log, met = self.log, self._partings
        found: dict[frozenset[int], tuple[Divergence, int]] = {}
        for arrivals in np.split(met, np.flatnonzero(run_starts(self.workgroup[met])))[1:]:
            key = frozenset(log.site[arrivals].tolist())
            if key not in found:
                first = int(self.workgroup[arrivals[0]]) * log.lanes
                absent = set(range(first, first + log.lanes)) - set(log.invocation[arrivals])
                which = self._which(arrivals)
                found[key] = Divergence(arrivals, which == which[0], min(absent, default=None)), 0
            found[key] = found[key][0], found[key][1] + 1
        return list(found.values())

    def in_step(self, records: Positions) -> NDArray[np.bool_]:
        """Which of `records` were made before their workgroup's first divergent barrier.

        After it, invocations count different barriers, so their epochs cannot be compared.
        """
        met = self._partings
        if not len(met):
            return np.ones(len(records), bool)
        ids, bound = group_ids(self.workgroup)
        limit = np.full(bound, np.iinfo(np.int32).max)
        limit[ids[met]] = self.barriers[met]
        return np.asarray(self.barriers[records] < limit[ids[records]])


def cells_of(
    log: AccessLog, records: Positions, atoms: bool = False
) -> tuple[Positions, Positions]:
    """Expand `records` into the memory that they touch, as two columns: record and offset.

    There is a row for each unit. With `atoms` there is one for each scalar or whole vector instead,
    which is the grain at which accesses race.
    """
    site, offset = log.site[records], log.offset[records].astype(np.intp)
    shapes = [each.atoms if atoms else each.units for each in log.sites]
    if atoms and (vector := log.table(lambda each: each.vector, np.intp)).max(initial=1) > 1:
        offset &= -vector[site]
    counts = np.array([len(shape) for shape in shapes], np.intp)
    flat = np.array([each for shape in shapes for each in shape], np.intp)
    firsts = np.cumsum(counts) - counts
    if counts[site].max(initial=1) == 1:
        return records, offset + flat[firsts[site]]
    row, entry = spans(firsts[site], counts[site])
    return records[row], offset[row] + flat[entry]
