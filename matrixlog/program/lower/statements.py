"""Lowers Python statements."""

import ast
import builtins
import copy
from dataclasses import replace
from functools import partial

import numpy as np

from matrixlog.program.build import FALSE, ONE, ZERO, NoSuchOperation, negated, plus
from matrixlog.program.lower import (
    arrays,
    assignments,
    conditions,
    expressions,
    frames,
    given,
    lists,
    loops,
    names,
    opaque,
    optionals,
    while_loops,
)
from matrixlog.program.lower.context import Context, Names, count_sites
from matrixlog.program.lower.values import (
    NONE,
    SCALARS,
    Closure,
    Frames,
    Growing,
    Items,
    Lazy,
    Refusal,
    Static,
    Value,
    View,
    describe_value,
)
from matrixlog.program.nodes import (
    NOWHERE,
    Array,
    Const,
    Expr,
    Group,
    HostCall,
    If,
    Jump,
    Require,
    Result,
    Return,
)


def block(ctx: Context, body: list[ast.stmt]) -> bool:
    """Lowers the statements, and returns whether control can pass the last of them."""
    for node in body:
        ctx.at = expressions.place(ctx, node)
        roll_back = ctx.checkpoint() if not ctx.scope.key else None
        formulas = len(ctx.formulas_read)
        try:
            try:
                if not _statement(ctx, node):
                    return False
            except NoSuchOperation as error:
                raise Refusal(f"has an operation that is not understood: {error}") from None
        except Refusal as refusal:
            if read := ctx.formulas_read[formulas:]:  # It may need the array itself.
                ctx.learn(read[0])
            if refusal.at == NOWHERE:
                refusal.at = ctx.at
            if roll_back is None:  # In a helper, the whole call is not understood.
                raise
            roll_back()
            opaque.emit(ctx, node, refusal)
            if isinstance(node, ast.Return | ast.Raise):
                return False
    return True


def _statement(ctx: Context, node: ast.stmt) -> bool:
    at, scope = ctx.at, ctx.scope
    if branches := optionals.split(ctx, node):
        return _branch(ctx, branches)
    if isinstance(node, ast.Assign | ast.Return) and isinstance(node.value, ast.IfExp):
        roll_back = ctx.checkpoint()
        try:
            expressions.value_of(ctx, node.value)
        except conditions.ChoiceOfArrays:
            roll_back()
            return _branch(ctx, _as_branches(ctx, node, node.value))
        roll_back()
    match node:
        case ast.Pass() | ast.Expr(ast.Constant()) | ast.AnnAssign(value=None):
            pass
        case ast.Import() | ast.ImportFrom():
            names.bind(ctx, given.imported(ctx, node))
        case ast.Expr(call):
            if isinstance(value := expressions.value_of(ctx, call), SCALARS):
                ctx.temporary(value, "unused")  # It may raise.
        case ast.Assign([ast.Name() | ast.Subscript() as target], source):
            assignments.assign(ctx, target, expressions.operand_of(ctx, source))
        case ast.Assign(targets, source):
            value = expressions.value_of(ctx, source)
            if len(targets) > 1:
                value = assignments.settled(ctx, value, everything=True)
            for target in targets:
                assignments.assign(ctx, target, value)
        case ast.AnnAssign(target, value=source) if source:
            assignments.assign(ctx, target, expressions.value_of(ctx, source))
        case ast.AugAssign():
            assignments.update(ctx, node)
        case ast.If():
            return _branch(ctx, node)
        case ast.For(target, source, body, []):
            loops.loop_over(ctx, target, source, at, partial(block, ctx, body))
        case ast.While(orelse=[]):
            return while_loops.while_loop(ctx, node)
        case ast.For() | ast.While():
            return block(ctx, _without_else(ctx, node))
        case ast.Break() | ast.Continue():
            if isinstance(node, ast.Break) and (flag := ctx.break_flags.get(node)):
                names.bind(ctx, [(flag, FALSE)])
            exits, is_break = scope.loops[-1], isinstance(node, ast.Break)
            (exits.breaks if is_break else exits.continues).append(scope.names.copy())
            ctx.emit(Jump("break" if is_break else "continue", at))
            return False
        case ast.Return(source):
            value = NONE if source is None else expressions.value_of(ctx, source)
            if scope.results is not None:
                scope.results.append(value)
            ctx.emit(Return(_result(ctx, value), at))
            return False
        case ast.Assert(test, message):
            said = _message(message) or ast.unparse(test)
            ctx.require(conditions.test_of(ctx, test), "AssertionError", said)
        case ast.Raise(ast.Call(ast.Name(name), args, []), None) if _is_builtin_error(ctx, name):
            ctx.emit(Require(FALSE, name, _message(args[0]) if args else "", at))
            return False
        case ast.Raise(ast.Name(name), None) if _is_builtin_error(ctx, name):
            ctx.emit(Require(FALSE, name, "", at))
            return False
        case ast.With([ast.withitem(ast.Call() as manager, None)], body) if _ignores_errors(
            ctx, manager
        ):
            return block(ctx, body)
        case ast.FunctionDef(name, decorator_list=[]):
            names.bind(ctx, [(name, Closure(node, scope))])
        case _:
            word = ast.unparse(node).split()[0]
            raise Refusal(f"has a statement with `{word.rstrip(':')}`, which is not understood")
    return True


def _as_branches(ctx: Context, node: ast.Assign | ast.Return, choice: ast.IfExp) -> ast.If:
    """`x = a if test else b` as `if test: x = a` and `else: x = b`."""
    then, otherwise = copy.copy(node), copy.copy(node)
    then.value, otherwise.value = choice.body, choice.orelse
    ctx.scope.sites.update(count_sites(node))
    return ast.copy_location(ast.If(choice.test, [then], [otherwise]), node)


def _without_else(ctx: Context, loop: ast.For | ast.While) -> list[ast.stmt]:
    """A loop with an `else`, as one whose `break` clears a flag that is tested afterwards."""

    def breaks(node: ast.AST) -> list[ast.Break]:
        inner = node.orelse if isinstance(node, ast.For | ast.While) else ast.iter_child_nodes(node)
        return (
            [node] if isinstance(node, ast.Break) else [b for each in inner for b in breaks(each)]
        )

    flag, plain = f"finished {loop.lineno}", copy.copy(loop)
    plain.orelse, ctx.scope.sites[flag] = [], 2
    own = [each for stmt in loop.body for each in breaks(stmt)]
    ctx.break_flags |= dict.fromkeys(own, flag)
    start = ast.Assign([ast.Name(flag, ast.Store())], ast.Constant(True))
    rest = [ast.If(ast.Name(flag, ast.Load()), loop.orelse, [])] if own else loop.orelse
    new = [start, plain, *rest]
    return [
        each
        if hasattr(each, "lineno")
        else ast.fix_missing_locations(ast.copy_location(each, loop))
        for each in new
    ]


def _message(node: ast.expr | None) -> str:
    if isinstance(node, ast.Constant):
        return str(node.value)
    return ast.unparse(node) if node else ""


def _is_builtin_error(ctx: Context, name: str) -> bool:
    value = names.read(ctx, name)
    return isinstance(value, Static) and value.value is getattr(builtins, name, NONE)


def _ignores_errors(ctx: Context, call: ast.Call) -> bool:
    manager = expressions.value_of(ctx, call.func)
    is_quiet = all(_message(each.value) == "ignore" for each in call.keywords)
    return isinstance(manager, Static) and manager.value is np.errstate and is_quiet


def _branch(ctx: Context, node: ast.If) -> bool:
    at, scope = ctx.at, ctx.scope
    test = conditions.test_of(ctx, node.test)
    if isinstance(test, Const):
        return block(ctx, node.body if test.value else node.orelse)
    before, ends, arms = scope.names, list[Names](), []
    for body in (node.body, node.orelse):
        scope.names = before.copy()
        optionals.narrow(ctx, node.test, holds=body is node.body)
        with ctx.nested() as arm:
            if block(ctx, body):
                ends.append(scope.names)
        arms.append(tuple(arm))
    match arms:
        case [(Require() as check,), ()] if check.test == FALSE:
            ctx.emit(replace(check, test=negated(test)))
        case _:
            ctx.emit(If(test, arms[0], arms[1], at))
    scope.names = names.joined(scope, ends or [before])
    return bool(ends)


def _result(ctx: Context, value: Value) -> Result:
    if isinstance(value, SCALARS):
        return value
    if isinstance(value, Items) and (value.kind is dict or not value.keys):
        return Group(value.kind, tuple(_result(ctx, each) for each in value.items), value.keys)
    if isinstance(value, Frames):
        return frames.whole(ctx, value)
    if isinstance(value, Growing):
        return lists.whole(ctx, value)
    if isinstance(value, View) and value.is_whole:
        return value.array
    if isinstance(value, Lazy) or (isinstance(value, View) and not value.array.is_list):
        if isinstance(value, View) and value.array.is_given:
            return _part_of_argument(ctx, value)
        return arrays.stored(ctx, arrays.as_cells(ctx, value)).array
    if isinstance(value, Static) and value.value is None:
        return None
    raise Refusal(f"returns {describe_value(value)}")


def _part_of_argument(ctx: Context, view: View) -> Array:
    """The same part of the caller's own array, which is what the function returns."""
    bases = [axis.base for axis in view.axes if axis.base is not None and axis.step == ONE]
    is_plain = len(bases) == len(view.axes) and bases == sorted(bases)
    if (
        view.array.origin != "argument"
        or view.array in ctx.frame.references.values()
        or not is_plain
    ):
        raise Refusal(f"returns a view of {view.array.label}", "Return a copy of it.")
    values: list[Expr | Array] = [view.array]

    def slot(number: Expr) -> str:
        values.append(number)
        return f"{{{len(values) - 1}}}"

    keys = []
    for base, start in enumerate(view.offsets):
        axis = next((each for each in view.axes if each.base == base), None)
        if axis is None or axis.is_whole:
            keys.append(":" if axis else slot(start))
        else:
            keys.append(f"{'' if start == ZERO else slot(start)}:{slot(plus(start, axis.length))}")
    part = Array("part", view.type, len(bases), "temporary", is_list=True, holds="object")
    template = f"{{call}}.result({{0}})[{', '.join(keys)}]"
    ctx.emit(HostCall(part, template, tuple(values), ctx.at, on_device=True))
    return part
