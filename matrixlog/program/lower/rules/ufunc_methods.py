"""A ufunc's `outer`, `at`, `reduce` and `accumulate`, and `cumsum` as one of the last."""

from collections.abc import Callable
from functools import partial

import numpy as np

from matrixlog.program.build import FALSE, ZERO, cast
from matrixlog.program.lower import arrays, cellwise, indexing, library, reductions, writes
from matrixlog.program.lower.arrays import as_cells, elementwise
from matrixlog.program.lower.context import Context
from matrixlog.program.lower.library import rule
from matrixlog.program.lower.options import axis_of, common_type, is_none, type_from
from matrixlog.program.lower.values import (
    NONE,
    SCALARS,
    Cells,
    Lazy,
    Refusal,
    Value,
    View,
    describe_value,
)
from matrixlog.program.nodes import Expr, Load, Store
from matrixlog.program.scalars import Type

_FOLDS: dict[object, str] = {
    **{np.add: "sum", np.multiply: "prod", np.maximum: "max", np.minimum: "min"},
    **{np.logical_or: "any", np.logical_and: "all"},
    **{np.bitwise_and: "bit_and", np.bitwise_or: "bit_or", np.bitwise_xor: "bit_xor"},
}


def _formula(ufunc: np.ufunc) -> Callable[..., Expr]:
    formula = cellwise.formula_for(ufunc)
    if formula is None or ufunc.nin != 2:
        raise Refusal(f"uses a method of {ufunc.__name__}, which is not understood")
    return formula


@library.ufunc_method("outer")
def _outer(ufunc: np.ufunc, ctx: Context, a: Value, b: Value, /) -> Value:
    left, right = as_cells(ctx, a), as_cells(ctx, b)
    shape, split = (*left.shape, *right.shape), len(left.shape)
    first = Lazy(shape, left.type, lambda at: left.cell(at[:split]))
    return elementwise(ctx, partial(_formula(ufunc), at=ctx.at), [first, right])


@library.ufunc_method("at")
def _at(ufunc: np.ufunc, ctx: Context, a: Value, indices: Value, b: Value, /) -> Value:
    """An index that repeats gets every term, which in `a[indices] += b` it does not."""
    if not isinstance(a, View) or a.array.is_list:
        raise Refusal(
            f"calls {ufunc.__name__}.at on {describe_value(a)} that is, or may be, a copy"
        )
    place = indexing.index(ctx, a, [indices], is_target=True)
    if not isinstance(place, Lazy):
        raise Refusal(f"calls {ufunc.__name__}.at without an array of indices")
    terms = (
        arrays.settled(ctx, b)
        if isinstance(b, SCALARS)
        else writes.apart_from(ctx, a, as_cells(ctx, b))
    )
    of = common_type(terms.type)
    term = writes.spread_over(ctx, arrays.converted(ctx, terms, of), place.shape, of)
    with arrays.over(ctx, place.shape) as position:
        cell, value = place.cell(position), term(position)
        assert isinstance(cell, Load)
        # Where converting first gives the same result, the update is one that atomics have.
        wraps_alike = of.is_integral and a.type.family == "int" and ufunc in (np.add, np.subtract)
        if wraps_alike or a.type.family == "float" != of.family != "complex":
            value = cast(value, a.type)
        new = _formula(ufunc)(cell, value, at=ctx.at)
        if new.type.family != a.type.family:
            raise Refusal(f"cannot keep the result in an array of {a.type}")
        new = cast(new, a.type) if new.type.is_integral else new
        ctx.emit(Store(cell.array, cell.index, new, ctx.at))
    return NONE


def _fold_of(ufunc: np.ufunc, cells: Cells, dtype: Value) -> tuple[str, Type]:
    """The name of the fold, and the type that it is computed in."""
    wanted = None if is_none(dtype) else type_from(dtype).dtype
    try:
        found = ufunc.reduce(np.ones(1, cells.type.dtype), dtype=wanted)
        return _FOLDS[ufunc], Type.of(type(found))
    except (KeyError, TypeError, ValueError):
        raise Refusal(
            f"folds {cells.type} with {ufunc.__name__}, which is not understood"
        ) from None


@library.ufunc_method("reduce")
def _reduce(
    ufunc: np.ufunc,
    ctx: Context,
    array: Value,
    axis: Value = ZERO,
    dtype: Value = NONE,
    *,
    keepdims: Value = FALSE,
) -> Value:
    reduction = reductions.along(ctx, array, axis, keepdims)
    return reduction.of(ctx, *_fold_of(ufunc, reduction.cells, dtype))


@library.ufunc_method("accumulate")
def _accumulate(
    ufunc: np.ufunc, ctx: Context, array: Value, axis: Value = ZERO, dtype: Value = NONE
) -> Value:
    cells = as_cells(ctx, array)
    along, (name, of) = axis_of(ctx, axis, len(cells.shape)), _fold_of(ufunc, cells, dtype)
    result = ctx.allocate(cells.shape, of, None)
    with arrays.over(ctx, (*cells.shape[:along], *cells.shape[along + 1 :])) as outer:
        total = reductions.running(ctx, name, of)
        with arrays.over(ctx, (cells.shape[along],), ["term"]) as inner:
            position = (*outer[:along], *inner, *outer[along:])
            ctx.assign(
                total, reductions.updated(name, total, cells.cell(position)), only_site=False
            )
            ctx.emit(Store(result.array, position, total, ctx.at))
    return result


def _cumulative(
    ufunc: np.ufunc, ctx: Context, a: Value, axis: Value = NONE, dtype: Value = NONE
) -> Value:
    if is_none(axis):
        a, axis = arrays.flattened(as_cells(ctx, a)), ZERO
    return _accumulate(ufunc, ctx, a, axis, dtype)


rule(np.cumsum)(partial(_cumulative, np.add))
rule(np.cumprod)(partial(_cumulative, np.multiply))
