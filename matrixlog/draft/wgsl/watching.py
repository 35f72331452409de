"""Prints the tests by which a 32-bit draft tells an overflow from the function's own infinities.

`overflows` explains the scheme, and says where they are needed. Each function here returns the
code that it is given, wrapped in a helper if need be.
"""

from typing import TYPE_CHECKING

from matrixlog.draft.overflows import is_steep
from matrixlog.draft.precision import keeps_doubles
from matrixlog.draft.wgsl.code import Code
from matrixlog.program.nodes import Expr, Op

if TYPE_CHECKING:
    from matrixlog.draft.wgsl.expressions import Translator

_POLES = {
    "sqrt": ("noting_negative",),
    **dict.fromkeys(("log", "log2", "log10"), ("noting_up_to", "0.0")),
    "log1p": ("noting_up_to", "-1.0"),
    "acosh": ("noting_up_to", "0.99999994"),
    **dict.fromkeys(("asin", "acos"), ("noting_beyond", "1.0000001")),
    "atanh": ("noting_beyond", "1.0"),
}
"""The helper that reports where NumPy's function of a finite number is not finite."""
_STEEP = {
    **dict.fromkeys(("exp", "expm1"), "exponent_for_numpy"),
    **dict.fromkeys(("sinh", "cosh"), "exponent_both_ways"),
    "exp2": "exponent_of_two",
}
"""The helper that tells where a function overflows in 32 bits, and not in doubles."""


def result(t: "Translator", value: Expr, code: Code) -> Code:
    """A value that the caller or the host will see."""
    if not t.overflows.may_overflow(value, t.scope):
        return code
    if code.carrier == "vec2f":
        is_known = t.overflows.may_be_spelled_infinite(value, t.scope)
        return code if is_known else t.helper("complex_watched", "vec2f", code, t.line)
    if t.overflows.may_be_steep(value, t.scope):
        code = t.helper("unless_overflowed", "f32", code)
    is_known = t.overflows.may_be_spelled_infinite(value, t.scope)
    return code if is_known else t.helper("watched", "f32", code, t.line)


def meeting(t: "Translator", op: Op, args: list[Code]) -> list[Code]:
    """The operands, if a spelled infinity among them keeps the result from being watched."""
    overflows = t.overflows
    if not (overflows.reaches_a_result(op) and overflows.may_be_huge(op, t.scope)):
        return args
    return [
        result(t, each, code) if overflows.begins_apart(each, t.scope) else code
        for each, code in zip(op.args, args, strict=True)
    ]


def compared(t: "Translator", op: Op, args: list[Code]) -> list[Code]:
    """The sides of a comparison."""
    side = t.overflows.side_to_watch(op, t.scope)
    return [
        result(t, each, code) if each is side else code
        for each, code in zip(op.args, args, strict=True)
    ]


def unless_underflowed(t: "Translator", value: Expr, code: Code) -> Code:
    """An operand for which Python raises at zero, where its double may only have been tiny."""
    may_be_tiny = not keeps_doubles() and t.overflows.may_underflow(value, t.scope)
    return t.helper("clear_of_zero", "f32", code, t.line) if may_be_tiny else code


def tells_its_overflow(t: "Translator", op: Op) -> bool:
    return is_steep(op) and t.overflows.reaches_a_result(op)


def operand(t: "Translator", op: Op, x: Code) -> Code:
    """The operand of a function that has poles, or that soon overflows."""
    if not t.overflows.reaches_a_result(op):
        return x
    if op.meaning in _STEEP and is_steep(op):
        name = _STEEP[op.meaning]
        may_raise = op.operator.raises_outside_domain and name == "exponent_for_numpy"
        return t.helper("exponent_for_math" if may_raise else name, "f32", x, t.line)
    if op.meaning in _STEEP:  # The function overflows here too.
        return t.helper("noting_beyond" if "h" in op.meaning else "noting_from", "f32", x, "88.72")
    if op.meaning not in _POLES or op.operator.raises_outside_domain or t.is_never_zero(op.args[0]):
        return x
    if op.meaning == "sqrt" and t.is_never_negative(op.args[0]):
        return x
    name, *limits = _POLES[op.meaning]
    if limits == ["0.0"] and t.overflows.may_underflow(op.args[0], t.scope):
        name, limits = "noting_negative", []
    return t.helper(name, "f32", x, *limits)


def divisor(t: "Translator", op: Op, code: Code, *, may_be_zero: bool) -> Code:
    """A real divisor. One that has overflowed would leave a harmless-looking 0."""
    overflows, (above, below) = t.overflows, op.args
    if not overflows.reaches_a_result(op):
        return code
    # `x / (1 + exp(y))` is as good as 0 by the time that `exp` overflows.
    saturates = overflows.may_be_steep(below, t.scope) and not overflows.may_be_steep(
        above, t.scope
    )
    if overflows.grows_fast(below, t.scope) and not saturates:
        code = result(t, below, code)
    is_pole = may_be_zero and not overflows.may_underflow(below, t.scope)
    return t.helper("noting_zero", "f32", code) if is_pole else code


def complex_divisor(t: "Translator", op: Op, code: Code) -> Code:
    if not t.overflows.reaches_a_result(op):
        return code
    return t.helper("complex_noting_zero", "vec2f", result(t, op.args[1], code))


def base(t: "Translator", op: Op, code: Code, exponent: Code) -> Code:
    """The base of NumPy's power."""
    is_watched = t.overflows.reaches_a_result(op)
    return t.helper("noting_base", "f32", code, exponent) if is_watched else code


def power(t: "Translator", op: Op, base: Code, exponent: Code) -> Code:
    if tells_its_overflow(t, op):
        return t.helper("steep_power", "f32", base, exponent, t.line)
    return t.helper("power", base.carrier, base, exponent)
