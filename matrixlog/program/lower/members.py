"""The attributes and methods of arrays, each in terms of the NumPy function that does the same."""

import ast
from functools import partial

import numpy as np

from matrixlog.program.build import (
    TRUE,
    apply,
    const,
)
from matrixlog.program.lower import arrays, host_calls, library, selections, writes
from matrixlog.program.lower.arrays import as_cells
from matrixlog.program.lower.context import Context
from matrixlog.program.lower.options import (
    constant,
    type_from,
)
from matrixlog.program.lower.positions import size
from matrixlog.program.lower.values import (
    NONE,
    SCALARS,
    Items,
    Lazy,
    Method,
    Refusal,
    Selected,
    Static,
    Value,
    View,
    describe_value,
    scalar,
)

_AS_FUNCTIONS = (
    *("sum", "mean", "prod", "max", "min", "any", "all", "argmin", "argmax", "var", "std"),
    *("cumsum", "cumprod", "trace", "dot", "clip", "round", "copy", "repeat", "take", "nonzero"),
    *("ravel", "swapaxes", "squeeze", "diagonal", "argsort", "searchsorted"),
)
"""`a.name(...)` is `np.name(a, ...)`."""


def attribute(ctx: Context, node: ast.expr, holder: View | Lazy | Selected, name: str) -> Value:
    if name in ("real", "imag"):
        return library.call(ctx, getattr(np, name), name, [holder], {})
    if name not in ("shape", "size", "ndim", "dtype", "flat", "T"):
        return Method(holder, name)
    if isinstance(holder, Selected) and name in ("shape", "size"):
        shape, axis = holder.cells.shape, holder.axis
        count = selections.count(ctx, holder.mask)
        shape = (*shape[:axis], count, *shape[axis + len(holder.mask.shape) :])
        return Items(shape) if name == "shape" else size(shape)
    cells = as_cells(ctx, holder)
    parent = ctx.parent_of(node) if name == "flat" else None
    match name:
        case "shape":
            return Items(cells.shape)
        case "size":
            return size(cells.shape)
        case "ndim":
            return const(len(cells.shape))
        case "dtype":
            return Static(cells.type.dtype)
        case "T":
            return library.call(ctx, np.transpose, name, [cells], {})
        case "flat" if isinstance(parent, ast.For | ast.comprehension) and parent.iter is node:
            return library.call(ctx, np.ravel, name, [cells], {})
    return Method(cells, name)


def method(
    ctx: Context, receiver: Value, name: str, args: list[Value], named: dict[str, Value]
) -> Value:
    """A method of an array or of a NumPy scalar."""

    def function(target: object, *values: Value) -> Value:
        lower = partial(library.call, ctx, target, name, list(values), named)
        callee = Static(target, (Static(np), getattr(target, "__name__", "")))
        return host_calls.unless_lowered(ctx, lower, callee, name, list(values), named, None)

    is_bare = not (args or named)
    if name in ("fill", "sort"):
        receiver = selections.resolved(ctx, receiver)
        if isinstance(receiver, View) and (name == "sort" or (len(args) == 1 and not named)):
            new = function(np.sort, receiver, *args) if name == "sort" else scalar(args[0])
            writes.write(ctx, receiver, new)
            return NONE
    if name == "astype" and len(args) + len(named.keys() & {"dtype"}) == 1:
        copies = constant(ctx, named.pop("copy", TRUE))
        if isinstance(receiver, SCALARS) and not named.keys() - {"dtype"}:
            return arrays.converted(ctx, receiver, type_from([*args, *named.values()][0]))
        return function(np.array if copies else np.asarray, receiver, *args)
    if name == "item" and is_bare and isinstance(receiver, SCALARS):
        plain = {"bool": "truth", "int": "truncate", "float": "to_float"}
        if receiver.type.family in plain and not receiver.type.can_be_python:
            return apply(plain[receiver.type.family], receiver)
    if name == "flatten" and is_bare:
        return arrays.flattened(arrays.formula(as_cells(ctx, receiver)))
    if name in ("conj", "conjugate") and is_bare:
        receiver = selections.resolved(ctx, receiver)
        made = function(np.conj, receiver)
        if isinstance(made, Lazy) and made.type.family != "complex":  # It gives the array itself.
            return arrays.standing_for_view(ctx, receiver, made)
        return made
    if name in ("reshape", "transpose"):
        return function(getattr(np, name), receiver, *([Items(tuple(args))] if args[1:] else args))
    if name in _AS_FUNCTIONS and not (name == "copy" and args):
        return function(getattr(np, name), receiver, *args)
    raise Refusal(f"calls the method {name} of {describe_value(receiver)}, which is not understood")
