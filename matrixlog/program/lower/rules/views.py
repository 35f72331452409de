"""Functions that give the same cells in another order or shape, as views where NumPy does."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from matrixlog.program.build import ONE, ZERO, all_of, apply, as_int, const, minus, plus, times
from matrixlog.program.lower import arrays, indexing
from matrixlog.program.lower.arrays import as_cells
from matrixlog.program.lower.context import Context
from matrixlog.program.lower.library import rule
from matrixlog.program.lower.options import axes_of, axis_of, constant, is_none, listed, shape_of
from matrixlog.program.lower.positions import flat_position, size, unflattened
from matrixlog.program.lower.values import (
    NONE,
    SCALARS,
    Axis,
    Cells,
    Items,
    Lazy,
    Position,
    Refusal,
    Slice,
    Value,
    View,
    integer,
)
from matrixlog.program.nodes import Dim, Expr


def permuted(cells: Cells, order: Sequence[int]) -> Cells:
    """The array whose axis `k` is axis `order[k]` of `cells`."""
    if isinstance(cells, View):
        return replace(cells, axes=tuple(cells.axes[k] for k in order))
    shape, back = tuple(cells.shape[k] for k in order), np.argsort(order)
    return arrays.rearranged(cells, shape, lambda position: tuple(position[k] for k in back))


@rule(np.transpose)
def transposed(ctx: Context, a: Value, axes: Value = NONE) -> Value:
    cells = as_cells(ctx, a)
    order = axes_of(ctx, axes, len(cells.shape))
    if len(order) != len(cells.shape):
        raise Refusal("transposes without naming every axis")
    return permuted(cells, order[::-1] if is_none(axes) else order)


@rule(np.swapaxes)
def swapped(ctx: Context, a: Value, axis1: Value, axis2: Value) -> Value:
    cells = as_cells(ctx, a)
    first, second = (axis_of(ctx, each, len(cells.shape)) for each in (axis1, axis2))
    return permuted(
        cells, [{first: second, second: first}.get(k, k) for k in range(len(cells.shape))]
    )


@rule(np.moveaxis)
def moved(ctx: Context, a: Value, source: Value, destination: Value) -> Value:
    cells = as_cells(ctx, a)
    old, new = (axes_of(ctx, each, len(cells.shape)) for each in (source, destination))
    if len(old) != len(new):
        raise Refusal("moves axes to another number of places")
    order = [k for k in range(len(cells.shape)) if k not in old]
    for place, axis in sorted(zip(new, old, strict=True)):
        order.insert(place, axis)
    return permuted(cells, order)


@rule(np.flip)
def flipped(ctx: Context, m: Value, axis: Value = NONE) -> Value:
    cells = as_cells(ctx, m)
    axes = axes_of(ctx, axis, len(cells.shape))
    keys: list[Value] = [Slice(step=const(-1 if k in axes else 1)) for k in range(len(cells.shape))]
    return indexing.index(ctx, cells, keys)


rule(np.flipud)(lambda ctx, m: flipped(ctx, m, ZERO))
rule(np.fliplr)(lambda ctx, m: flipped(ctx, m, ONE))


@rule(np.rot90)
def _turned(ctx: Context, m: Value, k: Value = ONE) -> Value:
    for _ in range(constant(ctx, k) % 4):
        m = swapped(ctx, flipped(ctx, m, ONE), ZERO, ONE)
    return as_cells(ctx, m)


@rule(np.s_)
def _keys(ctx: Context, *keys: Value) -> Value:
    return keys[0] if len(keys) == 1 else Items(keys)


@rule(np.expand_dims)
def expanded(ctx: Context, a: Value, axis: Value) -> Value:
    cells = as_cells(ctx, a)
    ndim = len(cells.shape) + len(listed(axis))
    new = axes_of(ctx, axis, ndim)
    return indexing.index(ctx, cells, [NONE if k in new else Slice() for k in range(ndim)])


@rule(np.squeeze)
def _squeezed(ctx: Context, a: Value, axis: Value = NONE) -> Value:
    cells = as_cells(ctx, a)
    axes = axes_of(ctx, axis, len(cells.shape))
    if is_none(axis):  # The axes that are 1 long in the example, which no other may then be.
        axes = [k for k in axes if ctx.example(cells.shape[k]) == 1]
        others = (apply("ne", n, ONE) for k, n in enumerate(cells.shape) if k not in axes)
        ctx.assume(all_of(*others), f"no further axis on line {ctx.at.line} is 1 long")
    for k in axes:
        if is_none(axis) and ctx.constant(cells.shape[k]) != 1:
            arrays.equal_lengths(ctx, cells.shape[k], ONE)
        arrays.require_equal(ctx, (cells.shape[k],), (ONE,), "a squeezed axis is not 1 long")
    if len(axes) == len(cells.shape):
        raise Refusal("makes an array without axes")
    keys = [ZERO if k in axes else Slice() for k in range(len(cells.shape))]
    return indexing.index(ctx, cells, list(keys))


def at_least(ndim: int, ctx: Context, a: Value, /) -> Cells:
    """The array, or a scalar, with axes of length 1 put first until it has `ndim`."""
    cells = as_cells(ctx, Items((a,)) if isinstance(a, SCALARS) else a)
    keys = [NONE] * (ndim - len(cells.shape))
    return as_cells(ctx, indexing.index(ctx, cells, list(keys))) if keys else cells


rule(np.atleast_1d)(partial(at_least, 1))
rule(np.atleast_2d)(partial(at_least, 2))


@rule(np.broadcast_to)
def _broadcast_to(ctx: Context, array: Value, shape: Value) -> Value:
    cells = at_least(1, ctx, array)
    lengths = tuple(arrays.settled(ctx, each, "length") for each in shape_of(shape))
    is_valid = all_of(*(apply("ge", each, ZERO) for each in lengths))
    ctx.require(is_valid, "ValueError", "negative dimensions are not allowed")
    made = Lazy(lengths, cells.type, arrays.stretched(ctx, cells, lengths))
    return arrays.standing_for_view(ctx, cells, made, is_read_only=True)


@rule(np.diagonal)
def diagonal(
    ctx: Context, a: Value, offset: Value = ZERO, axis1: Value = ZERO, axis2: Value = ONE
) -> Lazy:
    cells = arrays.total(ctx, as_cells(ctx, a))
    pair = axes_of(ctx, Items((axis1, axis2)), len(cells.shape))
    cells = permuted(cells, [*(k for k in range(len(cells.shape)) if k not in pair), *pair])
    shift = as_int(arrays.settled(ctx, integer(offset)))
    row, column = (apply("max", each, ZERO) for each in (minus(ZERO, shift), shift))
    length = apply("min", minus(cells.shape[-2], row), minus(cells.shape[-1], column))
    shape = (*cells.shape[:-2], length if shift == ZERO else apply("max", length, ZERO))
    made = arrays.rearranged(
        cells, shape, lambda at: (*at[:-1], plus(at[-1], row), plus(at[-1], column))
    )
    return arrays.standing_for_view(ctx, cells, made, is_read_only=True)


@rule(np.lib.stride_tricks.sliding_window_view)
def _windows(ctx: Context, x: Value, window_shape: Value, axis: Value = NONE) -> Value:
    cells = arrays.total(ctx, as_cells(ctx, x))
    widths = [arrays.settled(ctx, each, "width") for each in shape_of(window_shape)]
    axes, shape = axes_of(ctx, axis, len(cells.shape)), list(cells.shape)
    if len(axes) != len(widths):
        raise Refusal("has a window without a length for each axis")
    for k, width in zip(axes, widths, strict=True):
        fits = all_of(apply("ge", width, ZERO), apply("le", width, shape[k]))
        ctx.require(fits, "ValueError", "the window does not fit in the array")
        shape[k] = plus(minus(shape[k], width), ONE)

    def source(position: Position) -> Position:
        inside = dict(zip(axes, position[len(shape) :], strict=True))
        return tuple(plus(position[k], inside.get(k, ZERO)) for k in range(len(shape)))

    made = arrays.rearranged(cells, (*shape, *widths), source)
    return arrays.standing_for_view(ctx, cells, made, is_read_only=True)


@rule(np.ravel)
def ravel(ctx: Context, a: Value) -> Value:
    return reshape(ctx, a, const(-1))


@rule(np.reshape)
def reshape(ctx: Context, a: Value, shape: Value) -> Value:
    """NumPy gives a view or a copy, as the strides allow. They differ only if either is written."""
    cells = as_cells(ctx, a)
    lengths = _new_lengths(ctx, cells, [arrays.settled(ctx, each) for each in shape_of(shape)])
    old, new = (
        [k for k, n in enumerate(s) if ctx.constant(n) != 1] for s in (cells.shape, lengths)
    )
    # Axes that stay as they are, at either end, need no division to find a cell.
    kept: dict[int, int] = {}
    for end in (0, -1):
        while old and new and ctx.same(cells.shape[old[end]], lengths[new[end]]):
            kept[old.pop(end)] = new.pop(end)
    if len(old) == len(new) == 1:
        kept[old.pop()] = new.pop()
    if isinstance(cells, View) and not old and not new:  # This is a view whatever the strides.
        axes = {there: cells.axes[here] for here, there in kept.items()}
        return replace(cells, axes=tuple(axes.get(k, Axis(None, ONE)) for k in range(len(lengths))))

    def source(position: Position) -> Position:
        flat = flat_position(*(tuple(each[k] for k in new) for each in (position, lengths)))
        moved = unflattened(flat, tuple(cells.shape[k] for k in old))
        found = dict(zip(old, moved, strict=True)) | {k: position[to] for k, to in kept.items()}
        return tuple(found.get(k, ZERO) for k in range(len(cells.shape)))

    return arrays.standing_for_view(ctx, cells, arrays.rearranged(cells, lengths, source))


def _new_lengths(ctx: Context, cells: Cells, lengths: list[Expr]) -> Position:
    """The lengths with -1 worked out, and required to hold as many cells as the array does."""
    known = [each for each in lengths if ctx.constant(each) != -1]
    if len(known) < len(lengths) - 1:
        raise Refusal("reshapes to a shape that is not understood")
    is_valid = all_of(*(apply("ge", each, ZERO) for each in known if not isinstance(each, Dim)))
    ctx.assume(is_valid, "no length is negative")
    old, new = ([n for n in each if ctx.constant(n) != 1] for each in (cells.shape, known))
    has_gap = len(known) < len(lengths)
    if has_gap:
        is_any = all_of(*(apply("ne", each, ZERO) for each in new))
        ctx.require(is_any, "ValueError", "cannot reshape the array")
        for length in list(new):
            if (twin := next((n for n in old if ctx.same(n, length)), None)) is not None:
                old.remove(twin)
                new.remove(length)
    count, rest = size(tuple(old)), size(tuple(new))
    gap = (apply("floor_divide", count, rest) if new else count) if has_gap else ONE
    arrays.require_equal(ctx, (times(gap, rest),), (count,), "cannot reshape the array")
    return tuple(each if each in known else gap for each in lengths)


def _split(ctx: Context, ary: Value, indices_or_sections: Value, axis: Value = ZERO) -> Value:
    cells = as_cells(ctx, ary)
    along = axis_of(ctx, axis, len(cells.shape))
    if isinstance(indices_or_sections, Items):
        cuts = list(map(integer, indices_or_sections.items))
    else:
        count, length = constant(ctx, indices_or_sections), cells.shape[along]
        if not 0 < count <= _MAX_PARTS:
            raise Refusal(f"splits an array into more than {_MAX_PARTS} parts, or none")
        is_even = apply("eq", apply("modulo", length, const(count)), ZERO)
        ctx.require(is_even, "ValueError", "the array does not split into equal parts")
        cuts = [
            times(const(k), apply("floor_divide", length, const(count))) for k in range(1, count)
        ]
    ends = itertools.pairwise([None, *cuts, None])
    whole = arrays.stored(ctx, cells) if isinstance(cells, Lazy) else cells
    return Items(tuple(indexing.along(ctx, whole, along, Slice(*each)) for each in ends), list)


rule(np.split)(_split)
_MAX_PARTS = 16
"""Each part is spelled out in the program."""
