"""Stores to many cells at once. NumPy reads all of a value before it writes any of it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from matrixlog.program.build import (
    ONE,
    ZERO,
    apply,
    cast,
)
from matrixlog.program.lower import arrays
from matrixlog.program.lower.context import Context
from matrixlog.program.lower.positions import probe
from matrixlog.program.lower.values import (
    SCALARS,
    Cells,
    Lazy,
    Position,
    Refusal,
    Selected,
    Value,
    View,
)
from matrixlog.program.nodes import Array, Expr, Load, Store
from matrixlog.program.scalars import Type
from matrixlog.program.walk import parts


def write(ctx: Context, target: View, value: Value, mask: Cells | None = None) -> None:
    """`target[...] = value`, where `mask` holds. NumPy reads all of `value` before it writes."""
    if target.array.is_list:
        raise Refusal("assigns to a whole row or slice of a list")
    if mask is not None and _may_overwrite(ctx, target, mask.cell):
        mask = arrays.as_cells(ctx, arrays.snapshot(ctx, mask))
    source = spread_over(ctx, value, target.shape, target.type)
    if _may_overwrite(ctx, target, source):
        old, new, chosen = replace(target, at=ctx.at).cell, source, mask
        held = Lazy(
            target.shape,
            target.type,
            lambda at: (
                new(at) if chosen is None else apply("if", chosen.cell(at), new(at), old(at))
            ),
        )
        source = arrays.as_cells(ctx, arrays.snapshot(ctx, held)).cell
    with (
        arrays.over(ctx, target.shape) as position,
        arrays.only_if(ctx, mask.cell(position) if mask else None),
    ):
        ctx.emit(Store(target.array, target.index(position), source(position), ctx.at))


def spread_over(
    ctx: Context, value: Value, shape: Position, of: Type
) -> Callable[[Position], Expr]:
    """What assigning `value` to cells of this shape and type stores at each position."""
    if isinstance(value, SCALARS):
        number = arrays.settled(ctx, value)
        return lambda _: number
    cells = arrays.as_cells(ctx, value)
    extra = max(len(cells.shape) - len(shape), 0)
    for length in cells.shape[:extra]:
        if ctx.constant(length) != 1:
            arrays.equal_lengths(ctx, length, ONE)
    spread = arrays.stretched(
        ctx, arrays.rearranged(cells, cells.shape[extra:], lambda at: (*[ZERO] * extra, *at)), shape
    )
    return lambda position: cast(spread(position), of, ctx.at)


def refuse_narrowing(new: Value, old: Cells | Selected) -> None:
    """Refuses what NumPy does not convert to store it in place, such as floats among integers."""
    source, target = (each.cells if isinstance(each, Selected) else each for each in (new, old))
    assert isinstance(source, (View, Lazy, *SCALARS)) and isinstance(target, View | Lazy)
    if not np.can_cast(source.type.dtype, target.type.dtype, "same_kind"):
        raise Refusal(f"cannot keep the result in an array of {target.type}")


def apart_from(ctx: Context, target: View, cells: Cells) -> Cells:
    """The cells, copied first if writing anywhere in `target` might change them."""
    loads = (part for part in parts(cells.cell(probe(cells.shape))) if isinstance(part, Load))
    is_shared = any(may_be_one(ctx, each.array, target.array) for each in loads)
    return arrays.as_cells(ctx, arrays.snapshot(ctx, cells)) if is_shared else cells


def may_be_one(ctx: Context, first: Array, second: Array) -> bool:
    """Whether two array variables may have one memory. Overlapping arguments are assumed away."""
    pair = {first, second}
    is_shared = pair & ctx.rebound and all(each.origin != "temporary" for each in pair)
    return first is second or (first.type == second.type and bool(is_shared))


def _may_overwrite(ctx: Context, target: View, source: Callable[[Position], Expr]) -> bool:
    """Whether writing one cell of `target` might change what another is computed from."""
    position = probe(target.shape)
    written = target.index(position)
    moving = [axis.base for axis in target.axes if axis.base is not None]
    for load in parts(source(position)):
        if not isinstance(load, Load):
            continue
        if load.array is target.array:
            if any(load.index[axis] != written[axis] for axis in moving):
                return True
        elif may_be_one(ctx, load.array, target.array):
            return True
    return False
