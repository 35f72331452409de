"""Histograms, and the searches of a sorted table that find a bin."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from matrixlog.program.build import (
    FALSE,
    ONE,
    ZERO,
    all_of,
    apply,
    as_int,
    cast,
    const,
    minus,
    plus,
)
from matrixlog.program.lower import arrays, host_calls, library, reductions
from matrixlog.program.lower.arrays import as_cells, operation
from matrixlog.program.lower.context import Context
from matrixlog.program.lower.library import rule
from matrixlog.program.lower.options import DOUBLE, INDEX, constant, is_none, listed, word
from matrixlog.program.lower.positions import either, size
from matrixlog.program.lower.reductions import Terms
from matrixlog.program.lower.rules import statistics
from matrixlog.program.lower.values import (
    NONE,
    SCALARS,
    Cells,
    Items,
    Lazy,
    Position,
    Refusal,
    Static,
    Value,
    View,
    integer,
    scalar,
)
from matrixlog.program.nodes import ASSUMED, Assign, Expr, If, Load, Store, Var, While
from matrixlog.program.scalars import INT, Type

_LEFT = Static("left")
_TEN = const(10)


def _bisected(ctx: Context, table: Cells, key: Expr, *, is_right: bool) -> Var:
    """How many cells of a sorted table are below the key, or with `is_right` not above it.

    A NaN as the key comes after every number.
    """
    low, high = (Var(ctx.fresh(name), INT) for name in ("low", "high"))
    ctx.assign(low, ZERO, only_site=False)
    ctx.assign(high, table.shape[0], only_site=False)
    with ctx.nested() as body:
        middle = Var(ctx.fresh("middle"), INT)
        half = apply("floor_divide", plus(low, high), const(2))
        ctx.assign(middle, half, only_site=False)
        is_after = apply("gt" if is_right else "ge", table.cell((middle,)), key)
        lower, upper = Assign(high, middle, ctx.at), Assign(low, plus(middle, ONE), ctx.at)
        ctx.emit(If(is_after, (lower,), (upper,), ctx.at))
    ctx.emit(While(apply("lt", low, high), tuple(body), ctx.at))
    return low


def _sorted_table(ctx: Context, value: Value, error: str = ASSUMED) -> Cells:
    """A vector that is required to rise, and to hold no NaN."""
    table = arrays.total(ctx, statistics.real_cells(ctx, value))
    if len(table.shape) != 1:
        raise Refusal("searches a table that is not a vector")
    with arrays.over(ctx, table.shape) as (at,):
        cell, after = (
            table.cell((at,)),
            table.cell((apply("min", plus(at, ONE), minus(table.shape[0], ONE)),)),
        )
        if error != ASSUMED:
            ctx.require(apply("not", apply("gt", cell, after)), error, "the bins must rise")
        ctx.require(apply("le", cell, after), ASSUMED, f"the table on line {ctx.at.line} is sorted")
    return table


def _keys(ctx: Context, value: Value) -> Expr | Cells:
    keys = value if isinstance(value, SCALARS) else as_cells(ctx, value)
    if keys.type.family == "complex":
        raise Refusal("searches for a complex number")
    if isinstance(keys, SCALARS) and not ctx.is_in_a_cell:
        raise Refusal("searches for one number, which is work for the host")
    return keys


@rule(np.searchsorted)
def _searchsorted(ctx: Context, a: Value, v: Value, side: Value = _LEFT) -> Value:
    table, is_right = _sorted_table(ctx, a), word(side, "left", "right") == "right"

    def place(key: Expr) -> Expr:
        return cast(_bisected(ctx, table, ctx.temporary(key, "key"), is_right=is_right), INDEX)

    return arrays.for_each_cell(ctx, _keys(ctx, v), INDEX, place)


@rule(np.digitize)
def _digitize(ctx: Context, x: Value, bins: Value, right: Value = FALSE) -> Value:
    return _searchsorted(ctx, bins, x, Static("left" if constant(ctx, right) else "right"))


@rule(np.interp)
def _interp(
    ctx: Context, x: Value, xp: Value, fp: Value, left: Value = NONE, right: Value = NONE
) -> Value:
    knots, heights = _sorted_table(ctx, xp), arrays.total(ctx, statistics.real_cells(ctx, fp))
    if len(heights.shape) != 1:
        raise Refusal("interpolates in a table that is not a vector")
    arrays.require_equal(ctx, knots.shape, heights.shape, "xp and fp differ in length")
    ctx.assume(apply("gt", knots.shape[0], ONE), f"the table on line {ctx.at.line} has two points")
    last, wide = minus(knots.shape[0], ONE), partial(cast, to=DOUBLE)
    with arrays.over(ctx, knots.shape) as at:  # Beside an infinity NumPy tries other formulas.
        for each in (knots, heights):
            if each.type.family == "float":
                ctx.require(
                    apply("not", apply("isinf", each.cell(at))), ASSUMED, "the table is finite"
                )
    outside = [
        wide(heights.cell((end,)) if is_none(each) else arrays.settled(ctx, scalar(each)))
        for each, end in ((left, ZERO), (right, last))
    ]

    def height(point: Expr) -> Expr:
        key = ctx.temporary(wide(point), "key")
        after = _bisected(ctx, knots, key, is_right=True)
        k = ctx.temporary(apply("max", minus(after, ONE), ZERO), "knot")
        ends = (k,), (apply("min", plus(k, ONE), last),)
        x0, x1, y0, y1 = (
            ctx.temporary(wide(table.cell(end)), f"{name}{number}")
            for name, table in (("x", knots), ("y", heights))
            for number, end in enumerate(ends)
        )
        slope = apply("divide", apply("subtract", y1, y0), apply("subtract", x1, x0))
        value = apply("add", apply("multiply", slope, apply("subtract", key, x0)), y0)
        value = either(apply("gt", key, knots.cell((last,))), outside[1], value)
        value = either(apply("lt", key, x0), outside[0], value)
        return either(apply("eq", key, x0), y0, value)

    return arrays.for_each_cell(ctx, _keys(ctx, x), DOUBLE, height)


def _add_to(ctx: Context, counts: View, index: Position, term: Expr) -> None:
    total = apply("add", Load(counts.array, index, ctx.at), term)
    ctx.emit(Store(counts.array, index, total, ctx.at))


@rule(np.bincount)
def _bincount(ctx: Context, x: Value, /, weights: Value = NONE, minlength: Value = ZERO) -> Value:
    keys, least = as_cells(ctx, x), as_int(arrays.settled(ctx, integer(minlength), "least"))
    terms = None if is_none(weights) else statistics.real_cells(ctx, weights)
    if len(keys.shape) != 1 or not keys.type.is_integral or (terms and len(terms.shape) != 1):
        raise Refusal("gives np.bincount something other than a vector of integers")
    ctx.require(apply("ge", least, ZERO), "ValueError", "minlength is negative")
    if terms:
        arrays.require_equal(ctx, keys.shape, terms.shape, "the weights differ in length")
        ctx.assume(
            apply("gt", keys.shape[0], ZERO), "np.bincount has a weight"
        )  # Or it gives ints.
    length = Var(ctx.fresh("bins"), INT)
    ctx.assign(length, least, only_site=False)
    with arrays.over(ctx, keys.shape) as position:
        key = ctx.temporary(as_int(keys.cell(position)), "key")
        ctx.require(apply("ge", key, ZERO), "ValueError", "np.bincount takes no negative number")
        ctx.assign(length, apply("max", length, plus(key, ONE)), only_site=False)
    ctx.frame.stable.add(length.name)
    counts = ctx.allocate((length,), DOUBLE if terms else INDEX, ZERO, "counts")
    with arrays.over(ctx, keys.shape) as position:
        _add_to(ctx, counts, (as_int(keys.cell(position)),), terms.cell(position) if terms else ONE)
    return counts


def _edges(ctx: Context, cells: Cells, bins: Value, span: Value) -> Cells:
    """A histogram's edges. Equal bins come from NumPy itself, given the extremes."""
    if isinstance(bins, View | Lazy | Items):
        table = _sorted_table(ctx, bins, "ValueError")
        ctx.assume(apply("gt", table.shape[0], ONE), "the histogram has a bin")
        return arrays.standing_for_view(ctx, table, arrays.formula(table))
    count, dtype = arrays.settled(ctx, integer(bins), "bins"), f"np.{cells.type.dtype.name}"
    ends = [arrays.settled(ctx, scalar(each), "end") for each in listed(span) if not is_none(span)]
    template = f"np.histogram_bin_edges(np.empty(0, {dtype}), {{0}}, ({{1}}, {{2}}))"
    samples = tuple(k * each.type.sample for k, each in enumerate(ends)) or None
    if is_none(span):
        terms = Terms(cells.shape, cells.cell, None)
        has_any = apply("gt", size(cells.shape), ZERO)
        ends = [
            either(has_any, reductions.counted_fold(ctx, name, cells.type, terms)[0], default)
            for name, default in (("min", ZERO), ("max", ONE))
        ]
        template = f"np.histogram_bin_edges(np.array([{{1}}, {{2}}], {dtype}), {{0}})"
    if len(ends) != 2:
        raise Refusal("has a range that is not a pair")
    of = np.histogram_bin_edges(np.ones(1, cells.type.dtype), 1, samples).dtype
    return host_calls.emit(
        ctx, template, (count, *ends), Type.of(of.type), (plus(count, ONE),), "edges"
    )


def _limits(ctx: Context, cells: Cells, edges: Cells) -> tuple[Cells, Expr]:
    """Where each bin begins, and the greatest value that is counted."""
    last = minus(edges.shape[0], ONE)
    if not (cells.type.is_integral and isinstance(edges, View)):
        return edges, edges.cell((last,))
    # Integers often lie right on an edge, so these are whole numbers that are found in doubles.
    template = "np.append(np.ceil({0}[:-1]), np.floor({0}[-1])).astype(np.int64)"
    whole = host_calls.emit(ctx, template, (edges.array,), INDEX, edges.shape, "limits")
    return as_cells(ctx, whole), as_cells(ctx, whole).cell((last,))


def _binned(
    ctx: Context, samples: Sequence[Cells], edges: Sequence[Cells], weights: Value, of: Type
) -> View:
    shape = samples[0].shape
    terms = None if is_none(weights) else statistics.real_cells(ctx, weights)
    for each in (*samples[1:], *[terms] * bool(terms)):
        if each is None or len(each.shape) != len(shape):
            raise Refusal("has samples or weights that differ in shape")
        arrays.require_equal(ctx, shape, each.shape, "the samples or weights differ in shape")
    terms = terms and arrays.total(ctx, terms)
    limits = [_limits(ctx, *pair) for pair in zip(samples, edges, strict=True)]
    counts = ctx.allocate(tuple(minus(each.shape[0], ONE) for each in edges), of, ZERO, "counts")
    with arrays.over(ctx, shape) as position:
        keys = [ctx.temporary(each.cell(position), "sample") for each in samples]
        tests = [
            all_of(apply("ge", key, starts.cell((ZERO,))), apply("le", key, most))
            for key, (starts, most) in zip(keys, limits, strict=True)
        ]
        with arrays.only_if(ctx, all_of(*tests)):
            index = []
            for key, (starts, _), bins in zip(keys, limits, counts.shape, strict=True):
                after = _bisected(ctx, Lazy((bins,), starts.type, starts.cell), key, is_right=True)
                index.append(minus(after, ONE))
            _add_to(ctx, counts, tuple(index), terms.cell(position) if terms else ONE)
    return counts


@rule(np.histogram)
def _histogram(
    ctx: Context,
    a: Value,
    bins: Value = _TEN,
    range: Value = NONE,
    density: Value = NONE,
    weights: Value = NONE,
) -> Value:
    cells = statistics.real_cells(ctx, a)
    of = INDEX if is_none(weights) else as_cells(ctx, weights).type
    if cells.type.family == "bool" or not (of == INDEX or of.family == "float"):
        raise Refusal("takes a histogram of booleans, or with narrow integers as weights")
    edges = _edges(ctx, cells, bins, range)
    counts: Value = _binned(ctx, [cells], [edges], weights, of)
    if not is_none(density) and constant(ctx, density):
        widths = arrays.converted(ctx, library.call(ctx, np.diff, "np.diff", [edges], {}), DOUBLE)
        total = statistics.reduced("sum", ctx, counts)
        counts = operation(ctx, "divide", operation(ctx, "divide", counts, widths), total)
    return Items((counts, edges))


@rule(np.histogram2d)
def _histogram2d(
    ctx: Context,
    x: Value,
    y: Value,
    bins: Value = _TEN,
    range: Value = NONE,
    *,
    weights: Value = NONE,
) -> Value:
    samples = [as_cells(ctx, each) for each in (x, y)]
    counts, spans = (
        listed(each) if isinstance(each, Items) else (each, each) for each in (bins, range)
    )
    if any(len(each.shape) != 1 or each.type != DOUBLE for each in samples) or not (
        len(counts) == len(spans) == 2 and not isinstance(bins, View | Lazy)
    ):
        raise Refusal("calls np.histogram2d with arguments that are not understood")
    edges = list(map(partial(_edges, ctx), samples, counts, spans))
    return Items((_binned(ctx, samples, edges, weights, DOUBLE), *edges))
