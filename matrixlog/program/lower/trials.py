"""Tries a library call on sample arguments, to learn its types and that it only computes."""

import ast
import contextlib
import io
import random
import warnings
from typing import Any

import numpy as np

from matrixlog.program.example import Arguments
from matrixlog.program.libraries import arrays_in, call_on_copies, is_same
from matrixlog.program.lower import library
from matrixlog.program.lower.context import Context
from matrixlog.program.lower.values import (
    Growing,
    Hosted,
    Items,
    Lazy,
    Refusal,
    Static,
    Value,
    View,
    scalar,
)
from matrixlog.program.nodes import (
    Opaque,
    Store,
)

_LENGTH = 4
"""Of a made-up array's axis whose length in the example is not known."""


class Unfit(Refusal):
    """The call cannot stay on the host."""


def made_up(ctx: Context, value: Value, *, is_tiny: bool) -> Any:
    """A value of this type that most functions take: a rising vector, a well-conditioned matrix."""
    match value:
        case Static(held) | Hosted(sample=held):
            return held
        case Items(items, kind):
            return kind(made_up(ctx, each, is_tiny=is_tiny) for each in items)
        case Growing(columns, _, kind):
            rows = [[each.type.sample * k for each in columns] for k in range(1, _LENGTH)]
            return [kind(row) if kind else row[0] for row in rows]
        case View() | Lazy():
            shape = [(not is_tiny and ctx.example(n)) or _LENGTH for n in value.shape]
            cells = np.arange(shape[-1]) + 1.0
            if len(shape) > 1:
                cells = 1 + np.eye(shape[-2], shape[-1]) * max(shape)
            cells = np.broadcast_to(cells, shape).astype(value.type.dtype)
            return cells.tolist() if isinstance(value, View) and value.array.is_list else cells
    number = scalar(value)
    known = ctx.constant(number) if is_tiny else ctx.example(number)
    return number.type.sample if known is None or (is_tiny and abs(known) > _LENGTH) else known


def samples(
    ctx: Context, args: list[Value], named: dict[str, Value], node: ast.Call | None
) -> tuple[Arguments, bool]:
    """Arguments for the call, and whether they are the example's. If not, they are made up."""
    given = [*args, *named.values()]
    forms = [
        (v.type.dtype.name, len(v.shape))
        if library.is_array(v) and isinstance(v, View | Lazy)
        else None
        for v in given
    ]

    def fits(seen: Arguments) -> bool:
        pairs = zip(forms, [*seen[0], *seen[1].values()], strict=True)
        return all(form is None or form == (each.dtype.name, each.ndim) for form, each in pairs)

    # A function that will be declined anyway is not run: it may do anything.
    is_safe = not any(
        isinstance(s, Opaque) or (isinstance(s, Store) and s.array.origin == "constant")
        for s in ctx.emitted
    )
    if node and is_safe and (example := ctx.subject.example):
        path = ctx.scope.definition.source.path
        if seen := example.arguments_of(path, node, fits, tuple(forms)):
            return seen, True
    found = [made_up(ctx, each, is_tiny=False) for each in given]
    return (found[: len(args)], dict(zip(named, found[len(args) :], strict=True))), False


def _random_state() -> Any:
    return random.getstate(), np.random.get_state()


def result_of(function: Any, name: str, arguments: Arguments) -> tuple[Any, bool]:
    """A sample of what the call gives, and whether the library keeps that too, as a cache does."""
    state, results = _random_state(), list[Any]()
    # A library may work in place, or give back its argument, in one memory order only.
    for order in "CCF":
        try:
            with (
                warnings.catch_warnings(action="ignore"),
                contextlib.redirect_stdout(io.StringIO()),
            ):
                result, fault = call_on_copies(function, *arguments, order)
        except Exception as error:
            if order == "F":
                break
            raise Unfit(
                f"calls {name}, which raises {type(error).__name__} when tried: {error}"
            ) from None
        if fault:
            advice = "Use a form of the call that makes a new array."
            raise Unfit(f"calls {name}, which {fault}", advice)
        results.append(result)
    if not is_same(state, _random_state()) or not is_same(*results[:2]):
        advice = "Call it before the function, and pass its result in."
        raise Unfit(f"calls {name}, which gives another result each time", advice)
    pairs = zip(*map(arrays_in, results[:2]), strict=True)
    return results[0], any(np.may_share_memory(*pair) for pair in pairs)
