"""Built-ins and NumPy functions beyond the table of scalar operators. Each has one rule."""

import ast
import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from matrixlog.program.build import (
    ONE,
    ZERO,
    all_of,
    apply,
    as_int,
    cast,
    const,
    minus,
    plus,
    times,
    truth,
)
from matrixlog.program.lower import arrays, reductions
from matrixlog.program.lower.arrays import Position, as_cells, elementwise
from matrixlog.program.lower.context import Context
from matrixlog.program.lower.values import (
    NONE,
    SCALARS,
    Cells,
    Growing,
    Items,
    Lazy,
    Refusal,
    Span,
    Static,
    Value,
    View,
    describe_value,
    integer,
    scalar,
)
from matrixlog.program.nodes import Array, Expr, HostCall
from matrixlog.program.operators import operator_for
from matrixlog.program.scalars import Type

Rule = Callable[..., Value]
_RULES: dict[int, Rule] = {}


def rule(*functions: object) -> Callable[[Rule], Rule]:
    def register(lowering: Rule) -> Rule:
        _RULES.update(dict.fromkeys(map(id, functions), lowering))
        return lowering

    return register


def call(
    ctx: Context, function: Any, name: str, args: list[Value], named: dict[str, Value]
) -> Value:
    """The call of a function that is not written in the user's Python."""
    lowering = _RULES.get(id(function))
    if isinstance(function, type) and issubclass(function, np.number | np.bool_):
        lowering = partial(converted, dtype=Static(function))
    if lowering is not None:
        try:
            inspect.signature(lowering).bind(ctx, *args, **named)
        except TypeError:
            raise Refusal(f"calls {name} with arguments that are not understood") from None
        return lowering(ctx, *args, **named)
    if (row := operator_for(function)) and len(args) == row.arity and not named:
        if row.python.startswith("np.") or (row.python == "abs" and is_array(args[0])):
            made = elementwise(ctx, partial(apply, row, at=ctx.at), args)
            # These can give the very array that they were given, or a view of it.
            is_view = row.meaning in ("real", "imag", "conjugate") or row.python == "np.round"
            if is_view and isinstance(made, Lazy):
                return arrays.standing_for_view(ctx, args[0], made)
            return made
        return apply(row, *map(scalar, args), at=ctx.at)
    if any(function is each for each in _ON_THE_HOST):
        return on_the_host(ctx, function, args, named)
    raise Refusal(f"calls {name}, which is not understood", _advice(function, name))


def is_array(value: Value) -> bool:
    return isinstance(value, Lazy) or (isinstance(value, View) and not value.array.is_list)


def _advice(function: object, name: str) -> str:
    if "random" in f"{name} {getattr(function, '__module__', '')}":
        return DRAW_FIRST
    return "Call it before the function and pass its result in, or write it out as loops."


DRAW_FIRST = "Draw the random numbers into an array first, and pass that in."


def type_from(dtype: Value) -> Type:
    try:
        found = np.dtype(dtype.value) if isinstance(dtype, Static) else None  # type: ignore[call-overload]
    except TypeError:
        found = None
    if found is None or found.kind not in "biufc":
        raise Refusal("uses a dtype that is not a known type of number")
    return Type.of(found.type)


def _is_none(value: Value) -> bool:
    return isinstance(value, Static) and value.value is None


def _constant(ctx: Context, value: Value) -> int:
    found = ctx.constant(scalar(value))
    if not isinstance(found, int | np.integer):
        raise Refusal("gives an axis or an option that is not a constant")
    return int(found)


def _shape(shape: Value) -> Position:
    lengths = shape.items if isinstance(shape, Items) else (shape,)
    if not lengths:
        raise Refusal("makes an array without axes")
    return tuple(as_int(integer(length)) for length in lengths)


def _full(ctx: Context, shape: Value, fill_value: Value | None, dtype: Value = NONE) -> Value:
    fill = None if fill_value is None else scalar(fill_value)
    of = Type.of(fill.type.dtype.type) if fill and _is_none(dtype) else type_from(dtype)
    if fill and _is_none(dtype) and any(Type.of(k).dtype != of.dtype for k in fill.type.kinds):
        raise Refusal("makes an array whose type depends on the path taken")
    return ctx.allocate(_shape(shape), of, fill)


def _full_like(ctx: Context, a: Value, fill_value: Value | None, dtype: Value = NONE) -> Value:
    model = as_cells(ctx, a)
    of = Static(model.type.dtype) if _is_none(dtype) else dtype
    return _full(ctx, Items(model.shape), fill_value, of)


def _filled_with(fill: Expr | None, plain: object, like: object) -> None:
    @rule(plain)
    def _new(ctx: Context, shape: Value, dtype: Value = NONE) -> Value:
        return _full(ctx, shape, fill, Static(float) if _is_none(dtype) else dtype)

    @rule(like)
    def _new_like(ctx: Context, a: Value, dtype: Value = NONE) -> Value:
        return _full_like(ctx, a, fill, dtype)


rule(np.full)(_full)
rule(np.full_like)(_full_like)
_filled_with(None, np.empty, np.empty_like)
_filled_with(ZERO, np.zeros, np.zeros_like)
_filled_with(ONE, np.ones, np.ones_like)


def converted(ctx: Context, a: Value, /, dtype: Value) -> Value:
    of, at = type_from(dtype), ctx.at
    if isinstance(a, View) and a.type == of:  # `np.float32(a)` may be `a` itself.
        raise Refusal("converts an array to the type that it has")
    return elementwise(ctx, lambda cell: cast(cell, of, at), [a])


@rule(np.array, np.copy)
def copied(ctx: Context, a: Value, /, dtype: Value = NONE) -> Value:
    if isinstance(a, Growing):
        return on_the_host(ctx, np.array, [a], {} if _is_none(dtype) else {"dtype": dtype})
    of = None if _is_none(dtype) else type_from(dtype)
    if isinstance(a, View) and a.array.is_list:
        # An empty list has lost its type and its further axes: it makes a vector of doubles.
        is_plain = of is not None or a.type.dtype == np.float64
        lengths = a.shape[:-1] if is_plain else a.shape
        ctx.assume(all_of(*(apply("gt", n, ZERO) for n in lengths)), "np.array gets no empty list")
    if isinstance(a, View) and a.array.origin == "temporary" and a.array.is_list and a.is_whole:
        # A comprehension that nothing else has seen can be the array itself.
        a.array.is_list, a.array.type = False, of or Type.of(a.type.dtype.type)
        return a
    cells = as_cells(ctx, a)
    if of is None or of == cells.type:
        return arrays.stored(ctx, cells) if isinstance(cells, View) else cells
    return converted(ctx, cells, dtype)


@rule(np.asarray, np.asanyarray)
def _asarray(ctx: Context, a: Value, dtype: Value = NONE) -> Value:
    if (
        isinstance(a, View | Lazy)
        and is_array(a)
        and (_is_none(dtype) or type_from(dtype) == a.type)
    ):
        return a
    return copied(ctx, a, dtype)


@rule(np.arange)
def _arange(ctx: Context, *ends: Value, dtype: Value = NONE) -> Value:
    numbers = [scalar(each) for each in ends]
    if len(numbers) not in (1, 2) or not all(each.type.dtype == np.intp for each in numbers):
        return on_the_host(ctx, np.arange, list(ends), {"dtype": dtype})
    start, stop = (as_int(arrays.settled(ctx, each)) for each in (ZERO, *numbers)[-2:])
    of = Type.of(np.intp) if _is_none(dtype) else type_from(dtype)
    length = minus(stop, start)
    is_size = any(ctx.same(length, n) for a in ctx.arrays for n in ctx.whole(a).shape)
    shape = (length if is_size else apply("max", length, ZERO),)
    return Lazy(shape, of, lambda position: cast(plus(start, position[0]), of))


@rule(np.where)
def _where(ctx: Context, condition: Value, x: Value, y: Value) -> Value:
    def choose(test: Expr, then: Expr, otherwise: Expr) -> Expr:
        of = Type.of((then.type | otherwise.type).dtype.type)
        return apply("if", truth(test), cast(then, of), cast(otherwise, of))

    return elementwise(ctx, choose, [condition, x, y])


@rule(np.clip)
def clip(ctx: Context, a: Value, a_min: Value, a_max: Value) -> Value:
    if _is_none(a_min) and _is_none(a_max):
        raise Refusal("clips an array without a limit")
    for name, limit in (("maximum", a_min), ("minimum", a_max)):
        if not _is_none(limit):
            a = elementwise(ctx, partial(apply, name, at=ctx.at), [a, limit])
    return a


def _logical(meaning: str, ctx: Context, *values: Value) -> Value:
    if len(values) != (1 if meaning == "not" else 2):
        raise Refusal(f"calls np.logical_{meaning} with arguments that are not understood")
    of = Type.of(np.bool_)
    return elementwise(ctx, lambda *cells: cast(apply(meaning, *map(truth, cells)), of), values)


for _meaning in ("and", "or", "not"):
    rule(getattr(np, f"logical_{_meaning}"))(partial(_logical, _meaning))


@rule(np.roll)
def _roll(ctx: Context, a: Value, shift: Value, axis: Value = NONE) -> Value:
    cells = as_cells(ctx, a)
    along = 0 if _is_none(axis) and len(cells.shape) == 1 else _constant(ctx, axis)
    if not -len(cells.shape) <= along < len(cells.shape):
        raise Refusal("rolls along an axis that the array does not have")
    by = arrays.settled(ctx, integer(shift), "shift")

    def cell(position: Position) -> Expr:
        moved = list(position)
        moved[along] = apply("modulo", minus(position[along], by), cells.shape[along])
        return cells.cell(tuple(moved))

    return Lazy(cells.shape, cells.type, cell)


@rule(np.transpose)
def transposed(ctx: Context, a: Value) -> Value:
    cells = as_cells(ctx, a)
    if isinstance(cells, View):
        return replace(cells, axes=cells.axes[::-1])
    return Lazy(cells.shape[::-1], cells.type, lambda position: cells.cell(position[::-1]))


@rule(np.dot, np.matmul)
def dot(ctx: Context, a: Value, b: Value) -> Value:
    return reductions.product(ctx, as_cells(ctx, a), as_cells(ctx, b))


def reduction(
    name: str, ctx: Context, a: Value, axis: Value = NONE, *, keepdims: Value = ZERO
) -> Value:
    axes = axis.items if isinstance(axis, Items) else (axis,)
    chosen = None if _is_none(axis) else tuple(_constant(ctx, each) for each in axes)
    return reductions.reduced(ctx, name, as_cells(ctx, a), chosen, bool(_constant(ctx, keepdims)))


for _name in reductions.NAMES:
    rule(getattr(np, _name))(partial(reduction, _name))
rule(np.amax)(partial(reduction, "max"))
rule(np.amin)(partial(reduction, "min"))


@rule(np.count_nonzero)
def _count_nonzero(ctx: Context, a: Value, axis: Value = NONE) -> Value:
    return reduction("sum", ctx, elementwise(ctx, truth, [a]), axis)


@rule(np.linalg.norm)
def _norm(ctx: Context, x: Value, *, axis: Value = NONE) -> Value:
    cells: Cells = as_cells(ctx, x)
    if cells.type.family != "float":
        raise Refusal("takes the norm of an array that does not hold floats")
    squares = elementwise(ctx, lambda cell: apply("power", cell, const(2)), [cells])
    return elementwise(ctx, partial(apply, "sqrt"), [reduction("sum", ctx, squares, axis)])


@rule(len)
def length_of(ctx: Context, value: Value, /) -> Value:
    if isinstance(value, Items):
        return const(len(value.items))
    if isinstance(value, View | Lazy):
        return value.shape[0]
    raise Refusal(f"takes the length of {describe_value(value)}")


@rule(range)
def span(ctx: Context, first: Value, stop: Value | None = None, step: Value = ONE, /) -> Value:
    start, stop = (ZERO, first) if stop is None else (first, stop)
    return Span(*(as_int(integer(each)) for each in (start, stop, step)))


@rule(divmod)
def _divmod(ctx: Context, a: Value, b: Value, /) -> Value:
    pair = scalar(a), scalar(b)
    return Items((apply("floor_divide", *pair, at=ctx.at), apply("modulo", *pair, at=ctx.at)))


@rule(pow)
def _pow(ctx: Context, a: Value, b: Value, /) -> Value:
    return apply("power", scalar(a), scalar(b), at=ctx.at)


@rule(float)
def _float(ctx: Context, value: Value, /) -> Value:
    if isinstance(value, Static) and value.value in ("inf", "-inf", "+inf", "nan", "Inf", "NaN"):
        return const(float(str(value.value)))
    return apply("to_float", scalar(value), at=ctx.at)


def _extreme(name: str, ctx: Context, first: Value, *others: Value) -> Value:
    items = first.items if isinstance(first, Items) and not others else (first, *others)
    if len(items) < 2:
        raise Refusal(f"takes the {name} of {describe_value(first)}")
    return reduce(partial(apply, name, at=ctx.at), map(scalar, items))


rule(min)(partial(_extreme, "min"))
rule(max)(partial(_extreme, "max"))

_ON_THE_HOST = (
    *(np.linspace, np.logspace, np.eye, np.identity, np.cumsum, np.cumprod, np.argsort),
    *(np.pad, np.diff, np.outer, np.tile, np.repeat, np.hanning, np.hamming, np.bincount),
)
"""Each changes nothing, and makes a new array whose type does not depend on values."""


def on_the_host(ctx: Context, function: Any, args: list[Value], named: dict[str, Value]) -> Value:
    """A call that stays a call. Its result's type is found by trying it on tiny arrays."""
    values: list[Expr | Array] = []

    def spelled(value: Value) -> tuple[str, Any]:
        if isinstance(value, Items) and value.kind is not dict:
            texts, samples = (
                zip(*map(spelled, value.items), strict=True) if value.items else ((), ())
            )
            return f"({', '.join(texts)}{',' * (len(texts) == 1)})", samples
        if isinstance(value, Static):
            if value.value is None or (type(value.value) is str and value.value.isidentifier()):
                return repr(value.value), value.value
            return f"np.{type_from(value).dtype.name}", type_from(value).dtype
        if isinstance(value, SCALARS):
            known = ctx.constant(value)
            values.append(value)
            sample = value.type.dtype.type(1) if known is None else known
            return f"{{{len(values) - 1}}}", sample if abs(sample) < 8 else type(sample)(1)
        array = (
            value.array
            if isinstance(value, Growing)
            else arrays.in_memory(ctx, as_cells(ctx, value))
        )
        values.append(array)
        return f"{{{len(values) - 1}}}", np.ones((2,) * array.ndim, array.type.dtype)

    name = f"np.{function.__name__}"
    if "out" in named or (
        function is np.diff and len(args) + len(named) > 1 and "axis" not in named
    ):
        raise Refusal(f"calls {name} with arguments that are not understood")
    plain, keyed = list(map(spelled, args)), {key: spelled(each) for key, each in named.items()}
    samples = [sample for _, sample in plain]
    try:
        made = function(*samples, **{key: sample for key, (_, sample) in keyed.items()})
    except (TypeError, ValueError, IndexError):
        made = None
    if type(made) is not np.ndarray or not made.ndim or any(made is each for each in samples):
        raise Refusal(f"calls {name} with arguments that are not understood")
    texts = [text for text, _ in plain]
    texts += [
        f"{key}={text}"
        for key, (text, sample) in keyed.items()
        if sample is not None or key != "dtype"
    ]
    target = Array("values", Type.of(made.dtype.type), made.ndim, "temporary")
    ctx.emit(HostCall(target, f"{name}({', '.join(texts)})", tuple(values), ctx.at))
    return ctx.whole(target)


def attribute(ctx: Context, node: ast.expr, cells: Cells, name: str) -> Value | None:
    """An attribute of an array that is not a method."""
    match name:
        case "shape":
            return Items(cells.shape)
        case "size":
            return reduce(times, cells.shape)
        case "ndim":
            return const(len(cells.shape))
        case "dtype":
            return Static(cells.type.dtype)
        case "flat" if ctx.is_looped_over(node):
            return call(ctx, np.ravel, name, [cells], {})
        case "T":
            return transposed(ctx, cells)
    return None


def method(
    ctx: Context, receiver: Value, name: str, args: list[Value], named: dict[str, Value]
) -> Value:
    """A method of an array or of a NumPy scalar."""
    if name == "fill" and isinstance(receiver, View) and len(args) == 1:
        arrays.write(ctx, receiver, scalar(args[0]))
        return NONE
    if isinstance(receiver, SCALARS) and name == "astype" and len(args) == 1 and not named:
        return converted(ctx, receiver, args[0])
    aliases = {"astype": "array", "conjugate": "conj"}
    if name == "flatten" and not (args or named):
        return call(ctx, np.ravel, name, [elementwise(ctx, lambda cell: cell, [receiver])], {})
    others = ("copy", "dot", "clip", "conj", "cumsum", "round", "var", "std", "ravel", "reshape")
    if name in (*reductions.NAMES, *aliases, *others):
        return call(ctx, getattr(np, aliases.get(name, name)), name, [receiver, *args], named)
    raise Refusal(f"calls the method {name} of {describe_value(receiver)}, which is not understood")
