"""Assignments: to names, cells, slices and masks, and in place."""

import ast
from dataclasses import replace
from functools import partial

from matrixlog.program.build import apply, const
from matrixlog.program.lower import arrays, expressions, indexing, names, selections, writes
from matrixlog.program.lower.context import Context
from matrixlog.program.lower.positions import probe
from matrixlog.program.lower.values import (
    SCALARS,
    Items,
    Lazy,
    Method,
    Refusal,
    Selected,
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
                steps = [partial(_itself, item), partial(_place, ctx, each)]
                _write(ctx, expressions.in_order(ctx, steps)[1], item)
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
        value = arrays.total(ctx, value)
    if isinstance(value, View | Lazy):
        label = value.array.label if isinstance(value, View) else "the array"
        message = f"{label} does not unpack into {count} values"
        ctx.require(apply("eq", value.shape[0], const(count)), "ValueError", message)
        value = Items(tuple(indexing.index(ctx, value, [const(k)]) for k in range(count)))
    if not isinstance(value, Items) or value.kind is dict or len(value.items) != count:
        raise Refusal(f"unpacks {describe_value(value)} into {count} names")
    if any(isinstance(each, ast.Starred) for each in target.elts):
        raise Refusal("unpacks with *")
    pairs = zip(target.elts, value.items, strict=True)
    return [pair for each, item in pairs for pair in _unpacked(ctx, each, item)]


def _place(ctx: Context, target: ast.Subscript) -> Value:
    """The cell or cells that a subscript assigns to."""
    holder, keys = expressions.subscript_parts(ctx, target)
    if isinstance(holder, Items) and holder.lesson is not None:
        ctx.learn(holder.lesson)
    if isinstance(holder, Method) and holder.name == "flat" and isinstance(holder.receiver, View):
        return indexing.flat(ctx, holder.receiver, keys)
    if isinstance(holder, Lazy):
        advice = "Index the array itself, in one subscript."
        raise Refusal("assigns to cells of what is, or may be, a copy", advice)
    if not isinstance(holder, View):
        raise Refusal(f"assigns to an item of {describe_value(holder)}")
    spelling = expressions.spelling(ctx, target)
    return indexing.index(ctx, holder, keys, is_target=True, spelling=spelling)


def _scatter(ctx: Context, place: Lazy, value: Value) -> None:
    """`a[indices] = value`. Where indices repeat, the last one wins."""
    first = place.cell(probe(place.shape))
    assert isinstance(first, Load)
    if not isinstance(value, SCALARS):
        value = writes.apart_from(ctx, ctx.whole(first.array), arrays.as_cells(ctx, value))
    source = writes.spread_over(ctx, value, place.shape, place.type)
    with arrays.over(ctx, place.shape) as position:
        cell = place.cell(position)
        assert isinstance(cell, Load)
        ctx.emit(Store(cell.array, cell.index, source(position), ctx.at))


def _write(ctx: Context, place: Value, value: Value) -> None:
    if isinstance(place, View):
        return writes.write(ctx, place, value)
    if isinstance(place, Selected):
        return selections.write(ctx, place, value)
    if isinstance(place, Lazy):
        return _scatter(ctx, place, value)
    assert isinstance(place, Load)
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
        return _place(ctx, target)

    old, operand = expressions.in_order(
        ctx, [current, partial(expressions.operand_of, ctx, node.value)]
    )
    new = expressions.binary(ctx, node.op, old, operand)
    if isinstance(old, View | Lazy | Selected):
        writes.refuse_narrowing(new, old)
    if isinstance(target, ast.Name) and not isinstance(old, View):
        assign(ctx, target, new)
    else:
        _write(ctx, old, new)
