"""Reductions along axes: sums, extremes, moments and norms, with or without the NaNs."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from matrixlog.program.build import FALSE, ONE, ZERO, all_of, apply, as_int, cast, const, truth
from matrixlog.program.lower import arrays, library, reductions, selections
from matrixlog.program.lower.arrays import as_cells, elementwise, operation
from matrixlog.program.lower.context import Context
from matrixlog.program.lower.library import rule
from matrixlog.program.lower.options import DOUBLE, common_type, inexact, is_none, type_from
from matrixlog.program.lower.positions import either
from matrixlog.program.lower.reductions import Reduction, Terms, along
from matrixlog.program.lower.rules import views
from matrixlog.program.lower.values import (
    NONE,
    SCALARS,
    Cells,
    Lazy,
    Position,
    Refusal,
    Static,
    Value,
    View,
    scalar,
)
from matrixlog.program.nodes import Expr
from matrixlog.program.scalars import Type


def real_cells(ctx: Context, value: Value) -> Cells:
    cells = as_cells(ctx, value)
    if cells.type.family == "complex":
        raise Refusal("takes a statistic of complex numbers")
    return cells


def _mapped(
    ctx: Context, reduction: Reduction, formula: Callable[..., Expr], *others: Value
) -> Reduction:
    """The same reduction of other cells, which `formula` makes from these."""
    return replace(
        reduction, cells=as_cells(ctx, elementwise(ctx, formula, [reduction.cells, *others]))
    )


def _without_nans(reduction: Reduction) -> Reduction:
    cells, where = reduction.cells, reduction.where
    if cells.type.family == "complex":
        raise Refusal("takes a statistic of complex numbers")
    if cells.type.is_integral:
        return reduction

    def counts(at: Position) -> Expr:
        is_number = apply("not", apply("isnan", cells.cell(at)))
        return all_of(where(at), is_number) if where else is_number

    return replace(reduction, where=counts)


def _total(
    name: str,
    skips_nan: bool,
    ctx: Context,
    a: Value,
    axis: Value = NONE,
    dtype: Value = NONE,
    *,
    keepdims: Value = FALSE,
    where: Value | None = None,
) -> Value:
    reduction = along(ctx, a, axis, keepdims, where)
    of = None if is_none(dtype) else type_from(dtype)
    if of and (of.family == "bool" or (name == "mean" and of.is_integral)):
        raise Refusal(f"takes a {name} in {of}")
    return (_without_nans(reduction) if skips_nan else reduction).of(ctx, name, of)


def reduced(
    name: str, ctx: Context, a: Value, axis: Value = NONE, *, keepdims: Value = FALSE
) -> Value:
    return along(ctx, a, axis, keepdims).of(ctx, name)


def _extreme(
    name: str,
    ctx: Context,
    a: Value,
    axis: Value = NONE,
    *,
    keepdims: Value = FALSE,
    initial: Value | None = None,
) -> Value:
    reduction = along(ctx, a, axis, keepdims)
    if initial is None:
        return reduction.of(ctx, name)
    of = reduction.cells.type
    start = arrays.settled(ctx, cast(scalar(initial), of, ctx.at), "initial")

    def extreme(terms: Terms) -> Expr:
        return reductions.updated(name, start, reductions.counted_fold(ctx, name, of, terms)[0])

    return reduction.each(ctx, of, extreme)


def _nan_extreme(
    name: str, ctx: Context, a: Value, axis: Value = NONE, *, keepdims: Value = FALSE
) -> Value:
    reduction = _without_nans(along(ctx, selections.resolved(ctx, a), axis, keepdims))
    of = reduction.cells.type
    if of.is_integral:
        return reduction.of(ctx, name)

    def extreme(terms: Terms) -> Expr:
        reductions.require_cells(ctx, name, terms.shape)
        best, count = reductions.counted_fold(ctx, name, of, terms)
        return either(apply("gt", count, ZERO), best, const(of.dtype.type("nan")))

    return reduction.each(ctx, of, extreme)


def _square_of_size(cell: Expr) -> Expr:
    if cell.type.family != "complex":
        return apply("square", cell)
    return apply("add", *(apply("square", apply(part, cell)) for part in ("real", "imag")))


def _spread(
    is_deviation: bool,
    skips_nan: bool,
    ctx: Context,
    a: Value,
    axis: Value = NONE,
    *,
    ddof: Value = ZERO,
    keepdims: Value = FALSE,
) -> Value:
    """The variance, from the differences to the mean."""
    reduction, lost = along(ctx, a, axis, keepdims), arrays.settled(ctx, scalar(ddof), "ddof")
    reduction = _without_nans(reduction) if skips_nan else reduction
    of = inexact(reduction.cells.type)
    real = Type.of(type(abs(of.sample)))

    def variance(terms: Terms) -> Expr:
        total, count = reductions.counted_fold(ctx, "mean", of, terms)
        mean = ctx.temporary(cast(apply("divide", total, count), of), "mean")
        squares = replace(
            terms, cell=lambda at: _square_of_size(apply("subtract", terms.cell(at), mean))
        )
        free = count if lost == ZERO else apply("max", apply("subtract", count, lost), ZERO)
        found = cast(
            apply("divide", reductions.counted_fold(ctx, "sum", real, squares)[0], free), real
        )
        if skips_nan and lost != ZERO and reduction.cells.type.family == "float":
            found = either(apply("gt", free, ZERO), found, const(real.dtype.type("nan")))
        return apply("sqrt", found) if is_deviation else found

    return reduction.each(ctx, real, variance)


def _selecting(*functions: object) -> Callable[[library.Rule], library.Rule]:
    return rule(*functions, takes_selections=True)


for _prefix in ("", "nan"):
    for _name in ("sum", "mean", "prod"):
        _selecting(getattr(np, _prefix + _name))(partial(_total, _name, bool(_prefix)))
    for _name in ("var", "std"):
        _selecting(getattr(np, _prefix + _name))(partial(_spread, _name == "std", bool(_prefix)))
for _name in ("min", "max"):
    _selecting(getattr(np, _name), getattr(np, f"a{_name}"))(partial(_extreme, _name))
    rule(getattr(np, f"nan{_name}"))(partial(_nan_extreme, _name))
    rule(getattr(np, f"arg{_name}"))(partial(reduced, f"arg{_name}"))
for _name in ("any", "all"):
    _selecting(getattr(np, _name))(partial(reduced, _name))


@_selecting(np.ptp)
def _peak_to_peak(ctx: Context, a: Value, axis: Value = NONE, *, keepdims: Value = FALSE) -> Value:
    reduction = along(ctx, a, axis, keepdims)
    return operation(ctx, "subtract", reduction.of(ctx, "max"), reduction.of(ctx, "min"))


@_selecting(np.count_nonzero)
def _count_nonzero(ctx: Context, a: Value, axis: Value = NONE, *, keepdims: Value = FALSE) -> Value:
    count = _mapped(ctx, along(ctx, a, axis, keepdims), truth).of(ctx, "sum")
    is_plain = isinstance(count, SCALARS) and not isinstance(
        np.count_nonzero([1]), np.generic
    )  # Before NumPy 2.3.
    return as_int(scalar(count)) if is_plain else count


@rule(np.average)
def _average(
    ctx: Context, a: Value, axis: Value = NONE, weights: Value = NONE, *, keepdims: Value = FALSE
) -> Value:
    reduction = along(ctx, a, axis, keepdims)
    if is_none(weights):
        return reduction.of(ctx, "mean")
    cells, shares = reduction.cells, as_cells(ctx, weights)
    of = common_type(cells.type, shares.type, *[DOUBLE] * cells.type.is_integral)
    axes = (
        list(range(len(cells.shape))) if len(shares.shape) == len(cells.shape) else reduction.axes
    )
    if len(axes) != len(shares.shape):
        raise Refusal("has weights that fit neither the array nor its axis")
    for k, length in zip(axes, shares.shape, strict=True):
        if not ctx.same(cells.shape[k], length):
            arrays.equal_lengths(ctx, cells.shape[k], length)
    spread = Lazy(cells.shape, of, lambda at: cast(shares.cell(tuple(at[k] for k in axes)), of))
    scale = replace(reduction, cells=spread).of(ctx, "sum")
    sums = scale if isinstance(scale, View) else Lazy((ONE,), of, lambda _: scalar(scale))
    with arrays.over(ctx, sums.shape * isinstance(scale, View)) as position:
        ctx.require(
            apply("ne", sums.cell(position), ZERO), "ZeroDivisionError", "the weights sum to 0"
        )
    weighted = _mapped(ctx, reduction, partial(apply, "multiply"), spread)
    return operation(ctx, "divide", weighted.of(ctx, "sum"), scale)


@rule(np.linalg.norm)
def _norm(
    ctx: Context, x: Value, ord: Value = NONE, axis: Value = NONE, keepdims: Value = FALSE
) -> Value:
    cells = as_cells(ctx, x)
    reduction = along(ctx, arrays.converted(ctx, cells, inexact(cells.type)), axis, keepdims)
    is_frobenius = isinstance(ord, Static) and ord.value == "fro" and len(reduction.axes) == 2
    order = 2 if is_none(ord) or is_frobenius else ctx.constant(scalar(ord))
    is_plain = (is_none(ord) and (is_none(axis) or len(reduction.axes) == 2)) or is_frobenius
    if order is None or order <= 0 or not (is_plain or len(reduction.axes) == 1):
        raise Refusal("takes a norm that is not a sum over the cells")
    if order == 2:
        return operation(ctx, "sqrt", _mapped(ctx, reduction, _square_of_size).of(ctx, "sum"))
    sizes = _mapped(ctx, reduction, partial(apply, "abs"))
    if order == 1:
        return sizes.of(ctx, "sum")
    if order == np.inf:
        length = cells.shape[reduction.axes[0]]  # NumPy's versions differ on an empty vector.
        ctx.assume(apply("gt", length, ZERO), "no norm is taken of an empty vector")
        return sizes.of(ctx, "max")
    powers = _mapped(ctx, sizes, lambda cell: apply("power", cell, const(float(order))))
    return operation(ctx, "power", powers.of(ctx, "sum"), const(1 / float(order)))


@rule(np.trace)
def _trace(
    ctx: Context, a: Value, offset: Value = ZERO, axis1: Value = ZERO, axis2: Value = ONE
) -> Value:
    return reduced("sum", ctx, views.diagonal(ctx, a, offset, axis1, axis2), const(-1))
