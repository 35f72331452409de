"""Turns a comparison of values into a report."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from matrixlog.check.arguments import Arguments
from matrixlog.check.cells import cell_at
from matrixlog.check.compare import Margin
from matrixlog.check.inconclusive import inconclusive, nothing_shown, only_zeros
from matrixlog.check.launch import Launch
from matrixlog.check.report import Report
from matrixlog.check.values.comparison import Comparison, CpuSide
from matrixlog.check.values.reference import PATIENCE, quietly
from matrixlog.check.values.sizes import (
    Lengths,
    Resize,
    smallest_failing,
    with_launch_values,
)
from matrixlog.check.values.timing import measure
from matrixlog.check.values.tolerance import Differences, noise_ulps
from matrixlog.model.evidence import Evidence
from matrixlog.model.findings import Kind
from matrixlog.model.gpu_errors import LayoutError
from matrixlog.model.recording import Mask
from matrixlog.render.phrases import cell_name, count
from matrixlog.wgsl.entry import EntryPoint
from matrixlog.wgsl.facts.precision import builtins_called

_SEARCH_SECONDS = 5.0
"""Of CPU time, to look for a smaller size that fails. Most are found in a tenth of that."""
_CLEARLY = 4
"""The cell that a finding shows is off by this many tolerances, if any cell is."""


def compare_values(
    given: Arguments, title: str, margin: Margin | None, resize: Resize | None = None
) -> Report:
    """Run each side once, untraced, and report the cells that differ by more than rounding.

    `resize` makes the arguments at other sizes. Without it they are cut short instead.
    """
    report = Report(title=title, choices=["values only"])
    cpu = CpuSide(given, resize)
    try:
        compared = Comparison(given, cpu, cpu.run, margin)
        smallest, advice = (
            _smallest(given, cpu, margin, compared) if compared.fails else (given, "")
        )
        if compared.fails and cpu.is_numba_wrong(smallest):
            compared = Comparison(given, cpu, cpu.run, margin)
            advice = _smallest(given, cpu, margin, compared)[1] if compared.fails else ""
    except LayoutError as error:
        report.findings = [Evidence(**vars(each), source=error.source) for each in error.findings]
        report.skipped.append("the values: the kernel cannot run on data that does not fit.")
        return report
    entries = compared.device.entries
    report.cells, report.dispatches = compared.cells, len(entries)
    report.workgroup_sizes = list(dict.fromkeys(each.workgroup_size for each in entries))
    report.undecided = sum(int(x.cells(x.excused).sum()) for x in compared.arrays.values())
    name = getattr(given.cpu, "__name__", type(given.cpu).__name__)
    if compared.is_repeatable(may_take_long=not cpu.compiled and cpu.run.seconds > PATIENCE):
        errors = list(_errors(compared))
        if errors:
            errors[0] = replace(errors[0], message=f"{errors[0].message}\n{advice}")
        report.findings = [*errors, *_excuses(compared), *nothing_shown(name, compared.written)]
        report.findings = report.findings or list(only_zeros(name, compared.written))
    else:
        message = (
            f"{name} is not repeatable: two runs on the same arguments give different results, so "
            "no kernel can match it. Pass its random numbers or its other state as arguments."
        )
        report.findings = [inconclusive(message, severity="error")]
    with quietly():
        times = measure(cpu, compared)
    report.times = times.to_json()
    report.notes += [times.describe(cpu.without_numba), *_tolerance(compared, margin)]
    return report


def _errors(compared: Comparison) -> Iterator[Evidence]:
    for name, message in compared.misfits.items():
        yield Evidence(
            kind="value", severity="error", array=name, cell=(), lines=(), count=1, message=message
        )
    for name, each in compared.arrays.items():
        junk = np.zeros(len(each.at), bool)
        if name in compared.from_junk:
            junk = compared.from_junk[name].ravel()[each.at // each.expected.shape[-1]]
        if (wrong := each.unexplained & junk).any():
            cause = " It depends on a cell of a DeviceArray.empty that nothing wrote."
            yield _difference("uninitialized", each, wrong, cause)
        if (wrong := each.unexplained & ~junk).any():
            yield _difference("value", each, wrong, "")


def _difference(kind: Kind, array: Differences, wrong: Mask, cause: str) -> Evidence:
    with np.errstate(all="ignore"):
        is_clear = wrong & ~(np.abs(array.gpu - array.cpu) <= _CLEARLY * array.allowed)
    at = int((is_clear if is_clear.any() else wrong).argmax())
    cells = array.cells(wrong)
    cell = cell_at(array.shape, array.at[at] // array.expected.shape[-1])
    allowed = array.allowed[at]
    tolerance = f", and the tolerance is {allowed:.2g}" if allowed > 1e-37 and not cause else ""
    message = f"{_values(array, at)}{tolerance}.{cause}{_extent(array.name, cells, 'differ')}"
    return Evidence(
        kind=kind,
        severity="error",
        array=array.name,
        cell=cell,
        lines=(),
        count=int(cells.sum()),
        message=message,
        wrong=cells if cells.size > 1 else None,
    )


def _values(array: Differences, at: int) -> str:
    cell = cell_at(array.shape, array.at[at] // array.expected.shape[-1])
    cpu, gpu = (_cell_text(side[cell].tolist()) for side in (array.expected, array.actual))
    return f"{cell_name(array.name, cell)} is {cpu} on the CPU and {gpu} on the GPU"


def _cell_text(parts: list[Any]) -> str:
    text = ", ".join(str(x) if isinstance(x, int) else f"{x:.8g}" for x in parts)
    return text if len(parts) == 1 else f"({text})"


def _extent(name: str, cells: Mask, verb: str) -> str:
    """Such as " 128 of 4,096 cells differ, all within a[0..63, 62..63]."."""
    number = int(cells.sum())
    if cells.size == 1:
        return ""
    if number == 1:
        return f" It is the only one of {count(cells.size, 'cell')}."
    axes = range(cells.ndim)
    used = [np.flatnonzero(cells.any(axis=tuple(x for x in axes if x != axis))) for axis in axes]
    spans = ", ".join(f"{x[0]}..{x[-1]}" if len(x) > 1 else str(x[0]) for x in used)
    is_whole = tuple(x[-1] - x[0] + 1 for x in used) == cells.shape
    within = "" if is_whole else f", all within {name}[{spans}]"
    return f" {number:,} of {count(cells.size, 'cell')} {verb}{within}."


def _excuses(compared: Comparison) -> Iterator[Evidence]:
    for name, each in compared.arrays.items():
        if (excused := each.excused).any() and not each.unexplained.any():
            cells = each.cells(excused)
            message = (
                f"{_values(each, int(excused.argmax()))}.{_extent(name, cells, 'are like that')} "
                "Rounding alone changes the reference's result that much, as it does after a close "
                "call, so the kernel may be right, and these cells prove nothing."
            )
            is_all = cells.sum() == compared.cells
            yield inconclusive(message, name, cells, severity="error" if is_all else "warning")


def _smallest(
    given: Arguments, cpu: CpuSide, margin: Margin | None, whole: Comparison
) -> tuple[Arguments, str]:
    """The smallest arguments found that fail too, and a sentence that says how to get them."""
    if cpu.resize is None:
        return given, "No smaller size was found that shows it."
    resize = with_launch_values(given, cpu.resize)
    follows_size = not isinstance(given.gpu, Launch) or all(map(_is_sized, whole.device.entries))

    def fails(size: Lengths) -> bool:
        try:
            with quietly():
                call = resize.make(size)
                smaller = Comparison(call, cpu, cpu.again(call), margin)
                return smaller.fails and (follows_size or _fails_alike(smaller, whole))
        except (Exception, SystemExit):
            return False  # One side does not take this size.

    size = smallest_failing(resize.size, fails, _SEARCH_SECONDS)
    if size == resize.size:
        return given, "No smaller size was found that shows it."
    return resize.make(size), (
        f"The smallest size found that shows it is {resize.describe(size)}. A full check at that "
        "size can name the lines at fault."
    )


def _is_sized(entry: EntryPoint) -> bool:
    """Whether a kernel can learn the size of its arguments, rather than having it built in."""
    asks = builtins_called(entry) & {"arrayLength", "textureDimensions"}
    return bool(asks or entry.overrides or any(x.space == "uniform" for x in entry.bindings))


def _fails_alike(smaller: Comparison, whole: Comparison) -> bool:
    """Whether each cell that is wrong at a smaller size is wrong at the whole size too."""
    for name, each in smaller.arrays.items():
        cells, other = each.cells(each.unexplained), whole.arrays[name]
        if (cells & ~other.cells(other.unexplained)[tuple(map(slice, cells.shape))]).any():
            return False
    return not smaller.misfits


def _tolerance(compared: Comparison, margin: Margin | None) -> Iterator[str]:
    if margin:
        return
    precision = compared.precision
    accuracy = precision.accuracy
    words = (
        f"Tolerance: integers are exact, and a float may be off by {accuracy.least:g} ULP "
        f"({accuracy.least * accuracy.ulp:.1g} of itself)"
    )
    if precision.half_results or precision.step:
        words += ", plus one step of the narrow format that a kernel stores"
    if not compared.noisy_runs:
        yield f"{words}."
        return
    where = "each float argument" if compared.noisy.only_arguments else "each operation"
    explained = sum(int(x.cells(x.explained).sum()) for x in compared.arrays.values())
    yield (
        f"{words}, or by as much as that cell moves in {count(compared.noisy_runs, 'run')} of the "
        f"reference with up to {noise_ulps(accuracy):g} ULP of noise in {where}. That explains "
        f"{count(explained, 'cell')}."
    )
    if precision.is_sampled and compared.fails:
        yield (
            "A sampler's linear filter may be off by 1/128 of the difference between neighbouring "
            "texels, which is not allowed for. If the differences are that small, give atol."
        )
    if compared.noisy.only_arguments and compared.fails:
        yield (
            "The reference does not run with noise in its operations, so their rounding is not "
            "allowed for. If the differences are that small, give rtol or atol."
        )
