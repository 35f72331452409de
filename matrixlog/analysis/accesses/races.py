"""Data races and reads of unwritten workgroup memory, from an access log.

Two accesses race if they touch one cell, one writes, not both are atomic, and nothing orders them.
Order comes from the invocation, the workgroup and the barriers passed, never from the position in
the log.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from matrixlog.analysis.accesses.barriers import Level, Ordering
from matrixlog.analysis.accesses.touched import cells_of, own_offset, shared_cells
from matrixlog.analysis.columns import Column, Positions, differs, distinct, group_ids, marked
from matrixlog.model.accesses import ACCESSES, ATOMICS, WRITES, AccessLog, Act

_NEVER = np.iinfo(np.int64).max  # The time of the first write to a cell that is never written.

Cause = Literal["data", "lost update", "double claim", "wiped", "two values", "still changing"]
"""`data` is a data race. The others are races between atomics, which `atomics.py` explains."""


@dataclass(frozen=True)
class Race:
    """All races between two sites, and one of them as an example that is the same on every run."""

    write: int
    other: int
    """The example's two records: a write, and the access that it races with."""
    offset: int
    """Of the example's cell, in the variable of `write`."""
    cells: Column
    """Every cell that the two sites race on. Each workgroup's own memory counts apart."""
    cause: Cause = "data"
    load: int | None = None
    """For a store that follows from a load of the same cell, the site of that load."""


def find_races(ordering: Ordering, variables: Sequence[str]) -> list[Race]:
    """The data races on `variables`, which are one memory.

    There is an entry for each pair of sites and each way in which they are unordered.
    """
    log, space = ordering.log, ordering.log.regions[variables[0]].space
    acts = {site.act for site in log.sites if site.variable in variables}
    if not any(_conflict(one, other) for one in acts for other in acts):
        return []
    records, offset = shared_cells(log, variables, ACCESSES)
    if space != "workgroup":
        # Most cells belong to one invocation, and that is quick to see.
        keep = _contested(log, records, *group_ids(offset), log.invocation[records])
        records, offset = records[keep], offset[keep]
    if not len(records):
        return []
    return [
        Race(
            int(records[write]),
            int(records[other]),
            own_offset(log, variables, int(records[write]), int(offset[write])),
            distinct_cells(ordering, variables[0], records[rows], offset[rows]),
        )
        for level in ordering.levels(space, records, offset)
        for write, other, rows in _pairs(log, records, level)
    ]


def find_wide_exchange(ordering: Ordering, variable: str, width: int) -> tuple[int, int] | None:
    """A write to workgroup memory and an access that would race in subgroups of `width` lanes."""
    log = ordering.log
    records, offset = shared_cells(log, [variable], ACCESSES)
    if not len(records):
        return None
    interval = (ordering.workgroup[records], ordering.epoch("workgroup")[records], offset)
    level = Level(np.arange(len(records)), interval, log.invocation[records] % log.lanes // width)
    pairs = _pairs(log, records, level)
    return next(((int(records[write]), int(records[other])) for write, other, _ in pairs), None)


def distinct_cells(
    ordering: Ordering, variable: str, records: Positions, offset: Positions
) -> Column:
    """A number for each cell that these accesses touch, for `Race.cells`."""
    region = ordering.log.regions[variable]
    if region.space == "workgroup":
        offset = ordering.workgroup[records] * np.intp(region.length) + offset
    return distinct(offset)


def _conflict(write: Act, other: Act) -> bool:
    """Whether an act races with another if nothing orders them. The first must be the write."""
    return write in WRITES and other in ACCESSES and not (write in ATOMICS and other in ATOMICS)


def _contested(
    log: AccessLog, records: Positions, group: Positions, bound: int, party: Column
) -> Positions:
    """The rows of those groups that hold a write, and accesses from more than one party."""
    writes = log.table(lambda site: site.act in WRITES)[log.site[records]]
    return np.flatnonzero((marked(group[writes], bound) & differs(group, bound, party))[group])


def _pairs(
    log: AccessLog, records: Positions, level: Level
) -> Iterator[tuple[int, int, Positions]]:
    """For each two sites that race at `level`: an example's two rows, and the second site's rows.

    Rows are positions in `records`.
    """
    group, bound = group_ids(*level.grouping)
    keep = _contested(log, records[level.rows], group, bound, level.party)
    if not len(keep):
        return
    given, party = level.rows[keep], level.party[keep]
    records, (group, bound) = records[given], group_ids(group[keep])
    site = log.site[records]
    for writer in np.flatnonzero(np.bincount(site)).tolist():
        rivals = np.array([_conflict(log.sites[writer].act, each.act) for each in log.sites])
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
            yield int(given[_first(log, records, foes)]), int(given[other]), given[rows]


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
