"""Calls: of helpers, which stay functions or are inlined, and of everything else."""

import ast
import inspect
import types
from collections import Counter
from functools import partial

import numpy as np

from matrixlog.program.lower import arrays, expressions, given, library, loops, names, statements
from matrixlog.program.lower.context import Context, Frame, Scope, count_sites
from matrixlog.program.lower.values import (
    NONE,
    SCALARS,
    Closure,
    Growing,
    Items,
    Method,
    Object,
    Refusal,
    Static,
    Value,
    View,
    describe_value,
    scalar,
)
from matrixlog.program.nodes import (
    Append,
    Array,
    Bind,
    Call,
    Const,
    Dim,
    Expr,
    Function,
    HostCall,
    Place,
    Var,
)
from matrixlog.program.scalars import Type
from matrixlog.program.source import Definition, FunctionNode, NoSource, find_definition
from matrixlog.program.subject import plain_function
from matrixlog.program.walk import arrays_made, arrays_written, variables
from matrixlog.program.walk import statements as every_statement

_RESULT_NAME = "result "
"""What an inlined helper's returns assign to. The space keeps it apart from the user's names."""


def is_plain_value(value: object) -> bool:
    return type(value) is str or isinstance(value, np.dtype | type)


def call(ctx: Context, node: ast.Call) -> Value:
    if any(each.arg is None for each in node.keywords):
        raise Refusal("spreads a dict with **")
    callee = expressions.value_of(ctx, node.func)
    target = callee.value if isinstance(callee, Static) else None
    if target is print:
        return _print(ctx, node)
    is_fold = any(target is f for f in loops.FOLDS) and len(node.args) == 1 and not node.keywords
    if is_fold and (folded := loops.folded(ctx, target, node.args[0])) is not None:
        return folded

    def arguments() -> Items:
        return Items(
            tuple(expressions.values_of(ctx, node.args + [k.value for k in node.keywords]))
        )

    receiver = callee.receiver if isinstance(callee, Method) else NONE
    _, found = expressions.in_order(ctx, [lambda: receiver, arguments])
    assert isinstance(found, Items)
    split = len(found.items) - len(node.keywords)
    args = list(found.items[:split])
    named = {str(k.arg): v for k, v in zip(node.keywords, found.items[split:], strict=True)}

    if isinstance(callee, Method) and isinstance(receiver, Object):
        member = inspect.getattr_static(receiver.record.kind, callee.name)
        return _helper(ctx, node, member, [receiver, *args], named)
    if isinstance(callee, Method) and isinstance(receiver, Growing):
        if callee.name != "append" or len(args) != 1:
            raise Refusal(f"calls the method {callee.name} of a list")
        return append(ctx, receiver.array, scalar(args[0]))
    if isinstance(callee, Method):
        return library.method(ctx, receiver, callee.name, args, named)
    if isinstance(callee, Closure):
        return _closure(ctx, node, callee, args, named)
    if not isinstance(callee, Static):
        raise Refusal(f"calls {describe_value(callee)}")
    if isinstance(target, type) and target.__name__ == "prange" and "numba" in target.__module__:
        target = range
    function = plain_function(target)
    if function is not None and not is_library(function):
        return _helper(ctx, node, function, args, named)
    return library.call(ctx, target, ast.unparse(node.func), args, named)


def is_library(function: object) -> bool:
    module = str(getattr(function, "__module__", type(function).__module__))
    return module.partition(".")[0] in (*given.LIBRARIES, "scipy", "random", "time", "matrixlog")


def append(ctx: Context, array: Array, value: Expr) -> Value:
    lesson = ctx.lists[array]
    known = ctx.lessons.get(lesson)
    if known is None or not value.type.kinds <= known.kinds:
        ctx.learn(lesson, value.type | (known or value.type))
    ctx.emit(Append(array, value, ctx.at))
    return NONE


def read_property(ctx: Context, node: ast.Attribute, method: Method) -> Value:
    assert isinstance(method.receiver, Object)
    member = inspect.getattr_static(method.receiver.record.kind, method.name)
    if not isinstance(member, property):
        return method
    if not isinstance(member.fget, types.FunctionType):
        raise Refusal(f"reads the property {method.name}, which is not written in Python")
    return _helper(ctx, node, member.fget, [method.receiver], {})


def _print(ctx: Context, node: ast.Call) -> Value:
    values: list[Expr | Array] = []

    def slot(each: ast.expr) -> str:
        value = expressions.value_of(ctx, each)
        is_number = isinstance(value, SCALARS)
        values.append(
            scalar(value) if is_number else arrays.in_memory(ctx, arrays.as_cells(ctx, value))
        )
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


def definition_of(ctx: Context | None, function: types.FunctionType) -> Definition:
    """The function's syntax tree, if it is of a kind that can be lowered at all."""
    try:
        definition = find_definition(function)
    except NoSource:
        raise Refusal(f"needs the source of {function.__name__}, which is not available") from None
    path = definition.source.path
    for node in ast.walk(definition.node):
        is_reflective = isinstance(node, ast.Name) and node.id in _REFLECTIVE
        if is_reflective or isinstance(node, ast.Nonlocal | ast.Global | ast.Yield | ast.YieldFrom):
            assert isinstance(node, ast.expr | ast.stmt)
            word = ast.unparse(node).strip("(").split()[0].strip(")")
            raise Refusal(f"uses `{word}`, which is not understood", at=Place(path, node.lineno))
    if ctx is not None:
        ctx.sources.setdefault(path, definition.source.text.split("\n"))
    return definition


_REFLECTIVE = ("locals", "globals", "vars", "eval", "exec")


def parameters(node: FunctionNode) -> list[str]:
    spec = node.args
    if spec.vararg or spec.kwarg:
        raise Refusal("has a function with *args or **kwargs", "Name its parameters.")
    return [each.arg for each in (*spec.posonlyargs, *spec.args, *spec.kwonlyargs)]


def body_of(node: FunctionNode) -> list[ast.stmt]:
    if isinstance(node, ast.Lambda):
        return [ast.copy_location(ast.Return(node.body), node.body)]
    return node.body


def sites_of(node: FunctionNode) -> Counter[str]:
    return Counter(parameters(node)) + count_sites(*body_of(node))


def _helper(
    ctx: Context,
    node: ast.expr,
    function: types.FunctionType,
    args: list[Value],
    named: dict[str, Value],
) -> Value:
    definition = definition_of(ctx, function)
    try:
        bound = inspect.signature(function, follow_wrapped=False).bind(*args, **named)
    except TypeError as error:
        raise Refusal(f"calls {function.__name__} wrongly: {error}") from None
    values = dict(bound.arguments)
    for name in parameters(definition.node):
        if name not in values:
            values[name] = given.constant(ctx, bound.signature.parameters[name].default, f"{name} ")
    is_same_module = (
        ctx.subject.function and function.__globals__ is ctx.subject.function.__globals__
    )
    namespace = ctx.subject.namespace if is_same_module else function.__globals__
    key = (*ctx.scope.key, id(node))

    def scope() -> Scope:
        return Scope(key, function, definition, namespace, sites_of(definition.node))

    _refuse_recursion(ctx, function, function.__name__)
    if ("inline", key) not in ctx.lessons and _may_stay_a_function(ctx, definition.node, values):
        roll_back = ctx.checkpoint()
        try:
            if (result := _as_function(ctx, scope(), values)) is not None:
                return result
        except Refusal:
            pass
        roll_back()
    return _inlined(ctx, scope(), function, definition.node, values)


def _closure(
    ctx: Context, node: ast.Call, closure: Closure, args: list[Value], named: dict[str, Value]
) -> Value:
    outer, wanted = closure.scope, parameters(closure.node)
    values = dict(zip(wanted, args, strict=False)) | named
    if set(values) != set(wanted) or len(args) + len(named) != len(wanted):
        raise Refusal("calls a nested function without giving every argument")
    _refuse_recursion(ctx, closure.node, "a nested function")
    key, sites = (*ctx.scope.key, id(node)), sites_of(closure.node)
    scope = Scope(key, outer.function, outer.definition, outer.namespace, sites, outer)
    return _inlined(ctx, scope, closure.node, closure.node, values)


def _refuse_recursion(ctx: Context, identity: object, name: str) -> None:
    if any(identity is each for each in ctx.calling):
        ctx.is_recursive |= identity is ctx.calling[0]
        raise Refusal(f"calls {name} recursively", "Write the recursion as a loop.")


def _may_stay_a_function(ctx: Context, node: FunctionNode, values: dict[str, Value]) -> bool:
    """A helper that works through whole arrays on behalf of the host is better inlined, where its
    loops can be planned with the caller's. One that is called for each cell keeps its name."""
    if not all(
        isinstance(each, (*SCALARS, Object, Static)) or (isinstance(each, View) and each.is_whole)
        for each in values.values()
    ):
        return False
    scalars = [each for each in values.values() if isinstance(each, SCALARS)]
    takes_arrays = len(scalars) < len(values)
    returns_from_loop = any(
        isinstance(inner, ast.Return)
        for loop in ast.walk(node)
        if isinstance(loop, ast.For | ast.While)
        for inner in ast.walk(loop)
    )
    return returns_from_loop or not takes_arrays or bool(variables(*scalars) & ctx.frame.varying)


def _as_function(ctx: Context, scope: Scope, values: dict[str, Value]) -> Call | None:
    """The call of a helper that returns a number and changes nothing, if it is one."""
    caller, frame, at = ctx.scope, ctx.frame, ctx.at
    shapes: dict[Expr, Expr] = {
        key: fixed
        for key, fixed in frame.known.items()
        if isinstance(key, Dim) and not variables(fixed)
    }
    ctx.scope, ctx.frame = scope, Frame(known=shapes)
    ctx.calling.append(scope.function)
    scope.results = []
    own, args = [], []
    for name in parameters(scope.definition.node):
        value = values[name]
        if isinstance(value, SCALARS):
            args.append(value)
            own.append(value := names.variable_for(ctx, name, value.type))
            ctx.frame.varying.add(value.name)
            if scope.sites[name] == 1:
                ctx.frame.stable.add(value.name)
        scope.names.values[name] = value
    node = scope.definition.node
    with ctx.nested() as body:
        falls_off = statements.block(ctx, body_of(node))
    ctx.scope, ctx.frame, ctx.at = caller, frame, at
    ctx.calling.pop()
    results = [each for each in scope.results if isinstance(each, SCALARS)]
    has_effects = arrays_written(body) - arrays_made(body) or any(
        isinstance(stmt, Bind | HostCall) for stmt in every_statement(body)
    )
    if falls_off or has_effects or not results or len(results) < len(scope.results):
        return None
    name = node.name if isinstance(node, ast.FunctionDef) else "function"
    place = Place(scope.definition.source.path, node.lineno)
    function = Function(name, tuple(own), tuple(body), place, scope.key)
    return Call(function, tuple(args), Type(frozenset().union(*(r.type.kinds for r in results))))


def _inlined(
    ctx: Context, scope: Scope, identity: object, node: FunctionNode, values: dict[str, Value]
) -> Value:
    caller, at = ctx.scope, ctx.at
    ctx.scope = scope
    ctx.calling.append(identity)
    for name, value in values.items():
        # The caller's variables cannot change during the call, so they can stand for themselves.
        is_named = isinstance(value, Const | Var | Dim) or (
            isinstance(value, View) and value.array.origin != "temporary"
        )
        if is_named and scope.sites[name] == 1:
            scope.names.values[name] = value
        else:
            names.bind(ctx, [(name, value)])
    body = body_of(node)
    returns = [each for stmt in body for each in _returns(stmt)]
    result: Value = NONE
    if returns == body[-1:]:
        if statements.block(ctx, body[:-1]) and (last := returns[0].value) is not None:
            ctx.at = expressions.place(ctx, returns[0])
            result = expressions.value_of(ctx, last)
    else:
        scope.sites[_RESULT_NAME] = 2
        scope.names.values[_RESULT_NAME] = NONE
        statements.block(ctx, _without_returns(body))
        result = names.read(ctx, _RESULT_NAME)
    ctx.scope, ctx.at = caller, at
    ctx.calling.pop()
    return result


def _returns(node: ast.AST) -> list[ast.Return]:
    if isinstance(node, ast.Return):
        return [node]
    if isinstance(node, ast.FunctionDef | ast.Lambda):
        return []
    return [each for child in ast.iter_child_nodes(node) for each in _returns(child)]


def _without_returns(body: list[ast.stmt]) -> list[ast.stmt]:
    """The body with each `return` made an assignment, and what follows it moved into `else`."""
    for position, stmt in enumerate(body):
        if not _returns(stmt):
            continue
        rest, new = body[position + 1 :], stmt
        if isinstance(stmt, ast.Return):
            value = stmt.value or ast.copy_location(ast.Constant(None), stmt)
            new = ast.Assign([ast.Name(_RESULT_NAME, ast.Store())], value)
        elif isinstance(stmt, ast.If):
            arms = [stmt.body, stmt.orelse]
            goes_on = [not (arm and isinstance(arm[-1], ast.Return | ast.Raise)) for arm in arms]
            if not (rest and all(goes_on)):
                arms = [arm + rest * on for arm, on in zip(arms, goes_on, strict=True)]
                new = ast.If(stmt.test, *map(_without_returns, arms))
        if new is stmt:
            raise Refusal(
                "calls a helper that returns early, and that also changes arrays or returns "
                "more than one number",
                "Let the helper return once, at its end.",
            )
        return [*body[:position], ast.fix_missing_locations(ast.copy_location(new, stmt))]
    return body
