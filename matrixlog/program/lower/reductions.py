"""Sums, extremes and products of arrays, as loops."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from matrixlog.program.build import FALSE, ONE, ZERO, all_of, apply, cast, const, truth
from matrixlog.program.lower import arrays, writes
from matrixlog.program.lower.arrays import as_cells
from matrixlog.program.lower.context import Context
from matrixlog.program.lower.options import FLAG, axes_of, constant
from matrixlog.program.lower.positions import flat_position, probe, size
from matrixlog.program.lower.values import Cells, Position, Refusal, Selected, Value
from matrixlog.program.nodes import Assign, Expr, If, Store, Var
from matrixlog.program.scalars import INT, Type

_FOLDS = {
    # The operator, its identity if it has one, and a name for the running value.
    "sum": ("add", 0, "total"),
    "mean": ("add", 0, "total"),
    "prod": ("multiply", 1, "product"),
    "max": ("maximum", None, "largest"),
    "min": ("minimum", None, "smallest"),
    "any": ("or", False, "found"),
    "all": ("and", True, "holds"),
    "bit_and": ("bit_and", -1, "bits"),
    "bit_or": ("bit_or", 0, "bits"),
    "bit_xor": ("bit_xor", 0, "bits"),
}

Formula = Callable[[Position], Expr]


@dataclass(frozen=True)
class Reduction:
    """Cells, and the axes along which they are to be combined."""

    cells: Cells
    axes: Sequence[int]
    keepdims: bool = False
    where: Formula | None = None
    """Which cells count, if not all do."""

    def of(self, ctx: Context, name: str, of: Type | None = None) -> Value:
        """NumPy's reduction of this name, computed in the type `of`."""
        of = of or Type.of(type(getattr(np, name)(np.ones(1, self.cells.type.dtype))))
        combine = _fold if name in _FOLDS else _position_of_extreme
        return self.each(ctx, of, partial(combine, ctx, name, of))

    def each(self, ctx: Context, of: Type, combine: "Callable[[Terms], Expr]") -> Value:
        """The array of what `combine` makes of the terms at each position along the other axes."""
        cells, ndim = self.cells, len(self.cells.shape)
        folded, kept = sorted(self.axes), [k for k in range(ndim) if k not in self.axes]

        def terms(outer: Position) -> Terms:
            def whole(position: Position) -> Position:
                along = dict(zip([*kept, *folded], [*outer, *position], strict=True))
                return tuple(along[axis] for axis in range(ndim))

            where = self.where
            return Terms(
                tuple(cells.shape[axis] for axis in folded),
                lambda position: cells.cell(whole(position)),
                where and (lambda position: where(whole(position))),
            )

        if not kept and not self.keepdims:
            return combine(terms(()))
        axes = range(ndim) if self.keepdims else kept
        result = ctx.allocate(tuple(cells.shape[k] if k in kept else ONE for k in axes), of, None)
        with arrays.over(ctx, tuple(cells.shape[axis] for axis in kept)) as outer:
            index = tuple(outer[kept.index(k)] if k in kept else ZERO for k in axes)
            ctx.emit(Store(result.array, index, combine(terms(outer)), ctx.at))
        return result


@dataclass(frozen=True)
class Terms:
    """The cells that one result is made from."""

    shape: Position
    cell: Formula
    where: Formula | None


def along(
    ctx: Context, a: Value, axis: Value, keepdims: Value = FALSE, where: Value | None = None
) -> Reduction:
    """From a reduction's arguments. Selected cells are combined where they lie, if that can be."""
    keeps = bool(constant(ctx, keepdims))
    if isinstance(a, Selected) and where is None and not keeps:
        mask, first, extra = a.mask, a.axis, len(a.mask.shape) - 1
        axes = axes_of(ctx, axis, len(a.cells.shape) - extra)
        if first in axes:
            axes = [k + extra * (k >= first) for k in axes] + list(range(first, first + extra))
            return Reduction(
                a.cells, axes, where=lambda at: mask.cell(at[first : first + extra + 1])
            )
    cells = as_cells(ctx, a)
    axes = axes_of(ctx, axis, len(cells.shape))
    if where is None:
        return Reduction(cells, axes, keeps)
    chosen = writes.spread_over(ctx, where, cells.shape, FLAG)
    return Reduction(arrays.total(ctx, cells), axes, keeps, chosen)


def identity(name: str, of: Type) -> Expr:
    """What leaves any term as it is."""
    value: Any = _FOLDS[name][1]
    if value is None and of.family == "complex":
        raise Refusal(f"takes the {name} of complex numbers")
    if value is None:
        ends = of.limits[0] if of.limits else (-np.inf, np.inf) if of.family == "float" else (0, 1)
        value = ends[name == "min"]
    return const(np.asarray(value).astype(of.dtype)[()])


def updated(name: str, total: Expr, term: Expr) -> Expr:
    """The running value after one more term."""
    if name in ("any", "all"):
        term = truth(term)
    elif apply(_FOLDS[name][0], total, term).type != total.type:
        term = cast(term, total.type)
    return cast(apply(_FOLDS[name][0], total, term), total.type)


def running(ctx: Context, name: str, of: Type) -> Var:
    """A new variable that holds the identity."""
    total = Var(ctx.fresh(_FOLDS[name][2]), of)
    ctx.assign(total, identity(name, of), only_site=False)
    return total


def counted_fold(ctx: Context, name: str, of: Type, terms: Terms) -> tuple[Expr, Expr]:
    """The terms combined, and how many they are."""
    total, count = running(ctx, name, of), Var(ctx.fresh("count"), INT)
    is_counted = terms.where is not None and name in ("mean", "min", "max")
    if is_counted:
        ctx.assign(count, ZERO, only_site=False)
    with (
        arrays.over(ctx, terms.shape, ["term"] * (len(terms.shape) == 1)) as position,
        arrays.only_if(ctx, terms.where and terms.where(position)),
    ):
        ctx.assign(total, updated(name, total, terms.cell(position)), only_site=False)
        if is_counted:
            ctx.assign(count, apply("add", count, ONE), only_site=False)
    ctx.frame.stable |= {total.name, count.name}
    return total, count if is_counted else size(terms.shape)


def require_cells(ctx: Context, name: str, shape: Position) -> None:
    test = all_of(*(apply("gt", length, ZERO) for length in shape))
    ctx.require(test, "ValueError", f"an array without cells has no {name}")


def _fold(ctx: Context, name: str, of: Type, terms: Terms) -> Expr:
    is_extreme = name in ("min", "max")
    if is_extreme:
        require_cells(ctx, name, terms.shape)
    total, count = counted_fold(ctx, name, of, terms)
    if is_extreme and terms.where:
        require_cells(ctx, name, (count,))
    return cast(apply("divide", total, count), of) if name == "mean" else total


def _position_of_extreme(ctx: Context, name: str, of: Type, terms: Terms) -> Expr:
    """The first position of the extreme, or of a NaN."""
    shape, term = terms.shape, terms.cell
    require_cells(ctx, name, shape)
    first = identity(name.removeprefix("arg"), term(probe(shape)).type)
    best, where = Var(ctx.fresh("best"), first.type), Var(ctx.fresh("best_at"), of)
    ctx.assign(best, first, only_site=False)
    ctx.assign(where, const(np.intp(0)), only_site=False)
    with arrays.over(ctx, shape, ["term"] * (len(shape) == 1)) as position:
        value = ctx.temporary(term(position), "candidate")
        wins = apply("lt" if name == "argmin" else "gt", value, best)
        if value.type.family == "float":
            first_nan = all_of(apply("isnan", value), apply("not", apply("isnan", best)))
            wins = apply("or", wins, first_nan)
        flat = flat_position(position, shape)
        keep = Assign(best, value, ctx.at), Assign(where, cast(flat, of), ctx.at)
        ctx.emit(If(wins, keep, (), ctx.at))
    return where
