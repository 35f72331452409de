"""Calls of the user's own functions: each stays a function of the program, or is inlined."""

import ast
import inspect
import types
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from matrixlog.program.lower import (
    expressions,
    given,
    names,
    optionals,
    statements,
)
from matrixlog.program.lower.context import Context, Frame, Scope, count_sites
from matrixlog.program.lower.values import (
    NONE,
    SCALARS,
    Closure,
    Items,
    Object,
    Refusal,
    Static,
    Value,
    View,
    scalar,
)
from matrixlog.program.nodes import (
    Bind,
    Block,
    Call,
    Const,
    Dim,
    Expr,
    For,
    Function,
    Group,
    HostCall,
    If,
    Place,
    Return,
    Stmt,
    Var,
    While,
)
from matrixlog.program.scalars import Type
from matrixlog.program.source import Definition, FunctionNode, NoSource, find_definition
from matrixlog.program.walk import (
    arrays_made,
    arrays_written,
    rewritten,
    variables,
    with_expressions,
)
from matrixlog.program.walk import statements as every_statement

_RESULT_NAME = "result "
"""What an inlined helper's returns assign to. The space keeps it apart from the user's names."""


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


def call_helper(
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


def call_closure(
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
        isinstance(each, (*SCALARS, Object, Static))
        or (isinstance(each, View) and (each.is_whole or _returns_from_loop(node)))
        for each in values.values()
    ):
        return False
    scalars = [each for each in values.values() if isinstance(each, SCALARS)]
    takes_arrays = len(scalars) < len(values)
    return (
        _returns_from_loop(node)
        or not takes_arrays
        or bool(variables(*scalars) & ctx.frame.varying)
    )


def _as_function(ctx: Context, scope: Scope, values: dict[str, Value]) -> Value | None:
    """The call of a helper that returns a number and changes nothing, if it is one."""
    caller, frame, at = ctx.scope, ctx.frame, ctx.at
    shapes: dict[Expr, Expr] = {
        key: fixed
        for key, fixed in frame.known.items()
        if isinstance(key, Dim) and not variables(fixed)
    }
    loops, ctx.open_loops = ctx.open_loops, []
    ctx.scope, ctx.frame = scope, Frame(known=shapes)
    ctx.calling.append(scope.function)
    scope.results = []
    own, args = list[Var](), list[Expr]()

    def passed(expr: Expr, name: str) -> Expr:
        """A part of a view's description, which the helper gets as a further parameter."""
        if isinstance(expr, Const | Dim):
            return expr
        args.append(expr)
        own.append(Var(ctx.fresh(name), expr.type))
        ctx.frame.stable.add(own[-1].name)
        return own[-1]

    for name in parameters(scope.definition.node):
        value = values[name]
        if isinstance(value, View):
            offsets = tuple(passed(each, f"{name}_at") for each in value.offsets)
            axes = (
                replace(a, length=passed(a.length, f"{name}_len"), step=passed(a.step, "step"))
                for a in value.axes
            )
            value = replace(value, offsets=offsets, axes=tuple(axes))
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
    ctx.scope, ctx.frame, ctx.at, ctx.open_loops = caller, frame, at, loops
    ctx.calling.pop()
    has_effects = arrays_written(body) - arrays_made(body) or any(
        isinstance(stmt, Bind | HostCall) for stmt in every_statement(body)
    )
    is_plain = all(isinstance(each, SCALARS) for each in scope.results) or not arrays_made(body)
    if falls_off or has_effects or not (scope.results and is_plain):
        return None
    name = node.name if isinstance(node, ast.FunctionDef) else "function"
    place = Place(scope.definition.source.path, node.lineno)

    def called(name: str, block: Block, results: Sequence[Value]) -> Call:
        of = Type(frozenset().union(*(scalar(each).type.kinds for each in results)))
        return Call(Function(name, tuple(own), block, place, scope.key), tuple(args), of)

    tuples = [
        each.items for each in scope.results if isinstance(each, Items) and each.kind is tuple
    ]
    if not tuples:
        return called(name, tuple(body), scope.results)
    if (
        len(tuples) < len(scope.results)
        or len(set(map(len, tuples))) > 1
        or not _returns_from_loop(node)
    ):
        return None
    # It cannot be inlined, and it changes nothing, so each item can have a function of its own.
    columns = enumerate(zip(*tuples, strict=True))
    return Items(
        tuple(called(f"{name}_{k}", _returning(tuple(body), k), items) for k, items in columns)
    )


def _returning(block: Block, position: int) -> Block:
    """A copy of a helper's body that returns one item of its tuples."""
    copied: list[Stmt] = []
    for stmt in block:
        stmt = with_expressions(stmt, lambda expr: rewritten(expr, lambda _: None))
        if isinstance(stmt, Return) and isinstance(stmt.value, Group):
            stmt = replace(stmt, value=stmt.value.items[position])
        elif isinstance(stmt, If):
            stmt = replace(
                stmt,
                then=_returning(stmt.then, position),
                otherwise=_returning(stmt.otherwise, position),
            )
        elif isinstance(stmt, For | While):
            stmt = replace(stmt, body=_returning(stmt.body, position))
        copied.append(stmt)
    return tuple(copied)


def _returns_from_loop(node: FunctionNode) -> bool:
    return any(_returns(loop) for loop in ast.walk(node) if isinstance(loop, ast.For | ast.While))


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
    optionals.begin(ctx)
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
