"""A statement that is not understood, and everything that must be forgotten after it."""

import ast
import types
from collections.abc import Iterator

from matrixlog.program.lower import calls, given
from matrixlog.program.lower.context import Context, count_sites
from matrixlog.program.lower.values import (
    Closure,
    Frames,
    Growing,
    Items,
    Maybe,
    Method,
    Object,
    Refusal,
    Static,
    Unknown,
    Value,
    View,
)
from matrixlog.program.nodes import Array, Expr, Opaque, Var
from matrixlog.program.scalars import is_number
from matrixlog.program.subject import plain_function

_DEFERRED = (ast.Lambda, ast.GeneratorExp, ast.FunctionDef, ast.ClassDef)
"""These can read the function's variables long after the statement that made them."""


def emit(ctx: Context, node: ast.stmt, refusal: Refusal) -> None:
    scope, nodes = ctx.scope, list(ast.walk(node))
    held = scope.names.values
    mentioned = {each.id for each in nodes if isinstance(each, ast.Name)}
    local = [part for name in sorted(mentioned & held.keys()) for part in _parts(held[name])]
    outer = [scope.namespace.get(name) for name in mentioned - scope.sites.keys()]
    outer += [
        None if name not in scope.function.__code__.co_freevars else scope for name in mentioned
    ]

    ctx.has_closures |= any(isinstance(each, _DEFERRED) for each in nodes)
    ctx.has_closures |= any(isinstance(each, Closure) for each in local)
    if ctx.has_closures:
        local = [part for value in held.values() for part in _parts(value)]
    outer += [each.value for each in local if isinstance(each, Static)]
    ctx.is_recursive |= any(plain_function(each) is scope.function for each in outer)
    runs_user_code = not all(map(_is_harmless, outer)) or any(
        isinstance(each, Object | Closure) for each in local
    )
    sets_attribute = any(
        isinstance(each, ast.Attribute)
        and (each.attr == "resize" or not isinstance(each.ctx, ast.Load))
        for each in nodes
    )
    has_call = any(isinstance(each, ast.Call) for each in nodes)
    ctx.hides_calls |= has_call and (runs_user_code or ctx.objects_changed)
    ctx.objects_changed |= runs_user_code or sets_attribute

    values: list[Expr | Array] = [each for each in local if isinstance(each, Var)]
    values += [each.array for each in local if isinstance(each, View)]
    values += [array for each in local if isinstance(each, Growing) for array in each.columns]
    reason, advice, last = refusal.reason, refusal.advice, node.end_lineno or node.lineno
    ctx.emit(Opaque(tuple(values), reason, advice, refusal.at, last, ctx.at))

    lost = Unknown(f"set on line {refusal.at.line}, which {refusal.reason}", cause=refusal)
    changes_lists = ctx.objects_changed or any(map(_is_container, local))
    for name, value in held.items():
        if any(
            (changes_lists and _is_container(part))
            or (sets_attribute and isinstance(part, View) and _may_reshape(nodes))
            for part in _parts(value)
        ):
            held[name] = Unknown(f"perhaps changed by line {node.lineno}", cause=refusal)
    held |= dict.fromkeys(count_sites(node), lost)
    held |= {ctx.break_flags[each]: lost for each in ctx.break_flags if each in nodes}
    if scope.loops and any(isinstance(each, ast.Break | ast.Continue) for each in nodes):
        scope.loops[-1].breaks.append(scope.names.copy())
        scope.loops[-1].continues.append(scope.names.copy())


def _parts(value: Value) -> Iterator[Value]:
    yield value
    if isinstance(value, Items):
        for item in value.items:
            yield from _parts(item)
    elif isinstance(value, Maybe):
        yield from (value.flag, *_parts(value.value))
    elif isinstance(value, View):
        yield from (each for each in value.offsets if isinstance(each, Var))
    elif isinstance(value, Growing):
        yield from (*value.last, *filter(None, [value.count]))
    elif isinstance(value, Method):
        yield from _parts(value.receiver)


def _is_container(value: Value) -> bool:
    """Whether Python code could change its length or its items' identity."""
    if isinstance(value, Items):
        return value.kind is not tuple
    is_list = isinstance(value, View | Growing) and value.array.is_list
    return is_list or isinstance(value, Frames)


def _may_reshape(nodes: list[ast.AST]) -> bool:
    names = ("resize", "shape", "dtype", "strides")
    return any(
        isinstance(each, ast.Attribute)
        and each.attr in names
        and (each.attr == "resize" or not isinstance(each.ctx, ast.Load))
        for each in nodes
    )


def _is_harmless(value: object) -> bool:
    """Whether using this object of a module can neither run the user's code nor change its data."""
    if value is None or is_number(value) or type(value) is str:
        return True
    if isinstance(value, types.ModuleType):
        return value.__name__.partition(".")[0] in (*given.LIBRARIES, "scipy", "random", "time")
    return callable(value) and calls.is_library(value)
