"""Races and reads of unwritten workgroup memory, from an access log.

Two accesses race if they touch one cell, conflict, and nothing orders them. Order comes from the
invocation, the workgroup and the barriers passed, never from the position in the log.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from matrixlog.analysis.accesses.barriers import Ordering, cells_of
from matrixlog.analysis.columns import Column, Positions, differs, distinct, group_ids, marked
from matrixlog.model.accesses import ACCESSES, WRITES, AccessLog, Act

_CONFLICTS = ((Act.WRITE, Act.WRITE), (Act.WRITE, Act.READ), (Act.ATOMIC_WRITE, Act.UPDATE))
"""The pairs of acts that race when nothing orders them."""
_NEVER = np.iinfo(np.int64).max  # The time of the first write to a cell that is never written.


@dataclass(frozen=True)
class Race:
    """All races between two sites, and one of them as an example that is the same on every run."""

    write: int
    other: int
    """The example's two records: a write, and the access that it races with."""
    offset: int
    cells: Column
    """Every cell that the two sites race on. Each workgroup's own memory counts apart."""


def find_races(ordering: Ordering, variable: str) -> list[Race]:
    """The races on `variable`: one entry for each pair of sites and kind of missing order."""
    log, region = ordering.log, ordering.log.regions[variable]
    acts = {site.act for site in log.sites if site.variable == variable}
    if not any(set(pair) <= acts for pair in _CONFLICTS):
        return []
    records = log.where(lambda site: site.variable == variable and site.act in ACCESSES)
    records, offset = cells_of(log, records, atoms=True)

    if region.space == "storage":
        # Most cells belong to one invocation, and that is quick to see.
        keep = _contested(log, records, *group_ids(offset), log.invocation[records])
        records, offset = records[keep], offset[keep]
        if not len(records):
            return []
    workgroup = ordering.workgroup[records]
    cell = offset if region.space == "storage" else workgroup * np.intp(region.length) + offset
    races: list[Race] = []
    if region.space == "storage":
        races += _pairs(log, records, offset, cell, (cell,), workgroup)

    if not (in_step := ordering.in_step(records)).all():
        keep = np.flatnonzero(in_step)
        records, offset, cell, workgroup = records[keep], offset[keep], cell[keep], workgroup[keep]
    interval = (workgroup, ordering.epoch(region.space)[records], offset)
    if ordering.subgroups is None:
        return [*races, *_pairs(log, records, offset, cell, interval, log.invocation[records])]
    subgroup, passed = (column[records] for column in ordering.subgroups)
    races += _pairs(log, records, offset, cell, interval, subgroup)
    within = (*interval, subgroup, passed)
    return [*races, *_pairs(log, records, offset, cell, within, log.invocation[records])]


def _contested(
    log: AccessLog, records: Positions, group: Positions, bound: int, party: Column
) -> Positions:
    """The rows of those groups that hold conflicting kinds of access from more than one party."""
    act = log.table(lambda site: site.act, np.int8)[log.site[records]]
    conflicting = marked(group[act == Act.WRITE], bound)
    if (stores := act == Act.ATOMIC_WRITE).any():
        conflicting |= marked(group[stores], bound) & marked(group[act == Act.UPDATE], bound)
    return np.flatnonzero((conflicting & differs(group, bound, party))[group])


def _pairs(
    log: AccessLog,
    records: Positions,
    offset: Positions,
    cell: Positions,
    grouping: tuple[Column, ...],
    party: Column,
) -> Iterator[Race]:
    """Find the races among accesses, given as rows of `records`, `offset` and `cell`.

    Two rows are unordered if they agree in every column of `grouping` and differ in `party`. To
    compare workgroups, for example, the grouping is the cell and the party is the workgroup.
    """
    group, bound = group_ids(*grouping)
    keep = _contested(log, records, group, bound, party)
    if not len(keep):
        return
    records, offset, cell, party = records[keep], offset[keep], cell[keep], party[keep]
    group, bound = group_ids(group[keep])
    site = log.site[records]
    present = np.flatnonzero(np.bincount(site)).tolist()
    for writer in present:
        rivals = np.array([(log.sites[writer].act, each.act) in _CONFLICTS for each in log.sites])
        if not rivals.any():
            continue
        writes = np.flatnonzero(site == writer)
        some_party = np.full(bound, -1, np.int64)
        some_party[group[writes]] = party[writes]
        several = differs(group[writes], bound, party[writes])
        against = some_party[group]
        racing = np.flatnonzero(
            rivals[site] & (against >= 0) & (several[group] | (against != party))
        )
        for rival in np.flatnonzero(np.bincount(site[racing])).tolist():
            rows = racing[site[racing] == rival]
            other = _first(log, records, rows[group[rows] == group[rows].min()])
            foes = writes[(group[writes] == group[other]) & (party[writes] != party[other])]
            write = int(records[_first(log, records, foes)])
            yield Race(write, int(records[other]), int(offset[other]), distinct(cell[rows]))


def _first(log: AccessLog, records: Positions, rows: Positions) -> int:
    """Of `rows`, the earliest that the lowest invocation made. No schedule changes that choice."""
    return int(rows[log.invocation[records[rows]].argmin()])


def find_unset_reads(ordering: Ordering, variable: str) -> tuple[Positions, Positions]:
    """The records that read workgroup memory before any write, and the offsets that they read.

    The variable must be free of races. Then a read and a write of one cell in one epoch come from
    the same invocation, and their order in the log is their real order.
    """
    log = ordering.log
    records = log.where(lambda site: site.variable == variable and site.act in ACCESSES)
    records, offset = cells_of(log, records[ordering.in_step(records)])
    cell, bound = group_ids(ordering.workgroup[records], offset)
    sets = log.table(lambda site: site.act in WRITES and site.act != Act.UPDATE)[log.site[records]]

    epoch = ordering.epoch("workgroup")[records]
    time = (epoch.astype(np.int64) << 32) | records
    first = np.full(bound, _NEVER)
    np.minimum.at(first, cell[sets], time[sets])
    early = np.flatnonzero((time < first[cell]) & ~sets)
    write = first[cell[early]]
    same_epoch = (write >> 32) == epoch[early]
    writer = log.invocation[np.where(same_epoch, write & 0xFFFFFFFF, 0)]
    early = early[~same_epoch | (writer == log.invocation[records[early]])]
    return records[early], offset[early]
