"""Findings about the check itself: where agreeing with the reference proves little or nothing."""

from collections.abc import Iterator, Mapping

import numpy as np

from matrixlog.check.cells import parts_of
from matrixlog.check.reference import Reference, sources
from matrixlog.model.evidence import Evidence
from matrixlog.model.findings import Severity
from matrixlog.model.recording import Mask, Number, Source
from matrixlog.render.phrases import count
from matrixlog.tracer.shadows import AnyArray

_ARITHMETIC = ("add", "subtract", "multiply", "divide", "true_divide", "negative", "dot")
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
    if there are none, or if all are NaN. It is a warning if one output has no finite number.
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
        is_nan = np.isnan(parts_of(cells)).all()
        if is_nan or (cells.size >= _MANY and not np.isfinite(parts_of(cells)).any()):
            what = "NaN" if is_nan else "NaN or infinite"
            yield inconclusive(
                f"Every cell that {function} writes to {name} is {what} "
                f"({count(cells.size, 'cell')}), and a wrong formula gives that as readily as the "
                "right one. Check it on inputs that give numbers.",
                name,
                severity="error" if all_nan else "warning",
                number=cells.size,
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
                written,
            )


def untraced(reason: str) -> Evidence:
    """The warning that the GPU function's host code could not be traced."""
    return inconclusive(
        f"The GPU function's host code could not be traced ({reason}), so its dependencies were "
        "only sampled by changing inputs, and not compared cell by cell."
    )
