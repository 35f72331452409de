"""Calls: of helpers, which stay functions or are inlined, and of everything else."""

import ast
import inspect
import types
from functools import partial

import numpy as np

from matrixlog.program.lower import (
    arrays,
    comprehensions,
    expressions,
    frames,
    generators,
    given,
    helpers,
    host_calls,
    library,
    lists,
    members,
)
from matrixlog.program.lower.context import Context
from matrixlog.program.lower.values import (
    NONE,
    SCALARS,
    Closure,
    Frames,
    Growing,
    Hosted,
    Items,
    Method,
    Object,
    Refusal,
    Static,
    Value,
    describe_value,
)
from matrixlog.program.nodes import (
    Array,
    Expr,
    HostCall,
)
from matrixlog.program.subject import plain_function


def is_plain_value(value: object) -> bool:
    return type(value) is str or isinstance(value, np.dtype | type)


def call(ctx: Context, node: ast.Call) -> Value:
    if any(each.arg is None for each in node.keywords):
        raise Refusal("spreads a dict with **")
    callee = expressions.value_of(ctx, node.func)
    target = callee.value if isinstance(callee, Static) else None
    if target is print:
        return _print(ctx, node)
    is_fold = (
        any(target is f for f in comprehensions.FOLDS) and len(node.args) == 1 and not node.keywords
    )
    if is_fold and (folded := generators.folded(ctx, target, node.args[0])) is not None:
        return folded
    if target is next and not node.keywords:
        return generators.first_of(ctx, node)

    def arguments() -> Items:
        return Items(
            tuple(
                expressions.values_of(
                    ctx, node.args + [k.value for k in node.keywords], expressions.operand_of
                )
            )
        )

    receiver = callee.receiver if isinstance(callee, Method) else NONE
    _, found = expressions.in_order(ctx, [lambda: receiver, arguments])
    assert isinstance(found, Items)
    split = len(found.items) - len(node.keywords)
    args = list(found.items[:split])
    named = {str(k.arg): v for k, v in zip(node.keywords, found.items[split:], strict=True)}

    if isinstance(callee, Method) and isinstance(receiver, Object):
        member = inspect.getattr_static(receiver.record.kind, callee.name)
        return helpers.call_helper(ctx, node, member, [receiver, *args], named)
    if isinstance(callee, Method) and isinstance(receiver, Growing | Frames):
        if callee.name != "append" or len(args) != 1:
            raise Refusal(f"calls the method {callee.name} of a list")
        if isinstance(receiver, Frames):
            return frames.append(ctx, receiver, args[0])
        return lists.append(ctx, receiver, args[0])
    if isinstance(callee, Hosted) or isinstance(receiver, Hosted):
        return host_calls.call(ctx, callee, ast.unparse(node.func), args, named, node)
    if isinstance(callee, Method):
        return members.method(ctx, receiver, callee.name, args, named)
    if isinstance(callee, Closure):
        return helpers.call_closure(ctx, node, callee, args, named)
    if not isinstance(callee, Static):
        raise Refusal(f"calls {describe_value(callee)}")
    if isinstance(target, type) and target.__name__ == "prange" and "numba" in target.__module__:
        target = range
    function = plain_function(target)
    name = ast.unparse(node.func)
    own = partial(library.call, ctx, target, name, args, named)
    if function is not None and not is_library(function):
        own = partial(helpers.call_helper, ctx, node, function, args, named)
    return host_calls.unless_lowered(ctx, own, callee, name, args, named, node)


def is_library(function: object) -> bool:
    module = str(getattr(function, "__module__", type(function).__module__))
    return module.partition(".")[0] in (*given.LIBRARIES, "scipy", "random", "time", "matrixlog")


def read_property(ctx: Context, node: ast.Attribute, method: Method) -> Value:
    assert isinstance(method.receiver, Object)
    member = inspect.getattr_static(method.receiver.record.kind, method.name)
    if not isinstance(member, property):
        return method
    if not isinstance(member.fget, types.FunctionType):
        raise Refusal(f"reads the property {method.name}, which is not written in Python")
    return helpers.call_helper(ctx, node, member.fget, [method.receiver], {})


def _print(ctx: Context, node: ast.Call) -> Value:
    values: list[Expr | Array] = []

    def slot(each: ast.expr) -> str:
        value = expressions.value_of(ctx, each)
        if isinstance(value, (*SCALARS, Growing)):
            values.append(lists.whole(ctx, value) if isinstance(value, Growing) else value)
        else:
            values.append(arrays.in_memory(ctx, arrays.as_cells(ctx, value)))
        return f"{{{len(values) - 1}}}"

    def spelled(each: ast.expr) -> str:
        if isinstance(each, ast.Constant):
            return repr(each.value).replace("{", "{{").replace("}", "}}")
        if isinstance(each, ast.JoinedStr):
            return " + ".join(map(spelled, each.values)) or "''"
        if isinstance(each, ast.FormattedValue) and each.conversion == -1:
            how = f", {spelled(each.format_spec)}" if each.format_spec else ""
            return f"format({slot(each.value)}{how})"
        return slot(each)

    texts = expressions.in_order(ctx, [partial(spelled, each) for each in node.args])
    texts += [f"{each.arg}={spelled(each.value)}" for each in node.keywords]
    ctx.emit(HostCall(None, f"print({', '.join(texts)})", tuple(values), ctx.at))
    return NONE
