"""Functions of the cells beside each cell along an axis: shifts, differences and convolutions."""

import itertools
import math

import numpy as np

from matrixlog.program.build import ONE, ZERO, all_of, apply, cast, const, minus, plus
from matrixlog.program.lower import arrays, indexing, reductions
from matrixlog.program.lower.arrays import as_cells, operation
from matrixlog.program.lower.context import Context
from matrixlog.program.lower.library import rule
from matrixlog.program.lower.options import (
    axes_of,
    axis_of,
    common_type,
    constant,
    inexact,
    is_none,
    listed,
    word,
)
from matrixlog.program.lower.positions import flat_position, with_item
from matrixlog.program.lower.reductions import Reduction
from matrixlog.program.lower.rules import joins, statistics, views
from matrixlog.program.lower.values import (
    NONE,
    SCALARS,
    Cells,
    Items,
    Lazy,
    Position,
    Refusal,
    Slice,
    Static,
    Value,
    integer,
    scalar,
)
from matrixlog.program.nodes import Expr

_LAST = const(-1)
_MAX_ORDER = 8
"""Of a difference. Each order is spelled out."""


@rule(np.roll)
def _roll(ctx: Context, a: Value, shift: Value, axis: Value = NONE) -> Value:
    whole = as_cells(ctx, a)
    cells = arrays.flattened(whole) if is_none(axis) else whole
    axes = [0] if is_none(axis) else [axis_of(ctx, each, len(cells.shape)) for each in listed(axis)]
    shifts = [arrays.settled(ctx, integer(each), "shift") for each in listed(shift)]
    count = max(len(axes), len(shifts))
    if {len(axes), len(shifts)} - {1, count}:
        raise Refusal("rolls by another number of shifts than it has axes")
    moves: dict[int, Expr] = {}
    for k in range(count):
        along = axes[k % len(axes)]
        moves[along] = plus(moves.get(along, ZERO), shifts[k % len(shifts)])

    def cell(position: Position) -> Expr:
        moved = [flat_position(position, whole.shape)] if is_none(axis) else list(position)
        for along, by in moves.items():
            if by != ZERO:
                moved[along] = apply("modulo", minus(moved[along], by), cells.shape[along])
        return cells.cell(tuple(moved))

    return Lazy(whole.shape, cells.type, cell)


def _ends(ctx: Context, cells: Cells, axis: int) -> tuple[Lazy, Lazy]:
    """All but the last cell along the axis, and all but the first."""
    cells = arrays.total(ctx, cells)
    shape = with_item(cells.shape, axis, apply("max", minus(cells.shape[axis], ONE), ZERO))
    later = Lazy(shape, cells.type, lambda at: cells.cell(with_item(at, axis, plus(at[axis], ONE))))
    return Lazy(shape, cells.type, cells.cell), later


@rule(np.diff)
def _diff(
    ctx: Context,
    a: Value,
    n: Value = ONE,
    axis: Value = _LAST,
    prepend: Value | None = None,
    append: Value | None = None,
) -> Value:
    cells, order = as_cells(ctx, a), constant(ctx, n)
    along = axis_of(ctx, axis, len(cells.shape))
    if not 0 < order <= _MAX_ORDER:
        raise Refusal(f"takes a difference of order {order}")

    def slab(value: Value) -> Value:
        if not isinstance(value, SCALARS):
            return value
        number = arrays.settled(ctx, cast(value, common_type(value.type)))
        return Lazy(with_item(cells.shape, along, ONE), number.type, lambda _: number)

    every = tuple(slab(each) for each in (prepend, cells, append) if each is not None)
    result: Cells = joins.concatenated(ctx, Items(every), const(along)) if every[1:] else cells
    for _ in range(order):
        earlier, later = _ends(ctx, result, along)
        result = as_cells(
            ctx,
            operation(ctx, "ne" if result.type.family == "bool" else "subtract", later, earlier),
        )
    return result


@rule(np.gradient)
def _gradient(ctx: Context, f: Value, *spacings: Value, axis: Value = NONE) -> Value:
    """Central differences, and one-sided ones at the ends."""
    cells = arrays.total(ctx, as_cells(ctx, f))
    axes, of = axes_of(ctx, axis, len(cells.shape)), inexact(cells.type)
    steps = [arrays.settled(ctx, scalar(each), "spacing") for each in spacings]
    if len(steps) not in (0, 1, len(axes)) or cells.type.family == "bool":
        raise Refusal("calls np.gradient with arguments that are not understood")

    def slope(k: int, step: Expr) -> Lazy:
        length = cells.shape[k]
        ctx.require(apply("ge", length, const(2)), "ValueError", "a gradient needs two cells")

        def cell(at: Position) -> Expr:
            low, high = (
                apply("max", minus(at[k], ONE), ZERO),
                apply("min", plus(at[k], ONE), minus(length, ONE)),
            )
            rise = apply(
                "subtract", *(cast(cells.cell(with_item(at, k, e)), of) for e in (high, low))
            )
            run = minus(high, low) if step == ONE else apply("multiply", minus(high, low), step)
            return cast(apply("divide", rise, run), of)

        return Lazy(cells.shape, of, cell)

    found = tuple(map(slope, axes, itertools.cycle(steps or [ONE])))
    return found[0] if len(found) == 1 else Items(found)


_UNIT = const(1.0)


@rule(np.trapezoid)
def _trapezoid(
    ctx: Context, y: Value, x: Value = NONE, dx: Value = _UNIT, axis: Value = _LAST
) -> Value:
    cells = as_cells(ctx, y)
    along = axis_of(ctx, axis, len(cells.shape))
    if not is_none(x):
        points = as_cells(ctx, x)
        dx = _diff(ctx, points, axis=axis if points.shape[1:] else ZERO)
        if not points.shape[1:]:
            dx = indexing.index(ctx, dx, [Slice(), *[NONE] * (len(cells.shape) - along - 1)])
    areas = operation(ctx, "multiply", dx, operation(ctx, "add", *_ends(ctx, cells, along)))
    return statistics.reduced("sum", ctx, operation(ctx, "divide", areas, const(2.0)), axis)


_FULL, _VALID = Static("full"), Static("valid")


@rule(np.convolve)
def _convolve(ctx: Context, a: Value, v: Value, mode: Value = _FULL) -> Value:
    signal, taps = (arrays.total(ctx, as_cells(ctx, each)) for each in (a, v))
    how, of = word(mode, "full", "same", "valid"), common_type(signal.type, taps.type)
    if len(signal.shape) + len(taps.shape) != 2 or of.family == "bool":
        raise Refusal("convolves arrays that are not vectors of numbers")
    if (ctx.example(signal.shape[0]) or math.inf) < (ctx.example(taps.shape[0]) or 0):
        signal, taps = taps, signal  # The result is the same, and the inner loop shorter.
    lengths = signal.shape[0], taps.shape[0]
    reductions.require_cells(ctx, "convolution", lengths)
    overlap = minus(ctx.temporary(apply("min", *lengths), "shorter"), ONE)
    lost = {"full": 0, "same": 1, "valid": 2}[how]
    length = plus(minus(plus(*lengths), ONE), overlap, -lost)
    skipped = (
        apply("floor_divide", overlap, const(2)) if how == "same" else overlap if lost else ZERO
    )

    def source(at: Position) -> Expr:
        return minus(plus(at[0], skipped), at[1])

    def is_inside(at: Position) -> Expr:
        return all_of(apply("ge", source(at), ZERO), apply("lt", source(at), lengths[0]))

    terms = Lazy(
        (length, lengths[1]),
        of,
        lambda at: apply("multiply", signal.cell((source(at),)), taps.cell(at[1:])),
    )
    return Reduction(terms, [1], where=is_inside).of(ctx, "sum", of)


@rule(np.correlate)
def _correlate(ctx: Context, a: Value, v: Value, mode: Value = _VALID) -> Value:
    signal, taps = statistics.real_cells(ctx, a), statistics.real_cells(ctx, v)
    if word(mode, "full", "same", "valid") == "same":  # NumPy centres the other case differently.
        ctx.assume(apply("ge", signal.shape[0], taps.shape[0]), "the first vector is the longer")
    return _convolve(ctx, signal, views.flipped(ctx, taps), mode)
