"""Expands the records of an access log into the cells of memory that they touch."""

from collections.abc import Collection, Sequence

import numpy as np

from matrixlog.analysis.columns import Positions, spans
from matrixlog.model.accesses import AccessLog, Act


def cells_of(
    log: AccessLog, records: Positions, atoms: bool = False
) -> tuple[Positions, Positions]:
    """The memory that `records` touch, as two columns: record and offset.

    There is a row for each unit. With `atoms` there is one for each scalar or whole vector instead,
    which is the grain at which accesses race.
    """
    site, offset = log.site[records], log.offset[records].astype(np.intp)
    if (sampled := log.table(lambda each: each.sampled)).any() and sampled[site].any():
        records, offset = _with_footprints(log, records, offset, np.flatnonzero(sampled[site]))
        site = log.site[records]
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


def _with_footprints(
    log: AccessLog, records: Positions, offset: Positions, samples: Positions
) -> tuple[Positions, Positions]:
    """Replace each of the rows `samples` by a row for each texel that it can touch."""
    starts, counts = np.full(len(records), -1), np.ones(len(records), np.intp)
    starts[samples] = log.footprints.starts[offset[samples]]
    counts[samples] = log.footprints.starts[offset[samples] + 1] - starts[samples]
    row, entry = spans(starts, counts)
    return records[row], np.where(entry < 0, offset[row], log.footprints.offsets[entry])


def shared_cells(
    log: AccessLog, variables: Sequence[str], acts: Collection[Act]
) -> tuple[Positions, Positions]:
    """As `cells_of` with atoms, for the records of `acts` on `variables`, which are one memory.

    Several variables may have different types, so their offsets count the smallest of their units
    from the start of that memory. `own_offset` turns them back.
    """
    parts = []
    unit = min(log.regions[name].unit for name in variables)
    for name in variables:
        records = log.where(lambda site: site.variable == name and site.act in acts)  # noqa: B023
        if len(variables) == 1:
            return cells_of(log, records, atoms=True)
        region, (records, offset) = log.regions[name], cells_of(log, records)
        for byte in range(0, region.unit, unit):
            parts.append((records, (region.start + offset * region.unit + byte) // unit))
    return np.concatenate([each for each, _ in parts]), np.concatenate([each for _, each in parts])


def own_offset(log: AccessLog, variables: Sequence[str], record: int, offset: int) -> int:
    """An offset from `shared_cells`, counted within the variable that `record` touches."""
    if len(variables) == 1:
        return offset
    region = log.regions[log.site_of(record).variable]
    unit = min(log.regions[name].unit for name in variables)
    return (offset * unit - region.start) // region.unit
