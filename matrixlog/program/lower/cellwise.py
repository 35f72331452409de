"""Functions of single numbers, which NumPy applies to each cell of an array."""

import math
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from matrixlog.program.build import ONE, ZERO, NoSuchOperation, apply, cast, const, truth
from matrixlog.program.lower import arrays, library
from matrixlog.program.lower.context import Context
from matrixlog.program.lower.options import FLAG, common_type, is_none, type_from
from matrixlog.program.lower.positions import either
from matrixlog.program.lower.values import NONE, Lazy, Refusal, Selected, Value, scalar
from matrixlog.program.nodes import Expr, Place
from matrixlog.program.operators import operator_for
from matrixlog.program.scalars import Type

Formula = Callable[..., Expr]

_OPERATORS: dict[object, str] = {
    **{np.less: "lt", np.less_equal: "le", np.greater: "gt", np.greater_equal: "ge"},
    **{np.equal: "eq", np.not_equal: "ne", np.invert: "invert"},
    **{np.bitwise_and: "bit_and", np.bitwise_or: "bit_or", np.bitwise_xor: "bit_xor"},
    **{np.left_shift: "shift_left", np.right_shift: "shift_right"},
}
"""The ufuncs that Python spells as operators, beyond those of the table of operators."""


def _sinc(x: Expr) -> Expr:
    angle = apply("multiply", const(math.pi, "PI"), x)
    quotient = apply("divide", apply("sin", angle), angle)
    return either(apply("eq", x, ZERO), cast(ONE, x.type), quotient)


def _logaddexp(x: Expr, y: Expr) -> Expr:
    """Equal infinities must not be subtracted."""
    gap = either(apply("eq", x, y), cast(ZERO, x.type), apply("abs", apply("subtract", x, y)))
    return apply(
        "add", apply("maximum", x, y), apply("log1p", apply("exp", apply("negative", gap)))
    )


def _heaviside(x: Expr, at_zero: Expr) -> Expr:
    step = either(apply("isnan", x), x, cast(apply("gt", x, ZERO), x.type))
    return either(apply("eq", x, ZERO), at_zero, step)


def _expit(x: Expr) -> Expr:
    """In a form that takes no exponential of a large number."""
    small = apply("exp", apply("negative", apply("abs", x)))
    above = either(apply("ge", x, ZERO), cast(ONE, x.type), small)
    return apply("divide", above, apply("add", ONE, small))


_ON_FLOATS: dict[object, Formula] = {
    np.sinc: _sinc,
    np.logaddexp: _logaddexp,
    np.heaviside: _heaviside,
    np.reciprocal: partial(apply, "divide", ONE),
    np.float_power: partial(apply, "power"),
    np.positive: lambda x: x,
}
"""These get their operands in the type of the result."""
_SCIPY: dict[str, Formula] = {"expit": _expit, "erf": partial(apply, "erf")}
_ON_TRUTH: dict[object, Formula] = {
    np.logical_and: partial(apply, "bit_and"),
    np.logical_or: partial(apply, "bit_or"),
    np.logical_xor: partial(apply, "ne"),
    np.logical_not: partial(apply, "not"),
}


def _result_type(function: Any, cells: Sequence[Expr]) -> Type:
    try:
        with np.errstate(all="ignore"):
            return Type.of(type(function(*(each.type.sample for each in cells))))
    except TypeError as error:
        raise NoSuchOperation(str(error)) from None


def _on_floats(function: Any, formula: Formula, *cells: Expr, at: Place) -> Expr:
    of = _result_type(function, cells)
    if of.family != "float":
        raise NoSuchOperation(f"{function.__name__} gives {of} here, and not a float")
    return cast(formula(*(cast(each, of) for each in cells)), of)


def _as_operator(function: Any, *cells: Expr, at: Place) -> Expr:
    if all(each.type.can_be_python for each in cells):
        cells = tuple(cast(each, common_type(each.type)) for each in cells)
    return cast(apply(_OPERATORS[function], *cells, at=at), _result_type(function, cells))


def formula_for(function: Any) -> Formula | None:
    """What the function makes of its operands' cells. It takes their place as `at`."""
    if row := operator_for(function):
        return partial(apply, row)
    if not (isinstance(function, np.ufunc) or function is np.sinc):
        return None
    if function in _OPERATORS:
        return partial(_as_operator, function)
    if function in _ON_TRUTH:
        logic = _ON_TRUTH[function]
        return lambda *cells, at: cast(logic(*(cast(truth(each), FLAG) for each in cells)), FLAG)
    is_scipy = function is getattr(sys.modules.get("scipy.special"), function.__name__, None)
    formula = _SCIPY.get(function.__name__) if is_scipy else _ON_FLOATS.get(function)
    return formula and partial(_on_floats, function, formula)


def call(function: Any, ctx: Context, *args: Value, dtype: Value = NONE) -> Value:
    row, formula = operator_for(function), formula_for(function)
    assert formula is not None
    is_ufunc = isinstance(function, np.ufunc)
    if len(args) != (row.arity if row else getattr(function, "nin", 1)) or not (
        is_ufunc or is_none(dtype)
    ):
        raise Refusal(f"calls {function.__name__} with arguments that are not understood")
    if (
        row
        and not row.python.startswith("np.")
        and not (function is abs and library.is_array(args[0]))
    ):
        return formula(*map(scalar, args), at=ctx.at)
    if not is_none(dtype):
        args = tuple(arrays.converted(ctx, each, type_from(dtype)) for each in args)
    made = arrays.elementwise(ctx, partial(formula, at=ctx.at), args)
    if not is_none(dtype) and getattr(made, "type", None) != type_from(dtype):
        raise Refusal(f"calls {function.__name__} with a dtype that is not its operands'")
    # These can give the very array that they were given, or a view of it.
    if row and row.meaning in ("real", "imag"):
        if isinstance(args[0], Selected) and args[0].lesson:
            ctx.learn(args[0].lesson)
        return arrays.standing_for_view(ctx, args[0], made) if isinstance(made, Lazy) else made
    return made
