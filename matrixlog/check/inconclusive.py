"""Findings about the check itself: where agreeing with the reference proves little or nothing."""

from collections.abc import Iterator, Mapping

import numpy as np

from matrixlog.analysis.cells.needs import upstream
from matrixlog.check.cells import parts_of
from matrixlog.check.reference import Reference, sources
from matrixlog.model.evidence import Evidence
from matrixlog.model.findings import Severity
from matrixlog.model.recording import NOT_WRITES, Mask, Number, Source
from matrixlog.render.phrases import count
from matrixlog.render.report import site_text
from matrixlog.tracer.shadows import AnyArray

_ARITHMETIC = ("add", "subtract", "multiply", "divide", "true_divide", "negative", "dot")
_NEARLY_ALL = 0.9
"""NaN often marks missing data, but not in a larger share of the cells than this."""
_MANY = 8
"""Fewer cells than this can all be zero or infinite by chance, or on a grid that is all border."""


class NoOutput(Evidence):
    """The finding that the reference wrote no cell. A generated test allows it at some sizes."""


def inconclusive(
    message: str,
    array: str = "",
    cells: Mask | None = None,
    *,
    severity: Severity = "warning",
    number: int = 1,
    source: Source | None = None,
    lines: tuple[int, ...] = (),
) -> Evidence:
    """An `inconclusive` finding: about the marked `cells` of an array, or else `number` things."""
    marked = np.argwhere(cells) if cells is not None else np.zeros((0, 0), int)
    return Evidence(
        kind="inconclusive",
        severity=severity,
        array=array,
        cell=tuple(marked[0].tolist()) if len(marked) else (),
        lines=lines,
        count=len(marked) or number,
        message=message,
        source=source,
        wrong=cells if cells is not None and cells.size > 1 else None,
    )


def nothing_shown(function: str, outputs: Mapping[str, AnyArray]) -> Iterator[Evidence]:
    """Report results that a wrong kernel would match as well as a right one.

    `outputs` has, for each output, the values of the cells that the reference wrote. It is an error
    if there are none, or if all are NaN. It is a warning if nearly all of one output are.
    """
    outputs = {name: cells for name, cells in outputs.items() if cells.size}
    if not outputs:
        message = (
            f"No cell was compared: on these inputs {function} writes and returns none. "
            "Check it on inputs for which it has work to do."
        )
        yield NoOutput(**vars(inconclusive(message, severity="error")))
        return
    all_nan = all(np.isnan(parts_of(cells)).all() for cells in outputs.values())
    for name, cells in outputs.items():
        lost, what = int(np.isnan(parts_of(cells)).all(axis=-1).sum()), "NaN"
        if lost < cells.size >= _MANY and not np.isfinite(parts_of(cells)).any():
            lost, what = cells.size, "NaN or infinite"
        if lost > _NEARLY_ALL * cells.size:
            yield inconclusive(
                f"{function} gives {what} in {lost:,} of {count(cells.size, 'cell')} of {name}, "
                "and a wrong formula would do so as readily as the right one. Check it on inputs "
                "that give numbers.",
                name,
                severity="error" if all_nan else "warning",
                number=lost,
            )


def all_zeros(reference: Reference) -> Iterator[Evidence]:
    """Warn of an output that is computed from the inputs and yet holds nothing but zeros."""
    graph = reference.graph
    for name in reference.outputs:
        values, written = reference.values[name], reference.written(name)
        if (
            written.sum() < _MANY
            or parts_of(values)[written].any()
            or reference.argument_behind(name)
        ):
            continue
        recording = reference.recording
        nodes = sources(recording)[reference.nodes(name)[written]]
        is_product = recording.nodes_with(_ARITHMETIC) & (recording.number >= Number.FLOAT)
        if (is_product & graph.from_data)[nodes].all():
            yield inconclusive(
                f"Every cell that {recording.name} computes for {name} is zero, as it would be "
                "with any wrong factor. Check it on inputs and settings that are not zero.",
                name,
                number=int(written.sum()),
            )


def only_zeros(function: str, outputs: Mapping[str, AnyArray]) -> Iterator[Evidence]:
    """`all_zeros` without a trace: warn if all results are floats, and zero.

    Nothing tells them from cells that were never written, so a generated test allows them too.
    """
    size = sum(cells.size for cells in outputs.values())
    if size >= _MANY and all(x.dtype.kind in "fc" and not x.any() for x in outputs.values()):
        message = (
            f"Every cell that {function} gives is zero, as it would be with any wrong factor. "
            "Check it on inputs and settings that are not zero."
        )
        yield NoOutput(**vars(inconclusive(message, next(iter(outputs)), number=size)))


def outside_results(reference: Reference) -> Iterator[Evidence]:
    """Warn if the reference leaves results in a global or closed-over array, which is not compared.

    What it writes there and then uses for an output is only scratch space.
    """
    graph, recording = reference.graph, reference.recording
    addresses = recording.address[recording.nodes_with(["outside"])]
    finals = graph.origin[recording.final[addresses]]
    is_result = graph.from_data[finals] & ~recording.nodes_with(NOT_WRITES)[finals]
    if not is_result.any():
        return
    outputs = np.concatenate([finals[:0], *(reference.nodes(x).ravel() for x in reference.outputs)])
    if len(unused := finals[is_result & ~upstream(recording, outputs)[finals]]):
        yield inconclusive(
            f"{recording.name} writes {count(len(unused), 'cell')} outside its arguments, at "
            f"{site_text(recording, recording.site_of(unused[0]))}, and those were not compared. "
            "Pass that array as an argument, or return it.",
            number=len(unused),
        )


def untraced(reason: str) -> Evidence:
    """The warning that the GPU function's host code could not be traced."""
    return inconclusive(
        f"The GPU function's host code could not be traced ({reason}), so its dependencies were "
        "only sampled by changing inputs, and not compared cell by cell."
    )
