"""Gives each invocation a slice of one large array, where its own has no constant size."""

import math
from dataclasses import replace

from matrixlog.draft.plan.editing import Namer, edited
from matrixlog.draft.plan.kernels import Kernel
from matrixlog.program.build import ONE, ZERO, apply, cast, minus, trips_of, value_of
from matrixlog.program.nodes import Allocate, Array, Block, Dim, Expr, For, Load, Stmt, Store, Var
from matrixlog.program.scalars import INT
from matrixlog.program.walk import rewritten, with_expressions

_MAX_PRIVATE_CELLS = 256
"""More would spill out of registers, and takes the software driver many seconds to compile."""


def fits_in_registers(shape: tuple[Expr, ...]) -> bool:
    lengths = [value_of(each) for each in shape]
    return None not in lengths and 0 < math.prod(lengths) <= _MAX_PRIVATE_CELLS


def with_a_slice_each(kernel: Kernel, array: Array, shape: tuple[Expr, ...], fresh: Namer) -> Block:
    """The kernel's loops, with `array` replaced by one that has their axes in front of its own."""
    counts = tuple(apply("max", trips_of(each), ZERO) for each in kernel.loops)
    offsets = [minus(each.index, each.start) for each in kernel.loops]
    slot = tuple(
        offset if each.step == ONE else apply("floor_divide", offset, each.step)
        for offset, each in zip(offsets, kernel.loops, strict=True)
    )
    wide = Array(fresh(f"{array.name}_each"), array.type, len(slot) + array.ndim, "temporary")

    def widen(part: Expr) -> Expr | None:
        if isinstance(part, Load) and part.array is array:
            return Load(wide, (*slot, *(rewritten(at, widen) for at in part.index)), part.at)
        if isinstance(part, Dim) and part.array is array:
            return Dim(wide, len(slot) + part.axis)
        return None

    def restate(stmt: Stmt) -> Block | None:
        if isinstance(stmt, Store) and stmt.array is array:
            return (replace(stmt, array=wide, index=(*slot, *stmt.index)),)
        if isinstance(stmt, Allocate) and stmt.array is array:
            return filling(stmt, wide, slot, fresh)
        return None

    def cell_by_cell(stmt: Stmt) -> Block | None:
        """A slice cannot be copied whole, as the array could."""
        if isinstance(stmt, Allocate) and stmt.fill is array:
            return replace(stmt, fill=None), *filling(stmt, stmt.array, (), fresh)
        return None

    (root,) = edited((kernel.root,), cell_by_cell)
    block = edited((with_expressions(root, lambda e: rewritten(e, widen)),), restate)
    return Allocate(wide, (*counts, *shape), None, kernel.root.at), *block


def filling(stmt: Allocate, target: Array, slot: tuple[Expr, ...], fresh: Namer) -> Block:
    """Loops that give the cells of `target[slot]` what `stmt` would."""
    if stmt.fill is None:
        return ()
    position = tuple(Var(fresh("cell"), INT) for _ in stmt.shape)
    value = Load(stmt.fill, position, stmt.at) if isinstance(stmt.fill, Array) else stmt.fill
    body: Stmt = Store(
        target, (*slot, *position), value if target.is_list else cast(value, target.type), stmt.at
    )
    for index, length in reversed(list(zip(position, stmt.shape, strict=True))):
        body = For(index, ZERO, length, ONE, (body,), stmt.at, is_implicit=True)
    return (body,)
