"""Lists of arrays, such as the frames of a simulation or the rows of a result.

One that gets an array in every iteration of a `for` loop is a single array on the device, with an
axis more. Any other stays a list on the host, and each of its arrays is read back.
"""

import ast
from collections.abc import Hashable, Sequence

from matrixlog.program.build import (
    ONE,
    ZERO,
    apply,
    minus,
)
from matrixlog.program.lower import arrays, library
from matrixlog.program.lower.context import Context
from matrixlog.program.lower.values import (
    NONE,
    Cells,
    Frames,
    Refusal,
    Value,
)
from matrixlog.program.nodes import (
    Allocate,
    Array,
    HostCall,
    Store,
)


def new(ctx: Context, lesson: Hashable, first: Sequence[Value]) -> Frames:
    of, ndim = ctx.lessons["frames", lesson]
    holder = Array("frames", of, ndim + 1, "temporary", is_list=True, holds="object")
    made = Frames(holder, lesson, ctx.block, bool(first) or ("irregular", lesson) in ctx.lessons)
    if made.is_on_host:
        ctx.emit(HostCall(holder, "[]", (), ctx.at))
    for item in first:
        append(ctx, made, item)
    return made


def append(ctx: Context, target: Frames, item: Value) -> Value:
    cells, holder = arrays.as_cells(ctx, item), target.holder
    if not library.is_array(item) or (cells.type, len(cells.shape) + 1) != (
        holder.type,
        holder.ndim,
    ):
        raise Refusal("appends items of different forms to one list")
    # The list holds the array itself, and would see a later change to it.
    kept = arrays.standing_for_view(ctx, cells, arrays.formula(cells))
    if kept.views:
        ctx.reshaped.append((*kept.views, holder))
    if target.is_on_host:
        values = holder, arrays.in_memory(ctx, cells)
        ctx.emit(HostCall(None, "{0}.append({1}.copy())", values, ctx.at))
        return NONE
    loop, shape = (
        ctx.open_loops[-1] if ctx.open_loops else None,
        list(map(ctx.as_fixed, cells.shape)),
    )
    earlier = ctx.tables.get(target.lesson)
    if (
        loop is None
        or loop.body is not ctx.block
        or loop.around is not target.home
        or loop.span.step != ONE
        or not all(map(ctx.is_stable, (loop.span.start, loop.span.stop)))
        or None in shape
        or any(isinstance(each, Allocate) and each.array is earlier for each in target.home)
        or _may_leave_a_loop(ctx)
    ):
        ctx.learn(("irregular", target.lesson))
    count = apply("max", minus(loop.span.stop, loop.span.start), ZERO)
    table = ctx.tables[target.lesson] = Array(holder.name, holder.type, holder.ndim, "temporary")
    lengths = (count, *(each for each in shape if each is not None))
    loop.around.append(Allocate(table, lengths, None, ctx.at))
    ctx.note_shape(table, lengths)
    with arrays.over(ctx, cells.shape) as position:
        ctx.emit(
            Store(
                table, (minus(loop.index, loop.span.start), *position), cells.cell(position), ctx.at
            )
        )
    return NONE


def _may_leave_a_loop(ctx: Context) -> bool:
    """Whether a loop of the function being lowered may skip the rest of an iteration."""
    every = (n for n in ast.walk(ctx.scope.definition.node) if isinstance(n, ast.For))
    around = [n for n in every if n.lineno <= ctx.at.line <= (n.end_lineno or 0)]
    return not around or any(isinstance(n, ast.Break | ast.Continue) for n in ast.walk(around[-1]))


def _table(ctx: Context, source: Frames) -> Array:
    """The array that a loop has filled by now."""
    table = ctx.tables.get(source.lesson)
    is_made = any(isinstance(each, Allocate) and each.array is table for each in source.home)
    if table is None or not is_made or ctx.block is not source.home:
        ctx.learn(("irregular", source.lesson))
    return table


def whole(ctx: Context, source: Frames) -> Array:
    """The list itself, for the host to return."""
    if not source.is_on_host:
        ctx.emit(HostCall(source.holder, "list({0})", (_table(ctx, source),), ctx.at))
    return source.holder


def as_array(ctx: Context, source: Frames) -> Cells:
    if not source.is_on_host:
        cells: Cells = arrays.formula(arrays.as_cells(ctx, ctx.whole(_table(ctx, source))))
    else:
        joined = Array("values", source.holder.type, source.holder.ndim, "temporary")
        ctx.emit(HostCall(joined, "np.array({0})", (source.holder,), ctx.at))
        cells = ctx.whole(joined)
    ctx.assume(apply("gt", cells.shape[0], ZERO), "np.array gets no empty list")
    return cells
