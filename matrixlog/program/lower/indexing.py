"""Subscripts: cells, views, gathers, and items of tuples."""

import ast
from dataclasses import dataclass, replace
from typing import Any

from matrixlog.program.build import ONE, ZERO, apply, as_int, cast, const, minus, plus, times
from matrixlog.program.lower import arrays
from matrixlog.program.lower.context import Context
from matrixlog.program.lower.values import (
    SCALARS,
    Axis,
    Cells,
    Items,
    Lazy,
    Refusal,
    Static,
    Value,
    View,
    describe_value,
    integer,
)
from matrixlog.program.nodes import Const, Expr, Load
from matrixlog.program.scalars import Type
from matrixlog.program.text import text


@dataclass(frozen=True)
class Slice:
    start: Expr | None = None
    stop: Expr | None = None
    step: Expr | None = None


Key = Value | Slice


def key_nodes(node: ast.expr) -> list[ast.expr]:
    return node.elts if isinstance(node, ast.Tuple) else [node]


def index(ctx: Context, base: Value, keys: list[Key], *, is_inner: bool = False) -> Value:
    """`base[keys]`. With `is_inner` it is indexed again at once, as in `a[i][j]`."""
    if isinstance(base, Items) and len(keys) == 1:
        return _item(ctx, base, keys[0])
    if len(keys) == 1 and isinstance(keys[0], Items) and keys[0].kind is tuple:
        keys = list(keys[0].items)
    if isinstance(base, Lazy):
        base = arrays.stored(ctx, base)
    if not isinstance(base, View):
        raise Refusal(f"indexes {describe_value(base)}")
    if base.array.is_list and not (len(keys) == 1 and isinstance(keys[0], SCALARS)):
        raise Refusal("takes a slice of a list", "Use a NumPy array.")
    keys = _for_each_axis(keys, len(base.axes))
    if any(isinstance(key, View | Lazy | Items) for key in keys):
        return _gathered(ctx, base, keys)
    return _part(ctx, base, keys, is_inner)


def _is(key: Key, marker: object) -> bool:
    return isinstance(key, Static) and key.value is marker


def _for_each_axis(keys: list[Key], ndim: int) -> list[Key]:
    missing = ndim - sum(not (_is(key, None) or _is(key, ...)) for key in keys)
    dots = [k for k, key in enumerate(keys) if _is(key, ...)]
    if missing < 0 or len(dots) > 1 or (dots and not missing and len(keys) == ndim + 1):
        raise Refusal("has more indices than the array has axes")
    at = dots[0] if dots else len(keys)
    return [*keys[:at], *[Slice()] * missing, *keys[at + 1 :]]


def _part(ctx: Context, view: View, keys: list[Key], is_inner: bool) -> Value:
    is_cell = all(isinstance(key, SCALARS) for key in keys)
    offsets, axes, remaining = list(view.offsets), [], iter(view.axes)
    for key in keys:
        if _is(key, None):
            axes.append(Axis(None, ONE))
            continue
        axis = next(remaining)
        if isinstance(key, Slice):
            start, new = _sliced(ctx, axis, key)
            axes.append(new)
        else:
            start = integer(key)
            if not (is_cell or is_inner):
                start = ctx.kept(start, "position")
                message = f"index {text(start)} is out of bounds for {view.array.label}"
                ctx.require(apply("within", start, axis.length), "IndexError", message)
            if not axis.is_whole or axis.base is None:
                start = apply("index", start, axis.length, at=ctx.at)
        if axis.base is not None:
            moved = start if axis.step == 1 else times(const(axis.step), start)
            old = offsets[axis.base]
            offsets[axis.base] = moved if old == ZERO else plus(old, moved)
    if is_cell:
        return Load(view.array, tuple(offsets), ctx.at)
    return View(view.array, tuple(offsets), tuple(axes))


def _sliced(ctx: Context, axis: Axis, key: Slice) -> tuple[Expr, Axis]:
    """Where a slice starts along `axis`, and the axis that it makes."""
    step = 1 if key.step is None else ctx.constant(key.step)
    if key.start is None and key.stop is None and step in (1, -1):
        if step == 1:
            return ZERO, axis
        return minus(axis.length, ONE), replace(axis, step=-axis.step, is_whole=False)
    if step is None or step < 1:
        raise Refusal("takes a slice whose step is not a positive constant")
    length = axis.length
    start, stop = (
        None if end is None else as_int(ctx.kept(end, name))
        for end, name in ((key.start, "start"), (key.stop, "stop"))
    )
    # A start past the end or a stop before the beginning makes the count negative, and so 0.
    first: Expr = ZERO if start is None else apply("bound", start, length)
    if isinstance(start, Const) and start.value >= 0:
        first = start
    last = length if stop is None else apply("bound", stop, length)
    if isinstance(stop, Const):
        last = plus(length, stop) if stop.value < 0 else apply("min", stop, length)
    count = minus(last, first)
    if step > 1:
        count = apply("floor_divide", plus(count, const(int(step) - 1)), const(int(step)))
    return first, Axis(axis.base, apply("max", count, ZERO), axis.step * int(step), is_whole=False)


def _gathered(ctx: Context, view: View, keys: list[Key]) -> Value:
    """Indexing by arrays of integers along the first axes."""
    count = next((k for k, key in enumerate(keys) if isinstance(key, Slice)), len(keys))
    if any(key != Slice() for key in keys[count:]) or any(_is(key, None) for key in keys):
        raise Refusal("mixes slices with an array of indices")
    chosen = [key for key in keys[:count] if not isinstance(key, Slice)]
    found = [key if isinstance(key, SCALARS) else arrays.as_cells(ctx, key) for key in chosen]
    if any(each.type.family != "int" for each in found):
        raise Refusal("selects cells by a mask", "Use np.where, which keeps the shape.")
    columns = [
        arrays.elementwise(ctx, lambda *all, k=k: _as_numpy(all[k]), found) for k in range(count)
    ]
    lookups: list[Cells] = [each for each in columns if isinstance(each, Lazy)]
    outer, source = lookups[0].shape, replace(view, at=ctx.at)

    def cell(position: arrays.Position) -> Expr:
        picked = [each.cell(position[: len(outer)]) for each in lookups]
        for k, axis in enumerate(view.axes[:count]):
            if not axis.is_whole or axis.base is None:
                picked[k] = apply("index", picked[k], axis.length, at=source.at)
        return source.cell((*picked, *position[len(outer) :]))

    return Lazy((*outer, *view.shape[count:]), view.type, cell)


def _as_numpy(number: Expr) -> Expr:
    return cast(number, Type.of(number.type.dtype.type))


def _item(ctx: Context, base: Items, key: Key) -> Value:
    if base.kind is dict:
        if isinstance(key, Static) and isinstance(key.value, str) and key.value in base.keys:
            return base.items[base.keys.index(key.value)]
        raise Refusal("looks up a key that is not a known string")
    if isinstance(key, Slice):
        ends: list[Any] = [end and ctx.constant(end) for end in (key.start, key.stop, key.step)]
        if ends.count(None) != (key.start, key.stop, key.step).count(None) or ends[2] == 0:
            raise Refusal("slices a tuple at positions that vary")
        return Items(base.items[slice(*ends)], base.kind)
    position = integer(key)
    known = ctx.constant(position)
    if known is None:
        length = const(len(base.items))
        return picked(base.items, apply("index", position, length, at=ctx.at))
    if not -len(base.items) <= known < len(base.items):
        raise Refusal("indexes a tuple past its end")
    return base.items[int(known)]


def picked(items: tuple[Value, ...], position: Expr) -> Value:
    """The item at a position that is known only at run time."""
    numbers = [each for each in items if isinstance(each, SCALARS)]
    if numbers and len(numbers) == len(items):
        return apply("pick", position, *numbers)
    rows = [each for each in items if isinstance(each, Items) and each.kind is not dict]
    if rows and len(rows) == len(items) and len({len(each.items) for each in rows}) == 1:
        columns = zip(*(each.items for each in rows), strict=True)
        return replace(rows[0], items=tuple(picked(column, position) for column in columns))
    raise Refusal("chooses among items that are not all numbers")
