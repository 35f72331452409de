"""Names that keep an array's formula, and give it no memory.

In `for i in ...: d = x - x[i]`, storing `d` would take a row for every invocation. So the name
keeps the formula, as one for `a[mask]` does. If it turns out to be written to, or to be read after
its operands have changed, lowering starts again and stores it.
"""

from dataclasses import replace

from matrixlog.program.lower import arrays, selections, writes
from matrixlog.program.lower.context import Context
from matrixlog.program.lower.positions import probe
from matrixlog.program.lower.values import Lazy, Selected, Value
from matrixlog.program.nodes import Bind, Load, Opaque, Store
from matrixlog.program.walk import assigned, parts, variables

_MAX_FORMULA = 60
"""Parts in the formula of a cell. It is worked out again wherever the name is read."""


def held(ctx: Context, name: str, value: Lazy | Selected, *, only_site: bool) -> Value:
    """What a name holds once this is assigned to it."""
    lesson, now = ("store", ctx.scope.key, name), (len(ctx.emitted), ctx.frame.depth)
    may_wait = only_site and lesson not in ctx.lessons
    if isinstance(value, Selected):
        return (
            replace(value, lesson=lesson, named_at=now)
            if may_wait
            else selections.gathered(ctx, value)
        )
    if may_wait and _is_worth_keeping(ctx, value):
        return replace(value, lesson=lesson, named_at=now)
    return arrays.stored(ctx, value)


def _is_worth_keeping(ctx: Context, value: Lazy) -> bool:
    """Whether a draft would make it anew for each iteration, and not in registers.

    A proof gives every statement its verdict, and so keeps none.
    """
    if not (ctx.subject.example and ctx.open_loops) or value.views:
        return False
    cell = value.cell(probe(value.shape))
    return (
        bool(variables(cell, *value.shape) & ctx.frame.varying)
        and any(ctx.constant(length) is None for length in value.shape)
        and len(list(parts(cell))) <= _MAX_FORMULA
        and not arrays.may_raise(ctx, cell)
    )


def note_read(ctx: Context, value: Lazy | Selected) -> None:
    """Starts again, storing it where it was named, if the formula may have changed since then."""
    start, depth = value.named_at
    since = ctx.emitted[start:]
    exprs = [
        expr
        for each in ((value,) if isinstance(value, Lazy) else (value.cells, value.mask))
        for expr in (each.cell(probe(each.shape)), *each.shape)
    ]
    read = {part.array for expr in exprs for part in parts(expr) if isinstance(part, Load)}
    if (
        ctx.frame.depth != depth  # The rest of an inner loop runs before this read, too.
        or assigned(since) & variables(*exprs)
        or any(isinstance(each, Bind | Opaque) for each in since)
        or any(
            isinstance(each, Store) and writes.may_be_one(ctx, each.array, array)
            for each in since
            for array in read
        )
    ):
        ctx.learn(value.lesson)
    ctx.formulas_read.append(value.lesson)
