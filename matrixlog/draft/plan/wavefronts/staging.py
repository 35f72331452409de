"""Keeps a tile's cells in workgroup memory, so that a step need not wait for device memory.

An array is staged if every index is the row or the column plus a constant, or is the same all over
a tile, and is shown to be in bounds and not negative. The copy is skewed as the tile is: it has a
row for each lane and a column for each step, with a margin for the neighbours.
"""

import math
from dataclasses import dataclass, field, fields
from typing import Literal

from matrixlog.draft.plan.editing import Namer, arrays_used, definitions, edited, invariance
from matrixlog.draft.plan.wavefronts.loops import Lanes
from matrixlog.draft.plan.wavefronts.nests import Nest, direction
from matrixlog.draft.precision import bytes_of
from matrixlog.draft.ranges import Ranges
from matrixlog.draft.runtime.storage import wgsl_type
from matrixlog.program.build import (
    ONE,
    ZERO,
    all_of,
    apply,
    const,
    from_terms,
    minus,
    plus,
    terms,
    value_of,
)
from matrixlog.program.nodes import (
    Allocate,
    Array,
    Assign,
    Block,
    Call,
    Dim,
    Expr,
    For,
    If,
    Load,
    Stmt,
    Store,
    Var,
)
from matrixlog.program.scalars import INT
from matrixlog.program.walk import (
    arrays_made,
    arrays_read,
    arrays_written,
    expressions,
    rewritten,
    statements,
    substituted,
    with_expressions,
)

Axis = tuple[Literal["row", "column", "fixed"], int, Expr]
"""What an index follows, the sign with which it does, and the rest of it but for a constant."""
Offset = tuple[int, int]
"""By how many rows and columns an access is ahead of its iteration."""


@dataclass(frozen=True)
class Tiling:
    height: int
    """The rows of a band. It is a multiple of `steps`."""
    steps: int
    """The diagonals of a tile."""
    skew: int
    lanes: int
    """Of a workgroup. Those beyond the rows only help to copy and to prepare."""
    lag: int = 1
    """The fronts by which a plane follows the one before."""


@dataclass
class Stage:
    """The accesses of one array that differ only by their offsets."""

    array: Array
    axes: tuple[Axis, ...]
    offsets: dict[Load, Offset] = field(default_factory=dict)
    """Of each cell that is read or stored into."""
    writes: set[Offset] = field(default_factory=set)

    def follows(self, kind: str) -> bool:
        return any(axis[0] == kind for axis in self.axes)

    def reach(self, offset: Offset, tiling: Tiling) -> list[range]:
        """The positions in the copy, before its margin is added, that an access can touch."""
        rows, columns = offset
        down = range(rows, rows + tiling.height)
        if not self.follows("column"):
            return [down]
        if not self.follows("row"):
            return [range(columns - tiling.skew * (tiling.height - 1), columns + tiling.steps)]
        first = tiling.skew * rows + columns
        return [down, range(first, first + tiling.steps)]

    def box(self, tiling: Tiling) -> list[range]:
        return _hull([self.reach(each, tiling) for each in self.offsets.values()])

    def shape(self, tiling: Tiling) -> list[int]:
        """Rows of an odd length put the lanes' cells in different banks."""
        *first, last = map(len, self.box(tiling))
        return [*first, last | bool(first)]

    def size(self, tiling: Tiling) -> int:
        """In bytes."""
        return math.prod(self.shape(tiling)) * bytes_of(wgsl_type(self.array.type.dtype))


def _hull(boxes: list[list[range]]) -> list[range]:
    return [
        range(min(each.start for each in sides), max(each.stop for each in sides))
        for sides in zip(*boxes, strict=True)
    ]


def stages_of(nest: Nest, root: For, ranges: Ranges) -> list[Stage]:
    """All that is worth staging and can be. `root` is the nest, in the program of `ranges`."""
    known, is_invariant = definitions(root), invariance(root)
    on_plane = {nest.plane.index.name: ZERO} if nest.plane else {}
    aliases, written = ranges.judge.aliases.within(root), arrays_written(nest.cell)
    calls = [p for s in statements(nest.cell) for p in expressions(s) if isinstance(p, Call)]
    barred = arrays_made(nest.cell) | {a for c in calls for a in arrays_used(c.function.body)}
    used = arrays_used(nest.cell)
    barred |= {a for a in used for b in used if a is not b and aliases.may_be_one(a, b)}

    def described(node: Load | Store) -> tuple[tuple[Axis, ...], Offset] | None:
        axes: list[Axis] = []
        offset = {"row": 0, "column": 0}
        for k, index in enumerate(node.index):
            found = terms(substituted(index, known))
            axis: Axis = "fixed", 0, from_terms(found)
            for kind, loop in (("row", nest.row), ("column", nest.column)):
                if axis[0] == "fixed" and abs(found.get(loop.index, 0)) == 1:
                    sign, constant = found.pop(loop.index), found.pop(ONE, 0)
                    offset[kind] = constant * sign * direction(loop)
                    axis = "row" if kind == "row" else "column", sign, from_terms(found)
            is_valid = ranges.is_in_bounds(node, k) and ranges.is_within(index, (0, math.inf), None)
            if not (is_valid and is_invariant(substituted(axis[2], on_plane))):
                return None
            axes.append(axis)
        kinds = [kind for kind, _, _ in axes if kind != "fixed"]
        is_plain = kinds and len(set(kinds)) == len(kinds)
        return (tuple(axes), (offset["row"], offset["column"])) if is_plain else None

    stages: dict[tuple[Array, tuple[Axis, ...]], Stage] = {}
    for stmt in statements(nest.cell):
        for node in (stmt, *expressions(stmt)):
            if not isinstance(node, Load | Store) or node.array in barred:
                continue
            if (found := described(node)) is None:
                barred.add(node.array)
                continue
            stage = stages.setdefault((node.array, found[0]), Stage(node.array, found[0]))
            stage.offsets[Load(node.array, node.index)] = found[1]
            stage.writes |= {found[1]} if isinstance(node, Store) else set()
    barred |= {
        a.array
        for a in stages.values()
        for b in stages.values()
        if a is not b and a.array is b.array and a.writes and not _are_apart(a, b)
    }
    # Nothing waits for a store, and a vector that is only read stays in the cache.
    read = arrays_read(nest.cell)
    return [
        each
        for each in stages.values()
        if each.array in read - barred
        and (each.array in written or (each.follows("row") and each.follows("column")))
    ]


def _are_apart(first: Stage, second: Stage) -> bool:
    """Whether they lie in different planes of their array."""
    return any(
        a[0] == b[0] == "fixed" and value_of(minus(a[2], b[2]))
        for a, b in zip(first.axes, second.axes, strict=True)
    )


@dataclass(frozen=True)
class Frame:
    """The variables that place a cell within a tile."""

    nest: Nest
    tiling: Tiling
    top: Var
    left: Var
    """The indices of the tile's first cell."""
    step: Var
    tile_row: Var
    position: Var
    down: Var
    along: Var
    """For the loops over all of a tile: a cell's number, and its row and its step."""
    cell_row: Var
    cell_column: Var
    """Where a cell that is copied lies in its array."""

    @staticmethod
    def of(nest: Nest, tiling: Tiling, fresh: Namer) -> "Frame":
        return Frame(nest, tiling, *(Var(fresh(each.name), INT) for each in fields(Frame)[2:]))

    def row_at(self, lane: Expr) -> Expr:
        return plus(self.top, lane, direction(self.nest.row))

    def column_at(self, lane: Expr, step: Expr) -> Expr:
        return plus(self.left, plus(step, lane, -self.tiling.skew), direction(self.nest.column))


def staged(
    frame: Frame, cell: Block, stages: list[Stage], fresh: Namer
) -> tuple[Block, list[Allocate], list[Lanes], list[Lanes]]:
    """The cell as it works on the copies; and what makes, fills and writes back those."""
    tiling, at = frame.tiling, frame.nest.row.at
    places: dict[Load, Load] = {}
    made: list[Allocate] = []
    copy_in: list[Lanes] = []
    copy_out: list[Lanes] = []
    for stage in stages:
        box = stage.box(tiling)
        copy = Array(fresh(f"{stage.array.name}_tile"), stage.array.type, len(box), "temporary")
        made.append(Allocate(copy, tuple(map(const, stage.shape(tiling))), None, at))
        for node, (rows, columns) in stage.offsets.items():
            own = [plus(frame.tile_row, const(rows))] * stage.follows("row")
            if stage.follows("column"):
                slant = const(rows) if stage.follows("row") else minus(ZERO, frame.tile_row)
                own.append(plus(plus(frame.step, const(columns)), slant, tiling.skew))
            index = (minus(each, const(side.start)) for each, side in zip(own, box, strict=True))
            places[node] = Load(copy, tuple(index))
        copy_in.append(_copying(frame, stage, copy, is_back=False))
        if stage.writes:
            copy_out.append(_copying(frame, stage, copy, is_back=True))

    def load(part: Expr) -> Expr | None:
        if isinstance(part, Load) and part in places:
            return Load(places[part].array, places[part].index, part.at)
        return None

    def store(stmt: Stmt) -> Block | None:
        if isinstance(stmt, Store) and (place := places.get(Load(stmt.array, stmt.index))):
            return (Store(place.array, place.index, stmt.value, stmt.at),)
        return None

    stored = edited(cell, store)
    cell = tuple(with_expressions(each, lambda e: rewritten(e, load)) for each in stored)
    return cell, made, copy_in, copy_out


def _copying(frame: Frame, stage: Stage, copy: Array, *, is_back: bool) -> Lanes:
    """Copies the cells that the tile may touch, or back those that it may write.

    Others in the corners of the box belong to tiles that are running at the same time.
    """
    tiling, at = frame.tiling, frame.nest.row.at
    cell, down, along = frame.position, frame.down, frame.along
    names = {"row": frame.cell_row, "column": frame.cell_column}
    offsets = stage.writes if is_back else set(stage.offsets.values())
    parts = [
        _hull([stage.reach(each, tiling) for each in offsets if each[0] == rows])
        for rows in sorted({rows for rows, _ in offsets})
    ]
    box = _hull(parts)
    values: list[Expr] = [cell]
    if len(box) == 2:
        values = [apply(name, cell, const(len(box[1]))) for name in ("floor_divide", "modulo")]
    own = [down] * stage.follows("row") + [along] * stage.follows("column")
    body: list[Stmt] = [
        Assign(name, plus(value, const(side.start)), at)
        for name, value, side in zip(own, values, box, strict=True)
    ]
    lane = down if stage.follows("row") else ZERO
    moving = {"row": frame.row_at(lane), "column": frame.column_at(lane, along)}
    index = tuple(names.get(kind, rest) for kind, _, rest in stage.axes)
    body += [
        Assign(names[kind], plus(rest, moving[kind], sign), at)
        for kind, sign, rest in stage.axes
        if kind != "fixed"
    ]
    is_own = _any_of([_is_in(own, part, box) for part in parts])
    tests = []
    for k, each in enumerate(index):
        tests += [apply("ge", each, ZERO), apply("lt", each, Dim(stage.array, k))]
    inner = tuple(minus(a, const(b.start)) for a, b in zip(own, stage.box(tiling), strict=True))
    target, source = Load(copy, inner, at), Load(stage.array, index, at)
    target, source = (source, target) if is_back else (target, source)
    copied = If(all_of(*tests), (Store(target.array, target.index, source, at),), (), at)
    body.append(copied if value_of(is_own) else If(is_own, (copied,), (), at))
    name = stage.array.name
    purpose = (
        f"Write back the cells of {name} that this tile may have changed."
        if is_back
        else f"Copy the cells of {name} that this tile may touch."
    )
    total = const(math.prod(map(len, box)))
    return Lanes(cell, ZERO, total, ONE, tuple(body), at, purpose=purpose, is_copy=True)


def _is_in(position: list[Var], part: list[range], box: list[range]) -> Expr:
    tests = []
    for each, side, whole in zip(position, part, box, strict=True):
        tests += [apply("ge", each, const(side.start))] * (side.start > whole.start)
        tests += [apply("lt", each, const(side.stop))] * (side.stop < whole.stop)
    return all_of(*tests)


def _any_of(tests: list[Expr]) -> Expr:
    result = tests[0]
    for test in tests[1:]:
        result = apply("or", result, test)
    return all_of() if any(value_of(each) for each in tests) else result
