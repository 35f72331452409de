"""Calls of libraries that stay calls: the host makes them, between the kernels.

Such a call gets copies of its arrays, so it must only read them, and give something new. That is
tried on the example, and the draft tests it again, with the result's types, each time it runs.
A proof has no such test behind it, and so takes only the functions in `_TRUSTED` for what they are.
"""

import ast
import json
import re
import sys
import types
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from matrixlog.program.build import (
    ONE,
    ZERO,
    NoSuchOperation,
)
from matrixlog.program.libraries import MAX_ITEMS, form_of, home_of, is_installed, package_of
from matrixlog.program.lower import arrays, library, lists, selections, trials
from matrixlog.program.lower.arrays import as_cells
from matrixlog.program.lower.context import Context
from matrixlog.program.lower.options import (
    is_none,
    type_from,
)
from matrixlog.program.lower.trials import Unfit
from matrixlog.program.lower.values import (
    SCALARS,
    Growing,
    Hosted,
    Items,
    Lazy,
    Method,
    Position,
    Refusal,
    Static,
    Unknown,
    Value,
    View,
    describe_value,
)
from matrixlog.program.nodes import (
    Array,
    Expr,
    HostCall,
    Load,
)
from matrixlog.program.scalars import FLOAT, Type, is_number

_TRUSTED = (
    *(np.arange, np.linspace, np.logspace, np.sort, np.argsort),
    *(np.repeat, np.hanning, np.hamming),
)
"""Each changes nothing, and makes a new array whose type follows from those of its arguments."""


def emit(
    ctx: Context,
    template: str,
    values: Sequence[Expr | Array],
    of: Type,
    shape: Position,
    name: str,
) -> View:
    """A call of NumPy that makes a new array of this type and shape."""
    target = Array(name, of, len(shape), "temporary")
    ctx.emit(HostCall(target, template, tuple(values), ctx.at, shape=shape))
    ctx.note_shape(target, shape)
    return ctx.whole(target)


class _Source:
    """The text of one call, with a numbered slot for each value that is known only at run time."""

    def __init__(self, ctx: Context, name: str) -> None:
        self.ctx, self.name = ctx, name
        self.values: list[Expr | Array] = []
        self.imports: list[str] = []
        self.viewed: list[Array] = []
        """The arrays that the original call is given, whole or in part, and so may keep."""
        self.is_seen = False
        """Whether it was tried on the example's own arguments."""

    def slot(self, value: Expr | Array) -> str:
        self.values.append(value)
        return f"{{{len(self.values) - 1}}}"

    def arguments(self, args: list[Value], named: dict[str, Value]) -> list[str]:
        keyed = [(key, v) for key, v in named.items() if not (key == "dtype" and is_none(v))]
        return [*map(self.spelled, args), *(f"{key}={self.spelled(v)}" for key, v in keyed)]

    def spelled(self, value: Value) -> str:
        match value:
            case Items(items, kind) if kind is not dict:
                inside = ", ".join(map(self.spelled, items))
                return f"[{inside}]" if kind is list else f"({inside}{',' * (len(items) == 1)})"
            case Static(None | str() as held):
                text = json.dumps(held, ensure_ascii=False) if held is not None else "None"
                return text.replace("{", "{{").replace("}", "}}")
            case Static(type() | np.dtype() as held):
                return f"np.{type_from(Static(held)).dtype.name}"
            case Hosted(holder, _, viewed):
                self.viewed += viewed
                return self.slot(holder)
            case Growing():
                return self.slot(lists.whole(self.ctx, value))
            case View(array) if array.is_list and value.is_whole:
                return self.slot(array)
            case View() | Lazy():
                if isinstance(value, View) or value.views:
                    self.viewed.append(value.array if isinstance(value, View) else value.views[1])  # type: ignore[index]
                return self.slot(arrays.in_memory(self.ctx, as_cells(self.ctx, value)))
        if not isinstance(value, SCALARS):
            advice = "Call it before the function and pass its result in, or write it out as loops."
            raise Unfit(
                f"gives {self.name} {describe_value(value)}, which a draft cannot hold", advice
            )
        return self.slot(value)

    def callee(self, value: Value) -> tuple[str, Any]:
        """How the draft reaches the function, and the function."""
        if isinstance(value, Method):
            text, holder = self.callee(value.receiver)
            return f"{text}.{value.name}", getattr(holder, value.name)
        if isinstance(value, Hosted):
            return self.spelled(value), value.sample
        assert isinstance(value, Static)
        held, (owner, member) = value.value, value.owner or (None, "")
        if owner and not isinstance(owner.value, types.ModuleType):
            return f"{self.callee(owner)[0]}.{member}", held
        home = home_of(held, member, getattr(held, "__name__", ""), *self.name.split("."))
        if (
            owner
            and is_installed(owner.value)
            and "._" not in (path := getattr(owner.value, "__name__", ""))
        ):
            home = (path, member) if sys.modules.get(path) is owner.value else home
        if home is None:
            advice = "Make the object inside the function, or pass its result in."
            raise Unfit(f"calls {self.name}, which a draft cannot import", advice)
        module, member = home
        if module.partition(".")[0] == "numpy":
            return f"np{module.removeprefix('numpy')}.{member}", held
        self.imports += [f"import {module}"] * (module not in ("math", "cmath"))
        return f"{module}.{member}", held


def known(
    ctx: Context, function: Any, args: list[Value], named: dict[str, Value], shape: Position = ()
) -> View:
    """A call of one of the trusted functions. Its result's type is found on tiny arrays."""
    source = _Source(ctx, name := f"np.{function.__name__}")
    text = f"{name}({', '.join(source.arguments(args, named))})"
    sample = partial(trials.made_up, ctx, is_tiny=True)
    try:
        made = function(*map(sample, args), **{key: sample(each) for key, each in named.items()})
    except (TypeError, ValueError, IndexError, ArithmeticError):
        made = None
    if type(made) is not np.ndarray or not made.ndim or made.dtype.kind not in "biufc":
        raise Unfit(f"calls {name} with arguments that are not understood")
    if function is np.sort or function is np.argsort:
        whole = source.values[0]
        is_alike = isinstance(whole, Array) and whole.ndim == made.ndim and not whole.is_list
        shape = ctx.whole(whole).shape if is_alike and isinstance(whole, Array) else ()
    target = Array("values", Type.of(made.dtype.type), made.ndim, "temporary")
    ctx.emit(HostCall(target, text, tuple(source.values), ctx.at, shape=shape))
    ctx.note_shape(target, shape)
    return ctx.whole(target)


def unless_lowered(
    ctx: Context,
    lower: Callable[[], Value],
    callee: Static,
    name: str,
    args: list[Value],
    named: dict[str, Value],
    node: ast.Call | None,
) -> Value:
    """What `lower` gives, or if that refuses, the call as it stays on the host."""
    function = callee.value
    is_trusted = any(function is each for each in _TRUSTED)
    is_foreign = is_installed(function) and package_of(function) != package_of(ctx.subject.function)
    if not (is_trusted or (is_foreign and ctx.subject.example)):
        return lower()
    roll_back = ctx.checkpoint()
    try:
        return lower()
    except NoSuchOperation as error:
        refusal = Refusal(f"has an operation that is not understood: {error}")
    except Refusal as error:
        refusal = error
    roll_back()
    if refusal.advice == library.DRAW_FIRST:
        raise refusal
    try:
        if is_trusted:
            args = [selections.resolved(ctx, each) for each in args]
            return known(
                ctx, function, args, {k: selections.resolved(ctx, v) for k, v in named.items()}
            )
        return call(ctx, callee, name, args, named, node)
    except Unfit:
        if library.has_rule(function):
            raise refusal from None
        raise


def call(
    ctx: Context,
    callee: Value,
    name: str,
    args: list[Value],
    named: dict[str, Value],
    node: ast.Call | None,
) -> Value:
    if node and isinstance(ctx.parent_of(node), ast.Expr):
        advice = "Use a form of the call that returns its result, or move it out of the function."
        raise Unfit(f"calls {name} for its effect, which a draft cannot follow", advice)
    args = [selections.resolved(ctx, each) for each in args]
    named = {key: selections.resolved(ctx, each) for key, each in named.items()}
    source = _Source(ctx, name)
    spelled, function = source.callee(callee)
    texts = [spelled, *source.arguments(args, named)]
    if not source.values or "gives" in named:
        advice = "Call it before the function, and pass its result in."
        raise Unfit(f"calls {name}, which is not understood", advice)
    arguments, source.is_seen = trials.samples(ctx, args, named, node)
    result, is_kept = trials.result_of(function, name, arguments)
    template = f'{{call}}.on_host({", ".join(texts)}, gives="{form_of(result)}")'
    return _received(source, template, result, is_kept=is_kept)


def _received(source: _Source, template: str, sample: Any, *, is_kept: bool) -> Value:
    """Emits a call whose result is like `sample`. With `is_kept`, another may refer to that too."""
    ctx, name = source.ctx, source.name
    label = re.sub(r"\W+", "_", name.rpartition(".")[2]).strip("_").lower() + "_result"
    is_array = type(sample) is np.ndarray and sample.ndim and sample.dtype.kind in "biufc"
    is_tuple = isinstance(sample, tuple) and len(sample) <= MAX_ITEMS
    if is_array:
        target = Array(label, Type.of(sample.dtype.type), sample.ndim, "temporary")
        if source.is_seen:
            ctx.seen_shapes[target] = sample.shape
    elif is_number(sample):
        target = Array(label, Type.of(type(sample)), 1, "temporary", holds="scalar")
    elif is_tuple or is_installed(type(sample)):
        target = Array(label, FLOAT, 1, "temporary", holds="object")
    else:
        advice = "Call it before the function, and pass in the numbers that are needed."
        raise Unfit(f"calls {name}, which gives {form_of(sample)}, and not numbers", advice)
    shape = () if is_array else (ONE,)
    ctx.emit(
        HostCall(target, template, tuple(source.values), ctx.at, tuple(source.imports), shape=shape)
    )

    if is_number(sample):
        return Load(target, (ZERO,), ctx.at)
    if is_tuple:
        holder = Hosted(target, sample, tuple(source.viewed))
        items = [_item(source, holder, k, each, is_kept=is_kept) for k, each in enumerate(sample)]
        return Items(tuple(items), keys=getattr(sample, "_fields", ()))
    if is_kept or not is_array:  # It may refer to the arguments, or the library to it.
        lesson = "shares memory", ctx.scope.key, ctx.at
        if lesson in ctx.lessons:
            reason = f"uses {name}, which may share memory with an array that is changed later"
            raise Unfit(reason, "Give it a copy, or copy what it gives.")
        ctx.reshaped += [(lesson, each, target) for each in source.viewed or [replace(target)]]
    return ctx.whole(target) if is_array else Hosted(target, sample, tuple(source.viewed))


def _item(call: _Source, holder: Hosted, position: int, sample: Any, *, is_kept: bool) -> Value:
    """An item of a tuple, whose types have been tested already."""
    if sample is None or isinstance(sample, str | dict | list):
        return Unknown(f"a {type(sample).__name__} that {call.name} gave")
    source = _Source(call.ctx, call.name)
    source.is_seen = call.is_seen
    return _received(source, f"{source.spelled(holder)}[{position}]", sample, is_kept=is_kept)


def attribute(ctx: Context, holder: Hosted, name: str) -> Value:
    if not hasattr(holder.sample, name):
        raise Refusal(f"reads {name}, which {describe_value(holder)} does not have")
    sample, source = getattr(holder.sample, name), _Source(ctx, name)
    if callable(sample):
        return Method(holder, name)
    template = (
        f'{{call}}.on_host(getattr, {source.spelled(holder)}, "{name}", gives="{form_of(sample)}")'
    )
    return _received(source, template, sample, is_kept=True)
