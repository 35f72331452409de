"""Functions that choose or compare cell by cell, and those that pick cells by index."""

from functools import partial, reduce

import numpy as np

from matrixlog.program.build import ZERO, apply, cast, const, plus, truth
from matrixlog.program.lower import arrays, indexing, library, reductions, selections, writes
from matrixlog.program.lower.arrays import as_cells, elementwise, operation
from matrixlog.program.lower.context import Context
from matrixlog.program.lower.library import rule
from matrixlog.program.lower.options import (
    FLAG,
    INDEX,
    axis_of,
    common_type,
    constant,
    is_none,
    listed,
)
from matrixlog.program.lower.positions import either
from matrixlog.program.lower.rules import creation, views
from matrixlog.program.lower.values import (
    NONE,
    SCALARS,
    Items,
    Lazy,
    Position,
    Refusal,
    Value,
    View,
    describe_value,
    integer,
    scalar,
)
from matrixlog.program.nodes import Expr, Store
from matrixlog.program.operators import operator_for
from matrixlog.program.scalars import Type


def _chosen(test: Expr, then: Expr, otherwise: Expr) -> Expr:
    of = common_type(then.type | otherwise.type)
    return either(truth(test), cast(then, of), cast(otherwise, of))


def _evaluated(ctx: Context, value: Value) -> Value:
    """An operand that NumPy works out in full, though only some of its cells are chosen."""
    return arrays.total(ctx, value) if isinstance(value, Lazy) else value


@rule(np.where, takes_selections=True)
def where(ctx: Context, condition: Value, x: Value | None = None, y: Value | None = None) -> Value:
    if x is None and y is None:
        return _nonzero(ctx, condition)
    if x is None or y is None:
        raise Refusal("gives np.where one choice")
    return elementwise(ctx, _chosen, [condition, _evaluated(ctx, x), _evaluated(ctx, y)])


@rule(np.select)
def _select(ctx: Context, condlist: Value, choicelist: Value, default: Value = ZERO) -> Value:
    if not (isinstance(condlist, Items) and isinstance(choicelist, Items)) or not (
        0 < len(condlist.items) == len(choicelist.items)
    ):
        raise Refusal("gives np.select something other than two lists of one length")
    count = len(condlist.items)

    def first_that_holds(*cells: Expr) -> Expr:
        of = common_type(reduce(Type.__or__, (each.type for each in cells[count:])))
        result = cast(cells[-1], of)
        for test, choice in reversed(list(zip(cells[:count], cells[count:-1], strict=True))):
            result = either(truth(test), cast(choice, of), result)
        return result

    every = [_evaluated(ctx, each) for each in (*condlist.items, *choicelist.items, default)]
    if not any(map(library.is_array, every)):
        raise Refusal("makes an array without axes")
    return elementwise(ctx, first_that_holds, every)


@rule(np.clip, takes_selections=True)
def clip(
    ctx: Context,
    a: Value,
    a_min: Value = NONE,
    a_max: Value = NONE,
    *,
    min: Value = NONE,
    max: Value = NONE,
) -> Value:
    limits = {
        "maximum": min if is_none(a_min) else a_min,
        "minimum": max if is_none(a_max) else a_max,
    }
    if all(map(is_none, limits.values())):
        raise Refusal("clips an array without a limit")
    for name, limit in limits.items():
        a = a if is_none(limit) else operation(ctx, name, a, limit)
    return a


@rule(np.round, np.around)
def _round(ctx: Context, a: Value, decimals: Value = ZERO) -> Value:
    digits, row = constant(ctx, decimals), operator_for(np.round)
    assert row is not None

    def rounded(cell: Expr) -> Expr:
        if not digits or (cell.type.family == "int" and digits > 0):
            return apply(row, cell)
        if cell.type.family != "float":
            raise Refusal(f"rounds {cell.type} to {digits} decimals")
        scale, (there, back) = (
            const(10.0 ** abs(digits)),
            ("multiply", "divide")[:: 1 if digits > 0 else -1],
        )
        return apply(back, apply(row, apply(there, cell, scale)), scale)

    made = elementwise(ctx, rounded, [a])
    is_same = isinstance(made, Lazy) and made.type.is_integral  # It may give the array itself.
    return arrays.standing_for_view(ctx, a, made) if is_same and isinstance(made, Lazy) else made


@rule(np.nan_to_num)
def _nan_to_num(
    ctx: Context, x: Value, *, nan: Value = ZERO, posinf: Value = NONE, neginf: Value = NONE
) -> Value:
    x = x if isinstance(x, SCALARS) else as_cells(ctx, x)
    of = common_type(x.type)
    if of.family != "float":
        raise Refusal(f"replaces the NaNs of {of}")
    largest = float(np.finfo(of.dtype).max)

    def replaced(cell: Expr, *stand_ins: Expr) -> Expr:
        tests = [apply("isnan", cell), *(apply("eq", cell, const(e)) for e in (np.inf, -np.inf))]
        result = cast(cell, of)
        for test, stand_in in zip(tests, stand_ins, strict=True):
            result = either(test, cast(stand_in, of), result)
        return result

    ends = [const(n) if is_none(e) else e for e, n in ((posinf, largest), (neginf, -largest))]
    return elementwise(ctx, replaced, [x, nan, *ends])


@rule(np.polyval)
def _polyval(ctx: Context, p: Value, x: Value) -> Value:
    """Horner's rule, for each cell."""
    factors = as_cells(ctx, p)
    points = arrays.settled(ctx, x) if isinstance(x, SCALARS) else as_cells(ctx, x)
    of = common_type(factors.type, points.type)
    if len(factors.shape) != 1 or of.family == "bool":
        raise Refusal("gives np.polyval coefficients that are not a vector of numbers")
    if of != common_type(points.type):
        ctx.assume(apply("gt", factors.shape[0], ZERO), "the polynomial has a coefficient")

    def horner(point: Expr) -> Expr:
        point, total = arrays.settled(ctx, point, "point"), reductions.running(ctx, "sum", of)
        with arrays.over(ctx, factors.shape, ["term"]) as position:
            step = apply("add", apply("multiply", total, point), factors.cell(position))
            ctx.assign(total, cast(step, of), only_site=False)
        return total

    return arrays.for_each_cell(ctx, points, of, horner)


def _triangle(meaning: str, ctx: Context, m: Value, k: Value = ZERO) -> Value:
    cells, offset = arrays.total(ctx, as_cells(ctx, m)), arrays.settled(ctx, integer(k))
    if len(cells.shape) < 2:
        raise Refusal("takes the triangle of a vector")

    def cell(at: Position) -> Expr:
        is_kept = apply(meaning, at[-1], plus(at[-2], offset))
        return either(is_kept, cells.cell(at), const(cells.type.dtype.type(0)))

    return Lazy(cells.shape, cells.type, cell)


rule(np.triu)(partial(_triangle, "ge"))
rule(np.tril)(partial(_triangle, "le"))


@rule(np.diag)
def _diag(ctx: Context, v: Value, k: Value = ZERO) -> Value:
    cells = arrays.total(ctx, as_cells(ctx, v))
    if len(cells.shape) == 2:
        return views.diagonal(ctx, cells, k)
    if len(cells.shape) != 1:
        raise Refusal("gives np.diag an array of over two axes")
    offset = constant(ctx, k)

    def cell(at: Position) -> Expr:
        is_on = apply("eq", at[1], plus(at[0], const(offset)))
        return either(is_on, cells.cell((at[offset < 0],)), const(cells.type.dtype.type(0)))

    return Lazy((plus(cells.shape[0], const(abs(offset))),) * 2, cells.type, cell)


def _changed(a: Value, name: str) -> View:
    if not isinstance(a, View) or a.array.is_list:
        raise Refusal(f"gives {name} {describe_value(a)} to change that is, or may be, a copy")
    return a


@rule(np.fill_diagonal)
def _fill_diagonal(ctx: Context, a: Value, val: Value) -> Value:
    view, number = _changed(a, "np.fill_diagonal"), arrays.settled(ctx, scalar(val))
    if len(view.shape) != 2:
        raise Refusal("fills the diagonal of an array that is not a matrix")
    with arrays.over(ctx, (apply("min", *view.shape),)) as position:
        ctx.emit(Store(view.array, view.index(position * 2), number, ctx.at))
    return NONE


@rule(np.copyto)
def _copyto(ctx: Context, dst: Value, src: Value, *, where: Value | None = None) -> Value:
    view = _changed(dst, "np.copyto")
    source = src if isinstance(src, SCALARS) else arrays.total(ctx, as_cells(ctx, src))
    writes.refuse_narrowing(source, view)
    mask = (
        None
        if where is None
        else Lazy(view.shape, FLAG, writes.spread_over(ctx, where, view.shape, FLAG))
    )
    writes.write(ctx, view, source, mask)
    return NONE


@rule(np.nonzero)
def _nonzero(ctx: Context, a: Value) -> Value:
    mask = as_cells(ctx, elementwise(ctx, truth, [as_cells(ctx, a)]))
    return Items(tuple(selections.nonzero(ctx, mask)))


@rule(np.flatnonzero)
def _flatnonzero(ctx: Context, a: Value) -> Value:
    return listed(_nonzero(ctx, arrays.flattened(as_cells(ctx, a))))[0]


@rule(np.argwhere)
def _argwhere(ctx: Context, a: Value) -> Value:
    return arrays.stacked(ctx, listed(_nonzero(ctx, a)), 1)


@rule(np.take)
def _take(ctx: Context, a: Value, indices: Value, axis: Value = NONE) -> Value:
    cells = arrays.flattened(as_cells(ctx, a)) if is_none(axis) else as_cells(ctx, a)
    along = 0 if is_none(axis) else axis_of(ctx, axis, len(cells.shape))
    if isinstance(indices, SCALARS):
        return indexing.along(ctx, arrays.formula(cells), along, indices)
    return indexing.gather(ctx, cells, {along: as_cells(ctx, indices)}, along)


@rule(np.take_along_axis)
def _take_along_axis(ctx: Context, arr: Value, indices: Value, axis: Value) -> Value:
    cells, table = as_cells(ctx, arr), as_cells(ctx, indices)
    along = axis_of(ctx, axis, len(cells.shape))
    if len(table.shape) != len(cells.shape):
        raise Refusal("has indices with another number of axes than the array")
    lines = [Lazy((n,), INDEX, lambda at: cast(at[0], INDEX)) for n in cells.shape]
    columns: list[Value] = list(creation.grids(lines, range(len(lines)), is_sparse=True))
    return indexing.gather(ctx, cells, dict(enumerate(columns)) | {along: table}, 0)
