"""Names that are None, or have no value yet, on some paths: `best = None` before a loop.

Such a name is its variable and a flag. Behind a test such as `best is not None` the flag is known,
and the name is a plain number.
"""

import ast
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from matrixlog.program.build import (
    FALSE,
    all_of,
    const,
    negated,
    truth,
)
from matrixlog.program.lower import (
    names,
)
from matrixlog.program.lower.context import Context, Scope
from matrixlog.program.lower.options import (
    is_none,
)
from matrixlog.program.lower.values import (
    NONE,
    SCALARS,
    Items,
    Maybe,
    Refusal,
    Unknown,
    Value,
    View,
    scalar,
)
from matrixlog.program.nodes import (
    Array,
    Expr,
    HostCall,
    Var,
)
from matrixlog.program.scalars import BOOL


def _blank(value: Value) -> Value | None:
    """Zeros in the form of a number or a tuple of numbers, which stand in while it is None."""
    if isinstance(value, SCALARS):
        return const(type(value.type.sample)(0))
    if isinstance(value, Items) and value.kind is tuple:
        items = [blank for each in value.items if (blank := _blank(each)) is not None]
        return replace(value, items=tuple(items)) if len(items) == len(value.items) else None
    return None


def lesson_for(scope: Scope, name: str, value: Value, *, is_unbound: bool = False) -> Hashable:
    """What to learn so that a name which holds None or `value` can be read."""
    blank = _blank(value)
    is_named = name.isidentifier()  # And not an item of a tuple, or a helper's result.
    return (
        None if blank is None or not is_named else ("optional", scope.key, name, blank, is_unbound)
    )


def _learned(ctx: Context) -> dict[str, tuple[Value, bool]]:
    """For each such name of this scope, its zeros and whether it begins unbound."""
    found = (key for key in ctx.lessons if isinstance(key, tuple) and key[0] == "optional")
    return {
        name: (blank, is_unbound)
        for _, key, name, blank, is_unbound in found
        if key == ctx.scope.key
    }


def is_one(ctx: Context, name: str) -> bool:
    return name in _learned(ctx)


def flag_for(ctx: Context, scope: Scope, name: str) -> Var:
    slot = scope.key, f"{name} is set", "bool"
    if slot not in ctx.frame.slots:
        ctx.frame.slots[slot] = ctx.fresh(slot[1])
    return Var(ctx.frame.slots[slot], BOOL)


def begin(ctx: Context) -> None:
    """Clears the flags of the names that a function may read before it has assigned them."""
    scope = ctx.scope
    names.bind(ctx, [(name, NONE) for name, (_, is_unbound) in _learned(ctx).items() if is_unbound])
    for name in scope.sites:
        if ("outlives", scope.key, name) in ctx.lessons:
            scope.outliving.add(name)
            ctx.assign(flag_for(ctx, scope, name), FALSE, only_site=False)


def flag_if_needed(ctx: Context, scope: Scope, name: str, value: Var) -> None:
    """For a read, in a loop, of a variable that may be unset and that the loop does not assign.

    A launch needs a value for it even if no invocation gets as far as the read.
    """
    lesson = lesson_for(scope, name, value, is_unbound=True)
    is_for_draft = ctx.subject.example is not None and not scope.key
    if is_for_draft and lesson and name not in scope.loops[-1].sites and not is_one(ctx, name):
        ctx.learn(lesson)


def is_from_the_host(ctx: Context, array: Array) -> bool:
    return any(isinstance(each, HostCall) and each.target is array for each in ctx.emitted)


def require_made(ctx: Context, scope: Scope, name: str, view: View) -> None:
    """For a read of an array that a loop or a branch made, which may not have run."""
    array = view.array
    has_one_shape = all(ctx.as_fixed(length) is not None for length in view.shape)
    is_copy = any(copy is array for _, _, copy in ctx.reshaped)
    # In a loop it might be an earlier iteration's, and a new array is taken to be its iteration's.
    if ctx.frame.depth or is_copy or not (has_one_shape or is_from_the_host(ctx, array)):
        advice = "Give it a value before the loop or the `if`."
        raise Refusal(f"uses {name}, which is given a value on only some paths", advice)
    message = f"{name} is read before it has a value"
    ctx.require(flag_for(ctx, scope, name), "UnboundLocalError", message)


def held(ctx: Context, name: str, value: Value, hold: Callable[[Value], Value]) -> Value:
    """What `name` holds once `value` is assigned. `hold` assigns its variables."""
    learned = _learned(ctx)
    if name not in learned:
        lesson = lesson_for(ctx.scope, name, value, is_unbound=True)
        if (ctx.scope.key, name) in ctx.unbound and ctx.scope.loops and lesson:
            ctx.learn(lesson)
        return hold(value)
    blank, is_unbound = learned[name]
    if not is_none(value) and _blank(value) is None:
        return hold(value)
    if is_none(value) and is_unbound and name in ctx.scope.names.values:
        raise Refusal(f"sets {name} to None, which is also read before it has a value")
    inner, flag = (
        hold(blank if is_none(value) else value),
        flag_for(ctx, ctx.scope, name),
    )
    ctx.assign(flag, const(not is_none(value)), only_site=False)
    return Maybe(inner, flag, not is_none(value), is_unbound)


def read(ctx: Context, name: str, value: Maybe) -> Value:
    if value.is_unbound and not value.is_set:
        ctx.require(value.flag, "UnboundLocalError", f"{name} is read before it has a value")
    elif value.is_set is None:
        ctx.assume(value.flag, f"{name} is not None on line {ctx.at.line}")
    elif not value.is_set:
        return NONE
    return value.value


def _undecided(ctx: Context, node: ast.expr) -> Maybe | None:
    value = ctx.scope.names.values.get(node.id) if isinstance(node, ast.Name) else None
    if isinstance(value, Unknown) and value.lesson is not None:
        ctx.learn(value.lesson)
    return (
        value
        if isinstance(value, Maybe) and value.is_set is None and not value.is_unbound
        else None
    )


def test(ctx: Context, node: ast.expr) -> Expr | None:
    """`name is None` or its opposite, or the name as a condition, if the flag decides that."""
    match node:
        case ast.Compare(name, [ast.Is() | ast.IsNot() as operator], [ast.Constant(None)]):
            value = _undecided(ctx, name)
            if value is not None:
                return negated(value.flag) if isinstance(operator, ast.Is) else value.flag
        case ast.Name() if value := _undecided(ctx, node):
            is_number = isinstance(value.value, SCALARS)
            return all_of(value.flag, truth(scalar(value.value))) if is_number else value.flag
    return None


def narrow(ctx: Context, node: ast.expr, *, holds: bool) -> None:
    """Notes what a condition that holds, or does not, says about such names."""
    values = ctx.scope.names.values
    match node:
        case ast.UnaryOp(ast.Not(), operand):
            narrow(ctx, operand, holds=not holds)
        case ast.BoolOp(operator, operands) if isinstance(operator, ast.And) == holds:
            for each in operands:
                narrow(ctx, each, holds=holds)
        case ast.Compare(ast.Name(name), [ast.Is() | ast.IsNot() as op], [ast.Constant(None)]):
            if isinstance(value := values.get(name), Maybe) and not value.is_unbound:
                values[name] = replace(value, is_set=isinstance(op, ast.IsNot) == holds)
        case ast.Name(name) if holds and isinstance(value := values.get(name), Maybe):
            values[name] = replace(value, is_set=True)


@contextmanager
def given_that(ctx: Context, conditions: Sequence[ast.expr], *, hold: bool) -> Iterator[None]:
    """For a part of an expression that is evaluated only if all the conditions hold, or none."""
    scope = ctx.scope
    before, scope.names = scope.names, scope.names.copy()
    for each in conditions:
        narrow(ctx, each, holds=hold)
    yield
    scope.names = before


def split(ctx: Context, node: ast.stmt) -> ast.If | None:
    """A statement that passes such a name on, as one branch for None and one for its value."""
    source = node.value if isinstance(node, ast.Return | ast.Assign) else None
    waiting = [source] if source else []
    while waiting:
        part = waiting.pop()
        if _undecided(ctx, part):
            is_none_here = ast.Compare(part, [ast.Is()], [ast.Constant(None)])
            return ast.fix_missing_locations(
                ast.copy_location(ast.If(is_none_here, [node], [node]), node)
            )
        waiting += part.elts if isinstance(part, ast.Tuple | ast.List) else []
        waiting += part.values if isinstance(part, ast.Dict) else []
    return None
