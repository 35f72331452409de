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
    "and": "&&",
    "or": "||",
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
    if id(op) in t.choosing:
        name = "is_less" if op.meaning in ("lt", "gt") else "is_at_most"
        lesser, greater = (left, right) if op.meaning in ("lt", "le") else (right, left)
        return t.helper(name, _compared_in(first, second), lesser, greater, gives="bool")
    return binary(left, op.operator.wgsl, right)


def note_choice(t: "Translator", test: Expr, then: list[Expr], otherwise: list[Expr]) -> None:
    """Marks a comparison that chooses one of its own sides, as a clamp does.

    NVIDIA's compiler makes `min` or `max` of that, and so loses a NaN that Python would keep. If
    all that a NaN leads to is a constant, as in `x if x > 0 else 0`, both give the same.
    """
    if isinstance(test, Op) and test.meaning == "not":
        note_choice(t, test.args[0], otherwise, then)
    elif isinstance(test, Op) and test.meaning in ("lt", "le", "gt", "ge"):
        is_harmless = bool(otherwise) and all(value_of(each) is not None for each in otherwise)
        chosen = [_bare(each) for each in (*then, *otherwise)]
        if not is_harmless and any(_is_among(_bare(side), chosen) for side in test.args):
            t.choosing.add(id(test))


def _is_among(side: Expr, chosen: list[Expr]) -> bool:
    known = value_of(side)
    return side in chosen if known is None else known in map(value_of, chosen)


def _bare(value: Expr) -> Expr:
    """Without its conversions."""
    while isinstance(value, Op) and value.meaning in ("cast", "to_float"):
        value = value.args[0]
    return value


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
