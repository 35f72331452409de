"""Subscripts: cells, views, gathers, masks, and items of tuples."""

import ast
from dataclasses import replace
from typing import Any

from matrixlog.program.build import (
    ONE,
    ZERO,
    apply,
    as_int,
    cast,
    const,
    minus,
    plus,
    times,
    value_of,
)
from matrixlog.program.lower import arrays, selections, writes
from matrixlog.program.lower.context import Context
from matrixlog.program.lower.options import INDEX, common_type
from matrixlog.program.lower.positions import either, size, unflattened
from matrixlog.program.lower.values import (
    SCALARS,
    Axis,
    Cells,
    Items,
    Lazy,
    Position,
    Refusal,
    Slice,
    Span,
    Static,
    Value,
    View,
    describe_value,
    integer,
)
from matrixlog.program.nodes import Array, Const, Expr, Load
from matrixlog.program.text import text


def key_nodes(node: ast.expr) -> list[ast.expr]:
    return node.elts if isinstance(node, ast.Tuple) else [node]


def index(
    ctx: Context,
    base: Value,
    keys: list[Value],
    *,
    is_inner: bool = False,
    is_target: bool = False,
    spelling: object = None,
) -> Value:
    """`base[keys]`. With `is_inner` it is indexed again at once, as in `a[i][j]`.

    With `is_target` it is about to be written. Equal `spelling`s mean equal keys.
    """
    if isinstance(base, Items) and len(keys) == 1:
        return _item(ctx, base, keys[0])
    if len(keys) == 1 and isinstance(keys[0], Items) and keys[0].kind is tuple:
        keys = list(keys[0].items)
    if not isinstance(base, View | Lazy):
        raise Refusal(f"indexes {describe_value(base)}")
    is_list = isinstance(base, View) and base.array.is_list
    if is_list and not (len(keys) == 1 and isinstance(keys[0], SCALARS)):
        raise Refusal("takes a slice of a list", "Use a NumPy array.")
    keys = [arrays.counted(ctx, k, INDEX) if isinstance(k, Span) else k for k in keys]
    keys = [arrays.as_cells(ctx, k) if isinstance(k, View | Items) else k for k in keys]
    keys = _for_each_axis(keys, len(base.shape))
    if not any(isinstance(key, View | Lazy) for key in keys):
        return _basic(ctx, base, keys, is_inner)
    if isinstance(base, View):
        base = replace(base, at=ctx.at)
    return _advanced(ctx, base, keys, is_target, spelling)


def flat(ctx: Context, base: Cells, keys: list[Value]) -> Value:
    """`base.flat[key]`, which is a cell of the array itself whatever its strides."""
    if len(keys) != 1 or not isinstance(keys[0], SCALARS):
        raise Refusal("indexes `flat` by something other than an integer")
    cells = arrays.as_cells(ctx, arrays.total(ctx, base))
    position = apply("index", integer(keys[0]), size(cells.shape), at=ctx.at)
    return cells.cell(unflattened(ctx.temporary(position, "position"), cells.shape))


def along(ctx: Context, cells: Cells, axis: int, key: Value) -> Value:
    """`cells[:, ..., :, key]`, with the key on this axis."""
    return index(ctx, cells, [*[Slice()] * axis, key])


def _is(key: Value, marker: object) -> bool:
    return isinstance(key, Static) and key.value is marker


def _is_mask(key: Value) -> bool:
    return isinstance(key, View | Lazy) and key.type.family == "bool"


def _width(key: Value) -> int:
    """How many of the array's axes the key uses up."""
    if isinstance(key, View | Lazy) and _is_mask(key):
        return len(key.shape)
    return int(not (_is(key, None) or _is(key, ...)))


def _for_each_axis(keys: list[Value], ndim: int) -> list[Value]:
    missing = ndim - sum(map(_width, keys))
    dots = [k for k, key in enumerate(keys) if _is(key, ...)]
    if missing < 0 or len(dots) > 1:
        raise Refusal("has more indices than the array has axes")
    at = dots[0] if dots else len(keys)
    if dots and not missing:
        # It stands for nothing, and still makes a cell an array, or parts two arrays of indices.
        picks = [k for k, key in enumerate(keys) if _width(key) and not isinstance(key, Slice)]
        has_arrays = any(isinstance(key, View | Lazy) for key in keys)
        if (picks[0] < at < picks[-1]) if has_arrays else len(picks) == len(keys) - 1:
            raise Refusal("has a `...` that stands for no axis", "Leave it out.")
    return [*keys[:at], *[Slice()] * missing, *keys[at + 1 :]]


def _basic(ctx: Context, base: Cells, keys: list[Value], is_inner: bool = False) -> Value:
    """Indexing by integers and slices."""
    if isinstance(base, Lazy):
        base = arrays.total(ctx, base)
    if isinstance(base, View):
        return _part(ctx, base, keys, is_inner)
    # A view of an array that stands in for the formula says which of its cells are meant.
    formula, ndim = base, len(base.shape)
    axes = tuple(Axis(k, length, is_whole=False) for k, length in enumerate(base.shape))
    whole = View(Array("an array", base.type, ndim, "temporary"), (ZERO,) * ndim, axes)
    part = _part(ctx, whole, [*keys, Static(None)], False)
    assert isinstance(part, View)
    if len(part.axes) == 1:
        return formula.cell(part.offsets)
    return arrays.rearranged(formula, part.shape[:-1], lambda at: part.index((*at, ZERO)))


def _part(ctx: Context, view: View, keys: list[Value], is_inner: bool) -> Value:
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
            if not (is_cell or is_inner) or axis.base is None:
                start = ctx.kept(start, "position")
                message = f"index {text(start)} is out of bounds for {view.array.label}"
                ctx.require(apply("within", start, axis.length), "IndexError", message)
            if not axis.is_whole or axis.base is None:
                start = apply("index", start, axis.length, at=ctx.at)
        if axis.base is not None:
            moved = start if axis.step == ONE else times(axis.step, start)
            old = offsets[axis.base]
            offsets[axis.base] = moved if old == ZERO else plus(old, moved)
    if is_cell:
        return Load(view.array, tuple(offsets), ctx.at)
    return View(view.array, tuple(offsets), tuple(axes))


def _step(ctx: Context, key: Slice) -> tuple[Expr, bool]:
    """A slice's step, and whether it runs forwards."""
    step = ONE if key.step is None else as_int(ctx.kept(integer(key.step), "step"))
    if (known := ctx.constant(step)) is not None:
        if not known:
            raise Refusal("takes a slice whose step is 0")
        return const(int(known)), bool(known > 0)
    ctx.require(apply("ne", step, ZERO), "ValueError", "the step of a slice is 0")
    is_forwards = bool((ctx.example(step) or 1) > 0)
    test = apply("gt" if is_forwards else "lt", step, ZERO)
    ctx.assume(test, text(test))
    return step, is_forwards


def _sliced(ctx: Context, axis: Axis, key: Slice) -> tuple[Expr, Axis]:
    """Where a slice starts along `axis`, and the axis that it makes."""
    (step, is_forwards), length = _step(ctx, key), axis.length
    if key.start is None and key.stop is None and step in (ONE, const(-1)):
        if is_forwards:
            return ZERO, axis
        return minus(length, ONE), replace(axis, step=minus(ZERO, axis.step), is_whole=False)
    start, stop = (
        None if end is None else as_int(ctx.kept(integer(end), name))
        for end, name in ((key.start, "start"), (key.stop, "stop"))
    )
    if is_forwards:
        # A start past the end or a stop before the beginning makes the count negative, and so 0.
        first: Expr = ZERO if start is None else apply("bound", start, length)
        if start is not None and (ctx.is_never_negative(start) or (value_of(start) or 0) > 0):
            first = start
        last = length if stop is None else apply("bound", stop, length)
        if isinstance(stop, Const) and stop.value < 0:
            last = plus(length, stop)
        elif stop is not None and (isinstance(stop, Const) or ctx.is_never_negative(stop)):
            last = apply("min", stop, length)
        count, stride = minus(last, first), step
    else:
        first = minus(length, ONE) if start is None else _backwards(start, length)
        last = const(-1) if stop is None else _backwards(stop, length)
        count, stride = minus(first, last), minus(ZERO, step)
    if stride != ONE:
        count = apply("floor_divide", plus(count, minus(stride, ONE)), stride)
    return first, Axis(axis.base, apply("max", count, ZERO), times(axis.step, step), is_whole=False)


def _backwards(end: Expr, length: Expr) -> Expr:
    """Where a slice with a negative step really starts or stops. -1 is before the first cell."""
    inside, behind = apply("min", end, minus(length, ONE)), plus(length, end)
    return either(apply("ge", end, ZERO), inside, apply("max", behind, const(-1)))


def _advanced(
    ctx: Context, base: Cells, keys: list[Value], is_target: bool, spelling: object
) -> Value:
    """Indexing by arrays. Integers beside them count as arrays without axes, as in NumPy."""
    picks = [k for k, key in enumerate(keys) if not (isinstance(key, Slice) or _is(key, None))]
    is_adjacent = picks == list(range(picks[0], picks[-1] + 1))
    tables = [key for key in keys if isinstance(key, View | Lazy)]
    is_one_mask = len(tables) == 1 and _is_mask(tables[0]) and is_adjacent
    plain: list[Value] = []
    for key in keys:
        is_left = isinstance(key, View | Lazy) or (isinstance(key, SCALARS) and not is_one_mask)
        plain += [Slice()] * _width(key) if is_left else [key]
    cells = arrays.as_cells(ctx, _basic(ctx, base, plain))
    if is_one_mask:
        return selections.selected(ctx, cells, tables[0], picks[0], spelling)

    columns: dict[int, Value] = {}
    axis = 0
    for k, key in enumerate(keys):
        if isinstance(key, View | Lazy) and _is_mask(key):
            for length, wanted in zip(key.shape, cells.shape[axis:], strict=False):
                selections.require_fit(ctx, length, wanted)
            columns |= dict(enumerate(selections.nonzero(ctx, key), axis))
        elif k in picks:
            is_table = isinstance(key, View | Lazy)
            columns[axis] = key if is_table else integer(key)
            if is_target and isinstance(key, View | Lazy) and isinstance(base, View):
                columns[axis] = writes.apart_from(ctx, base, key)
        axis += max(_width(key), 1)
    return gather(ctx, cells, columns, picks[0] if is_adjacent else 0)


def gather(ctx: Context, cells: Cells, columns: dict[int, Value], place: int) -> Lazy:
    """The cells at the indices that `columns` gives for some axes.

    The axes of the indices stand at `place`, among those that are left.
    """
    view = arrays.snapshot(ctx, cells) if isinstance(cells, Lazy) else cells
    found = [arrays.settled(ctx, c) if isinstance(c, SCALARS) else c for c in columns.values()]
    lookups = [
        arrays.as_cells(ctx, arrays.elementwise(ctx, lambda *all, k=k: _as_numpy(all[k]), found))
        for k in range(len(found))
    ]
    if any(each.type.family != "int" for each in lookups):
        raise Refusal("indexes by an array that holds neither integers nor booleans")
    source, outer = replace(view, at=ctx.fallible_place()), lookups[0].shape
    rest = [n for k, n in enumerate(cells.shape) if k not in columns]

    def cell(position: Position) -> Expr:
        own = position[place : place + len(outer)]
        others = iter((*position[:place], *position[place + len(outer) :]))
        picked = dict(zip(columns, (each.cell(own) for each in lookups), strict=True))
        for k in columns:
            if not source.axes[k].is_whole:
                picked[k] = apply("index", picked[k], source.shape[k], at=source.at)
        return source.cell(
            tuple(picked[k] if k in picked else next(others) for k in range(len(source.axes)))
        )

    if any(source.axes[k].base is None for k in columns):
        raise Refusal("gathers along an axis that None inserted")
    return Lazy((*rest[:place], *outer, *rest[place:]), cells.type, cell)


def _as_numpy(number: Expr) -> Expr:
    return cast(number, common_type(number.type))


def _item(ctx: Context, base: Items, key: Value) -> Value:
    if base.kind is dict:
        if isinstance(key, Static) and isinstance(key.value, str) and key.value in base.keys:
            return base.items[base.keys.index(key.value)]
        raise Refusal("looks up a key that is not a known string")
    if isinstance(key, Slice):
        ends: list[Any] = [
            end and ctx.constant(integer(end)) for end in (key.start, key.stop, key.step)
        ]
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
