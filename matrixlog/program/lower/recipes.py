"""Library functions that are written in terms of others: statistics, sorting and reshaping."""

import math
from functools import partial, reduce

import numpy as np

from matrixlog.program.build import ONE, ZERO, all_of, apply, as_int, cast, const, minus, times
from matrixlog.program.lower import arrays, library, reductions
from matrixlog.program.lower.arrays import Position, as_cells, elementwise
from matrixlog.program.lower.context import Context
from matrixlog.program.lower.library import reduction, rule
from matrixlog.program.lower.values import (
    NONE,
    Cells,
    Items,
    Lazy,
    Refusal,
    Static,
    Value,
    View,
    integer,
    scalar,
)
from matrixlog.program.nodes import (
    ASSUMED,
    Allocate,
    Assign,
    Bind,
    Expr,
    For,
    If,
    Opaque,
    Return,
    Store,
    Var,
    While,
)
from matrixlog.program.operators import operator_for
from matrixlog.program.scalars import INT, Type
from matrixlog.program.walk import operands, statements


def _op(ctx: Context, meaning: str, *values: Value) -> Value:
    return elementwise(ctx, partial(apply, meaning, at=ctx.at), values)


def _real(ctx: Context, value: Value) -> Cells:
    cells = as_cells(ctx, value)
    if cells.type.family == "complex":
        raise Refusal("takes a statistic of complex numbers")
    return cells


@rule(np.var)
def _variance(ctx: Context, a: Value, axis: Value = NONE) -> Value:
    cells = _real(ctx, a)
    mean = reduction("mean", ctx, cells, axis, keepdims=ZERO if axis is NONE else ONE)
    return reduction("mean", ctx, _op(ctx, "square", _op(ctx, "subtract", cells, mean)), axis)


@rule(np.std)
def _deviation(ctx: Context, a: Value, axis: Value = NONE) -> Value:
    return _op(ctx, "sqrt", _variance(ctx, a, axis))


@rule(np.nansum)
def _nansum(ctx: Context, a: Value, axis: Value = NONE) -> Value:
    def number(cell: Expr) -> Expr:
        return apply("if", apply("isnan", cell), cast(ZERO, cell.type), cell)

    return reduction("sum", ctx, elementwise(ctx, number, [_real(ctx, a)]), axis)


@rule(np.nanmean)
def _nanmean(ctx: Context, a: Value, axis: Value = NONE) -> Value:
    cells = _real(ctx, a)
    of = cells.type if cells.type.family == "float" else Type.of(np.float64)
    count = reduction("sum", ctx, _op(ctx, "invert", _op(ctx, "isnan", cells)), axis)
    mean = _op(ctx, "divide", _nansum(ctx, cells, axis), count)
    return elementwise(ctx, lambda cell: cast(cell, of), [mean])


_RELATIVE, _ABSOLUTE = const(1e-5), const(1e-8)


@rule(np.isclose)
def _isclose(
    ctx: Context, a: Value, b: Value, rtol: Value = _RELATIVE, atol: Value = _ABSOLUTE
) -> Value:
    def close(x: Expr, y: Expr, relative: Expr, absolute: Expr) -> Expr:
        if y.type.family != "float":
            y = cast(y, Type.of(np.float64))
        margin = apply("add", absolute, apply("multiply", relative, apply("abs", y)))
        near = apply("le", apply("abs", apply("subtract", x, y)), margin)
        return cast(
            apply("or", all_of(near, apply("isfinite", y)), apply("eq", x, y)), Type.of(np.bool_)
        )

    return elementwise(ctx, close, [a, b, rtol, atol])


@rule(np.allclose)
def _allclose(
    ctx: Context, a: Value, b: Value, rtol: Value = _RELATIVE, atol: Value = _ABSOLUTE
) -> Value:
    return apply("truth", scalar(reduction("all", ctx, _isclose(ctx, a, b, rtol, atol))))


@rule(math.dist)
def _distance(ctx: Context, p: Value, q: Value, /) -> Value:
    wide = Type.of(np.float64)
    ends = [
        elementwise(ctx, lambda cell: cast(cell, wide), [as_cells(ctx, each)]) for each in (p, q)
    ]
    total = reduction("sum", ctx, _op(ctx, "square", _op(ctx, "subtract", *ends)))
    return apply("to_float", apply("sqrt", scalar(total)))


@rule(math.log)
def _logarithm(ctx: Context, x: Value, base: Value | None = None, /) -> Value:
    row = operator_for(math.log)
    assert row is not None
    found = [apply(row, scalar(each), at=ctx.at) for each in (x, base) if each is not None]
    return reduce(partial(apply, "divide", at=ctx.at), found)


@rule(math.hypot)
def _hypot(ctx: Context, first: Value, second: Value, /, *others: Value) -> Value:
    row = operator_for(math.hypot)
    assert row is not None
    return reduce(partial(apply, row, at=ctx.at), map(scalar, (first, second, *others)))


@rule(np.cross)
def _cross(ctx: Context, a: Value, b: Value) -> Value:
    left, right, three = as_cells(ctx, a), as_cells(ctx, b), const(3)
    if len(left.shape) != 1 or len(right.shape) != 1:
        raise Refusal("takes the cross product of more than two vectors")
    ctx.assume(
        all_of(*(apply("eq", each.shape[0], three) for each in (left, right))),
        "vectors have 3 cells",
    )

    def part(k: int) -> Expr:
        i, j = (const((k + 1) % 3),), (const((k + 2) % 3),)
        pairs = (left.cell(i), right.cell(j)), (left.cell(j), right.cell(i))
        return apply("subtract", *(apply("multiply", *pair) for pair in pairs))

    return as_cells(ctx, Items(tuple(map(part, range(3)))))


@rule(np.meshgrid)
def _meshgrid(ctx: Context, *axes: Value, indexing: Value = Static("xy")) -> Value:  # noqa: B008
    lines = [as_cells(ctx, each) for each in axes]
    how = indexing.value if isinstance(indexing, Static) else None
    if len(lines) < 2 or any(len(each.shape) != 1 for each in lines) or how not in ("xy", "ij"):
        raise Refusal("calls np.meshgrid with arguments that are not understood")
    order = [1, 0, *range(2, len(lines))] if how == "xy" else list(range(len(lines)))
    shape = tuple(lines[k].shape[0] for k in order)

    def grid(line: Cells, axis: int) -> Lazy:
        return Lazy(shape, line.type, lambda position: line.cell((position[axis],)))

    return Items(tuple(map(grid, lines, order)))


def flattened(cells: Cells) -> Lazy:
    def cell(position: Position) -> Expr:
        rest, index = position[0], list[Expr]()
        for length in reversed(cells.shape[1:]):
            index.insert(0, apply("modulo", rest, length))
            rest = apply("floor_divide", rest, length)
        return cells.cell((rest, *index))

    return Lazy((reductions.size(cells.shape),), cells.type, cell)


@rule(np.ravel)
def ravel(ctx: Context, a: Value) -> Value:
    return reshape(ctx, a, const(-1))


@rule(np.reshape)
def reshape(ctx: Context, a: Value, first: Value, /, *others: Value) -> Value:
    """NumPy gives a view or a copy, as the strides allow. They differ only if either is written."""
    cells, line = as_cells(ctx, a), flattened(as_cells(ctx, a))
    given = first.items if isinstance(first, Items) and not others else (first, *others)
    lengths = [as_int(arrays.settled(ctx, integer(each))) for each in given]
    known = [each for each in lengths if ctx.constant(each) != -1]
    if len(known) < len(lengths) - 1 or not lengths:
        raise Refusal("reshapes to a shape that is not understood")
    size, rest = line.shape[0], reduce(times, known, as_int(ONE))
    if len(known) < len(lengths):
        ctx.require(apply("ne", rest, ZERO), "ValueError", "cannot reshape the array")
        missing = apply("floor_divide", size, rest) if known else size
        lengths = [each if each in known else missing for each in lengths]
    if known:
        ctx.assume(all_of(*(apply("ge", each, ZERO) for each in known)), "no length is negative")
        ctx.require(
            apply("eq", reduce(times, lengths), size), "ValueError", "cannot reshape the array"
        )

    def cell(position: Position) -> Expr:
        flat = position[0]
        for along, length in zip(position[1:], lengths[1:], strict=True):
            flat = apply("add", apply("multiply", flat, length), along)
        return line.cell((flat,))

    made = Lazy(tuple(lengths), cells.type, cell)
    return arrays.standing_for_view(ctx, cells, made)


def check_reshaped(ctx: Context) -> None:
    """Starts again without any copy that a real view would differ from."""
    every = list(statements(ctx.block, helpers=True))
    for lesson, original, copy in ctx.reshaped:
        made = next((s for s in every if isinstance(s, Allocate) and s.array is copy), None)
        if made is None:
            continue
        loops = [
            s
            for s in every
            if isinstance(s, For | While) and made in statements(s.body, helpers=True)
        ]
        filling = set(statements([every[every.index(made) + 1]]))
        later = [s for s in every[every.index(loops[0] if loops else made) :] if s not in filling]
        is_changed = any(
            isinstance(s, Opaque) or (isinstance(s, Store) and s.array in (original, copy))
            for s in later
        )
        is_renamed = any(
            isinstance(s, Bind) and {original, copy} & {*s.sources, *s.targets} for s in every
        )
        returned = {each for s in later if isinstance(s, Return) for each in operands(s)}
        if (
            is_changed
            or is_renamed
            or (copy in returned and (original.is_given or original in returned))
        ):
            ctx.learn(lesson)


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


def _in_a_cell(ctx: Context) -> bool:
    """Whether this is work for one invocation, where counting ranks beats a sort on the host."""
    return ctx.frame.depth > 0 or ctx.scope.results is not None


@rule(np.median)
def _median(ctx: Context, a: Value) -> Value:
    cells = flattened(_real(ctx, a))
    if not _in_a_cell(ctx):
        raise Refusal("takes the median of a whole array", "Take it from np.sort.")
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
    cells = _real(ctx, a)
    if args or named or len(cells.shape) != 1 or not _in_a_cell(ctx):
        return library.on_the_host(ctx, np.sort, [a, *args], named)
    return _ranked(ctx, cells, cells.type)


@rule(sorted)
def _sorted(ctx: Context, a: Value, /) -> Value:
    if isinstance(a, Items) and a.items and a.kind is not dict:
        numbers = [arrays.settled(ctx, scalar(each)) for each in a.items]
        of = Type(frozenset().union(*(each.type.kinds for each in numbers)))
        a = Lazy((const(len(numbers)),), of, lambda position: apply("pick", *position, *numbers))
    if not (isinstance(a, View | Lazy) and len(a.shape) == 1 and _in_a_cell(ctx)):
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
