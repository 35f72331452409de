"""Assignments: to names, cells, slices and masks, and in place."""

import ast
from dataclasses import replace
from functools import partial

import numpy as np

from matrixlog.program.build import apply, const
from matrixlog.program.lower import arrays, calls, expressions, indexing, loops, names
from matrixlog.program.lower.context import Context
from matrixlog.program.lower.indexing import Key
from matrixlog.program.lower.values import (
    SCALARS,
    Items,
    Lazy,
    Refusal,
    Value,
    View,
    describe_value,
    scalar,
)
from matrixlog.program.nodes import (
    Load,
    Store,
)
from matrixlog.program.walk import variables


def settled(
    ctx: Context, value: Value, *, everything: bool, changed: frozenset[str] = frozenset()
) -> Value:
    """`value` worked out now, as far as the assignments about to be made could change it."""
    if isinstance(value, Items):
        items = (settled(ctx, each, everything=everything, changed=changed) for each in value.items)
        return replace(value, items=tuple(items))
    if isinstance(value, Lazy):
        return arrays.stored(ctx, value)
    if not isinstance(value, SCALARS):
        return value
    may_change = variables(value) & changed or (everything and not ctx.is_stable(value))
    return ctx.temporary(value, "held") if may_change else value


def assign(ctx: Context, target: ast.expr, value: Value) -> None:
    pairs = _unpacked(ctx, target, value)
    if not all(isinstance(each, ast.Name) for each, _ in pairs):
        is_alone = len(pairs) == 1
        pairs = [(each, v if is_alone else settled(ctx, v, everything=True)) for each, v in pairs]
        if not is_alone and any(
            isinstance(v, View) and isinstance(each, ast.Name) for each, v in pairs
        ):
            raise Refusal("assigns to cells and rebinds arrays in one statement")
        for each, item in pairs:
            if isinstance(each, ast.Name):
                names.bind(ctx, [(each.id, _own_copy(ctx, each.id, item))])
            elif isinstance(each, ast.Subscript):
                _, parts = expressions.in_order(
                    ctx, [partial(_itself, item), partial(expressions.subscript_parts, ctx, each)]
                )
                _store(ctx, parts[0], parts[1], item)
            else:
                raise Refusal(f"assigns to {ast.unparse(each)}", "Return the value instead.")
        return
    changed: frozenset[str] = frozenset()
    named = []
    for each, item in pairs:
        assert isinstance(each, ast.Name)
        if len(pairs) > 1:
            item = settled(ctx, item, everything=False, changed=changed)
        named.append((each.id, _own_copy(ctx, each.id, item)))
        changed |= _variables_of(ctx, each.id)
    names.bind(ctx, named)


def _itself(value: Value) -> Value:
    return value


def _variables_of(ctx: Context, name: str) -> frozenset[str]:
    """The variables that assigning to a Python name may change."""
    return frozenset(
        variable
        for (key, owner, _), variable in ctx.frame.slots.items()
        if key == ctx.scope.key and owner.partition("[")[0] == name
    )


def _own_copy(ctx: Context, name: str, value: Value) -> Value:
    """A tuple's items are assigned one by one, so in `p = (p[1], p[0])` they are held first."""
    if isinstance(value, Items):
        return settled(ctx, value, everything=False, changed=_variables_of(ctx, name))
    return value


def _unpacked(ctx: Context, target: ast.expr, value: Value) -> list[tuple[ast.expr, Value]]:
    if not isinstance(target, ast.Tuple | ast.List):
        return [(target, value)]
    count = len(target.elts)
    if isinstance(value, Lazy):
        value = arrays.stored(ctx, value)
    if isinstance(value, View):
        message = f"{value.array.label} does not unpack into {count} values"
        ctx.require(apply("eq", value.shape[0], const(count)), "ValueError", message)
        value = Items(tuple(indexing.index(ctx, value, [const(k)]) for k in range(count)))
    if not isinstance(value, Items) or value.kind is dict or len(value.items) != count:
        raise Refusal(f"unpacks {describe_value(value)} into {count} names")
    if any(isinstance(each, ast.Starred) for each in target.elts):
        raise Refusal("unpacks with *")
    pairs = zip(target.elts, value.items, strict=True)
    return [pair for each, item in pairs for pair in _unpacked(ctx, each, item)]


def _mask(ctx: Context, holder: Value, keys: list[Key]) -> View | Lazy | None:
    """The key, if it is an array of booleans with the axes of what it indexes."""
    key = keys[0]
    if len(keys) != 1 or not isinstance(holder, View) or not isinstance(key, View | Lazy):
        return None
    fits = key.type.family == "bool" and len(key.shape) == len(holder.shape)
    return arrays.as_cells(ctx, key) if fits else None


def is_masked(ctx: Context, target: ast.Subscript) -> bool:
    if isinstance(target.slice, ast.Tuple | ast.Slice):
        return False
    roll_back = ctx.checkpoint()
    holder, keys = expressions.subscript_parts(ctx, target)
    is_masked = _mask(ctx, holder, keys) is not None
    roll_back()
    return is_masked


def write_masked(ctx: Context, target: ast.Subscript, source: ast.expr) -> None:
    """`a[mask] = 2 * b[mask]`, which is `a = where(mask, 2 * b, a)` in place."""
    if any(
        isinstance(e, ast.Call) and not calls.is_library(loops.callee_of(ctx, e))
        for e in ast.walk(target)
    ):
        raise Refusal("calls a helper for a mask", "Give the mask a name first.")
    holder, keys = expressions.subscript_parts(ctx, target)
    mask, key = _mask(ctx, holder, keys), ast.unparse(target.slice)
    assert isinstance(holder, View) and mask is not None

    def unmasked(node: ast.expr) -> Value:
        if isinstance(node, ast.Subscript) and ast.unparse(node.slice) == key:
            cells = arrays.as_cells(ctx, expressions.value_of(ctx, node.value))
            if len(cells.shape) == len(holder.shape):
                return cells
        if isinstance(node, ast.BinOp) and not isinstance(node.op, ast.MatMult):
            steps = [partial(unmasked, each) for each in (node.left, node.right)]
            return expressions.binary(ctx, node.op, *expressions.in_order(ctx, steps))
        return scalar(expressions.value_of(ctx, node))

    _, value = expressions.in_order(ctx, [lambda: mask, partial(unmasked, source)])
    if isinstance(value, SCALARS):
        number = arrays.settled(ctx, value)
        value = Lazy(holder.shape, number.type, lambda _: number)
    arrays.write(ctx, holder, value, mask)


def _store(ctx: Context, holder: Value, keys: list[Key], value: Value) -> None:
    if isinstance(holder, Items) and holder.lesson is not None:
        ctx.learn(holder.lesson)
    if not isinstance(holder, View):
        raise Refusal(f"assigns to an item of {describe_value(holder)}")
    _write(ctx, indexing.index(ctx, holder, keys), value)


def _write(ctx: Context, place: Value, value: Value) -> None:
    if isinstance(place, View):
        return arrays.write(ctx, place, value)
    if not isinstance(place, Load):
        raise Refusal("assigns through an array of indices", "Write it as a loop.")
    array, number = place.array, scalar(value)
    if array.is_list and not number.type.kinds <= array.type.kinds:
        ctx.learn(ctx.lists.get(array, ("list", array.source)), array.type | number.type)
    if number.type.family == "complex" and array.type.family != "complex":
        raise Refusal(f"stores a complex number in {array.label}, which does not hold them")
    ctx.emit(Store(array, place.index, number, ctx.at))


def update(ctx: Context, node: ast.AugAssign) -> None:
    """`target += value` and its kin, which change an array in place."""
    target = node.target

    def current() -> Value:
        if isinstance(target, ast.Name):
            return names.read(ctx, target.id)
        if not isinstance(target, ast.Subscript):
            raise Refusal(f"assigns to {ast.unparse(target)}", "Return the value instead.")
        holder, keys = expressions.subscript_parts(ctx, target)
        if isinstance(holder, Items) and holder.lesson is not None:
            ctx.learn(holder.lesson)
        if not isinstance(holder, View):
            raise Refusal(f"assigns to an item of {describe_value(holder)}")
        return indexing.index(ctx, holder, keys)

    old, operand = expressions.in_order(
        ctx, [current, partial(expressions.value_of, ctx, node.value)]
    )
    new = expressions.binary(ctx, node.op, old, operand)
    if isinstance(old, View) and not np.can_cast(
        arrays.as_cells(ctx, new).type.dtype, old.type.dtype, "same_kind"
    ):
        raise Refusal(f"cannot keep the result in an array of {old.type}")
    if isinstance(target, ast.Name) and not isinstance(old, View):
        assign(ctx, target, new)
    else:
        _write(ctx, old, new)
