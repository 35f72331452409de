"""Turns wrong cells and counterexamples into findings."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from matrixlog.analysis.cells.causes import name_cause
from matrixlog.analysis.cells.needs import upstream
from matrixlog.analysis.graph import Graph, TooManyPairs
from matrixlog.analysis.walk import Longs
from matrixlog.check.cells import cell_at, whole_parts
from matrixlog.check.compare import Compared, apart
from matrixlog.check.logged import Logged
from matrixlog.check.reference import MOVES, Reference
from matrixlog.check.search.counterexamples import Counterexample
from matrixlog.check.search.dependency_diff import Suspicions
from matrixlog.check.search.trials import Trial
from matrixlog.model.evidence import Changes, Evidence, Reads
from matrixlog.model.findings import Kind, Severity
from matrixlog.model.recording import Ints, Mask, Number, Site
from matrixlog.render.phrases import cell_name, count
from matrixlog.render.report import site_text

UNWRITTEN_ADVICE = "Look at the dispatch size, the guards and the early returns."
_MOST_STEPS = 1_000_000  # Of a walk through the graph. Past about a second, a map is left out.
_LISTED = 4  # More cells than fit in a line are counted instead.
_SAMPLES = 7  # Further output cells that vote on the likely cause, so that no border cell decides.
_WRAPPING = (
    "add",
    "subtract",
    "multiply",
    "negative",
    "left_shift",
    "invert",
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
)
"""The low 32 bits of these operations follow from those of their operands, so a kernel may wrap."""
_NEARLY_ALL = 0.75  # A fault in this share of the cells is not confined to the edges of tiles.


def _finding(
    logged: Logged, kind: Kind, name: str, wrong: Mask, flat: int, message: str, **more: Any
) -> Evidence:
    """A finding about the `wrong` cells of an output, at the WGSL lines that stored them."""
    source, lines = logged.stores(name, wrong)
    severity: Severity = more.pop("severity", "error")
    return Evidence(
        kind=kind,
        severity=severity,
        array=name,
        cell=cell_at(wrong.shape, flat) if wrong.any() else (),
        lines=lines,
        count=max(1, int(wrong.sum())),
        message=message,
        source=source,
        wrong=wrong if wrong.any() and wrong.size > 1 else None,
        **more,
    )


def wrong_values(logged: Logged, trial: Trial, name: str, wrong: Mask, flat: int = -1) -> Evidence:
    """The `value` finding for an output. Its witness is the cell `flat`, or the first wrong one."""
    compared, reference = trial.arrays[name], trial.reference
    lead = given_text(trial.changes)
    if compared.misfit:
        message = f"{lead}`{name}` has shape {wrong.shape} on the CPU, but {compared.misfit}."
        return _finding(logged, "value", name, wrong, 0, message, counterexample=trial.changes)
    flat = int(wrong.argmax()) if flat < 0 else flat
    origin, reads = _origin(reference, name, flat)
    sentences = [
        f"{lead}{_values(compared, flat)}{_allowance(compared, flat)}.",
        *_hints(reference, compared, flat),
        origin,
        _share(wrong, "differs", "differ"),
    ]
    message = " ".join(filter(None, sentences))
    more = {"reads": reads, "counterexample": trial.changes}
    return _finding(logged, "value", name, wrong, flat, message, **more)


def never_written(logged: Logged, trial: Trial, name: str, cells: Mask) -> Evidence:
    """The `unwritten` finding for these cells of an output."""
    compared = trial.arrays[name]
    flat = int(cells.argmax())
    cell = cell_at(cells.shape, flat)
    sentences = [
        f"The GPU never writes {cell_name(name, cell)}, which should be "
        f"{number_text(compared.expected[cell])}.",
        "" if compared.wrong[cell] else "It only looks right because it held that value before.",
        _origin(trial.reference, name, flat)[0],
        _share(cells, "is left out", "are left out"),
        UNWRITTEN_ADVICE,
    ]
    return _finding(logged, "unwritten", name, cells, flat, " ".join(filter(None, sentences)))


def on_border(
    logged: Logged, first: Reference, trial: Trial, sites: list[Site], tie: bool = True
) -> Iterator[Evidence]:
    """The `value` findings for an input that puts the comparisons at `sites` on their borders.

    Without `tie`, it puts them just beside their borders.
    """
    places = " and ".join(site_text(first.recording, site) for site in sites[:2])
    for name, compared in trial.arrays.items():
        if compared.fails:
            finding = wrong_values(logged, trial, name, compared.wrong)
            advice = (
                f"This input makes an exact tie at {places}. Compare how the kernel treats equal "
                "values there, such as `>` for `>=`."
                if tie
                else f"This input lies just beside a threshold of {places}. Compare the kernel's "
                "constants and rounding there."
            )
            yield replace(finding, message=f"{finding.message} {advice}")


def of_one_sign(logged: Logged, first: Reference, trial: Trial, site: Site) -> Iterator[Evidence]:
    """The `value` findings for an input of one sign, from which `site` picks an extreme."""
    for name, compared in trial.arrays.items():
        if compared.fails:
            finding = wrong_values(logged, trial, name, compared.wrong)
            advice = (
                f"All values of {' and of '.join(trial.changes)} have one sign in this input, and "
                f"{site_text(first.recording, site)} picks an extreme. Compare the value that the "
                "kernel starts from there, such as 0, and its use of `abs`."
            )
            yield replace(finding, message=f"{finding.message} {advice}")


def dependency(
    logged: Logged, first: Reference, suspicions: Suspicions, found: Counterexample
) -> Evidence:
    """The finding that a counterexample proves. `first` is the run on the unchanged input."""
    name, flat, changes = found.name, found.cell, found.trial.changes
    if found.kind == "value":
        return wrong_values(logged, found.trial, name, found.wrong, flat)
    is_missing = found.kind == "missing-dependency"
    suspects = suspicions.suspect_cells(
        (suspicions.missing if is_missing else suspicions.extra)(name, flat)
    )
    shapes = {source: first.graph.array(source).shape for source in changes}
    culprits = [
        (source, cell)
        for source, cells in changes.items()
        for cell in cells
        if np.ravel_multi_index(cell, shapes[source]) in suspects.get(source, ())
    ] or [(source, cell) for source, cells in changes.items() for cell in cells]
    source = culprits[0][0]
    output, culprit = cell_name(name, cell_at(found.wrong.shape, flat)), cell_name(*culprits[0])
    if len(culprits) > 1:
        culprit = f"one of {count(len(culprits), 'cell')}, such as {culprit}"
    reads, cause = _reads(logged, first, suspicions, name, flat, source)
    sentences = [
        f"{output} needs {culprit}, which the GPU ignores."
        if is_missing
        else f"On the GPU {output} heeds {culprit}, which it does not need.",
        f"Likely cause: {cause}." if cause else "",
        f"{given_text(changes)}{_values(found.trial.arrays[name], flat)}.",
    ]
    message = " ".join(filter(None, sentences))
    more = {"reads": reads, "counterexample": changes}
    return _finding(logged, found.kind, name, found.wrong, flat, message, **more)


def _behind(graph: Graph, name: str, flat: int, source: str) -> Longs | None:
    """The flat cells of `source` behind one cell of `name`; None if listing them takes too long."""
    try:
        return graph.pairs(name, source, np.array([flat]), limit=_MOST_STEPS)[1]
    except TooManyPairs:
        return None


def _reads(
    logged: Logged, first: Reference, suspicions: Suspicions, name: str, flat: int, source: str
) -> tuple[Reads | None, str]:
    """The cells of `source` behind the witness on both sides, and the likely cause, if any fits."""
    shape, needed = first.graph.array(source).shape, _behind(first.graph, name, flat, source)
    if needed is None:
        return None, ""
    if not (logged.graph and name in suspicions.followed and logged.follows(source, shape)):
        return Reads(source, shape, needed), ""
    if (reached := _behind(logged.graph, name, flat, source)) is None:
        return Reads(source, shape, needed), ""
    samples = [(needed, reached)]
    differing = suspicions.differing(name)
    small = len(first.recording) + len(logged.graph.recording) < _MOST_STEPS
    for at in np.linspace(0, len(differing) - 1, _SAMPLES * small, dtype=int) if differing else ():
        cpu, gpu = (_behind(g, name, differing[at], source) for g in (first.graph, logged.graph))
        if cpu is not None and gpu is not None and not np.array_equal(cpu, gpu):
            samples.append((cpu, gpu))
    everywhere = len(differing) > _NEARLY_ALL * first.written(name).sum()
    return Reads(source, shape, needed, reached), name_cause(shape, samples, everywhere)


def _origin(reference: Reference, name: str, flat: int) -> tuple[str, Reads | None]:
    """A sentence on where the CPU wrote a cell, and from what.

    With it come the cells behind that cell, in the input that supplies the most.
    """
    graph, recording = reference.graph, reference.recording
    if graph.array(name).shape != reference.values[name].shape:
        return "", None
    node = graph.last_write(name, cell_at(graph.array(name).shape, flat))
    if not node:
        return "The CPU leaves this cell as it was.", None
    while recording.site_of(node).scope == 0 and recording.left[node]:
        node = int(recording.left[node])  # From the call's own `return` to the line behind it.
    site = recording.site_of(node)
    found = ((source, _behind(graph, name, flat, source)) for source in graph.inputs())
    needs = [Reads(n, graph.array(n).shape, x) for n, x in found if x is not None and len(x)]
    inputs = f" from {' and '.join(map(_cells, needs))}" if needs else ""
    largest = max(needs, key=lambda each: len(each.cpu), default=None)
    return f"The CPU writes it at {site_text(recording, site)}{inputs}.", largest


def _cells(reads: Reads) -> str:
    if len(reads.cpu) > _LISTED:
        ends = (cell_name(reads.name, cell_at(reads.shape, at)) for at in reads.cpu[[0, -1]])
        return f"{count(len(reads.cpu), 'cell')} ({' to '.join(ends)})"
    return ", ".join(cell_name(reads.name, cell_at(reads.shape, at)) for at in reads.cpu)


def given_text(changes: Changes) -> str:
    """The start of a sentence that lists the changed cells: "With a[3] = 0.5, "."""
    listed = [
        f"{cell_name(n, at)} = {x}" for n, cells in changes.items() for at, x in cells.items()
    ]
    if len(listed) > _LISTED:
        listed[2:] = [count(len(listed) - 2, "more changed cell")]
    return f"With {' and '.join(listed)}, " if listed else ""


def number_text(parts: np.ndarray[Any, Any], digits: int = 9) -> str:
    """A cell's numbers, with as many digits as tell them from their neighbours."""
    is_float = parts.dtype.kind in "fc"
    texts = [f"{part:.{digits}g}" if is_float else str(part) for part in parts.tolist()]
    if parts.dtype == np.float32:
        texts = [str(part).removesuffix(".0") for part in parts]
    return texts[0] if len(texts) == 1 else f"({', '.join(texts)})"


def _values(compared: Compared, flat: int) -> str:
    cell = cell_at(compared.wrong.shape, flat)
    both = compared.expected[cell], compared.actual[cell]
    cpu, gpu = map(number_text, both)
    if cpu == gpu:  # Doubles can differ further down.
        cpu, gpu = (number_text(each, 17) for each in both)
    return f"{cell_name(compared.name, cell)} is {cpu} on the CPU and {gpu} on the GPU"


def _wrong_part(compared: Compared, flat: int) -> tuple[int, ...]:
    """The index of the first wrong number in a cell, which has several if it is a record."""
    cell = cell_at(compared.wrong.shape, flat)
    differs = apart(compared.expected[cell], compared.actual[cell], compared.allowed[cell])
    return (*cell, int(differs.argmax()))


def _allowance(compared: Compared, flat: int) -> str:
    allowed = compared.allowed[_wrong_part(compared, flat)]
    return f", and the tolerance is {allowed:.2g}" if allowed > 1e-37 else ""


def _hints(reference: Reference, compared: Compared, flat: int) -> Iterator[str]:
    at = _wrong_part(compared, flat)
    expected, actual = compared.expected[at].item(), compared.actual[at].item()
    if whole_parts(reference.values[compared.name].dtype)[at[-1]]:
        if not -(2**31) <= expected < 2**32 or (expected - actual) % 2**32 == 0:
            yield "The CPU's value does not fit in the kernel's 32-bit type."
        elif node := _too_wide(reference, reference.nodes(compared.name)[at[:-1]]):
            recording = reference.recording
            yield (
                "The reference's result depends on an integer that does not fit in 32 bits: "
                f"{recording.value[node]:.0f}, at {site_text(recording, recording.site_of(node))}."
            )
    elif not np.isfinite(expected):
        yield "WGSL does not promise NaNs and infinities: test for the case before it arises."
    elif abs(expected) > float(np.finfo(reference.accuracy.widest_type).max):
        yield "The CPU's value does not fit in float32."


def _too_wide(reference: Reference, results: Ints) -> int:
    """A node behind `results` that is an integer beyond 32 bits whose high bits matter; or 0."""
    recording, value = reference.recording, reference.recording.value
    is_wide = np.isfinite(value) & ((value >= 2**32) | (value < -(2**31)))
    is_wide &= (recording.number == Number.INT) & ~recording.nodes_with(["constant"])
    if not is_wide.any():
        return 0
    by_power_of_two = np.frexp(value[recording.right])[0] == 0.5
    is_safe = recording.nodes_with([*MOVES, *_WRAPPING])
    is_safe |= recording.nodes_with(["remainder"]) & by_power_of_two
    users = np.flatnonzero(~is_safe & (is_wide[recording.left] | is_wide[recording.right]))
    users = users[upstream(recording, results)[users]]
    operands = (*recording.left[users[:1]], *recording.right[users[:1]])
    return int(next((each for each in operands if is_wide[each]), 0))


def _share(cells: Mask, one: str, many: str) -> str:
    """Such as "3 of 64 cells differ." `one` and `many` are the verb's two forms."""
    number = int(cells.sum())
    verb = one if number == 1 else many
    return f"{number:,} of {count(cells.size, 'cell')} {verb}." if cells.size > 1 else ""
