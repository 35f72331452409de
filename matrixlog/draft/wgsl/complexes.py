"""Operations on complex numbers, each a vector of its real and imaginary parts."""

from typing import TYPE_CHECKING

from matrixlog.draft.precision import complex_of, part_of, scalar_carrier
from matrixlog.draft.wgsl import floats, watching
from matrixlog.draft.wgsl.code import ATOM, Code, binary, call, unary
from matrixlog.program.build import value_of
from matrixlog.program.nodes import Expr, Op

if TYPE_CHECKING:
    from matrixlog.draft.wgsl.expressions import Translator

_MODERATE = (1e-15, 1e15)
"""A size whose square neither overflows nor underflows in 32 bits."""
_MOST = {"exp": "vec2(709.0, 1.7e308)", "square": "vec2(9e153)", "abs": "vec2(1.2e308)"}
"""Parts beyond which these may overflow, where Python's complex numbers raise."""


def operation(t: "Translator", op: Op) -> Code:
    """An operation that takes or gives a complex number, other than a comparison."""
    meaning, is_real = op.meaning, [each.type.family != "complex" for each in op.args]
    part = part_of(scalar_carrier(op.type))
    carrier = complex_of(part)
    if meaning == "complex" and all(is_real):
        return call(carrier, carrier, *(t.real(each, part) for each in op.args))
    if meaning == "multiply" and any(is_real):
        left, right = (
            t.real(each, part) if real else t.complex(each, carrier)
            for each, real in zip(op.args, is_real, strict=True)
        )
        return binary(left, "*", right, carrier)
    if meaning == "exp" and (turn := _imaginary_part(t, op.args[0], part)):
        return t.helper("on_circle", carrier, turn)
    args = [t.complex(each, carrier) for each in op.args]
    if meaning == "divide" and is_real[1]:
        divisor = floats.divisor(t, op, t.real(op.args[1], part))
        if floats.may_be_a_known_zero(t, op):
            return t.helper("complex_quotient", carrier, args[0], divisor)
        return binary(args[0], "/", divisor)
    if meaning == "divide" and not value_of(op.args[1]):
        may_raise = op.type.can_be_python
        args[1] = t.nonzero(args[1], op) if may_raise else watching.complex_divisor(t, op, args[1])
    if meaning in ("add", "subtract"):
        return binary(args[0], op.operator.wgsl, args[1])
    if meaning == "negative":
        return unary("-", args[0])
    if meaning == "cast" and op.type.family == "complex":
        return args[0]
    if meaning in ("real", "imag"):
        return Code(f"{args[0].at(ATOM)}.{'x' if meaning == 'real' else 'y'}", part)
    if meaning == "power" and value_of(op.args[1]) == 2:
        meaning, args = "square", args[:1]
    if meaning in ("multiply", "divide", "square", "conjugate", "exp", "abs", "phase"):
        if meaning in _MOST and op.type.can_be_python and part == "f64":
            args[0] = t.helper("complex_bounded", carrier, args[0], _MOST[meaning], t.line)
        gives = part if meaning in ("abs", "phase") else carrier
        return t.helper(f"complex_{meaning}", gives, *args)
    raise t.unsupported(op)


def _imaginary_part(t: "Translator", expr: Expr, carrier: str) -> Code | None:
    """For an imaginary constant times or over real numbers, as in `-2j * x / n`, that over `1j`."""
    if (known := value_of(expr)) is not None:
        return t.number(known.imag, carrier) if known.real == 0 and known.imag else None
    if not isinstance(expr, Op) or expr.meaning not in ("multiply", "divide"):
        return None
    first, second = expr.args
    if expr.meaning == "multiply" and first.type.family != "complex":
        first, second = second, first
    if second.type.family == "complex" or not (factor := _imaginary_part(t, first, carrier)):
        return None
    other = t.real(second, carrier)
    if expr.meaning == "divide":
        is_safe = not floats.may_be_a_known_zero(t, expr)
        return binary(factor, "/", floats.divisor(t, expr, other)) if is_safe else None
    if factor.value in (1, -1):
        return other if factor.value == 1 else unary("-", other)
    return binary(factor, "*", other)


def size_compared(t: "Translator", op: Op) -> Code | None:
    """`abs(z) <= 2` and the like, as a comparison of squares, which needs no root."""
    size, limit = op.args
    known = value_of(limit)
    if not (isinstance(size, Op) and size.meaning == "abs") or known is None:
        return None
    if size.args[0].type.family != "complex" or not _MODERATE[0] < known < _MODERATE[1]:
        return None
    z = t.complex(size.args[0])
    part = part_of(z.carrier)
    # A NaN beside an infinity makes the square NaN, and the size infinite: neither is less.
    name = "squared_size" if op.meaning in ("lt", "le") else "squared_size_or_infinity"
    bound = t.helper("square", part, t.real(limit, part))
    return binary(t.helper(name, part, z), op.operator.wgsl, bound)
