"""Copies a tile's cells to workgroup memory, so that a step need not wait for device memory.

The copy is skewed as the tile is: it has a row for each lane and a column for each step, with a
margin for the neighbours.
"""

import math
from dataclasses import dataclass, fields

from matrixlog.draft.plan.editing import Namer, edited
from matrixlog.draft.plan.wavefronts.loops import Lanes
from matrixlog.draft.plan.wavefronts.nests import Nest, direction
from matrixlog.draft.plan.wavefronts.stages import Stage, Tiling, hull
from matrixlog.program.build import (
    ONE,
    ZERO,
    all_of,
    apply,
    const,
    minus,
    plus,
    value_of,
)
from matrixlog.program.nodes import (
    Allocate,
    Array,
    Assign,
    Block,
    Dim,
    Expr,
    If,
    Load,
    Stmt,
    Store,
    Var,
)
from matrixlog.program.scalars import INT
from matrixlog.program.walk import (
    rewritten,
    with_expressions,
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
            own = [plus(frame.tile_row, rows)] * stage.follows("row")
            if stage.follows("column"):
                slant = rows if stage.follows("row") else minus(ZERO, frame.tile_row)
                own.append(plus(plus(frame.step, columns), slant, tiling.skew))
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
    offsets = stage.writes if is_back else stage.touches
    parts = [
        hull([stage.reach(each, tiling) for each in offsets if each[0] == rows])
        for rows in sorted({rows for rows, _ in offsets})
    ]
    box = hull(parts)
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
