"""Sorts, medians and quantiles of the few cells that one invocation has, by counting ranks.

Those of a whole array stay on the host.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from matrixlog.program.build import ONE, ZERO, all_of, apply, cast, const, minus, plus
from matrixlog.program.lower import arrays, host_calls
from matrixlog.program.lower.context import Context
from matrixlog.program.lower.library import rule
from matrixlog.program.lower.options import DOUBLE, inexact
from matrixlog.program.lower.positions import size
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


def _at_ranks(
    ctx: Context, cells: Cells, places: Callable[[Expr], list[Expr]]
) -> tuple[Var, Var, Expr]:
    """The cells at the two places that `places` gives for their count, and whether any is NaN."""
    of, count = inexact(cells.type), ctx.temporary(cells.shape[0], "count")
    found = [Var(ctx.fresh(name), of) for name in ("lower", "upper", "last")]
    ranks = [*places(count), minus(count, ONE)]
    for each in found:
        ctx.assign(each, const(of.dtype.type("nan")), only_site=False)
    with arrays.over(ctx, (count,), ["term"]) as position:
        value = ctx.temporary(cells.cell(position), "value")
        rank = _rank(ctx, cells, position, value)
        for each, place in zip(found, ranks, strict=True):
            with arrays.only_if(ctx, apply("eq", rank, place)):
                ctx.assign(each, cast(value, of), only_site=False)
    return found[0], found[1], apply("isnan", found[2])


def _are_few(ctx: Context, cells: Cells) -> bool:
    """Whether they may be one invocation's. Counting ranks takes the square of their number."""
    sizes = (size(ctx.whole(each).shape) for each in ctx.arrays if each.origin == "argument")
    is_whole = ctx.frame.depth < 2 and any(ctx.same(size(cells.shape), each) for each in sizes)
    return ctx.is_in_a_cell and (ctx.scope.results is not None or not is_whole)


def _few(ctx: Context, a: Value) -> Cells:
    cells = real_cells(ctx, a)
    if not _are_few(ctx, cells):
        raise Refusal("ranks the cells of a whole array")
    return arrays.flattened(cells)


@rule(np.median)
def _median(ctx: Context, a: Value) -> Value:
    def middle(count: Expr) -> list[Expr]:
        return [apply("floor_divide", each, const(2)) for each in (minus(count, ONE), count)]

    lower, upper, has_nan = _at_ranks(ctx, _few(ctx, a), middle)
    mean = apply("divide", apply("add", lower, upper), const(2))
    return apply("if", has_nan, const(lower.type.dtype.type("nan")), mean)


def _quantile(whole: int, ctx: Context, a: Value, q: Value) -> Value:
    """By linear interpolation. `q` is a share of `whole`."""
    cells, share = _few(ctx, a), arrays.settled(ctx, scalar(q), "share")
    if cells.type.family == "bool" or not (
        cells.type == DOUBLE or (share.type.kinds <= {int, float} and whole > 1)
    ):
        raise Refusal(f"takes a quantile of {cells.type}")
    if whole == 1 and share.type.is_integral:
        raise Refusal("takes a quantile that is a whole number", "Use min or max.")
    is_valid = all_of(apply("ge", share, ZERO), apply("le", share, const(whole)))
    ctx.require(is_valid, "ValueError", "the quantile is out of range")
    ctx.assume(apply("gt", cells.shape[0], ZERO), "no quantile is taken of an empty array")
    last = minus(cells.shape[0], ONE)
    place = ctx.temporary(apply("divide", apply("multiply", share, last), const(whole)), "place")
    below = ctx.temporary(apply("min", apply("truncate", place), last), "below")
    lower, upper, has_nan = _at_ranks(
        ctx, cells, lambda _: [below, apply("min", plus(below, ONE), last)]
    )
    gap = ctx.temporary(apply("subtract", upper, lower), "gap")
    ctx.require(
        apply("or", has_nan, apply("isfinite", gap)),
        ASSUMED,
        "a quantile lies between finite cells",
    )
    value = apply("add", lower, apply("multiply", gap, apply("subtract", place, below)))
    return apply("if", has_nan, const(lower.type.dtype.type("nan")), cast(value, lower.type))


rule(np.quantile)(partial(_quantile, 1))
rule(np.percentile)(partial(_quantile, 100))


@rule(np.sort)
def _sort(ctx: Context, a: Value, /, *args: Value, **named: Value) -> Value:
    cells = real_cells(ctx, a)
    if args or named or len(cells.shape) != 1 or not _are_few(ctx, cells):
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
