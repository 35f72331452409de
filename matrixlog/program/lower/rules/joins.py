"""Functions that make a larger array from parts: joined, repeated or padded."""

import itertools
from functools import partial, reduce

import numpy as np

from matrixlog.program.build import ONE, ZERO, apply, as_int, cast, const, minus, plus, times
from matrixlog.program.lower import arrays
from matrixlog.program.lower.arrays import as_cells
from matrixlog.program.lower.context import Context
from matrixlog.program.lower.library import rule
from matrixlog.program.lower.options import axis_of, common_type, is_none, listed, word
from matrixlog.program.lower.positions import either, size, with_item
from matrixlog.program.lower.rules import creation, views
from matrixlog.program.lower.values import (
    NONE,
    SCALARS,
    Items,
    Lazy,
    Position,
    Refusal,
    Slice,
    Static,
    Value,
    describe_value,
    integer,
    scalar,
)
from matrixlog.program.nodes import Expr
from matrixlog.program.scalars import INT, Type


def _arrays_in(ctx: Context, sequence: Value) -> tuple[Value, ...]:
    if not isinstance(sequence, Items) or not sequence.items or sequence.kind is dict:
        raise Refusal(f"joins the items of {describe_value(sequence)}", "Name them in a tuple.")
    return sequence.items


def _rows_of(ctx: Context, sequence: Value) -> Lazy:
    """A list of arrays of one shape, or an array, whose rows are to be joined."""
    rows = arrays.formula(as_cells(ctx, sequence))
    if len(rows.shape) < 2:
        raise Refusal("joins numbers", "Use np.array.")
    ctx.require(apply("gt", rows.shape[0], ZERO), "ValueError", "there is no array to join")
    return rows


@rule(np.concatenate)
def concatenated(ctx: Context, sequence: Value, /, axis: Value = ZERO) -> Lazy:
    found = [as_cells(ctx, each) for each in _arrays_in(ctx, sequence)]
    if is_none(axis):
        found, axis = list(map(arrays.flattened, found)), ZERO
    shape, of = found[0].shape, common_type(*(each.type for each in found))
    along = axis_of(ctx, axis, len(shape))
    for each in found[1:]:
        if len(each.shape) != len(shape):
            raise Refusal("joins arrays whose numbers of axes differ")
        others = with_item(each.shape, along, shape[along])
        arrays.require_equal(ctx, shape, others, "the arrays that are joined differ in shape")
    starts = list(
        itertools.accumulate((each.shape[along] for each in found), plus, initial=as_int(ZERO))
    )

    def cell(at: Position) -> Expr:
        cells = [
            cast(each.cell(with_item(at, along, minus(at[along], start))), of)
            for each, start in zip(found, starts, strict=False)
        ]
        result = cells[-1]
        for value, stop in reversed(list(zip(cells[:-1], starts[1:], strict=False))):
            result = either(apply("lt", at[along], stop), value, result)
        return result

    return Lazy(with_item(shape, along, starts[-1]), of, cell)


@rule(np.stack)
def _stack(ctx: Context, sequence: Value, /, axis: Value = ZERO) -> Value:
    if not isinstance(sequence, Items):
        rows = _rows_of(ctx, sequence)
        return views.moved(ctx, rows, ZERO, axis)
    found = [as_cells(ctx, each) for each in _arrays_in(ctx, sequence)]
    return arrays.stacked(ctx, found, axis_of(ctx, axis, len(found[0].shape) + 1))


@rule(np.hstack)
def _hstack(ctx: Context, tup: Value) -> Value:
    found = [views.at_least(1, ctx, each) for each in _arrays_in(ctx, tup)]
    return concatenated(ctx, Items(tuple(found)), const(int(len(found[0].shape) > 1)))


@rule(np.vstack)
def _vstack(ctx: Context, tup: Value) -> Value:
    if not isinstance(tup, Items):
        rows = _rows_of(ctx, tup)
        return (
            views.reshape(ctx, rows, Items((size(rows.shape[:2]), *rows.shape[2:])))
            if rows.shape[2:]
            else rows
        )
    return concatenated(ctx, Items(tuple(views.at_least(2, ctx, e) for e in _arrays_in(ctx, tup))))


def _along_last(ndim: int, ctx: Context, tup: Value) -> Value:
    """Joins along axis `ndim - 1`, which is added to the arrays that lack it."""
    found = [views.at_least(ndim - 1, ctx, each) for each in _arrays_in(ctx, tup)]
    whole = [views.expanded(ctx, e, const(-1)) if len(e.shape) < ndim else e for e in found]
    return concatenated(ctx, Items(tuple(whole)), const(ndim - 1))


rule(np.column_stack)(partial(_along_last, 2))
rule(np.dstack)(partial(_along_last, 3))


@rule(np.c_)
def _columns(ctx: Context, *keys: Value) -> Value:
    found = tuple(as_cells(ctx, each) for each in keys)
    if any(len(each.shape) > 2 for each in found):
        raise Refusal("gives np.c_ an array of over two axes")
    return _along_last(2, ctx, Items(found))


@rule(np.r_)
def _rows(ctx: Context, *keys: Value) -> Value:
    found = [creation.line_of(ctx, key) if isinstance(key, Slice) else key for key in keys]
    found = [each if isinstance(each, SCALARS) else as_cells(ctx, each) for each in found]
    # Python's numbers take the type of the arrays beside them.
    of = common_type(reduce(Type.__or__, (getattr(each, "type", INT) for each in found)))
    return concatenated(
        ctx, Items(tuple(views.at_least(1, ctx, arrays.converted(ctx, each, of)) for each in found))
    )


@rule(np.append)
def _append(ctx: Context, arr: Value, values: Value, axis: Value = NONE) -> Value:
    return concatenated(ctx, Items(tuple(views.at_least(1, ctx, e) for e in (arr, values))), axis)


def _count(ctx: Context, value: Value, what: str) -> Expr:
    count = as_int(arrays.settled(ctx, integer(value), what))
    ctx.require(apply("ge", count, ZERO), "ValueError", f"the {what} is negative")
    return count


@rule(np.repeat)
def _repeat(ctx: Context, a: Value, repeats: Value, axis: Value = NONE) -> Value:
    cells, count = views.at_least(1, ctx, a), _count(ctx, repeats, "count")
    if is_none(axis):
        cells, axis = arrays.flattened(cells), ZERO
    along = axis_of(ctx, axis, len(cells.shape))
    is_single = ctx.constant(cells.shape[along]) == 1

    def cell(at: Position) -> Expr:
        source = ZERO if is_single else apply("floor_divide", at[along], count)
        return cells.cell(with_item(at, along, source))

    return Lazy(with_item(cells.shape, along, times(cells.shape[along], count)), cells.type, cell)


@rule(np.tile)
def _tile(ctx: Context, A: Value, reps: Value) -> Value:
    counts = [_count(ctx, each, "count") for each in listed(reps)]
    cells = views.at_least(max(len(counts), 1), ctx, A)
    counts = [ONE] * (len(cells.shape) - len(counts)) + counts

    def source(along: Expr, length: Expr, count: Expr) -> Expr:
        if ctx.constant(length) == 1:
            return ZERO
        return along if count == ONE else apply("modulo", along, length)

    shape = tuple(map(times, cells.shape, counts))
    return Lazy(
        shape, cells.type, lambda at: cells.cell(tuple(map(source, at, cells.shape, counts)))
    )


def _for_each_end(ctx: Context, value: Value, ndim: int) -> list[tuple[Value, Value]]:
    """An option of `np.pad`, as a pair for each axis."""
    rows = listed(value) if all(isinstance(each, Items) for each in listed(value)) else (value,)
    if len(rows) not in (1, ndim) or any(len(listed(row)) not in (1, 2) for row in rows):
        raise Refusal("gives np.pad an option that does not fit the axes")
    return [(listed(row)[0], listed(row)[-1]) for row in rows] * (ndim // len(rows))


def _folded_back(mode: str, at: Expr, length: Expr) -> Expr:
    """The cell that stands at a position outside an axis, which is not empty."""
    last = minus(length, ONE)
    if mode == "edge":
        return apply("min", apply("max", at, ZERO), last)
    if mode == "wrap":
        return apply("modulo", at, length)
    is_reflected = mode == "reflect"  # The end cells are not repeated.
    period = apply("max", times(const(2), last), ONE) if is_reflected else times(const(2), length)
    phase = apply("modulo", at, period)
    return apply("min", phase, minus(minus(period, phase), const(int(not is_reflected))))


_CONSTANT = Static("constant")


@rule(np.pad)
def _pad(
    ctx: Context,
    array: Value,
    pad_width: Value,
    mode: Value = _CONSTANT,
    *,
    constant_values: Value = ZERO,
) -> Value:
    cells = arrays.total(ctx, as_cells(ctx, array))
    how, ndim = word(mode, "constant", "edge", "wrap", "reflect", "symmetric"), len(cells.shape)
    widths = [
        [_count(ctx, e, "width") for e in pair] for pair in _for_each_end(ctx, pad_width, ndim)
    ]
    fills = [
        [arrays.settled(ctx, cast(scalar(each), cells.type, ctx.at), "fill") for each in pair]
        for pair in _for_each_end(ctx, constant_values, ndim)
    ]
    padded = [k for k in range(ndim) if widths[k] != [ZERO, ZERO]]
    for k in padded if how != "constant" else ():
        is_valid = apply(
            "or", apply("gt", cells.shape[k], ZERO), apply("eq", reduce(plus, widths[k]), ZERO)
        )
        ctx.require(is_valid, "ValueError", "an empty axis cannot be extended")

    def cell(position: Position) -> Expr:
        at = [minus(along, width[0]) for along, width in zip(position, widths, strict=True)]
        if how != "constant":
            return cells.cell(
                tuple(
                    _folded_back(how, e, cells.shape[k]) if k in padded else e
                    for k, e in enumerate(at)
                )
            )
        ends = [
            (test, fill)
            for k in padded
            for test, fill in zip(
                (apply("lt", position[k], widths[k][0]), apply("ge", at[k], cells.shape[k])),
                fills[k],
                strict=True,
            )
        ]
        result = cells.cell(tuple(at))
        # Later axes are padded last, and so win the corners.
        for fill, group in itertools.groupby(ends, lambda end: end[1]):
            result = either(reduce(partial(apply, "or"), (test for test, _ in group)), fill, result)
        return result

    return Lazy(
        tuple(reduce(plus, w, n) for n, w in zip(cells.shape, widths, strict=True)),
        cells.type,
        cell,
    )
