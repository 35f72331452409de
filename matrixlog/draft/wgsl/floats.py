"""Operations on floats and complex numbers, in 32 bits, with Python's errors and NumPy's NaNs."""

from typing import TYPE_CHECKING

from matrixlog.draft.storage import SMALLEST_FLOAT
from matrixlog.draft.wgsl.code import ATOM, Code, binary, call, unary
from matrixlog.program.build import value_of
from matrixlog.program.nodes import Expr, Op

if TYPE_CHECKING:
    from matrixlog.draft.wgsl.expressions import Translator

_BY_HELPER = {
    **{
        name: name
        for name in ("minimum", "maximum", "fmin", "fmax", "hypot", "expm1", "log1p", "square")
    },
    **{"min": "python_min", "max": "python_max", "sign": "float_sign", "copysign": "copy_sign"},
    **{"modulo": "float_mod", "floor_divide": "float_floor_div", "fmod": "float_remainder"},
    **{"log": "logarithm", "cbrt": "cube_root", "erf": "error_function", "atan2": "angle"},
    **{"log2": "logarithm2", "log10": "logarithm10"},
    **{"asin": "arc_sine", "acos": "arc_cosine"},
    **{"sinh": "hyperbolic_sine", "tanh": "hyperbolic_tangent"},
}
_DOMAINS: dict[str, tuple[str, ...]] = {
    "sqrt": ("at_least_zero",),
    "exp": ("bounded_exponent",),
    "log1p": ("above", "-1.0"),
    **dict.fromkeys(("log", "log2", "log10"), ("above", "0.0")),
    **dict.fromkeys(("asin", "acos"), ("within_one",)),
    **dict.fromkeys(("sin", "cos", "tan"), ("not_infinite",)),
}
"""The helper that raises where a function of `math` does, with its further arguments."""
_MAX_REPEATED = 4
"""Whole powers up to this are products, which are exact where `pow` is not."""


def is_tiny(expr: Expr) -> bool:
    """Whether it is a constant such as 1e-300, which is 0 in 32 bits."""
    return expr.type.family == "float" and 0 < abs(value_of(expr) or 0) < SMALLEST_FLOAT


def operation(t: "Translator", op: Op) -> Code:
    """An operation on real numbers that gives a float."""
    meaning = op.meaning
    others = [each for each in op.args if not is_tiny(each)]
    if meaning in ("add", "max", "maximum", "fmax") and len(others) == 1:  # An epsilon.
        rest = t.real(others[0])
        rest = rest if meaning == "add" else t.helper("maximum", "f32", rest, "0.0")
        return t.helper("clear_of_zero", "f32", rest, t.line)
    if meaning in ("min", "max"):
        return t.helper(_BY_HELPER[meaning], "f32", *(t.as_type(each, op.type) for each in op.args))
    args = [t.real(each) for each in op.args]
    if meaning in ("cast", "to_float", "real", "conjugate"):
        return args[0]
    if meaning == "imag":
        return t.number(0.0)
    if meaning == "subtract" and args[0].text == args[1].text:
        return t.helper("zero_if_finite", "f32", args[0])
    if meaning == "multiply" and 0 in (args[0].value, args[1].value):
        return t.helper("zero_if_finite", "f32", args[args[0].value == 0])
    if meaning == "power":
        return _power(t, op, *args)
    if meaning in ("divide", "floor_divide", "modulo", "fmod") and op.type.can_be_python:
        divisor = op.args[1]
        if meaning == "fmod":
            args[1] = t.helper(
                "in_domain", "f32", args[1], binary(args[1], "==", t.number(0.0)), t.line
            )
        elif not (t.is_nonzero(divisor) if divisor.type.is_integral else value_of(divisor)):
            args[1] = t.nonzero(args[1], op)
    if meaning == "divide" and args[1].value == 0:
        return t.helper("over_zero", "f32", *args)
    if op.operator.raises_outside_domain and meaning in _DOMAINS and value_of(op) is None:
        name, *limits = _DOMAINS[meaning]
        args[0] = t.helper(name, "f32", args[0], *limits, t.line)
    if meaning in _BY_HELPER:
        return t.helper(_BY_HELPER[meaning], "f32", *args)
    if meaning == "atan":
        return t.helper("angle", "f32", args[0], "1.0")
    spelling = meaning if meaning in ("sin", "cos", "tan") else op.operator.wgsl
    if not spelling:
        raise t.unsupported(op)
    if spelling.isidentifier():
        return call(spelling, "f32", *args)
    return unary(spelling, args[0]) if len(args) == 1 else binary(args[0], spelling, args[1])


def _power(t: "Translator", op: Op, base: Code, exponent: Code) -> Code:
    known = value_of(op.args[1])
    if known in range(2, _MAX_REPEATED + 1):
        squared = t.helper("square", "f32", base)
        if known == 3:
            return binary(squared, "*", base)
        return squared if known == 2 else t.helper("square", "f32", squared)
    if (
        not op.type.can_be_python
        or (isinstance(known, int) and known >= 0)
        or (value_of(op.args[0]) or 0) > 0
    ):
        return (
            call("sqrt", "f32", base) if known == 0.5 else t.helper("power", "f32", base, exponent)
        )
    if len(op.type.kinds) > 1:  # NumPy's floats would go on, with a NaN or an infinity.
        return t.helper("python_power", "f32", base, exponent, "NOT_REAL", "PERHAPS_ZERO", t.line)
    faults = (
        ("VALUE_ERROR",) * 2 if op.operator.raises_outside_domain else ("NOT_REAL", "ZERO_DIVISION")
    )
    return t.helper("python_power", "f32", base, exponent, *faults, t.line)


def on_complex(t: "Translator", op: Op) -> Code:
    """An operation that takes or gives a complex number, other than a comparison."""
    meaning, is_real = op.meaning, [each.type.family != "complex" for each in op.args]
    if meaning == "complex" and all(is_real):
        return call("vec2f", "vec2f", *map(t.real, op.args))
    if meaning == "multiply" and any(is_real):
        left, right = (
            t.real(a) if real else t.complex(a) for a, real in zip(op.args, is_real, strict=True)
        )
        return binary(left, "*", right, "vec2f")
    args = [t.complex(each) for each in op.args]
    if meaning == "divide":
        may_raise = op.type.can_be_python and not value_of(op.args[1])
        if is_real[1]:
            divisor = t.real(op.args[1])
            return binary(args[0], "/", t.nonzero(divisor, op) if may_raise else divisor)
        args[1] = t.nonzero(args[1], op) if may_raise else args[1]
    if meaning in ("add", "subtract"):
        return binary(args[0], op.operator.wgsl, args[1])
    if meaning == "negative":
        return unary("-", args[0])
    if meaning == "cast" and op.type.family == "complex":
        return args[0]
    if meaning in ("real", "imag"):
        return Code(f"{args[0].at(ATOM)}.{'x' if meaning == 'real' else 'y'}", "f32")
    if meaning == "power" and value_of(op.args[1]) == 2:
        meaning, args = "square", args[:1]
    if meaning in ("multiply", "divide", "square", "conjugate", "exp", "abs", "phase"):
        return t.helper(
            f"complex_{meaning}", "f32" if meaning in ("abs", "phase") else "vec2f", *args
        )
    raise t.unsupported(op)
