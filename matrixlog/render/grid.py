"""The text format of matrix-log.js: a parent with one cell marked, beside the child cells it needs.

filters x=1,y=0                     weights
width=2,height=2                    width=4,height=4
[ ][*]                              [ ][ ][*][*]
[ ][ ]                              [ ][ ][*][*]
                                    [ ][ ][ ][ ]
                                    [ ][ ][ ][ ]
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from matrixlog.model.errors import MatrixlogError

Point = tuple[int, int, int]
"""A place or a size, as (z, y, x)."""

SPACING = 30
INSIDE = ("[ ]", "[*]", *(f"[{count}]" for count in range(2, 10)), "[+]")
OUTSIDE = (" - ", " * ", *(f" {count} " for count in range(2, 10)), " + ")
LAYER_GAP = "  "
MAX_DRAWN = 100_000_000
"""The most cells in one string of maps."""


class MapTooLarge(MatrixlogError, ValueError):
    """The text would not fit in memory."""


@dataclass(frozen=True)
class Grid:
    """An array with a count of marks on some cells, which may lie outside it."""

    size: Point
    counts: Mapping[Point, int]

    def spans(self) -> list[range]:
        """The z, y and x to draw: the array, widened to hold every mark."""
        return [
            range(min(0, *axis), max(length - 1, *axis) + 1) if axis else range(length)
            for length, *axis in zip(self.size, *self.counts, strict=True)
        ]

    def area(self) -> int:
        return math.prod(span.stop - span.start for span in self.spans())

    def rows(self, inside: Sequence[str] = INSIDE, outside: Sequence[str] = OUTSIDE) -> list[str]:
        """The layers, tiled to about a square. A cell with n marks gets the nth symbol."""
        zs, ys, xs = self.spans()
        depth, height, width = self.size
        within = [(inside if 0 <= x < width else outside) for x in xs]
        beyond = [outside] * len(xs)
        blank_within, blank_beyond = ([each[0] for each in row] for row in (within, beyond))
        marked: defaultdict[tuple[int, int], dict[int, int]] = defaultdict(dict)
        for (z, y, x), count in self.counts.items():
            marked[z, y][x - xs.start] = count

        def row(z: int, y: int) -> str:
            is_within = 0 <= z < depth and 0 <= y < height
            symbols, cells = (within, blank_within) if is_within else (beyond, blank_beyond)
            if (z, y) in marked:
                cells = cells.copy()
                for column, count in marked[z, y].items():
                    cells[column] = symbols[column][min(count, len(symbols[column]) - 1)]
            return "".join(cells)

        return tile([[row(z, y) for y in ys] for z in zs], layers_across(len(zs)))


def as_size(shape: Sequence[int]) -> Point:
    """An array's depth, height and width. Axes before the last three fold into the depth."""
    *leading, height, width = (1, 1, *shape)
    return math.prod(leading), height, width


def as_point(flat: int, size: Point) -> Point:
    rest, x = divmod(flat, size[2])
    return *divmod(rest, size[1]), x


def layers_across(layers: int) -> int:
    return max(1, round(math.sqrt(layers)))


def tile(layers: Sequence[Sequence[str]], across: int) -> list[str]:
    rows: list[str] = []
    for first in range(0, len(layers), across):
        if rows:
            rows.append(" " * len(rows[-1]))
        rows += map(LAYER_GAP.join, zip(*layers[first : first + across], strict=True))
    return rows


def point_text(point: Point, with_z: bool) -> str:
    z, y, x = point
    return f"x={x},y={y},z={z}" if with_z else f"x={x},y={y}"


def size_text(size: Point, with_depth: bool) -> str:
    depth, height, width = size
    return f"width={width},height={height}" + (f",depth={depth}" if with_depth else "")


def beside(left: Sequence[str], right: Sequence[str], column: int) -> list[str]:
    """Each line of `left`, with that of `right` at `column` or straight after it."""
    return [
        one if number >= len(right) else one.ljust(column) + other
        for number, (one, other) in enumerate(zip_longest(left, right, fillvalue=""))
    ]


def check_area(cells: int, advice: str) -> None:
    if cells > MAX_DRAWN:
        raise MapTooLarge(f"this map would draw {cells:,} cells, past {MAX_DRAWN:,}. {advice}")


def draw(
    parent: str,
    size: Point,
    child: str,
    entries: Iterable[tuple[Point, Grid]],
    *,
    spacing: int = SPACING,
    inside: Sequence[str] = INSIDE,
    outside: Sequence[str] = OUTSIDE,
) -> str:
    """One map for each cell of the parent in `entries`."""
    is_3d = size[0] > 1
    maps = []
    for point, grid in entries:
        left = Grid(size, {point: 1}).rows()
        column = len(left[0]) + spacing
        head = beside(
            [f"{parent} {point_text(point, is_3d)} ", f"{size_text(size, is_3d)} "],
            [child, size_text(grid.size, is_3d)],
            column,
        )
        maps.append("\n".join([*head, *beside(left, grid.rows(inside, outside), column), ""]))
    return "\n".join(maps)
