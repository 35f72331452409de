"""Lists that a function builds with `append`.

A list of tuples is one list for each item. Its length and its last item are kept in variables, if
they are read, so that a loop which reads them carries plain numbers from one iteration to the next.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace

from matrixlog.program.build import ONE, ZERO, apply, const, plus
from matrixlog.program.lower import arrays, indexing, library
from matrixlog.program.lower.context import Context
from matrixlog.program.lower.options import DOUBLE, common_type, is_none, listed, type_or
from matrixlog.program.lower.values import (
    NONE,
    Growing,
    Items,
    Refusal,
    Value,
    View,
    integer,
    scalar,
)
from matrixlog.program.nodes import (
    ASSUMED,
    Append,
    Array,
    Block,
    Dim,
    Expr,
    For,
    HostCall,
    If,
    Load,
    Require,
    Return,
    Stmt,
    Store,
    Var,
    While,
)
from matrixlog.program.scalars import FLOAT, INT
from matrixlog.program.walk import expressions, operands, statements


def new(ctx: Context, lesson: Hashable, first: Sequence[Value] = ()) -> Growing:
    """A list with these items. `lesson` is the same for it in every attempt at lowering."""
    kind, width = ctx.lessons.get(("rows", lesson), (None, 1))
    columns = []
    for column in range(width):
        own = "items", lesson, column
        columns.append(array := ctx.allocate((ZERO,), ctx.lessons.get(own, FLOAT), None).array)
        array.is_list, ctx.lists[array] = True, own
        ctx.frame.known.pop(Dim(array, 0), None)
    count = Var(ctx.fresh("length"), INT) if ("counted", lesson) in ctx.lessons else None
    # Until an `append` shows the items' type, the last is an `int`, which gives way to any other.
    types = [ctx.lessons.get(ctx.lists[each], INT) for each in columns]
    last = [Var(ctx.fresh("last"), of) for of in types if ("last", lesson) in ctx.lessons]
    if count:
        ctx.assign(count, ZERO, only_site=False)
    for each in last if not first else ():
        ctx.assign(each, const(each.type.sample * 0), only_site=False)
    made = Growing(tuple(columns), lesson, kind, count, tuple(last), bool(first), ctx.frame.depth)
    for item in first:
        append(ctx, made, item)
    return made


def append(ctx: Context, target: Growing, item: Value) -> Value:
    if target.array in ctx.looped_over and ctx.frame.depth > target.depth:
        raise Refusal("appends, in a loop, to a list that a loop runs over")
    if library.is_array(item) and ctx.lists[target.array] not in ctx.lessons:
        cells = arrays.as_cells(ctx, item)
        ctx.learn(("frames", target.lesson), (cells.type, len(cells.shape)))
    is_row = isinstance(item, Items) and item.kind is not dict and not item.keys and item.items
    numbers = list(map(scalar, listed(item) if is_row else (item,)))
    form = item.kind if isinstance(item, Items) else None, len(numbers)
    if form != (target.kind, len(target.columns)):
        if ("rows", target.lesson) in ctx.lessons or ctx.lists[target.array] in ctx.lessons:
            raise Refusal("appends items of different forms to one list")
        ctx.learn(("rows", target.lesson), form)
    for array, number in zip(target.columns, numbers, strict=True):
        known = ctx.lessons.get(ctx.lists[array])
        if known is None or not number.type.kinds <= known.kinds:
            ctx.learn(ctx.lists[array], number.type | (known or number.type))
    if target.last:  # Each of the new items may read any of the last.
        numbers = [ctx.temporary(each, "item") for each in numbers] if is_row else numbers
        for variable, number in zip(target.last, numbers, strict=True):
            ctx.assign(variable, number, only_site=False)
        numbers = list(target.last)
    for array, number in zip(target.columns, numbers, strict=True):
        ctx.emit(Append(array, number, ctx.at))
    if target.count:
        ctx.assign(target.count, plus(target.count, ONE), only_site=False)
    return NONE


def length(ctx: Context, source: Growing) -> Expr:
    if source.count is None:
        ctx.learn(("counted", source.lesson))
    return ctx.temporary(source.count, "count")


def item(ctx: Context, source: Growing, key: Value) -> Value:
    """`source[key]`."""
    found: list[Value]
    if ctx.constant(integer(key)) == -1:
        if not source.last:
            ctx.learn(("last", source.lesson))
        if not source.began_full:
            ctx.require(apply("gt", length(ctx, source), ZERO), "IndexError", "the list is empty")
        found = [ctx.temporary(each, "previous") for each in source.last]
    else:
        found = [indexing.index(ctx, each, [key]) for each in contents(ctx, source)]
    return Items(tuple(found), source.kind) if source.kind else found[0]


def contents(ctx: Context, source: Growing) -> list[View]:
    """Each column as it is now, in a list that does not grow."""
    if ctx.lists[source.array] not in ctx.lessons:
        raise Refusal("reads the items of a list before anything is appended to it")
    if ctx.frame.depth > source.depth:
        advice = "Inside a loop, only `len` and the item `[-1]` are understood. Use an array."
        raise Refusal("reads the items of a list inside a loop", advice)
    found = []
    for array in source.columns:
        copy = Array(array.name, array.type, 1, "temporary", is_list=True)
        ctx.emit(
            HostCall(copy, f"np.array({{0}}, dtype=np.{array.type.dtype.name})", (array,), ctx.at)
        )
        found.append(ctx.whole(copy))
    return found


def _zipped(source: Growing) -> str:
    rows = f"zip({', '.join(f'{{{k}}}' for k in range(len(source.columns)))}, strict=True)"
    return f"list({rows})" if source.kind is tuple else f"[list(row) for row in {rows}]"


def whole(ctx: Context, source: Growing) -> Array:
    """The list itself, for the host to return, print or pass on."""
    if source.kind is None:
        return source.array
    rows = Array("rows", FLOAT, 1, "temporary", is_list=True, holds="object")
    ctx.emit(HostCall(rows, _zipped(source), source.columns, ctx.at))
    return rows


def as_array(ctx: Context, source: Growing, dtype: Value = NONE) -> View:
    """`np.array(source, dtype)`. An empty list makes a vector, by default of doubles."""
    of = type_or(dtype, common_type(*(each.type for each in source.columns)))
    items = "{0}" if source.kind is None else _zipped(source)
    template = f"np.array({items}{f', dtype=np.{of.dtype.name}' * (not is_none(dtype))})"
    target = Array("values", of, 1 + bool(source.kind), "temporary")
    ctx.emit(HostCall(target, template, source.columns, ctx.at))
    is_at_risk = source.kind is not None or (is_none(dtype) and of != DOUBLE)
    if is_at_risk and not source.began_full:
        guard = Require(
            apply("gt", Dim(target, 0), ZERO), ASSUMED, "np.array gets no empty list", ctx.at
        )
        ctx.unless_only_returned.append((target, guard))
    return ctx.whole(target)


def guarded(ctx: Context, block: Block) -> Block:
    """The block, with a guard after each array from a list whose cells or shape are then used."""
    every = list(statements(block, helpers=True))
    used = {p.array for s in every for p in expressions(s) if isinstance(p, Load | Dim)}
    used |= {s.array for s in every if isinstance(s, Store)}
    used |= {
        a for s in every if not isinstance(s, Return) for a in operands(s) if isinstance(a, Array)
    }
    guards = {array: guard for array, guard in ctx.unless_only_returned if array in used}

    def within(inner: Block) -> Block:
        found: list[Stmt] = []
        for stmt in inner:
            if isinstance(stmt, If):
                stmt = replace(stmt, then=within(stmt.then), otherwise=within(stmt.otherwise))
            elif isinstance(stmt, For | While):
                stmt = replace(stmt, body=within(stmt.body))
            found.append(stmt)
            if isinstance(stmt, HostCall) and stmt.target and stmt.target in guards:
                found.append(guards[stmt.target])
        return tuple(found)

    return within(block) if guards else block
