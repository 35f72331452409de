"""Finds the rule that lowers a call of a library. The rules for Python's built-ins are here too."""

import inspect
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, TypeVar

import numpy as np

from matrixlog.program.build import (
    ONE,
    ZERO,
    apply,
    as_int,
    const,
)
from matrixlog.program.lower import arrays, cellwise, lists, selections, writes
from matrixlog.program.lower.context import Context
from matrixlog.program.lower.options import (
    FLAG,
    is_none,
    listed,
)
from matrixlog.program.lower.values import (
    NONE,
    Growing,
    Items,
    Lazy,
    Refusal,
    Selected,
    Slice,
    Span,
    Static,
    Value,
    View,
    describe_value,
    integer,
    scalar,
)
from matrixlog.program.scalars import Type

Rule = Callable[..., Value]
AnyRule = TypeVar("AnyRule", bound=Rule)
_RULES: dict[int, tuple[Rule, bool]] = {}
_UFUNC_METHODS: dict[str, Rule] = {}


def rule(*functions: object, takes_selections: bool = False) -> Callable[[AnyRule], AnyRule]:
    """Registers how these functions are lowered. A rule's parameters are the ones understood.

    With `takes_selections`, an argument such as `a[mask]` comes as it is, and is not gathered.
    """

    def register(lowering: AnyRule) -> AnyRule:
        _RULES.update(dict.fromkeys(map(id, functions), (lowering, takes_selections)))
        return lowering

    return register


def ufunc_method(name: str) -> Callable[[Rule], Rule]:
    """The same for a method of any ufunc, such as `np.add.outer`. The ufunc comes before `ctx`."""
    return lambda lowering: _UFUNC_METHODS.setdefault(name, lowering)


def is_indexed(value: object) -> bool:
    """Whether it is one of the objects that NumPy has subscripted in place of a call."""
    return any(value is each for each in (np.mgrid, np.ogrid, np.s_, np.r_, np.c_))


def _rule_for(function: Any) -> tuple[Rule, bool] | None:
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc) and function.__name__ in _UFUNC_METHODS:
        return partial(_UFUNC_METHODS[function.__name__], owner), False
    if isinstance(function, type) and issubclass(function, np.number | np.bool_):
        return partial(_as_kind, Type.of(function)), True
    if id(function) in _RULES:
        return _RULES[id(function)]
    combine = cellwise.formula_for(function)
    return combine and (partial(cellwise.call, function), True)


def has_rule(function: object) -> bool:
    return _rule_for(function) is not None


def call(
    ctx: Context, function: Any, name: str, args: list[Value], named: dict[str, Value]
) -> Value:
    """The call of a function that is not written in the user's Python."""
    lowering, takes_selections = _rule_for(function) or (None, False)
    if lowering is None:
        raise Refusal(f"calls {name}, which is not understood", _advice(function, name))
    named = dict(named)
    if isinstance(function, np.ufunc) and len(args) == function.nin + 1 and "out" not in named:
        *args, named["out"] = args
    out = named.pop("out", NONE)
    where = named.pop("where", None) if isinstance(function, np.ufunc) else None
    if not (takes_selections and is_none(out)):
        args = [selections.resolved(ctx, each) for each in args]
    named = {key: selections.resolved(ctx, each) for key, each in named.items()}
    try:
        inspect.signature(lowering).bind(ctx, *args, **named)
    except TypeError:
        raise Refusal(f"calls {name} with arguments that are not understood") from None
    if where is not None and is_none(out):
        raise Refusal(f"calls {name} with `where` and no `out`, which leaves cells undefined")
    result = lowering(ctx, *args, **named)
    return result if is_none(out) else _into(ctx, function, result, out, where)


def _into(ctx: Context, function: Any, result: Value, out: Value, where: Value | None) -> View:
    """Writes a result to `out=`."""
    target = selections.resolved(ctx, listed(out)[0])
    if isinstance(target, Lazy) and not target.views:
        target = arrays.stored(ctx, target)
    if not isinstance(target, View):
        raise Refusal(f"gives {describe_value(target)} that may be a copy as `out`")
    if not isinstance(function, np.ufunc) and function is not np.clip:
        # These compute in the type of `out`, and do not broadcast.
        if not isinstance(result, View | Lazy) or result.type != target.type:
            raise Refusal("gives `out` another type than the result has")
        if len(result.shape) != len(target.shape):
            raise Refusal("gives `out` another shape than the result has")
        arrays.require_equal(ctx, result.shape, target.shape, "`out` has the wrong shape")
    writes.refuse_narrowing(result, target)
    mask = None
    if where is not None:
        chosen = writes.spread_over(ctx, where, target.shape, FLAG)
        mask = Lazy(target.shape, FLAG, chosen)
        result = arrays.total(ctx, result) if isinstance(result, Lazy) else result
    writes.write(ctx, target, result, mask)
    return target


def _as_kind(of: Type, ctx: Context, a: Value, /) -> Value:
    if isinstance(a, View) and a.type == of:  # `np.float32(a)` may be `a` itself.
        raise Refusal("converts an array to the type that it has")
    return arrays.converted(ctx, a, of)


def is_array(value: Value) -> bool:
    is_view = isinstance(value, View) and not value.array.is_list
    return is_view or isinstance(value, Lazy | Selected)


def _advice(function: object, name: str) -> str:
    if "random" in f"{name} {getattr(function, '__module__', '')}":
        return DRAW_FIRST
    return "Call it before the function and pass its result in, or write it out as loops."


DRAW_FIRST = "Draw the random numbers into an array first, and pass that in."


@rule(len, takes_selections=True)
def length_of(ctx: Context, value: Value, /) -> Value:
    if isinstance(value, Items):
        return const(len(value.items))
    if isinstance(value, Growing):
        return lists.length(ctx, value)
    if isinstance(value, Selected):
        return value.cells.shape[0] if value.axis else selections.count(ctx, value.mask)
    if isinstance(value, View | Lazy):
        return value.shape[0]
    raise Refusal(f"takes the length of {describe_value(value)}")


@rule(range)
def span(ctx: Context, first: Value, stop: Value | None = None, step: Value = ONE, /) -> Value:
    start, stop = (ZERO, first) if stop is None else (first, stop)
    return Span(*(as_int(integer(each)) for each in (start, stop, step)))


@rule(slice)
def new_slice(
    ctx: Context, first: Value, stop: Value | None = None, step: Value = NONE, /
) -> Value:
    start, stop = (NONE, first) if stop is None else (first, stop)
    return Slice(*(None if is_none(each) else scalar(each) for each in (start, stop, step)))


@rule(tuple)
def _tuple(ctx: Context, value: Value, /) -> Value:
    if not isinstance(value, Items) or value.kind is dict:
        raise Refusal(f"makes a tuple of {describe_value(value)}")
    return Items(value.items)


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
