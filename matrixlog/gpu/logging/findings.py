"""Collects the findings of one dispatch."""

from collections.abc import Iterator

from matrixlog.analysis.accesses.atomics import find_atomic_races
from matrixlog.analysis.accesses.barriers import Divergence, Ordering
from matrixlog.analysis.accesses.merging import inconclusive
from matrixlog.analysis.accesses.races import find_races, find_unset_reads
from matrixlog.analysis.columns import Positions, distinct
from matrixlog.gpu.logging.access_text import VERBS, LogDescriber, sentence
from matrixlog.gpu.logging.bounds_findings import bounds_findings
from matrixlog.gpu.logging.exchange_findings import exchange_findings
from matrixlog.gpu.logging.portability import portability_findings, subgroup_barrier_findings
from matrixlog.gpu.logging.race_findings import RaceFindings
from matrixlog.gpu.logging.source_facts import SourceFacts
from matrixlog.model.accesses import Act
from matrixlog.model.findings import Finding


def find_all(describer: LogDescriber, facts: SourceFacts) -> list[Finding]:
    """Every fault that the log of one dispatch shows, as one finding each."""
    log = describer.log
    ordering = Ordering(log)
    findings = bounds_findings(describer)
    findings += (_barrier(describer, *each) for each in ordering.divergences())
    race_findings = RaceFindings(ordering, describer, facts)
    for variables in log.memories():
        races = find_races(ordering, variables)
        races += find_atomic_races(ordering, variables, lambda: facts.uses)
        findings += race_findings.of(races)
        if log.regions[name := variables[0]].space == "workgroup" and not races:
            findings += _uninitialized(describer, name, *find_unset_reads(ordering, name))
    findings += exchange_findings(describer, facts)
    findings += portability_findings(describer, facts)
    if not any(each.kind in ("race", "barrier") for each in findings):
        findings += subgroup_barrier_findings(ordering, describer, facts)
    for gap in facts.instrumented.gaps:
        findings.append(
            inconclusive(f"In {facts.entry.label}, {gap.text}.", (gap.line,), gap.variable)
        )
    return findings


def _barrier(describer: LogDescriber, divergence: Divergence, workgroups: int) -> Finding:
    """The finding for a barrier that only part of a workgroup, or of a subgroup, reaches."""
    log, arrivals = describer.log, divergence.arrivals
    first = int(arrivals[0])
    site, together = log.site_of(first), divergence.together
    if together.all():
        assert divergence.absent is not None
        other = f"{describer.invocation(divergence.absent)} finishes without it"
    else:
        elsewhere = int(arrivals[~together][0])
        way = f"goes to the one at line {log.site_of(elsewhere).line}"
        if log.site[elsewhere] == log.site[first]:
            way = "gets there through another call, which makes it another barrier"
        other = f"{describer.author(elsewhere)} {way}"
    return Finding(
        kind="barrier",
        severity="error",
        array="",
        cell=(),
        lines=describer.lines(arrivals),
        count=workgroups,
        message=(
            f"Only {together.sum()} of {divergence.expected} invocations reach `{site.text}` at "
            f"line {site.line}: {describer.author(first)} does, while {other}. All must reach it "
            "equally often, so move it out of the branch or the loop, and guard the work around it "
            "rather than returning early."
        ),
    )


def _uninitialized(
    describer: LogDescriber, variable: str, records: Positions, offsets: Positions
) -> Iterator[Finding]:
    """The warning, if any, for `records` that read unset workgroup memory at `offsets`."""
    if not len(records):
        return
    record = describer.witness(records)
    site = describer.log.site_of(record)
    place, cell = describer.place(variable, int(offsets[records == record][0]))
    how = "with atomicStore" if site.act != Act.READ else "first"
    yield Finding(
        kind="uninitialized",
        severity="warning",
        array=variable,
        cell=cell,
        lines=describer.lines(records),
        count=len(distinct(records)),
        message=sentence(
            f"{describer.author(record)} {VERBS[site.act]} {place} at line {site.line} before "
            "anything has written it. WGSL promises zeros there, but some drivers leave old data: "
            f"set it {how}, and follow that with workgroupBarrier()."
        ),
    )
