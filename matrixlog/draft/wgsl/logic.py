"""Operations that give a boolean: comparisons, tests for NaN, and logic."""

import itertools
import math
from typing import TYPE_CHECKING

import numpy as np

from matrixlog.draft.precision import (
    complex_of,
    inexact_carrier,
    part_of,
)
from matrixlog.draft.runtime.storage import SMALLEST_FLOAT
from matrixlog.draft.wgsl import complexes, floats, integers, watching
from matrixlog.draft.wgsl.code import Code, binary, unary
from matrixlog.program.build import value_of
from matrixlog.program.nodes import Expr, Op
from matrixlog.program.operators import COMPARISONS
from matrixlog.program.walk import parts, reads_memory

if TYPE_CHECKING:
    from matrixlog.draft.wgsl.expressions import Translator

_TESTS = {"isnan": "is_nan", "isinf": "is_infinite", "isfinite": "is_finite"}
_LOGIC = {
    **dict.fromkeys(("and",), "&&"),
    **dict.fromkeys(("or",), "||"),
    **dict.fromkeys(("bit_and", "multiply", "minimum", "min", "fmin"), "&"),
    **dict.fromkeys(("bit_or", "add", "maximum", "max", "fmax"), "|"),
    "bit_xor": "!=",
}


def operation(t: "Translator", op: Op) -> Code:
    meaning, first = op.meaning, op.args[0]
    if meaning in COMPARISONS:
        return _comparison(t, op)
    if meaning in _TESTS:
        if first.type.family == "complex":
            raise t.unsupported(op)
        x = t.real(first)
        return t.helper(_TESTS[meaning], x.carrier, x, gives="bool")
    if meaning in ("not", "invert"):
        return unary("!", t.test(first))
    if meaning in ("truth", "cast", "abs"):
        return t.test(first)
    if meaning not in _LOGIC:
        raise t.unsupported(op)
    return binary(t.test(first), _LOGIC[meaning], t.test(op.args[1]), "bool")


def _comparison(t: "Translator", op: Op) -> Code:
    first, second = op.args
    if first.type.family == "bool" and op.meaning in ("eq", "ne") and second.type.family == "bool":
        return binary(t.test(first), op.operator.wgsl, t.test(second))
    if first.type.is_integral and second.type.is_integral:
        left, right = integers.in_common(t, first, second)
        return binary(left, op.operator.wgsl, right)
    t.decisive |= {id(part) for part in parts(op) if reads_memory(part)}
    if op.meaning == "eq":
        return equal(t, first, second)
    if op.meaning == "ne":  # With a NaN, Python's `!=` is true, and some drivers' is not.
        return unary("!", equal(t, first, second))
    if "complex" in (first.type.family, second.type.family):
        raise t.unsupported(op)
    if (squared := complexes.size_compared(t, op)) is not None:
        return squared
    # Against any 32-bit float but the very smallest, a tinier number compares as that one does.
    sides = [
        t.number(math.copysign(SMALLEST_FLOAT, value_of(each)))
        if floats.is_tiny(each)
        else t.real(each, _compared_in(first, second))
        for each in op.args
    ]
    left, right = watching.compared(t, op, sides)
    return binary(left, op.operator.wgsl, right)


def equal(t: "Translator", first: Expr, second: Expr) -> Code:
    carrier = _compared_in(first, second)
    if "complex" in (first.type.family, second.type.family):
        both = (t.complex(each, complex_of(carrier)) for each in (first, second))
        return t.helper("complex_equal", carrier, *both, gives="bool")
    if first == second:
        return unary("!", t.helper("is_nan", carrier, t.real(first), gives="bool"))
    return binary(t.real(first, carrier), "==", t.real(second, carrier))


def _compared_in(first: Expr, second: Expr) -> str:
    """The float to which NumPy promotes two operands, one of which is not an integer."""
    pairs = itertools.product(first.type.kinds, second.type.kinds)
    dtypes = (np.result_type(a(1), b(1), 1.0) for a, b in pairs)
    return part_of(inexact_carrier(np.result_type(*dtypes)))
