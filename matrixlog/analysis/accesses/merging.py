"""Combines the findings of several dispatches, and names what was not checked."""

from collections.abc import Iterable
from dataclasses import replace

from matrixlog.model.findings import Finding
from matrixlog.model.recording import Source


def inconclusive(message: str, lines: tuple[int, ...] = (), array: str = "") -> Finding:
    """The warning that something was not checked."""
    return Finding(
        kind="inconclusive",
        severity="warning",
        array=array,
        cell=(),
        lines=lines,
        count=1,
        message=message,
    )


def merged(findings: Iterable[tuple[Source, Finding]]) -> list[tuple[Source, Finding]]:
    """Combine the findings of several dispatches, each given with its WGSL module.

    Those of one module, kind and array that share a line are one fault: their counts add up.
    """
    result: list[tuple[Source, Finding]] = []
    for module, new in findings:
        for index, (known_module, old) in enumerate(result):
            if known_module.text == module.text and _same_fault(old, new):
                lines = tuple(sorted({*old.lines, *new.lines}))
                result[index] = known_module, replace(old, lines=lines, count=old.count + new.count)
                break
        else:
            result.append((module, new))
    return result


def _same_fault(one: Finding, other: Finding) -> bool:
    """Whether two findings in one module are the same fault."""
    alike = [(each.kind, each.severity, each.array, each.produces) for each in (one, other)]
    overlap = set(one.lines) & set(other.lines) if one.lines else one.message == other.message
    return alike[0] == alike[1] and bool(overlap)
