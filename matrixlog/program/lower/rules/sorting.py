"""Sorts and medians of the few cells that one invocation has, by counting ranks.

Those of a whole array stay on the host.
"""

import numpy as np

from matrixlog.program.build import ONE, ZERO, all_of, apply, cast, const, minus
from matrixlog.program.lower import arrays, host_calls
from matrixlog.program.lower.context import Context
from matrixlog.program.lower.library import rule
from matrixlog.program.lower.rules.statistics import real_cells
from matrixlog.program.lower.values import (
    Cells,
    Items,
    Lazy,
    Position,
    Refusal,
    Value,
    View,
    scalar,
)
from matrixlog.program.nodes import ASSUMED, Assign, Expr, If, Store, Var
from matrixlog.program.scalars import INT, Type


def _rank(ctx: Context, cells: Cells, at: Position, value: Expr) -> Var:
    """Where a stable sort would put the cell at `at`, with NaNs last."""
    rank = Var(ctx.fresh("rank"), INT)
    ctx.assign(rank, ZERO, only_site=False)
    with arrays.over(ctx, cells.shape, ["rival"]) as position:
        other = ctx.temporary(cells.cell(position), "other")
        is_less, is_equal = apply("lt", other, value), apply("eq", other, value)
        if cells.type.family == "float":
            mine, its = apply("isnan", value), apply("isnan", other)
            is_less = apply("or", is_less, all_of(mine, apply("not", its)))
            is_equal = apply("or", is_equal, all_of(mine, its))
        is_before = apply("or", is_less, all_of(is_equal, apply("lt", position[0], at[0])))
        ctx.emit(If(is_before, (Assign(rank, apply("add", rank, ONE), ctx.at),), (), ctx.at))
    return rank


@rule(np.median)
def _median(ctx: Context, a: Value) -> Value:
    cells = arrays.flattened(real_cells(ctx, a))
    if not ctx.is_in_a_cell:
        raise Refusal("takes the median of a whole array")
    of = cells.type if cells.type.family == "float" else Type.of(np.float64)
    count = ctx.temporary(cells.shape[0], "count")
    middles = [Var(ctx.fresh(name), of) for name in ("lower", "upper", "last")]
    places = [apply("floor_divide", each, const(2)) for each in (minus(count, ONE), count)]
    for each in middles:
        ctx.assign(each, const(of.dtype.type("nan")), only_site=False)
    with arrays.over(ctx, (count,), ["term"]) as position:
        value = ctx.temporary(cells.cell(position), "value")
        rank = _rank(ctx, cells, position, value)
        for each, place in zip(middles, [*places, minus(count, ONE)], strict=True):
            ctx.emit(
                If(apply("eq", rank, place), (Assign(each, cast(value, of), ctx.at),), (), ctx.at)
            )
    mean = apply("divide", apply("add", *middles[:2]), const(2))
    return apply("if", apply("isnan", middles[2]), middles[2], mean)


@rule(np.sort)
def _sort(ctx: Context, a: Value, /, *args: Value, **named: Value) -> Value:
    cells = real_cells(ctx, a)
    if args or named or len(cells.shape) != 1 or not ctx.is_in_a_cell:
        return host_calls.known(ctx, np.sort, [a, *args], named)
    return _ranked(ctx, cells, cells.type)


@rule(sorted)
def _sorted(ctx: Context, a: Value, /) -> Value:
    if isinstance(a, Items) and a.items and a.kind is not dict:
        numbers = [arrays.settled(ctx, scalar(each)) for each in a.items]
        of = Type(frozenset().union(*(each.type.kinds for each in numbers)))
        a = Lazy((const(len(numbers)),), of, lambda position: apply("pick", *position, *numbers))
    if not (isinstance(a, View | Lazy) and len(a.shape) == 1 and ctx.is_in_a_cell):
        raise Refusal("sorts something that is not a short run of numbers", "Use np.sort.")
    result = _ranked(ctx, a, a.type, allows_nan=False)
    result.array.is_list = True
    ctx.lists[result.array] = lesson = "list", ctx.scope.key, ctx.at
    result.array.type = ctx.lessons.get(lesson, a.type)
    return result


def _ranked(ctx: Context, cells: Cells, of: Type, *, allows_nan: bool = True) -> View:
    result = ctx.allocate(cells.shape, of, None, "ordered")
    with arrays.over(ctx, cells.shape, ["term"]) as position:
        value = ctx.temporary(cells.cell(position), "value")
        if not allows_nan and of.family == "float":  # Where Python's sort leaves one is arbitrary.
            ctx.require(apply("not", apply("isnan", value)), ASSUMED, "no NaN is sorted")
        ctx.emit(Store(result.array, (_rank(ctx, cells, position, value),), value, ctx.at))
    return result
