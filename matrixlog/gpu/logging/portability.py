"""Warnings for a dispatch that is right on this adapter, and may not be on another."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from matrixlog.analysis.accesses.barriers import Ordering
from matrixlog.analysis.accesses.races import find_wide_exchange
from matrixlog.gpu.logging.access_text import LogDescriber, sentence
from matrixlog.gpu.logging.source_facts import SourceFacts
from matrixlog.model.accesses import Act
from matrixlog.model.findings import Finding
from matrixlog.wgsl.facts.subgroup_width import SMALLEST

_ANY_SIZE = f"A subgroup has from {SMALLEST} to 128 invocations, as each driver chooses"
_HAZARDS = {
    "tanh": (
        "gives {value} to `{text}`",
        "Drivers work it out from exp, which overflows: Metal gives NaN past 44, others past 88, "
        "or past 11 in f16. Clamp the argument to 10 either way, which changes no result.",
    ),
    "pow": (
        "gives the base {value} to `{text}`",
        "WGSL leaves pow open for a negative base, and for 0 to the power of 0: some GPUs give "
        "NaN, some drop the sign. Multiply the power out, or pass abs() of the base.",
    ),
    "angle": (
        "gives {value} to `{text}`",
        "WGSL promises accuracy only from -pi to pi, and this far out GPUs disagree. Reduce the "
        "angle first, in integers if it comes from them.",
    ),
    "atan2": (
        "gives two zeros to `{text}`",
        "WGSL leaves that open, and some GPUs give NaN. Test for it, and use 0.",
    ),
    "remainder": (
        "has a negative operand in `{text}`, whose dividend is {value}",
        "NVIDIA's Vulkan driver and OpenGL get that wrong: -1 % 12 is 3 there. Add the divisor "
        "first, as in (i + n) % n, or write a - a / b * b.",
    ),
    "overflow": (
        "gets {value} from finite numbers in `{text}`",
        "WGSL lets a GPU give any value after an overflow, and Metal assumes that none happens. "
        "Clamp or rescale the operands.",
    ),
    "lane": (
        "names lane or distance {value} in `{text}`, whatever the size of its subgroup",
        f"{_ANY_SIZE}. Take the distances from @builtin(subgroup_size), or use subgroupAdd and "
        "its kin.",
    ),
}
"""For each of `wgsl/rewriting/hazards.py`: what the invocation did, and what to do about it."""


def portability_findings(describer: LogDescriber, facts: SourceFacts) -> Iterator[Finding]:
    yield from _hazards(describer)
    log = describer.log
    if log.lanes <= SMALLEST or not log.counts[log.table(lambda s: s.act == Act.EXCHANGE)].any():
        return
    # One fault often shows in several stores, and the first is enough to find it.
    for call, store in [pair for pair in facts.blind_stores if log.counts[list(pair)].all()][:1]:
        given, stored = log.sites[call], log.sites[store]
        yield _warning(
            {given.line, stored.line},
            int(log.counts[store]),
            f"`{stored.text}` at line {stored.line} stores what `{given.text}` gave at line "
            f"{given.line}, and neither its place nor its condition depends on the subgroup, so it "
            f"assumes a fixed subgroup size. {_ANY_SIZE}. Use @builtin(subgroup_id), num_subgroups "
            "or subgroup_size, or add the parts atomically under subgroupElect().",
        )
        return
    needed = 1 << ((log.lanes - 1).bit_length() + 1) // 2  # The least size whose square will do.
    for call in [each for each in facts.second_stages if log.counts[each]][: needed > SMALLEST]:
        site = log.sites[call]
        yield _warning(
            {site.line},
            int(log.counts[call]),
            f"`{site.text}` at line {site.line} combines the parts of all subgroups within one, "
            f"which for {log.lanes:,} invocations assumes a subgroup size of at least {needed}. "
            f"{_ANY_SIZE}. Loop over the parts, up to num_subgroups.",
        )
    for call in [each for each in facts.narrow_ballots if log.counts[each] and log.lanes > 32][:1]:
        site = log.sites[call]
        yield _warning(
            {site.line},
            int(log.counts[call]),
            f"Only the first word of `{site.text}` at line {site.line} is used, which assumes a "
            f"subgroup of at most 32. {_ANY_SIZE}, and AMD's often have 64. Use all four words.",
        )


def subgroup_barrier_findings(
    ordering: Ordering, describer: LogDescriber, facts: SourceFacts
) -> Iterator[Finding]:
    """The warning for accesses that `subgroupBarrier` orders only as this adapter groups them."""
    log = describer.log
    if not ordering.subgroups or facts.heeds_subgroups:
        return
    for name, region in log.regions.items():
        if region.space == "workgroup" and (pair := find_wide_exchange(ordering, name, SMALLEST)):
            write, other = (
                f"{describer.author(each)} at line {log.site_of(each).line}" for each in pair
            )
            yield _warning(
                set(describer.lines(list(pair))),
                1,
                f"Only subgroupBarrier() orders the accesses to `{name}` by {write} and by "
                f"{other}, and the kernel never asks if they are in one subgroup, so it assumes a "
                f"fixed subgroup size. {_ANY_SIZE}. Use workgroupBarrier().",
            )


def _hazards(describer: LogDescriber) -> Iterator[Finding]:
    """One warning for each kind of hazard that was met."""
    log = describer.log
    met = {log.sites[site] for site in np.flatnonzero(log.counts).tolist()}
    for hazard in sorted({each.operation for each in met if each.act == Act.HAZARD}):
        records = log.where(lambda site: site.act == Act.HAZARD and site.operation == hazard)  # noqa: B023
        record, (did, advice) = describer.witness(records), _HAZARDS[hazard]
        site = log.site_of(record)
        what = did.format(value=describer.value(record), text=site.text)
        message = sentence(f"at line {site.line}, {describer.author(record)} {what}. {advice}")
        produces = _PRODUCES.get(hazard, "")
        yield _warning(set(describer.lines(records)), len(records), message, produces)


_PRODUCES: dict[str, Literal["", "nan", "inf"]] = {"overflow": "inf", "pow": "nan"}


def _warning(
    lines: set[int], count: int, message: str, produces: Literal["", "nan", "inf"] = ""
) -> Finding:
    return Finding(
        kind="portability",
        severity="warning",
        array="",
        cell=(),
        lines=tuple(sorted(lines)),
        count=count,
        message=message,
        produces=produces,
    )
