"""The findings for indices and texture coordinates that are out of bounds."""

import numpy as np
from numpy.typing import NDArray

from matrixlog.analysis.accesses.texels import arguments_of
from matrixlog.analysis.columns import Positions, distinct
from matrixlog.gpu.logging.access_text import VERBS, LogDescriber, sentence, signed
from matrixlog.gpu.logging.bound import BoundTexture
from matrixlog.model.accesses import WRITES, Act
from matrixlog.model.findings import Finding

_TEXTURE_FIXES = (
    "The store is dropped. Correct the coordinates, or test them against textureDimensions.",
    "A GPU may give zeros there, or any texel. Clamp the coordinates to textureDimensions.",
)
"""For a write and for a read."""


def bounds_findings(describer: LogDescriber) -> list[Finding]:
    """A finding for each missing bounds check."""
    log = describer.log
    records = log.where(lambda site: site.stray and site.stray.act != Act.RESULT)
    records = records[~_harmless(describer, records)]
    by_line: dict[tuple[str, int], list[int]] = {}
    for site in distinct(log.site[records]).tolist():
        by_line.setdefault((log.sites[site].variable, log.sites[site].line), []).append(site)
    # Lines at which the very same invocations leave an array lack the same guard.
    faults: dict[tuple[str, bytes], list[Positions]] = {}
    for (variable, _), sites in by_line.items():
        these = records[np.isin(log.site[records], sites)]
        faults.setdefault((variable, distinct(log.invocation[these]).tobytes()), []).append(these)
    findings = [_stray(describer, key[0], np.concatenate(each)) for key, each in faults.items()]
    writable = {name for name, bound in describer.bound.items() if bound.writable}
    return sorted(findings, key=lambda each: (each.lines, each.array not in writable))


def _stray(describer: LogDescriber, variable: str, records: Positions) -> Finding:
    """The finding for indices that left `variable` for want of one and the same check."""
    record = describer.witness(records)
    site, bound = describer.log.site_of(record), describer.bound.get(variable)
    assert site.stray is not None
    place, cell, length = describer.stray(record)
    limit = f"the array's length is {length:,}"
    if isinstance(bound, BoundTexture):
        level = int(arguments_of(describer.log.records, site, np.array([record]))["level"][0])
        limit, fix = _texture_limit(bound, level), _TEXTURE_FIXES[site.stray.act == Act.READ]
        if not 0 <= level < bound.shape.levels:
            fix = "Keep the level below textureNumLevels."
    elif site.stray.in_select:
        fix = "`select` evaluates both of its values, so it guards nothing: use an `if`."
    elif signed(int(describer.log.value[record])) < 0:
        fix = "The index fell below zero: test for the edge before subtracting."
    elif bound and bound.plain and bound.plain.dtype.itemsize < bound.unit:
        fix = (
            f"The {bound.plain.dtype} array is packed several cells to a word: unpack them, or "
            "give each cell a word with .astype(np.uint32)."
        )
    else:
        fix = f"Correct the index, or skip the access unless it is below {length:,}."
    verb = "uses" if site.stray.act is None else VERBS[site.stray.act]
    return Finding(
        kind="out-of-bounds",
        severity="error",
        array=variable,
        cell=cell,
        lines=describer.lines(records),
        count=len(records),
        message=sentence(
            f"{describer.author(record)} {verb} {place} at line {site.line} (`{site.text}`), "
            f"but {limit}. {fix}"
        ),
    )


def _texture_limit(bound: BoundTexture, level: int) -> str:
    shape = bound.shape
    size = " by ".join(map(str, shape.size[: shape.axes])) + " texels wide" * (shape.axes == 1)
    if shape.levels > 1 or level:
        size += f", with {shape.levels} mip level{'s' * (shape.levels > 1)}"
    return f"the texture is {size}"


def _harmless(describer: LogDescriber, strays: Positions) -> NDArray[np.bool_]:
    """Which of `strays` are texture calls that WGSL makes safe, and that lose nothing.

    It drops a store outside a texture, and gives some value for a load. Kernels lean on that where
    the last workgroups hang over the edge: the whole texture is still written, and the invocations
    beyond it store nothing.
    """
    log = describer.log
    site = log.site[strays]
    harmless = np.zeros(len(strays), bool)
    if not log.table(lambda each: bool(each.arguments))[site].any():
        return harmless
    loads = log.table(lambda s: bool(s.arguments) and s.stray and s.stray.act == Act.READ)[site]
    selected = log.table(lambda each: each.stray and each.stray.in_select)[site]
    acting = log.where(lambda each: each.act in (*WRITES, Act.EXCHANGE))
    harmless |= loads & (selected | ~np.isin(log.invocation[strays], log.invocation[acting]))
    for name, bound in describer.bound.items():
        if isinstance(bound, BoundTexture) and bound.writable:
            stores = log.where(lambda each: each.variable == name and each.act in WRITES)  # noqa: B023
            if len(distinct(log.offset[stores])) == bound.shape.starts[-1]:
                harmless |= log.table(lambda each: each.variable == name)[site] & ~loads  # noqa: B023
    return harmless
