"""Reads the arguments of library functions that must be known now: axes, flags and dtypes."""

import numpy as np

from matrixlog.program.build import as_int
from matrixlog.program.lower.context import Context
from matrixlog.program.lower.values import Items, Refusal, Static, Value, integer, scalar
from matrixlog.program.nodes import Expr
from matrixlog.program.scalars import Type


def is_none(value: Value) -> bool:
    return isinstance(value, Static) and value.value is None


def listed(value: Value) -> tuple[Value, ...]:
    """The items of a tuple or list, or else the value alone."""
    return value.items if isinstance(value, Items) and value.kind is not dict else (value,)


def constant(ctx: Context, value: Value) -> int:
    found = ctx.constant(scalar(value))
    if not isinstance(found, int | np.integer):
        raise Refusal("gives an axis or an option that is not a constant")
    return int(found)


def axis_of(ctx: Context, axis: Value, ndim: int) -> int:
    """An axis, counted from the first. One that is an argument must stay as in the example."""
    found = ctx.example(number := integer(axis))
    if found is None:
        raise Refusal("gives an axis that is not a constant")
    ctx.hold_to(number, int(found))
    if not -ndim <= found < ndim:
        raise Refusal("names an axis that the array does not have")
    return int(found % ndim)


def axes_of(ctx: Context, axis: Value, ndim: int) -> list[int]:
    """One axis or several. None stands for all of them."""
    if is_none(axis):
        return list(range(ndim))
    found = [axis_of(ctx, each, ndim) for each in listed(axis)]
    if len(set(found)) < len(found):
        raise Refusal("names an axis twice")
    return found


def word(value: Value, *choices: str) -> str:
    """A string option."""
    if not (isinstance(value, Static) and type(value.value) is str and value.value in choices):
        raise Refusal(f"has an option that is understood only as {' or '.join(map(repr, choices))}")
    return value.value


def shape_of(shape: Value) -> tuple[Expr, ...]:
    if not listed(shape):
        raise Refusal("makes an array without axes")
    return tuple(as_int(integer(length)) for length in listed(shape))


def type_from(dtype: Value) -> Type:
    try:
        found = np.dtype(dtype.value) if isinstance(dtype, Static) else None  # type: ignore[call-overload]
    except TypeError:
        found = None
    if found is None or found.kind not in "biufc":
        raise Refusal("uses a dtype that is not a known type of number")
    return Type.of(found.type)


def type_or(dtype: Value, default: Type) -> Type:
    return default if is_none(dtype) else type_from(dtype)


def common_type(*types: Type) -> Type:
    """The type of an array that NumPy makes from arrays of these types."""
    return Type.of(np.result_type(*(each.dtype for each in types)).type)


def inexact(of: Type) -> Type:
    """The type of a mean of such cells."""
    return DOUBLE if of.is_integral else common_type(of)


DOUBLE, FLAG, INDEX = Type.of(np.float64), Type.of(np.bool_), Type.of(np.intp)
