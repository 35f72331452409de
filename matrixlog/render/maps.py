"""Maps that fit the screen, as rich text whose `.plain` is ASCII but for the names in it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rich.cells import cell_len
from rich.text import Text

from matrixlog.model.planes import Plane
from matrixlog.model.recording import Cell
from matrixlog.render.grid import SPACING, as_point, as_size, beside, point_text, size_text
from matrixlog.render.phrases import paragraph
from matrixlog.render.window import Flat, Room, Window, drawing_order, whole_extent

Cells = NDArray[Any] | Iterable[Cell]
"""A mask in the array's shape, an array of flat indices, or index tuples."""

MARK, WRONG, MISSING, EXTRA = "[*]", "[X]", "[-]", "[+]"
_GAP = 4
_STYLES = {
    r"(\[ \]|\.\.\.)+": "dim",
    r"(\[\*\])+": "bold green",
    r"(\[[^ *+]\])+": "bold red",
    r"(\[\+\])+": "bold yellow",
}


@dataclass(frozen=True)
class _Panel:
    """One array as drawn: two lines of heading over its rows."""

    head: tuple[str, str]
    rows: list[str]
    footnote: str = ""

    @property
    def width(self) -> int:
        return max(map(cell_len, [*self.head, *self.rows]))


def cell_map(
    parent: str,
    parent_shape: tuple[int, ...],
    cell: int,
    child: str,
    child_shape: tuple[int, ...],
    needed: Flat,
    room: Room,
) -> Text:
    """One flat cell of the parent beside the flat cells of the child that it needs."""
    is_3d = as_size(parent_shape)[0] > 1 and not drawing_order(parent_shape, room.axes)
    head = (
        f"{parent} {cell_text(parent_shape, cell, room.axes)}",
        _shape_text(parent_shape, room.axes),
    )
    usable = room.width - _GAP
    child_width, child_height = whole_extent(child_shape, drawing_order(child_shape, room.axes))
    share = max(usable // 2, usable - child_width)
    if child_width > usable or child_height > room.height:
        share = usable // 2
    marks = {MARK: np.array([cell])}
    left = _panel(head, parent_shape, marks, replace(room, width=share))
    rest = usable - left.width
    right = _panel(
        (child, _shape_text(child_shape, room.axes, is_3d)),
        child_shape,
        {MARK: needed},
        replace(room, width=rest if rest >= 16 else room.width),
    )
    return _with_footnote(_joined(left, right, room.width, SPACING), right, room.width)


def marked_cells(
    name: str,
    shape: tuple[int, ...],
    marks: Mapping[str, Cells],
    width: int = 100,
    focus: Cell | None = None,
    axes: Plane | None = None,
) -> Text:
    """One array with three-character symbols on some cells, such as `{WRONG: differs}`.

    A window always holds `focus`, which by default is the first marked cell.
    """
    flat = {symbol: _flat(cells, shape) for symbol, cells in marks.items()}
    first = None if focus is None else int(_flat([focus], shape)[0])
    panel = _panel((name, _shape_text(shape, axes)), shape, flat, Room(width, axes=axes), first)
    return _with_footnote(_styled(panel.head, panel.rows), panel, width)


def side_by_side(
    name: str,
    shape: tuple[int, ...],
    expected: Cells,
    actual: Cells,
    width: int = 100,
    labels: tuple[str, str] = ("CPU", "GPU"),
) -> Text:
    """Two sets of cells in one array, through the same window, with differences marked."""
    first, second = _flat(expected, shape), _flat(actual, shape)
    missing, extra = np.setdiff1d(first, second), np.setdiff1d(second, first)
    differing = _union([missing, extra])
    room = Room((width - _GAP) // 2)
    focus = int(differing[0]) if len(differing) else None
    window = Window.around(shape, _union([first, second]), room, focus)
    if not window.holds(differing).all():
        window = Window.around(shape, differing, room, focus)
    sides = {MARK: first}, {MARK: second, MISSING: missing, EXTRA: extra}
    left, right = (
        _Panel((f"{label}: {name}", _shape_text(shape)), window.rows(marks))
        for label, marks in zip(labels, sides, strict=True)
    )
    text = _joined(left, right, width, 2 * _GAP)
    legend = [
        f"{symbol} {label} only ({len(cells):,})"
        for symbol, label, cells in zip((MISSING, EXTRA), labels, (missing, extra), strict=True)
        if len(cells)
    ]
    if left_out := int((~window.holds(differing)).sum()):
        legend.append(f"{left_out:,} not drawn")
    if legend:
        text.append("\n").append(_styled([], ["   ".join(legend)]))
    return text


def cell_text(shape: tuple[int, ...], flat: int, axes: Plane | None = None) -> str:
    """`x=1,y=0`, or the NumPy index where the axes are not z, y and x."""
    if _is_by_index(shape, axes):
        return "[" + ",".join(map(str, np.unravel_index(flat, shape))) + "]"
    size = as_size(shape)
    return point_text(as_point(flat, size), with_z=size[0] > 1)


def span_text(shape: tuple[int, ...], cells: Flat, axes: Plane | None = None) -> str:
    """The box around some flat cells: `x=1..254,y=0`, or by index `[0,1..2,0..7,3]`."""
    bounds = [(axis.min(), axis.max()) for axis in np.unravel_index(cells, shape or (1,))]
    spans = [f"{low}" if low == high else f"{low}..{high}" for low, high in bounds]
    if _is_by_index(shape, axes):
        return "[" + ",".join(spans) + "]"
    return ",".join(f"{axis}={span}" for axis, span in zip("xyz", spans[::-1], strict=False))


def _is_by_index(shape: tuple[int, ...], axes: Plane | None) -> bool:
    """Whether cells go by their NumPy index, because the drawing is not of layers z, y, x."""
    return len(shape) > 3 or bool(drawing_order(shape, axes))


def _shape_text(shape: tuple[int, ...], axes: Plane | None = None, with_depth: bool = False) -> str:
    if _is_by_index(shape, axes):
        return "shape=(" + ",".join(map(str, shape)) + ")"
    return size_text(as_size(shape), with_depth or len(shape) == 3)


def _flat(cells: Cells, shape: tuple[int, ...]) -> Flat:
    if isinstance(cells, np.ndarray):
        return np.flatnonzero(cells) if cells.dtype == bool else cells.astype(np.int64).ravel()
    listed = list(cells)
    strides = np.array([math.prod(shape[axis + 1 :]) for axis in range(len(shape))], np.int64)
    return np.array(listed, np.int64).reshape(len(listed), len(shape)) @ strides


def _union(parts: Iterable[Flat]) -> Flat:
    return np.unique(np.concatenate([np.zeros(0, np.int64), *parts]))


def _panel(
    head: tuple[str, str],
    shape: tuple[int, ...],
    marks: Mapping[str, Flat],
    room: Room,
    focus: int | None = None,
) -> _Panel:
    cells = _union(marks.values())
    window = Window.around(shape, cells, room, focus)
    footnote = ""
    if left_out := int((~window.holds(cells)).sum()):
        box = math.prod(int(np.ptp(axis)) + 1 for axis in np.unravel_index(cells, shape))
        where = (
            f"{'fill' if box == len(cells) else 'lie within'} {span_text(shape, cells, room.axes)}"
        )
        footnote = f"({left_out:,} not drawn: {len(cells):,} marks {where})"
    return _Panel(head, window.rows(marks), footnote)


def _with_footnote(text: Text, panel: _Panel, width: int) -> Text:
    return text + "\n" + paragraph(panel.footnote, width, "dim") if panel.footnote else text


def _joined(left: _Panel, right: _Panel, width: int, spacing: int) -> Text:
    """The panels side by side, `spacing` apart if there is room; else closer, or stacked."""
    if left.width + 2 + right.width > width:
        return Text("\n").join(_styled(panel.head, panel.rows) for panel in (left, right))
    grid_width = max(map(len, left.rows), default=0)
    column = max(left.width + 2, min(grid_width + spacing, width - right.width))
    head = [
        one + " " * (column - cell_len(one)) + other
        for one, other in zip(left.head, right.head, strict=True)
    ]
    return _styled(head, beside(left.rows, right.rows, column))


def _styled(head: Sequence[str], rows: Sequence[str]) -> Text:
    grid = Text("\n".join(rows))
    for pattern, style in _STYLES.items():
        grid.highlight_regex(pattern, style)
    lines = [Text(line, style) for line, style in zip(head, ("bold", "dim"), strict=False)]
    return Text("\n").join([*lines, grid])
