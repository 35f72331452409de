"""Turns what the analysis of an access log found into one finding for each fault, with its fix."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from matrixlog.analysis.accesses.barriers import Divergence, Ordering, is_barrier
from matrixlog.analysis.accesses.races import Race, find_races, find_unset_reads
from matrixlog.analysis.columns import Positions, distinct
from matrixlog.gpu.logging.access_text import VERBS, LogDescriber, signed
from matrixlog.model.accesses import Act
from matrixlog.model.findings import Finding
from matrixlog.model.recording import Source


def find_all(ordering: Ordering, describer: LogDescriber) -> list[Finding]:
    """Every fault that the log of one dispatch shows, as one finding each."""
    findings = [
        *_strays(describer),
        *(_barrier(describer, *each) for each in ordering.divergences()),
    ]
    for variable, region in ordering.log.regions.items():
        races = find_races(ordering, variable)
        findings += (
            _race(ordering, describer, variable, each) for each in _faults(describer, races)
        )
        if region.space == "workgroup" and not races:
            findings += _uninitialized(describer, variable, *find_unset_reads(ordering, variable))
    return findings


def merged(findings: Iterable[tuple[Source, Finding]]) -> list[tuple[Source, Finding]]:
    """Combine the findings of several dispatches, each given with its WGSL module.

    Those of one module, kind and array that share a line are one fault: their counts add up.
    """
    result: list[tuple[Source, Finding]] = []
    for module, new in findings:
        for index, (known_module, old) in enumerate(result):
            same = (known_module.text, old.kind, old.array) == (module.text, new.kind, new.array)
            if same and set(old.lines) & set(new.lines):
                lines = tuple(sorted({*old.lines, *new.lines}))
                result[index] = known_module, replace(old, lines=lines, count=old.count + new.count)
                break
        else:
            result.append((module, new))
    return result


def _lines(describer: LogDescriber, records: list[int] | Positions) -> tuple[int, ...]:
    """The distinct WGSL lines at which `records` were made, in order."""
    sites = distinct(describer.log.site[records])
    return tuple(sorted({describer.log.sites[site].line for site in sites}))


def _witness(describer: LogDescriber, records: Positions) -> int:
    """The record to show as the example: the first that the lowest invocation made."""
    return int(records[describer.log.invocation[records].argmin()])


def _sentence(text: str) -> str:
    return text[0].upper() + text[1:]


def _strays(describer: LogDescriber) -> Iterator[Finding]:
    """A finding for each missing bounds check."""
    log = describer.log
    records = log.where(lambda site: site.stray and site.stray.act != Act.RESULT)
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
    yield from sorted(findings, key=lambda each: (each.lines, each.array not in writable))


def _stray(describer: LogDescriber, variable: str, records: Positions) -> Finding:
    """The finding for indices that left `variable` for want of one and the same check."""
    record = _witness(describer, records)
    site, bound = describer.log.site_of(record), describer.bound.get(variable)
    assert site.stray is not None
    place, cell, length = describer.stray(record)
    if site.stray.in_select:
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
        lines=_lines(describer, records),
        count=len(records),
        message=_sentence(
            f"{describer.author(record)} {verb} {place} at line {site.line} (`{site.text}`), "
            f"but the array's length is {length:,}. {fix}"
        ),
    )


def _barrier(describer: LogDescriber, divergence: Divergence, workgroups: int) -> Finding:
    """The finding for a barrier that only part of a workgroup reaches."""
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
        lines=_lines(describer, arrivals),
        count=workgroups,
        message=(
            f"Only {together.sum()} of {log.lanes} invocations reach `{site.text}` at line "
            f"{site.line}: {describer.author(first)} does, while {other}. All must reach it "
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
    record = _witness(describer, records)
    site = describer.log.site_of(record)
    place, cell = describer.place(variable, int(offsets[records == record][0]))
    how = "with atomicStore" if site.act != Act.READ else "first"
    yield Finding(
        kind="uninitialized",
        severity="warning",
        array=variable,
        cell=cell,
        lines=_lines(describer, records),
        count=len(distinct(records)),
        message=_sentence(
            f"{describer.author(record)} {VERBS[site.act]} {place} at line {site.line} before "
            "anything has written it. WGSL promises zeros there, but some drivers leave old data: "
            f"set it {how}, and follow that with workgroupBarrier()."
        ),
    )


def _faults(describer: LogDescriber, races: list[Race]) -> list[list[Race]]:
    """Group races into faults: those that share a line, directly or through others, are one."""
    faults: list[tuple[set[int], list[Race]]] = []
    for race in races:
        lines, members = set(_lines(describer, [race.write, race.other])), [race]
        for fault in [fault for fault in faults if fault[0] & lines]:
            faults.remove(fault)
            lines, members = lines | fault[0], fault[1] + members
        faults.append((lines, members))
    return [members for _, members in sorted(faults, key=lambda fault: min(fault[0]))]


def _writes_at_one_line(describer: LogDescriber, race: Race) -> bool:
    """Whether both accesses of the race are writes, made by the same line."""
    write, other = describer.log.site_of(race.write), describer.log.site_of(race.other)
    return other.act == Act.WRITE and write.line == other.line


def _race(ordering: Ordering, describer: LogDescriber, variable: str, races: list[Race]) -> Finding:
    """The finding for the races of one fault."""
    log = describer.log
    # Two writes at one line are the plainest story, and no barrier would help them.
    race = min(races, key=lambda each: not _writes_at_one_line(describer, each))
    write, other = log.site_of(race.write), log.site_of(race.other)
    place, cell = describer.place(variable, race.offset, max(write.vector, len(write.units)))
    return Finding(
        kind="race",
        severity="error",
        array=variable,
        cell=cell,
        lines=_lines(describer, [record for each in races for record in (each.write, each.other)]),
        count=len(distinct(np.concatenate([each.cells for each in races]))),
        message=_sentence(
            f"{describer.author(race.write)} {VERBS[write.act]} {place} at line {write.line} and "
            f"{describer.author(race.other)} {VERBS[other.act]} it at line {other.line}, with "
            f"nothing to order them. {_race_fix(ordering, describer, race)}"
        ),
    )


def _race_fix(ordering: Ordering, describer: LogDescriber, race: Race) -> str:
    """Advice that fits the race: what can go wrong, and what to change."""
    log = describer.log
    write, other = log.site_of(race.write), log.site_of(race.other)
    apart = ordering.workgroup[race.write] != ordering.workgroup[race.other]
    barrier_between = not apart and ordering.barriers[race.write] != ordering.barriers[race.other]
    if (
        write.vector > 1
        and len(other.units) == 1
        and len({*log.offset[[race.write, race.other]]}) > 1
    ):
        return (
            "They use different components, but a write to one may rewrite the whole vector. "
            "Use an array of scalars, or let one invocation write all of it."
        )
    if _writes_at_one_line(describer, race) and not barrier_between:
        own = np.flatnonzero(log.invocation[: race.write] == log.invocation[race.write])
        if any(
            log.site_of(record).variable == write.variable and log.site_of(record).act == Act.READ
            for record in own[log.offset[own] == log.offset[race.write]][-100:]
        ):
            return (
                "Both change the old value, so one change can be lost. Use an atomic type with "
                "atomicAdd or its kin, or combine the parts in a reduction."
            )
        if write.number and describer.value(race.write) == describer.value(race.other):
            return (
                f"Both store {describer.value(race.write)}, but WGSL leaves even that undefined. "
                "Let one invocation store it, or use atomicStore."
            )
        return (
            "Either value may remain. Give each invocation its own cell, let only one write, or "
            "choose the winner with atomicMax or atomicMin."
        )
    if apart:
        if write.act == Act.ATOMIC_WRITE:
            return (
                "The store can wipe out the update. Set the starting value in an earlier dispatch."
            )
        return (
            "No barrier reaches another workgroup. Write to a second array, or split the work "
            "into two dispatches."
        )
    return _missing_barrier(ordering, describer, race)


def _missing_barrier(ordering: Ordering, describer: LogDescriber, race: Race) -> str:
    """Advice for a race within a workgroup: which barrier is needed, and where."""
    log = describer.log
    space = log.regions[log.site_of(race.write).variable].space
    early, late = sorted((race.write, race.other), key=lambda record: ordering.barriers[record])
    own = np.flatnonzero(log.invocation == log.invocation[late])
    if ordering.barriers[early] < ordering.barriers[late]:
        passed = own[log.table(is_barrier)[log.site[own]]]
        wrong = log.site_of(passed[ordering.barriers[early]])
        return (
            f"`{wrong.text}` at line {wrong.line} does not order {space} memory: "
            f"put {space}Barrier() there."
        )
    lines = [log.site_of(record).line for record in (early, late)]
    if lines[0] == lines[1]:
        return (
            f"Read into a `let`, call {space}Barrier(), then write; and in a loop, call it again "
            "before the next turn."
        )
    # An invocation that ran both lines between two barriers shows which comes first.
    both = np.isin(log.site, log.site[[early, late]])
    both &= (ordering.barriers == ordering.barriers[late]) & np.isin(
        log.invocation, log.invocation[[early, late]]
    )
    lines.sort()
    for record in (early, late):
        ran = log.site[both & (log.invocation == log.invocation[record])]
        if len(order := list(dict.fromkeys(ran.tolist()))) == 2:
            lines = [log.sites[site].line for site in order]
    turn = "the next turn reaches " if lines[1] < lines[0] else ""
    return f"Put {space}Barrier() after line {lines[0]}, before {turn}line {lines[1]}."
