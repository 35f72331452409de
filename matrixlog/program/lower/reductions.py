"""Sums, extremes and products of arrays, as loops."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from matrixlog.program.build import ONE, ZERO, all_of, apply, cast, const, times, truth
from matrixlog.program.lower import arrays
from matrixlog.program.lower.arrays import Position
from matrixlog.program.lower.context import Context
from matrixlog.program.lower.values import Cells, Lazy, Refusal, Value
from matrixlog.program.nodes import Assign, Expr, If, Store, Var
from matrixlog.program.scalars import Type

_FOLDS = {
    # The operator, its identity if it has one, and a name for the running value.
    "sum": ("add", 0, "total"),
    "mean": ("add", 0, "total"),
    "prod": ("multiply", 1, "product"),
    "max": ("maximum", None, "largest"),
    "min": ("minimum", None, "smallest"),
    "any": ("or", False, "found"),
    "all": ("and", True, "holds"),
}
NAMES = (*_FOLDS, "argmin", "argmax")


def size(shape: Position) -> Expr:
    return reduce(times, shape)


def reduced(
    ctx: Context,
    name: str,
    cells: Cells,
    axes: tuple[int, ...] | None = None,
    keepdims: bool = False,
    of: Type | None = None,
) -> Value:
    """NumPy's reduction `name` along `axes`, or along all of them."""
    ndim = len(cells.shape)
    if axes is not None and not all(-ndim <= axis < ndim for axis in axes):
        raise Refusal("reduces along an axis that the array does not have")
    folded = list(range(ndim)) if axes is None else sorted({axis % ndim for axis in axes})
    kept = [axis for axis in range(ndim) if axis not in folded]
    of = of or Type.of(type(getattr(np, name)(np.ones(1, cells.type.dtype))))
    inner = tuple(cells.shape[axis] for axis in folded)

    def one(outer: Position) -> Expr:
        def term(position: Position) -> Expr:
            along = dict(zip([*kept, *folded], [*outer, *position], strict=True))
            return cells.cell(tuple(along[axis] for axis in range(ndim)))

        if name not in _FOLDS:
            return _position_of_extreme(ctx, name, inner, term, of)
        return _fold(ctx, name, inner, term, of)

    if not kept and not keepdims:
        return one(())
    shape = tuple(
        ONE if axis in folded else cells.shape[axis]
        for axis in range(ndim)
        if keepdims or axis in kept
    )
    result = ctx.allocate(shape, of, None)
    with arrays.over(ctx, tuple(cells.shape[axis] for axis in kept)) as outer:
        along = iter(outer)
        index = tuple(next(along) if axis in kept else ZERO for axis in range(ndim))
        ctx.emit(Store(result.array, index if keepdims else outer, one(outer), ctx.at))
    return result


def _require_cells(ctx: Context, name: str, shape: Position) -> None:
    test = all_of(*(apply("gt", length, ZERO) for length in shape))
    ctx.require(test, "ValueError", f"an array without cells has no {name}")


def _fold(
    ctx: Context, name: str, shape: Position, term: Callable[[Position], Expr], of: Type
) -> Expr:
    operator, identity, label = _FOLDS[name]
    (kind,) = of.kinds
    total = Var(ctx.fresh(label), of)
    if identity is None:
        _require_cells(ctx, name, shape)
    first = term((ZERO,) * len(shape)) if identity is None else const(kind(identity))
    ctx.assign(total, first, only_site=False)
    with arrays.over(ctx, shape, ["term"] * (len(shape) == 1)) as position:
        value = truth(term(position)) if name in ("any", "all") else term(position)
        ctx.assign(total, cast(apply(operator, total, value), of), only_site=False)
    ctx.frame.stable.add(total.name)
    return apply("divide", total, size(shape)) if name == "mean" else total


def _position_of_extreme(
    ctx: Context, name: str, shape: Position, term: Callable[[Position], Expr], of: Type
) -> Expr:
    """The first position of the extreme, or of a NaN."""
    _require_cells(ctx, name, shape)
    first = term((ZERO,) * len(shape))
    best, where = Var(ctx.fresh("best"), first.type), Var(ctx.fresh("best_at"), of)
    ctx.assign(best, first, only_site=False)
    ctx.assign(where, const(np.intp(0)), only_site=False)
    with arrays.over(ctx, shape, ["term"] * (len(shape) == 1)) as position:
        value = ctx.temporary(term(position), "candidate")
        wins = apply("lt" if name == "argmin" else "gt", value, best)
        if value.type.family == "float":
            first_nan = all_of(apply("isnan", value), apply("not", apply("isnan", best)))
            wins = apply("or", wins, first_nan)
        flat = position[0]
        for along, length in zip(position[1:], shape[1:], strict=True):
            flat = apply("add", apply("multiply", flat, length), along)
        keep = Assign(best, value, ctx.at), Assign(where, cast(flat, of), ctx.at)
        ctx.emit(If(wins, keep, (), ctx.at))
    return where


def product(ctx: Context, left: Cells, right: Cells) -> Value:
    """`left @ right`, for vectors and matrices."""
    if max(len(left.shape), len(right.shape)) > 2 or "bool" in (
        left.type.family,
        right.type.family,
    ):
        raise Refusal("multiplies stacks of matrices, or booleans")
    shared = left.shape[-1]
    if not ctx.same(shared, right.shape[0]):
        test = apply("eq", shared, right.shape[0])
        ctx.require(test, "ValueError", "the inner lengths of the product differ")
    split = len(left.shape) - 1

    def cell(at: Position) -> Expr:
        first, second = left.cell((*at[:split], at[-1])), right.cell((at[-1], *at[split:-1]))
        return apply("multiply", first, second)

    shape = (*left.shape[:-1], *right.shape[1:], shared)
    of = cell(arrays.probe(shape)).type
    return reduced(ctx, "sum", Lazy(shape, of, cell), (-1,), of=of)
