"""Operations on real floats, with Python's errors and NumPy's NaNs."""

import math
from typing import TYPE_CHECKING

import numpy as np

from matrixlog.draft.precision import keeps_doubles, scalar_carrier
from matrixlog.draft.runtime.storage import SMALLEST_FLOAT
from matrixlog.draft.wgsl import watching
from matrixlog.draft.wgsl.code import Code, binary, call, unary
from matrixlog.program.build import value_of
from matrixlog.program.nodes import Expr, Op

if TYPE_CHECKING:
    from matrixlog.draft.wgsl.expressions import Translator

_BY_HELPER = {
    **{
        name: name
        for name in ("minimum", "maximum", "fmin", "fmax", "hypot", "expm1", "log1p", "square")
    },
    "as_rounded": "as_rounded",
    **{"min": "python_min", "max": "python_max", "sign": "float_sign", "copysign": "copy_sign"},
    **{"modulo": "float_mod", "floor_divide": "float_floor_div", "fmod": "float_remainder"},
    **{"log": "logarithm", "log2": "logarithm2", "log10": "logarithm10", "cbrt": "cube_root"},
    **{"erf": "error_function", "erfc": "error_complement"},
    **{"asin": "arc_sine", "acos": "arc_cosine", "atan2": "angle"},
    **{"sinh": "hyperbolic_sine", "tanh": "hyperbolic_tangent"},
    **{"asinh": "area_sine", "acosh": "area_cosine", "atanh": "area_tangent"},
}
_ONLY_IN_32_BITS = ("exp", "exp2", "sin", "cos", "tan", "cosh", "round", "trunc")
"""Built-in functions that Vulkan lacks for doubles, or a driver gets wrong. Helpers stand in."""
_FACTORS = {"radians": math.pi / 180, "degrees": 180 / math.pi}
_DOMAINS: dict[str, tuple[str, ...]] = {
    "sqrt": ("at_least_zero",),
    **dict.fromkeys(("exp", "expm1"), ("bounded_exponent",)),
    "exp2": ("bounded_octaves",),
    **dict.fromkeys(("sinh", "cosh"), ("bounded_size", "710.4758600739439", "OVERFLOW_ERROR")),
    "log1p": ("above", "-1.0"),
    **dict.fromkeys(("log", "log2", "log10"), ("above", "0.0")),
    **dict.fromkeys(("asin", "acos"), ("within_one",)),
    "acosh": ("at_least_one",),
    "atanh": ("inside_one",),
    **dict.fromkeys(("sin", "cos", "tan"), ("not_infinite",)),
}
"""The helper that raises where a function of `math` does, with its further arguments."""
_PRODUCTS = {2: "square", 3: "cube", 4: "fourth_power"}
"""Whole powers that are spelled as products, which are exact where `pow` is not."""
_ROOTS = {-0.5: "inverse_root", 1.5: "root_cubed", -1.5: "inverse_root_cubed"}
"""Powers that a square root gives sooner and more accurately than `pow` does."""


def is_tiny(expr: Expr) -> bool:
    """Whether it is a constant such as 1e-300, which is 0 in a 32-bit draft."""
    is_small = expr.type.family == "float" and 0 < abs(value_of(expr) or 0) < SMALLEST_FLOAT
    return is_small and not keeps_doubles()


def operation(t: "Translator", op: Op) -> Code:
    """An operation on real numbers that gives a float."""
    meaning, carrier = op.meaning, scalar_carrier(op.type)
    others = [each for each in op.args if not is_tiny(each)]
    if meaning in ("add", "max", "maximum", "fmax") and len(others) == 1:  # An epsilon.
        rest = t.real(others[0])
        rest = rest if meaning == "add" else t.helper("maximum", carrier, rest, "0.0")
        return t.helper("clear_of_zero", carrier, rest, t.line)
    if meaning in ("min", "max"):
        args = watching.meeting(t, op, [t.as_type(each, op.type) for each in op.args])
        return t.helper(_BY_HELPER[meaning], carrier, *args)
    args = watching.meeting(t, op, [t.real(each, carrier) for each in op.args])
    if meaning in ("cast", "to_float", "real", "conjugate"):
        return args[0]
    if meaning == "imag":
        return t.number(0.0, carrier)
    if meaning == "subtract" and args[0].text == args[1].text:
        return t.helper("zero_if_finite", carrier, args[0])
    if meaning == "multiply" and 0 in (args[0].value, args[1].value):
        return t.helper("zero_if_finite", carrier, args[args[0].value == 0])
    if meaning == "power":
        return _power(t, op, *args)
    if meaning in ("divide", "floor_divide", "modulo", "fmod"):
        args[1] = divisor(t, op, args[1])
    elif not (meaning.startswith("exp") and t.flows.is_never_positive(op.args[0], t.scope)):
        args[0] = watching.operand(t, op, _in_domain(t, op, args[0]))
    if meaning == "divide" and (may_be_a_known_zero(t, op) or _may_be_inverted(t, op)):
        return t.helper("over_zero" if args[1].value == 0 else "quotient", carrier, *args)
    return _spelled(t, op, args, carrier)


def _spelled(t: "Translator", op: Op, args: list[Code], carrier: str) -> Code:
    meaning = op.meaning
    if meaning in _BY_HELPER:
        return t.helper(_BY_HELPER[meaning], carrier, *args)
    if meaning == "atan":
        return t.helper("angle", carrier, args[0], "1.0")
    if meaning in _FACTORS and carrier == "f64":
        return binary(args[0], "*", t.number(_FACTORS[meaning], carrier))
    spelling = meaning if meaning in _ONLY_IN_32_BITS else op.operator.wgsl
    if not spelling:
        raise t.unsupported(op)
    if spelling.isidentifier():
        return built_in(t, spelling, *args)
    return unary(spelling, args[0]) if len(args) == 1 else binary(args[0], spelling, args[1])


def built_in(t: "Translator", name: str, *args: Code) -> Code:
    """A function that WGSL has under this name, for floats of either width."""
    carrier = args[0].carrier
    is_ours = carrier == "f64" and name in _ONLY_IN_32_BITS
    return t.helper(name, carrier, *args) if is_ours else call(name, carrier, *args)


def _in_domain(t: "Translator", op: Op, x: Code) -> Code:
    """The operand of a function of `math`, which raises where NumPy's gives NaN or an infinity."""
    if not op.operator.raises_outside_domain or op.meaning not in _DOMAINS:
        return x
    if op.meaning == "sqrt" and t.is_never_negative(op.args[0]):
        return x
    if op.meaning.startswith("log") and t.is_never_zero(op.args[0]):
        return x
    name, *limits = _DOMAINS[op.meaning]
    if limits == ["0.0"]:
        x = watching.unless_underflowed(t, op.args[0], x)
    if name == "bounded_exponent" and watching.tells_its_overflow(t, op):
        return x
    return t.helper(name, x.carrier, x, *limits, t.line)


def _is_nonzero(t: "Translator", expr: Expr) -> bool:
    if expr.type.is_integral:
        return t.is_nonzero(expr)
    return bool(value_of(expr)) or t.is_never_zero(expr)


def divisor(t: "Translator", op: Op, code: Code) -> Code:
    """The second operand of a division, with the error that Python's numbers raise for zero."""
    if _is_nonzero(t, op.args[1]):
        return watching.divisor(t, op, code, may_be_zero=False)
    if not op.type.can_be_python:
        return watching.divisor(t, op, code, may_be_zero=True)
    code = watching.divisor(t, op, code, may_be_zero=False)
    code = watching.unless_underflowed(t, op.args[1], code)
    if op.meaning != "fmod":
        return t.nonzero(code, op)
    return t.helper("in_domain", code.carrier, code, binary(code, "==", t.number(0.0)), t.line)


def may_be_a_known_zero(t: "Translator", op: Op) -> bool:
    """Whether a compiler could see that NumPy's divisor is 0. It may then give any quotient."""
    may_go_on = not op.type.can_be_python and not _is_nonzero(t, op.args[1])
    return may_go_on and t.flows.may_be_folded(op.args[1], t.scope)


def _may_be_inverted(t: "Translator", op: Op) -> bool:
    """Whether a quotient of doubles must be kept from a compiler, which may round it twice.

    It does so with a known divisor. With any other it may regroup, which matters in `int(x / h)`.
    """
    known = value_of(op.args[1])
    if scalar_carrier(op.type) != "f64" or (known and abs(math.frexp(known)[0]) == 0.5):
        return False
    return id(op) in t.decisive or t.flows.may_be_folded(op.args[1], t.scope)


def _power(t: "Translator", op: Op, base: Code, exponent: Code) -> Code:
    known, carrier = value_of(op.args[1]), base.carrier
    is_python = op.type.can_be_python
    # On paths where the numbers are NumPy's, the function would go on with a NaN or an infinity.
    is_mixed = len(op.type.kinds) > 1
    too_large = "OUT_OF_RANGE" if is_mixed else "OVERFLOW_ERROR"
    may_overflow = is_python and carrier == "f64"
    if known in _PRODUCTS:
        if may_overflow:
            most = repr(float(np.finfo(float).max) ** (1 / known))
            base = t.helper("bounded_size", carrier, base, most, too_large, t.line)
        return t.helper(_PRODUCTS[known], carrier, base)
    is_plain = t.is_never_negative(op.args[0])
    is_safe = t.is_never_zero(op.args[0]) or (
        known is not None and known >= 0 and (is_plain or isinstance(known, int))
    )
    if is_python and (not is_safe or (may_overflow and known != 0.5)):
        faults = ("NOT_REAL", "PERHAPS_ZERO" if is_mixed else "ZERO_DIVISION")
        faults = ("VALUE_ERROR",) * 2 if op.operator.raises_outside_domain else faults
        base = t.helper("python_base", carrier, base, exponent, *faults, t.line)
    elif not is_safe:
        base = watching.base(t, op, base, exponent)
    if known == 0.5:
        is_root = is_plain or (op.operator.python == "**" and not is_python)  # As in NumPy.
        return call("sqrt", carrier, base if is_root else t.helper("as_base", carrier, base))
    if may_overflow:
        return t.helper("bounded_power", carrier, base, exponent, too_large, t.line)
    if known in _ROOTS:
        return t.helper(
            _ROOTS[known], carrier, base if is_plain else t.helper("as_base", carrier, base)
        )
    if known is not None and -known in (1, *_PRODUCTS):
        below = base if known == -1 else t.helper(_PRODUCTS[-known], carrier, base)
        return t.helper("quotient", carrier, "1.0", below)
    return watching.power(t, op, base, exponent)
