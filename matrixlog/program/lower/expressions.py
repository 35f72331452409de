"""Lowers Python expressions. Whatever needs statements emits them before the one that uses it."""

import ast
import types
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from matrixlog.program.build import NoSuchOperation, apply, const, negated
from matrixlog.program.lower import (
    arrays,
    calls,
    comprehensions,
    conditions,
    frames,
    generators,
    given,
    host_calls,
    indexing,
    library,
    lists,
    members,
    names,
    selections,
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
    Lazy,
    Method,
    Object,
    Refusal,
    Selected,
    Static,
    Unknown,
    Value,
    View,
    describe_value,
    integer,
    scalar,
)
from matrixlog.program.nodes import NOWHERE, Const, Dim, Place, Store, Var
from matrixlog.program.scalars import Type, is_number
from matrixlog.program.walk import arrays_made, arrays_written

MEANINGS: dict[type, str] = {
    **{ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide"},
    **{ast.FloorDiv: "floor_divide", ast.Mod: "modulo", ast.Pow: "power"},
    **{ast.BitAnd: "bit_and", ast.BitOr: "bit_or", ast.BitXor: "bit_xor"},
    **{ast.LShift: "shift_left", ast.RShift: "shift_right"},
    **{ast.USub: "negative", ast.Invert: "invert"},
    **{ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne"},
}
_MAX_AXES = 64
"""NumPy's limit, and so that on repeating a tuple, as in `(n,) * 3`."""
_MAX_STEPS = 200_000
"""Expressions lowered in one attempt. Helpers that each call the next twice double the count."""


def place(ctx: Context, node: ast.expr | ast.stmt) -> Place:
    return Place(ctx.scope.definition.source.path, node.lineno, node.col_offset)


def value_of(ctx: Context, node: ast.expr) -> Value:
    return selections.resolved(ctx, operand_of(ctx, node))


def operand_of(ctx: Context, node: ast.expr) -> Value:
    """The value, for a use that can leave the cells that a mask selects where they lie."""
    ctx.steps += 1
    if ctx.steps > _MAX_STEPS:
        raise RecursionError
    try:
        try:
            return _value(ctx, node)
        except NoSuchOperation as error:
            raise Refusal(f"has an operation that is not understood: {error}") from None
    except Refusal as refusal:
        if refusal.at == NOWHERE:
            refusal.at = place(ctx, node)
        raise


def in_order(ctx: Context, steps: Sequence[Callable[[], Any]]) -> list[Any]:
    """Lowers operands from left to right.

    An operand's value is a formula that is evaluated only by the statement that uses it, so a
    later operand must not have changed the arrays that it reads.
    """
    found: list[Any] = []
    for step in steps:
        before = len(ctx.block)
        value = step()
        new = ctx.block[before:]
        if arrays_written(new) - arrays_made(new) and not all(map(_is_inert, found)):
            raise Refusal(
                "calls a function that changes an array, in the middle of an expression",
                "Give the call a line of its own.",
            )
        found.append(value)
    return found


def _is_inert(value: object) -> bool:
    if isinstance(value, Items):
        return all(map(_is_inert, value.items))
    return isinstance(value, Const | Var | Dim | Static | Object | Closure | Hosted | Frames) or (
        isinstance(value, View) and value.is_whole
    )


def values_of(
    ctx: Context, nodes: Sequence[ast.expr], lower: Callable[[Context, ast.expr], Value] = value_of
) -> list[Value]:
    """The values of the items of a tuple or the arguments of a call, `*items` spread out."""
    inner = [node.value if isinstance(node, ast.Starred) else node for node in nodes]
    values = in_order(ctx, [partial(lower, ctx, node) for node in inner])
    found: list[Value] = []
    for node, value in zip(nodes, values, strict=True):
        if not isinstance(node, ast.Starred):
            found.append(value)
        elif isinstance(value, Items) and value.kind is not dict:
            found += value.items
        else:
            raise Refusal(f"spreads {describe_value(value)} with *")
    return found


def _value(ctx: Context, node: ast.expr) -> Value:
    match node:
        case ast.Constant(value):
            return const(value) if is_number(value) else Static(value)
        case ast.Name(name):
            return names.read(ctx, name)
        case ast.Tuple(items):
            return Items(tuple(values_of(ctx, items)))
        case ast.List(items):
            return _list(ctx, node, values_of(ctx, items))
        case ast.Dict(keys, items) if all(_is_string(key) for key in keys):
            labels = tuple(str(key.value) for key in keys if isinstance(key, ast.Constant))
            if len(set(labels)) == len(labels):
                return Items(tuple(values_of(ctx, items)), dict, labels)
        case ast.BinOp(ast.List([item]), ast.Mult(), count):
            fill, length = values_of(ctx, [item, count])
            return comprehensions.new_list(
                ctx, node, (apply("max", integer(length), const(0)),), scalar(fill)
            )
        case ast.BinOp(left, operator, right):
            return binary(ctx, operator, *values_of(ctx, [left, right], operand_of))
        case ast.UnaryOp(ast.Not(), operand):
            return negated(conditions.test_of(ctx, operand))
        case ast.UnaryOp(ast.UAdd(), operand):
            return operation(ctx, "multiply", [operand_of(ctx, operand), const(1)])
        case ast.UnaryOp(operator, operand):
            return operation(ctx, MEANINGS[type(operator)], [operand_of(ctx, operand)])
        case ast.Compare() | ast.BoolOp() | ast.IfExp():
            return conditions.value_of(ctx, node)
        case ast.Subscript():
            return subscript(ctx, node)
        case ast.Attribute(holder, name):
            return _attribute(ctx, node, operand_of(ctx, holder), name)
        case ast.Call():
            return calls.call(ctx, node)
        case ast.ListComp():
            return generators.listed_items(ctx, node)
        case ast.Lambda():
            return Closure(node, ctx.scope)
    raise Refusal(f"has `{ast.unparse(node)[:40]}`, a kind of expression that is not understood")


def _is_string(node: ast.expr | None) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def _list(ctx: Context, node: ast.List, items: list[Value]) -> Value:
    lesson = "written", ctx.scope.key, id(node)
    if ("frames", lesson) in ctx.lessons:
        return frames.new(ctx, lesson, items)
    if not items or ("grows", lesson) in ctx.lessons:
        return lists.new(ctx, lesson, items)
    if lesson not in ctx.lessons:
        return Items(tuple(items), list, lesson=lesson)
    numbers = [scalar(each) for each in items]
    of = Type(frozenset().union(*(each.type.kinds for each in numbers)))
    view = comprehensions.new_list(ctx, node, (const(len(items)),), None, of)
    for position, number in enumerate(numbers):
        ctx.emit(Store(view.array, (const(position),), number, ctx.at))
    return view


def binary(ctx: Context, operator: ast.operator, left: Value, right: Value) -> Value:
    if isinstance(operator, ast.MatMult) and isinstance(left, Hosted):  # A sparse matrix.
        return host_calls.call(ctx, Method(left, "__matmul__"), "matmul", [right], {}, None)
    if isinstance(operator, ast.MatMult):
        return library.call(ctx, np.matmul, "@", [left, right], {})
    if isinstance(operator, ast.Add) and are_tuples(left, right):
        assert isinstance(left, Items) and isinstance(right, Items)
        return Items(left.items + right.items)
    match operator, left, right:
        case ast.Mult(), Items(items), Const(int(count)) if are_tuples(left) and count < _MAX_AXES:
            return Items(items * count)
    return operation(ctx, MEANINGS[type(operator)], [left, right])


def operation(ctx: Context, meaning: str, values: list[Value]) -> Value:
    if not all(isinstance(each, SCALARS) for each in values) and not any(
        map(library.is_array, values)
    ):
        kinds = " and ".join(map(describe_value, values))
        raise Refusal(f"applies an operator to {kinds}")
    return arrays.elementwise(ctx, partial(apply, meaning, at=ctx.at), values)


def are_tuples(*values: Value) -> bool:
    return all(isinstance(each, Items) and each.kind is tuple for each in values)


def subscript_parts(ctx: Context, node: ast.Subscript) -> tuple[Value, list[Value]]:
    """What is indexed, and by what."""

    def base() -> Value:
        inner = node.value
        is_chain = isinstance(inner, ast.Subscript) and not any(
            isinstance(each, ast.Slice) for each in indexing.key_nodes(node.slice)
        )
        if isinstance(inner, ast.Subscript) and is_chain:
            return selections.resolved(ctx, subscript(ctx, inner, is_inner=True))
        return value_of(ctx, inner)

    def key(each: ast.expr) -> Value:
        if not isinstance(each, ast.Slice):
            return value_of(ctx, each)
        ends = (each.lower, each.upper, each.step)
        return library.new_slice(ctx, *(value_of(ctx, end) if end else NONE for end in ends))

    steps: list[Callable[[], Value]] = [
        base,
        *(partial(key, n) for n in indexing.key_nodes(node.slice)),
    ]
    holder, *keys = in_order(ctx, steps)
    return holder, keys


def subscript(ctx: Context, node: ast.Subscript, *, is_inner: bool = False) -> Value:
    holder, keys = subscript_parts(ctx, node)
    if isinstance(holder, Object) and len(keys) == 1 and isinstance(keys[0], Static):
        return _known(given.field_of(ctx, holder, str(keys[0].value), is_item=True), node)
    if isinstance(holder, Static) and library.is_indexed(holder.value):
        return library.call(ctx, holder.value, ast.unparse(node.value), keys, {})
    if isinstance(holder, Method) and holder.name == "flat":
        return indexing.flat(ctx, arrays.as_cells(ctx, holder.receiver), keys)
    if isinstance(holder, Growing) and len(keys) == 1:
        return lists.item(ctx, holder, keys[0])
    return indexing.index(ctx, holder, keys, is_inner=is_inner, spelling=spelling(ctx, node))


def spelling(ctx: Context, node: ast.Subscript) -> object:
    """Equal for two subscripts whose keys are certainly equal: the same words in one statement."""
    return ctx.scope.key, ctx.at, ast.dump(node.slice)


def _known(value: Value, node: ast.expr) -> Value:
    if isinstance(value, Unknown):
        raise Refusal(f"uses {ast.unparse(node)}, which is {value.what}")
    return value


def _attribute(ctx: Context, node: ast.Attribute, holder: Value, name: str) -> Value:
    if isinstance(holder, Static) and isinstance(holder.value, types.ModuleType):
        return given.module_member(ctx, holder.value, name)
    if isinstance(holder, Static) and (found := given.static_member(holder, name)) is not None:
        return found
    if isinstance(holder, Hosted):
        return host_calls.attribute(ctx, holder, name)
    if isinstance(holder, Object):
        member = _known(given.field_of(ctx, holder, name, is_item=False), node)
        return calls.read_property(ctx, node, member) if isinstance(member, Method) else member
    if isinstance(holder, Items) and holder.kind is tuple and name in holder.keys:
        return _known(holder.items[holder.keys.index(name)], node)
    if isinstance(holder, Items) and holder.lesson is not None and name == "append":
        ctx.learn(("grows", holder.lesson))
    if isinstance(holder, SCALARS) and name in ("real", "imag"):
        return apply(name, holder)
    if isinstance(holder, View | Lazy | Selected) and library.is_array(holder):
        return members.attribute(ctx, node, holder, name)
    if isinstance(holder, (*SCALARS, Growing, Frames)):
        return Method(holder, name)
    advice = library.DRAW_FIRST if "random" in ast.unparse(node) else ""
    raise Refusal(f"uses {ast.unparse(node)}, which is not understood", advice)
