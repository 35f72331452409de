"""Findings about the check itself: where agreeing with the reference proves little or nothing."""

from collections.abc import Iterator, Mapping

import numpy as np

from matrixlog.check.cells import parts_of
from matrixlog.model.evidence import Evidence
from matrixlog.model.findings import Severity
from matrixlog.model.recording import Mask, Source
from matrixlog.render.phrases import count
from matrixlog.tracer.shadows import AnyArray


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
    if there are none, or if all are NaN or infinite, and a warning if that holds for one output.
    """
    outputs = {name: cells for name, cells in outputs.items() if cells.size}
    if not outputs:
        message = (
            f"No cell was compared: on these inputs {function} writes and returns none. "
            "Check it on inputs for which it has work to do."
        )
        yield NoOutput(**vars(inconclusive(message, severity="error")))
        return
    lost = [name for name, cells in outputs.items() if not np.isfinite(parts_of(cells)).any()]
    for name in lost:
        cells = outputs[name]
        what = "NaN" if np.isnan(parts_of(cells)).all() else "NaN or infinite"
        message = (
            f"Every cell that {function} writes to {name} is {what} ({count(cells.size, 'cell')}), "
            "and a wrong formula gives that as readily as the right one. Check it on inputs that "
            "give numbers."
        )
        severity: Severity = "error" if len(lost) == len(outputs) else "warning"
        yield inconclusive(message, name, severity=severity, number=cells.size)
