"""MatrixLog, the manual logger: a port of matrix-log.js."""

import math
import operator
from collections import Counter
from collections.abc import Sequence
from typing import Self, SupportsIndex

from matrixlog.model.errors import MatrixlogError
from matrixlog.render import grid
from matrixlog.render.grid import Grid, Point
from matrixlog.support.nearest import no_such


class LogError(MatrixlogError, ValueError):
    """A `MatrixLog` was given something that it cannot draw."""


class NoSuchCell(LogError, IndexError):
    """The parent has no such cell."""


class NoSuchChild(LogError, KeyError):
    """Nothing was added under this name."""

    __str__ = Exception.__str__  # KeyError would quote the message.


class MatrixLog:
    """Notes, for each cell of a parent array, the cells of child arrays that it needs.

        log = MatrixLog("filters", 2, 2)
        log.at(x=0, y=0).add(name="weights", x=1, y=0, width=4, height=4)
        print(log.to_string("weights"))

    Set the three attributes below on a log, or on the class for all logs.
    """

    row_spacing: int = grid.SPACING
    """The spaces between the parent and the child."""
    inside_symbols: Sequence[str] = grid.INSIDE
    """For a child's cell with 0, 1, 2, ... marks. The last also serves all greater counts."""
    outside_symbols: Sequence[str] = grid.OUTSIDE
    """The same, for places outside the child."""

    def __init__(
        self,
        name: str,
        width: SupportsIndex,
        height: SupportsIndex,
        depth: SupportsIndex | None = None,
    ) -> None:
        self.name = name
        self._size = _size(name, width, height, depth)
        self._cell: Point | None = None
        self._children: dict[str, dict[Point, tuple[Point, Counter[Point]]]] = {}

    def at(self, x: SupportsIndex, y: SupportsIndex, z: SupportsIndex | None = None) -> Self:
        """Chooses the cell of the parent that later calls of `add` are about."""
        cell = _point(x, y, z)
        depth, height, width = self._size
        if not (0 <= cell[0] < depth and 0 <= cell[1] < height and 0 <= cell[2] < width):
            with_z = depth > 1 or cell[0] != 0
            spans = f"x=0..{width - 1},y=0..{height - 1}" + f",z=0..{depth - 1}" * with_z
            raise NoSuchCell(
                f"{self.name} has no cell {grid.point_text(cell, with_z)}. It has "
                f"{grid.size_text(self._size, with_z)}, so its cells are {spans}"
            )
        self._cell = cell
        return self

    def add(
        self,
        name: str,
        x: SupportsIndex,
        y: SupportsIndex,
        z: SupportsIndex | None = None,
        *,
        width: SupportsIndex,
        height: SupportsIndex,
        depth: SupportsIndex | None = None,
    ) -> Self:
        """Marks one place in the child `name`, inside or outside its width, height and depth.

        For each cell of the parent, the first mark on a child fixes the size that is drawn.
        """
        if self._cell is None:
            raise LogError(f"choose a cell of {self.name} with at(x=..., y=...) before add(...)")
        point, size = _point(x, y, z), _size(name, width, height, depth)
        cells = self._children.setdefault(name, {})
        if self._cell not in cells:
            cells[self._cell] = size, Counter()
        cells[self._cell][1][point] += 1
        return self

    def to_string(self, child_name: str) -> str:
        """A map for each cell of the parent that has marks on this child."""
        if child_name not in self._children:
            raise NoSuchChild(f"{self.name} has " + no_such("child", child_name, self._children))
        if min(len(self.inside_symbols), len(self.outside_symbols)) < 2 or self.row_spacing < 0:
            raise LogError("symbols need one for no mark and one for a mark; spacing is at least 0")
        marks = self._children[child_name]
        entries = [(cell, Grid(*marks[cell])) for cell in sorted(marks)]
        grid.check_area(
            sum(math.prod(self._size) + child.area() for _, child in entries),
            "Log fewer cells or smaller arrays, and look for marks far outside the child",
        )
        return grid.draw(
            self.name,
            self._size,
            child_name,
            entries,
            spacing=self.row_spacing,
            inside=self.inside_symbols,
            outside=self.outside_symbols,
        )


def _point(x: SupportsIndex, y: SupportsIndex, z: SupportsIndex | None) -> Point:
    try:
        return 0 if z is None else operator.index(z), operator.index(y), operator.index(x)
    except TypeError:
        raise LogError(f"x, y and z must be integers, not {x!r}, {y!r} and {z!r}") from None


def _size(
    name: str, width: SupportsIndex, height: SupportsIndex, depth: SupportsIndex | None
) -> Point:
    try:
        size = operator.index(depth or 1), operator.index(height), operator.index(width)
        if min(size) >= 1:
            return size
    except TypeError:
        pass
    raise LogError(
        f"the width, height and depth of {name} must be positive integers, "
        f"not {width!r}, {height!r} and {depth!r}"
    )
