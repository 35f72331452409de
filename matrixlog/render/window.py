"""The part of an array that fits the screen: its marks, their surroundings and their coordinates.

     0  1  2    254
  0 [*][*][ ]...[ ][*]
  :
255 [*][*][ ]...[ ][*]
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from matrixlog.model.planes import Plane, plane_of
from matrixlog.render.grid import INSIDE, LAYER_GAP, as_size, layers_across, tile

Flat = NDArray[np.int64]
"""Cells, by their place in C order."""

_CELL = 3
_SKIPPED = -1
_SHORT_AXIS = 8
_MOST_ROWS = 14
_MOST_LAYERS = 4


@dataclass(frozen=True)
class Room:
    """The space for a drawing, in characters and lines."""

    width: int = 100
    height: int = 24
    every_mark: bool = False
    """Overflow rather than leave out a mark."""
    axes: Plane | None = None
    """The axes that the user chose as rows and columns."""


def drawing_order(shape: Sequence[int], axes: Plane | None = None) -> tuple[int, ...]:
    """An array's axes as drawn, the rows and the columns last. Empty if they are so already."""
    plane = plane_of(shape, axes)
    order = (*(axis for axis in range(len(shape)) if axis not in plane), *plane)
    return () if order == tuple(range(len(order))) else order


def whole_extent(shape: Sequence[int], order: Sequence[int] = ()) -> tuple[int, int]:
    """The characters and lines that the whole array takes, with its axes in `order`."""
    depth, height, width = as_size([shape[axis] for axis in order] or shape)
    across = layers_across(depth)
    bands = -(-depth // across)
    return across * (width * _CELL + len(LAYER_GAP)) - len(LAYER_GAP), bands * (height + 1) - 1


@dataclass(frozen=True)
class Window:
    """The layers, rows and columns to draw. `_SKIPPED` stands where some are left out."""

    shape: tuple[int, ...]
    zs: list[int]
    ys: list[int]
    xs: list[int]
    across: int
    is_whole: bool = False
    order: tuple[int, ...] = ()
    """The `drawing_order`. `shape` is in that order, and the cells given to methods are not."""

    @staticmethod
    def around(shape: tuple[int, ...], marks: Flat, room: Room, focus: int | None) -> "Window":
        """The whole array if it fits; else a window on `marks` that holds the cell `focus`."""
        if order := drawing_order(shape, room.axes):
            shape = tuple(shape[axis] for axis in order)
            marks = _transposed(marks, shape, order)
            focus = None if focus is None else int(_transposed(np.array([focus]), shape, order)[0])
        size = depth, height, width = as_size(shape)
        columns, lines = whole_extent(shape)
        needs_labels = len(shape) > 3 or order
        if (columns <= room.width and lines <= room.height and not needs_labels) or 0 in size:
            zs, ys, xs = (list(range(length)) for length in size)
            return Window(shape, zs, ys, xs, layers_across(depth), is_whole=True)

        marks = marks if len(marks) else np.zeros(1, np.int64)
        z, y, x = np.unravel_index(marks, size)
        fz, fy, fx = map(int, np.unravel_index(marks[0] if focus is None else focus, size))
        margin = _margin(height)
        most_layers, most_rows, most_columns = (
            size
            if room.every_mark
            else (_MOST_LAYERS, min(_MOST_ROWS, room.height - 1), (room.width - margin) // _CELL)
        )
        zs = _ends_first(np.unique(z), fz)[:most_layers]
        shown = np.isin(z, zs)
        # Layers stand side by side, and those that do not fit share the lines.
        context = 2 if len(zs) == 1 else 1
        xs = _choose(width, x[shown], fx, most_columns, context)
        layer_width = max(margin + len(xs) * _CELL, len(_layer_label(shape, max(zs), order)))
        across = max(1, (room.width + len(LAYER_GAP)) // (layer_width + len(LAYER_GAP)))
        if not room.every_mark:
            most_rows = min(most_rows, max(7, room.height // -(-len(zs) // across) - 2))
        ys = _choose(height, y[shown & np.isin(x, xs)], fy, most_rows, context)
        # The numbers of the first and last row already say whether the array goes on.
        ys = ys[ys[0] == _SKIPPED : len(ys) - (ys[-1] == _SKIPPED)]
        return Window(shape, sorted(zs), ys, xs, across, order=order)

    def holds(self, cells: Flat) -> NDArray[np.bool_]:
        if self.is_whole:
            return np.ones(len(cells), bool)
        z, y, x = np.unravel_index(_transposed(cells, self.shape, self.order), as_size(self.shape))
        return np.isin(z, self.zs) & np.isin(y, self.ys) & np.isin(x, self.xs)

    def rows(self, marks: Mapping[str, Flat]) -> list[str]:
        """Draws each symbol on its cells; later symbols cover earlier ones."""
        _, height, width = as_size(self.shape)
        symbols = {
            cell: symbol
            for symbol, cells in marks.items()
            for cell in _transposed(cells[self.holds(cells)], self.shape, self.order).tolist()
        }

        def row(z: int, y: int) -> str:
            first = (z * height + y) * width
            return "".join(
                "..." if x == _SKIPPED else symbols.get(first + x, INSIDE[0]) for x in self.xs
            )

        if self.is_whole:
            return tile([[row(z, y) for y in self.ys] for z in self.zs], self.across)

        margin = _margin(height)
        ruler = " " * margin + _ruler(self.xs, {cell % width for cell in symbols})
        layers = []
        for z in self.zs:
            lines = (
                [_layer_label(self.shape, z, self.order), ruler] if len(self.shape) > 2 else [ruler]
            )
            for y in self.ys:
                label = f"{':' if y == _SKIPPED else y} ".rjust(margin) if margin else ""
                lines.append(label if y == _SKIPPED else label + row(z, y))
            layers.append(lines)
        widest = max(len(line) for lines in layers for line in lines)
        padded = [[line.ljust(widest) for line in lines] for lines in layers]
        return [line.rstrip() for line in tile(padded, self.across)]


def _margin(height: int) -> int:
    """The characters that the numbers of rows take."""
    return len(str(height - 1)) + 1 if height > 1 else 0


def _transposed(cells: Flat, drawn: tuple[int, ...], order: tuple[int, ...]) -> Flat:
    """Flat cells of an array, as flat cells of its transpose by `order`, whose shape is `drawn`."""
    if not order or not len(cells):
        return cells
    index = np.unravel_index(cells, [drawn[k] for k in np.argsort(order)])
    return np.asarray(np.ravel_multi_index([index[axis] for axis in order], drawn), np.int64)


def _layer_label(shape: tuple[int, ...], z: int, order: tuple[int, ...]) -> str:
    """`z=2`, or the NumPy index of the layer, such as `[:,:,2]`."""
    if len(shape) <= 3 and not order:
        return f"z={z}"
    parts = [*map(str, np.unravel_index(z, shape[:-2])), ":", ":"]
    return "[" + ",".join([parts[k] for k in np.argsort(order)] or parts) + "]"


def _ends_first(indices: NDArray[np.intp], focus: int) -> list[int]:
    """The focus, then the sorted indices from both ends inwards."""
    alternating = np.column_stack([indices, indices[::-1]]).ravel()[: len(indices)]
    return [focus, *alternating[alternating != focus].tolist()]


def _choose(
    length: int, marked: NDArray[np.intp], focus: int, most: int, context: int
) -> list[int]:
    """At most `most` places along an axis, skips included, but never fewer than the focus."""
    if length <= min(most, _SHORT_AXIS):
        return list(range(length))
    marked = np.unique(np.append(marked, focus))

    def widened(by: int) -> NDArray[np.intp]:
        return np.unique(np.clip(marked[:, None] + np.arange(-by, by + 1), 0, length - 1))

    for by in range(context, -1, -1):
        if len(marked) <= most and len(places := _with_skips(widened(by).tolist(), length)) <= most:
            return places
    candidates = _ends_first(widened(1), focus)
    for count in range(most, 1, -1):
        if len(places := _with_skips(sorted(candidates[:count]), length)) <= most:
            return places
    return _with_skips([focus], length)


def _with_skips(indices: list[int], length: int) -> list[int]:
    places = []
    for before, index in pairwise([-1, *indices, length]):
        if index - before > 1:
            # A skip takes as much room as one cell.
            places.append(_SKIPPED if index - before > 2 else before + 1)
        places.append(index)
    return places[:-1]


def _ruler(xs: list[int], marked: set[int]) -> str:
    """Numbers over as many columns as they fit over: first where marks begin and end."""
    drawn = [(place, x) for place, x in enumerate(xs) if x != _SKIPPED]
    drawn.sort(
        key=lambda column: column[1] not in marked or {column[1] - 1, column[1] + 1} <= marked
    )
    line = [" "] * (len(xs) * _CELL + len(str(max(xs))))
    for place, x in drawn:
        label = str(x)
        start = max(0, place * _CELL + 1 - len(label) // 2)
        stop = start + len(label)
        if set(line[max(0, start - 1) : stop + 1]) == {" "}:
            line[start:stop] = label
    return "".join(line).rstrip()
