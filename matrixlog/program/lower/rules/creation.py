"""Functions that make new arrays: filled, copied, or from their own indices."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from matrixlog.program.build import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    all_of,
    apply,
    as_int,
    cast,
    const,
    minus,
    plus,
    trips,
)
from matrixlog.program.lower import arrays, host_calls, library, lists
from matrixlog.program.lower.arrays import as_cells
from matrixlog.program.lower.context import Context
from matrixlog.program.lower.library import rule
from matrixlog.program.lower.options import (
    DOUBLE,
    INDEX,
    common_type,
    constant,
    is_none,
    shape_of,
    type_from,
    type_or,
    word,
)
from matrixlog.program.lower.positions import either, with_item
from matrixlog.program.lower.values import (
    NONE,
    Cells,
    Growing,
    Items,
    Lazy,
    Position,
    Refusal,
    Selected,
    Slice,
    Span,
    Static,
    Value,
    View,
    integer,
    scalar,
)
from matrixlog.program.nodes import Dim, Expr
from matrixlog.program.scalars import Type

_C = Static("C")


def _full(ctx: Context, shape: Value, fill_value: Value | None, dtype: Value = NONE) -> Value:
    fill = None if fill_value is None else scalar(fill_value)
    of = Type.of(fill.type.dtype.type) if fill and is_none(dtype) else type_from(dtype)
    if fill and is_none(dtype) and any(Type.of(k).dtype != of.dtype for k in fill.type.kinds):
        raise Refusal("makes an array whose type depends on the path taken")
    return ctx.allocate(shape_of(shape), of, fill)


def _full_like(
    ctx: Context, a: Value, fill_value: Value | None, dtype: Value = NONE, *, shape: Value = NONE
) -> Value:
    model = as_cells(ctx, a)
    of = Static(model.type.dtype) if is_none(dtype) else dtype
    return _full(ctx, Items(model.shape) if is_none(shape) else shape, fill_value, of)


def _filled_with(fill: Expr | None, like: object, *plain: object) -> None:
    @rule(*plain)
    def _new(ctx: Context, shape: Value, dtype: Value = NONE, *, order: Value = _C) -> Value:
        word(order, "C", "F")
        return _full(ctx, shape, fill, Static(float) if is_none(dtype) else dtype)

    @rule(like)
    def _new_like(ctx: Context, a: Value, dtype: Value = NONE, *, shape: Value = NONE) -> Value:
        return _full_like(ctx, a, fill, dtype, shape=shape)


rule(np.full)(_full)
rule(np.full_like)(_full_like)
_filled_with(None, np.empty_like, np.empty, np.ndarray)
_filled_with(ZERO, np.zeros_like, np.zeros)
_filled_with(ONE, np.ones_like, np.ones)


@rule(np.array, np.copy, takes_selections=True)
def copied(
    ctx: Context, a: Value, /, dtype: Value = NONE, *, copy: Value = TRUE, order: Value = _C
) -> Value:
    word(order, "C", "F", "A", "K")  # Nothing that is understood depends on the order in memory.
    if not constant(ctx, copy):
        raise Refusal("asks np.array for no copy", "Use np.asarray.")
    if isinstance(a, Growing):
        return lists.as_array(ctx, a, dtype)
    of = None if is_none(dtype) else type_from(dtype)
    if isinstance(a, View) and a.array.is_list:
        # An empty list has lost its type and its further axes: it makes a vector of doubles.
        is_plain = of is not None or a.type.dtype == np.float64
        lengths = a.shape[:-1] if is_plain else a.shape
        ctx.assume(all_of(*(apply("gt", n, ZERO) for n in lengths)), "np.array gets no empty list")
    if isinstance(a, View) and a.array.origin == "temporary" and a.array.is_list and a.is_whole:
        # A comprehension that nothing else has seen can be the array itself.
        a.array.is_list, a.array.type = False, of or Type.of(a.type.dtype.type)
        return a
    is_new = isinstance(a, View) and a.array.origin == "temporary" and a.array in ctx.lists
    if is_new and isinstance(a, View) and a.is_whole and of in (None, a.type):
        return a  # A comprehension of rows, which is an array already.
    if isinstance(a, Selected):
        return arrays.converted(ctx, a, of or a.cells.type)
    cells = as_cells(ctx, a)
    if isinstance(cells, View) and cells.is_whole and of in (None, cells.type):
        return arrays.stored(ctx, cells)
    return arrays.converted(ctx, cells, of or cells.type)


@rule(np.asarray, np.asanyarray)
def asarray(ctx: Context, a: Value, dtype: Value = NONE) -> Value:
    if (
        isinstance(a, View | Lazy)
        and library.is_array(a)
        and (is_none(dtype) or type_from(dtype) == a.type)
    ):
        return a
    return copied(ctx, a, dtype)


@rule(np.ascontiguousarray)
def _contiguous(ctx: Context, a: Value, dtype: Value = NONE) -> Value:
    same = asarray(ctx, a, dtype)
    if same is not a:
        return same
    return arrays.standing_for_view(ctx, a, arrays.formula(as_cells(ctx, a)))


@rule(np.arange)
def _arange(ctx: Context, first: Value, /, *others: Value, dtype: Value = NONE) -> Value:
    numbers = [scalar(each) for each in (first, *others)]
    if len(numbers) > 3 or not all(each.type.family == "int" for each in numbers):
        return host_calls.known(ctx, np.arange, [first, *others], {"dtype": dtype})
    if any(each.type.dtype == np.uint64 for each in numbers):
        raise Refusal("counts with np.uint64")
    start, stop, step = (*[ZERO] * (not others), *numbers, ONE)[:3]
    return arrays.counted(ctx, Span(start, stop, step), type_or(dtype, INDEX))


_FIFTY = const(50)


@rule(np.linspace)
def _linspace(
    ctx: Context,
    start: Value,
    stop: Value,
    num: Value = _FIFTY,
    endpoint: Value = TRUE,
    *,
    dtype: Value = NONE,
) -> Value:
    ends = [arrays.settled(ctx, scalar(each), "end") for each in (start, stop)]
    count = as_int(arrays.settled(ctx, integer(num), "count"))
    has_end = bool(constant(ctx, endpoint))
    ctx.require(apply("ge", count, ZERO), "ValueError", "the number of samples is negative")
    natural = Type.of(np.linspace(ends[0].type.sample, ends[1].type.sample, 2).dtype.type)
    of = type_or(dtype, natural)
    if not ctx.is_in_a_cell or of.family != "float":
        # In doubles, a point that should be 0 or whole is, and a comparison falls as it should.
        named: dict[str, Value] = {"endpoint": FALSE} if not has_end else {}
        named |= {} if of == natural else {"dtype": dtype}
        return host_calls.known(ctx, np.linspace, [*ends, count], named, shape=(count,))
    first, last = (cast(each, natural) for each in ends)
    gaps = minus(count, ONE) if has_end else count
    step = ctx.temporary(
        apply("divide", apply("subtract", last, first), apply("max", gaps, ONE)), "step"
    )

    def cell(at: Position) -> Expr:
        point = apply("add", apply("multiply", at[0], step), first)
        is_last = apply("eq", at[0], apply("max", gaps, ONE))
        return cast(either(is_last, last, point) if has_end else point, of)

    return Lazy((count,), of, cell)


def _along(line: Cells, axis: int, shape: Position) -> Lazy:
    return Lazy(shape, line.type, lambda position: line.cell((position[axis],)))


def grids(lines: Sequence[Cells], order: Sequence[int], *, is_sparse: bool) -> list[Lazy]:
    """For each line, an array in which it runs along the axis that `order` gives."""
    shape, ones = tuple(lines[k].shape[0] for k in order), (ONE,) * len(lines)
    return [
        _along(line, axis, with_item(ones, axis, shape[axis]) if is_sparse else shape)
        for line, axis in zip(lines, order, strict=True)
    ]


_XY = Static("xy")


@rule(np.meshgrid)
def _meshgrid(ctx: Context, *axes: Value, indexing: Value = _XY, sparse: Value = FALSE) -> Value:
    lines = [arrays.total(ctx, arrays.flattened(as_cells(ctx, each))) for each in axes]
    order = list(range(len(lines)))
    if word(indexing, "xy", "ij") == "xy":
        order[:2] = order[1::-1]
    return Items(tuple(grids(lines, order, is_sparse=bool(constant(ctx, sparse)))))


@rule(np.ix_)
def _open_mesh(ctx: Context, *axes: Value) -> Value:
    lines = [as_cells(ctx, each) for each in axes]
    if any(len(each.shape) != 1 or each.type.family != "int" for each in lines):
        raise Refusal("gives np.ix_ something other than vectors of integers")
    made = grids(lines, range(len(lines)), is_sparse=True)
    return Items(tuple(map(partial(arrays.standing_for_view, ctx), lines, made)))


def line_of(ctx: Context, key: Value) -> Cells:
    """The numbers that a slice stands for in `np.mgrid` or `np.r_`."""
    if not isinstance(key, Slice) or key.stop is None:
        raise Refusal("gives a grid something other than a slice with a stop")
    start, step = key.start or ZERO, key.step or ONE
    if step.type.family == "complex":
        count = apply("truncate", apply("abs", step))
        return as_cells(ctx, _linspace(ctx, start, key.stop, count, dtype=Static(np.float64)))
    if not all(each.type.dtype == np.intp for each in (start, key.stop, step)):
        raise Refusal("has a grid whose steps are not integers", "Use np.meshgrid.")
    return arrays.counted(ctx, Span(start, key.stop, step), INDEX)


def _grid(is_sparse: bool, ctx: Context, *keys: Value) -> Value:
    lines = [line_of(ctx, each) for each in keys]
    if len(lines) == 1:
        return lines[0]
    for key, line in zip(keys, lines, strict=True):
        assert isinstance(key, Slice) and key.stop is not None
        if line.type == INDEX:  # NumPy raises, or not, as the version has it.
            count = trips(key.start or ZERO, key.stop, key.step or ONE)
            ctx.assume(apply("ge", count, ZERO), "no range of a grid runs backwards")
    of = common_type(*(each.type for each in lines))
    lines = [as_cells(ctx, arrays.converted(ctx, each, of)) for each in lines]
    made = grids(lines, range(len(lines)), is_sparse=is_sparse)
    return Items(tuple(made)) if is_sparse else arrays.stacked(ctx, made, 0)


rule(np.mgrid)(partial(_grid, False))
rule(np.ogrid)(partial(_grid, True))


def _lengths(ctx: Context, shape: Value) -> Position:
    lengths = tuple(arrays.settled(ctx, each, "length") for each in shape_of(shape))
    for each in lengths:
        if not isinstance(each, Dim):
            ctx.require(
                apply("ge", each, ZERO), "ValueError", "negative dimensions are not allowed"
            )
    return lengths


@rule(np.indices)
def _indices(ctx: Context, dimensions: Value, dtype: Value = NONE) -> Value:
    of = type_or(dtype, INDEX)
    lines = [Lazy((n,), of, lambda at: cast(at[0], of)) for n in _lengths(ctx, dimensions)]
    return arrays.stacked(ctx, grids(lines, range(len(lines)), is_sparse=False), 0)


def _banded(
    meaning: str, ctx: Context, N: Value, M: Value = NONE, k: Value = ZERO, dtype: Value = NONE
) -> Value:
    """Ones where the column compares in this way with the row plus `k`."""
    of, offset = type_or(dtype, DOUBLE), arrays.settled(ctx, integer(k))
    shape = _lengths(ctx, Items((N, N if is_none(M) else M)))
    return Lazy(shape, of, lambda at: cast(apply(meaning, at[1], plus(at[0], offset)), of))


rule(np.eye)(partial(_banded, "eq"))


@rule(np.identity)
def _identity(ctx: Context, n: Value, dtype: Value = NONE) -> Value:
    return _banded("eq", ctx, n, dtype=dtype)


def _facts(function: Callable[..., Any], ctx: Context, dtype: Value, /) -> Value:
    try:
        return Static(function(type_from(dtype).dtype))
    except ValueError:
        raise Refusal(f"asks np.{function.__name__} about another kind of number") from None


for _function in (np.finfo, np.iinfo, np.dtype):
    rule(_function)(partial(_facts, _function))
