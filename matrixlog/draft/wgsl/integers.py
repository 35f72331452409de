"""Integer operations: exact as Python's are, or wrapping as NumPy's do.

A Python `int` is carried in 32 bits where it is shown to fit, and otherwise in 64, with a fault if
even those could overflow. A NumPy integer is carried in its own width, or in 32 bits if narrower.
"""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from matrixlog.draft.intervals import ANY, LIMITS, Interval, is_inside, overlap
from matrixlog.draft.runtime.storage import wgsl_type
from matrixlog.draft.wgsl.code import Code, binary, call, integer, unary
from matrixlog.draft.wgsl.division import divided
from matrixlog.program.build import value_of
from matrixlog.program.nodes import Expr, Op
from matrixlog.program.scalars import INT

if TYPE_CHECKING:
    from matrixlog.draft.wgsl.expressions import Translator

_RING = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "bit_and": "&",
    "bit_or": "|",
    "bit_xor": "^",
}
"""The low bits of these results depend only on the low bits of the operands."""
_SAME = ("truncate", "floor", "ceil", "round", "real")
_EXTREMES = {
    "min": "min",
    "minimum": "min",
    "fmin": "min",
    "max": "max",
    "maximum": "max",
    "fmax": "max",
}
NOT_NEGATIVE: Interval = (0, float("inf"))


def recast(t: "Translator", code: Code, carrier: str) -> Code:
    """The same number if it fits, and otherwise its low bits."""
    if code.carrier == carrier:
        return code
    if code.is_abstract:
        low, high = LIMITS[carrier]
        if low <= code.value <= high:
            return replace(code, carrier=carrier)
        return integer((code.value - low) % (high - low + 1) + low, carrier)
    if code.text.endswith("lu"):
        return recast(t, replace(code, value=int(code.text[:-2], 16)), carrier)
    # wgpu extends by the sign of the new type, and not of the old, so the two steps are kept apart.
    if code.carrier == "i32" and carrier[1:] == "64":
        return recast(t, t.helper("widen", "i64", code), carrier)
    if (code.carrier, carrier) == ("u32", "i64"):
        code = call("u64", "u64", code)
    return call(carrier, carrier, code)


def fitted(
    t: "Translator", expr: Expr, bounds: Interval, carrier: str, kind: str = "TOO_LARGE"
) -> Code:
    """The value of `expr` in `carrier`, with a fault if it is not within bounds."""
    code = t.integer(expr)
    if kind == "OVERFLOW_ERROR" and expr.type.can_be_python and expr.type.limits:
        kind = "TOO_LARGE"  # As one of NumPy's integers, it might have wrapped instead.
    is_safe = is_inside(LIMITS[code.carrier], bounds) or t.is_within(expr, bounds)
    return recast(t, code if is_safe else checked(t, code, bounds, kind), carrier)


def checked(t: "Translator", code: Code, bounds: Interval, kind: str) -> Code:
    if is_inside(LIMITS[code.carrier], bounds):
        return code
    low, high = (integer(int(end), code.carrier) for end in overlap(bounds, LIMITS[code.carrier]))
    return t.helper("fitting", code.carrier, code, low, high, kind, t.line)


def wrapped_to(t: "Translator", code: Code, bounds: Interval, carrier: str) -> Code:
    """The value modulo the size of a NumPy integer type."""
    code, size = recast(t, code, carrier), int(bounds[1] - bounds[0])
    if bounds == LIMITS[carrier]:
        return code
    if bounds[0] == 0:
        return binary(code, "&", integer(size))
    return call("extractBits", carrier, code, 0, size.bit_length())


def common_carrier(t: "Translator", *exprs: Expr) -> str:
    """The narrowest that holds each of the values, of those that they have or one wider."""
    codes = list(map(t.integer, exprs))
    own = {each.carrier for each in codes if not each.is_abstract}
    for carrier in ("i32", "u32", "u64") if "i64" not in own else ("u64",):
        is_natural = carrier in own or (carrier == "i32" and not own)
        is_widest = carrier == "u64" or "u64" not in own
        fits = (
            c.carrier == carrier or t.is_within(e, LIMITS[carrier])
            for e, c in zip(exprs, codes, strict=True)
        )
        if is_natural and is_widest and all(fits):
            return carrier
    return "i64"


def in_common(t: "Translator", *exprs: Expr) -> list[Code]:
    carrier = common_carrier(t, *exprs)
    return [fitted(t, each, LIMITS[carrier], carrier) for each in exprs]


def operation(t: "Translator", op: Op) -> Code:
    """An operation on integers that gives one."""
    limits = op.type.limits
    if op.meaning == "cast":
        return _converted(t, op)
    if op.meaning in _SAME and op.type == INT:
        return t.integer(op.args[0])
    if op.meaning in ("min", "max") or not limits:
        return _exactly(t, op)
    bounds, carrier = overlap(*limits), wgsl_type(op.type.dtype)
    # Whether it wraps may depend on the path taken. That matters only if it overflows.
    may_be_python = op.type.can_be_python and not is_inside(
        t.python_interval(op, exact=True), bounds
    )
    if len(limits) > 1 or may_be_python:
        code = _exactly(t, op, _room_for_operands(t, op))
        return (
            code if t.is_within(op, bounds, exact=True) else checked(t, code, bounds, "TOO_LARGE")
        )
    is_exact = t.is_within(op, bounds, exact=True)
    if is_exact and carrier == "i64" and common_carrier(t, *op.args) == "i32":
        carrier = "i32" if t.is_within(op, LIMITS["i32"], exact=True) else carrier
    # NumPy raises OverflowError for a Python operand that the type cannot hold. Where the other
    # operand may be Python's too, the function might have gone on.
    kind = "TOO_LARGE" if op.type.can_be_python else "OVERFLOW_ERROR"
    args = [
        recast(t, t.integer(arg), carrier)
        if is_inside(t.python_interval(arg), bounds)
        else fitted(t, arg, bounds, carrier, kind)
        for arg in op.args
    ]
    code = _natively(t, op, args)
    return (
        code
        if is_exact or bounds == LIMITS[wgsl_type(op.type.dtype)]
        else wrapped_to(t, code, bounds, carrier)
    )


def _room_for_operands(t: "Translator", op: Op) -> dict[int, Interval]:
    """By position, the operands that may be a Python `int` which the other's type cannot hold.

    NumPy raises then. A kernel does not know which path a value took, so it keeps to this room.
    """
    found: dict[int, Interval] = {}
    for at, (own, other) in enumerate(zip(op.args, op.args[::-1], strict=True)):
        if len(op.args) == 2 and other.type.limits:
            room = overlap(*other.type.limits)
            found |= {} if is_inside(t.python_interval(own), room) else {at: room}
    return found


def _converted(t: "Translator", op: Op) -> Code:
    (source,), (bounds,), carrier = (
        op.args,
        op.type.limits or [LIMITS["i64"]],
        wgsl_type(op.type.dtype),
    )
    if not is_inside(t.python_interval(source), bounds):
        return fitted(t, source, bounds, carrier, "OVERFLOW_ERROR")
    code = t.integer(source)
    if t.is_within(source, bounds):
        return code if code.carrier == "i32" and carrier == "i64" else recast(t, code, carrier)
    return wrapped_to(t, code, bounds, carrier)


def _exactly(t: "Translator", op: Op, rooms: dict[int, Interval] | None = None) -> Code:
    """As Python computes it. An operand outside its entry of `rooms` is a fault."""
    if not rooms and (masked := _masked(t, op)) is not None:
        return masked
    carrier = common_carrier(t, *op.args)
    fits = t.is_within(op, LIMITS[carrier], exact=True) or op.meaning in (
        *_EXTREMES,
        "bit_and",
        "bit_or",
        "bit_xor",
        "modulo",
        "shift_right",
    )
    if not fits:
        carrier = "i64"
        is_unsigned = all(t.is_within(each, LIMITS["u64"]) for each in (op, *op.args))
        fits = t.is_within(op, LIMITS["i64"], exact=True)
        if not fits and is_unsigned:
            carrier, fits = "u64", True
    args = [
        fitted(t, each, overlap(LIMITS[carrier], (rooms or {}).get(at, ANY)), carrier)
        for at, each in enumerate(op.args)
    ]
    if op.meaning in ("floor_divide", "modulo") and not t.is_nonzero(op.args[1]):
        args[1] = t.nonzero(args[1], op)
    if op.meaning in ("shift_left", "shift_right", "power") and not t.is_within(
        op.args[1], NOT_NEGATIVE
    ):
        args[1] = checked(
            t, args[1], NOT_NEGATIVE, "TOO_LARGE" if op.meaning == "power" else "VALUE_ERROR"
        )
    if fits:
        return _natively(t, op, args)
    if op.meaning == "square" or (op.meaning == "power" and value_of(op.args[1]) == 2):
        return t.helper("exact_multiply", carrier, args[0], args[0], t.line)
    if op.meaning == "multiply" and (constant := [x for x in args if (x.value or 0) > 0]):
        # Two comparisons are far cheaper than the test of any product.
        most = LIMITS["i64"][1] // constant[0].value
        left, right = (
            x if x.is_abstract else checked(t, x, (-most, most), "TOO_LARGE") for x in args
        )
        return binary(left, "*", right)
    if op.meaning in ("add", "subtract", "multiply", "shift_left", "power"):
        return t.helper(f"exact_{op.meaning}", carrier, *args, t.line)
    # What is left overflows only for the most negative number.
    least, most = LIMITS["i64"]
    return _natively(t, op, [checked(t, each, (least + 1, most), "TOO_LARGE") for each in args])


def _masked(t: "Translator", op: Op) -> Code | None:
    """`(h * prime + x) & 0xFFFFFFFF` needs only the low bits of what is in the brackets."""
    size = value_of(op.args[-1])
    if op.meaning not in ("bit_and", "modulo") or type(size) is not int:
        return None
    mask = size if op.meaning == "bit_and" else size - 1
    is_power = op.meaning == "bit_and" or (size > 0 and not size & mask)
    if not (is_power and 0 <= mask < 2**64) or t.is_within(op.args[0], LIMITS["i32"]):
        return None
    carrier = "u32" if mask < 2**32 else "u64"
    low = _low_bits(t, op.args[0], carrier)
    return low if mask == LIMITS[carrier][1] else binary(low, "&", integer(mask, carrier))


def _low_bits(t: "Translator", expr: Expr, carrier: str) -> Code:
    if (known := value_of(expr)) is not None and not is_inside((known, known), LIMITS[carrier]):
        return integer(int(known) % (LIMITS[carrier][1] + 1), carrier)
    if (
        known is None
        and isinstance(expr, Op)
        and expr.type == INT
        and all(arg.type.is_integral for arg in expr.args)
    ):
        if expr.meaning in _RING:
            left, right = (_low_bits(t, each, carrier) for each in expr.args)
            return binary(left, _RING[expr.meaning], right)
        if expr.meaning == "invert":
            return unary("~", _low_bits(t, expr.args[0], carrier))
        if expr.meaning == "shift_left" and t.is_within(expr.args[1], (0, int(carrier[1:]) - 1)):
            return binary(
                _low_bits(t, expr.args[0], carrier), "<<", recast(t, t.integer(expr.args[1]), "u32")
            )
    return recast(t, t.integer(expr), carrier)


def _natively(t: "Translator", op: Op, args: list[Code]) -> Code:
    """With WGSL's wrapping arithmetic, on operands of one type."""
    meaning, first, last = op.meaning, args[0], args[-1]
    carrier = first.carrier
    if all(each.is_abstract for each in args):  # WGSL would reject a constant that overflows.
        first = args[0] = t.helper("shift_left", carrier, first, 0)
    if meaning in _RING:
        return binary(first, _RING[meaning], last)
    if meaning in _EXTREMES:
        return call(_EXTREMES[meaning], carrier, *args)
    if meaning in ("floor_divide", "modulo"):
        return divided(t, op, first, last, partial(recast, t))
    if meaning in ("shift_left", "shift_right"):
        if t.is_within(op.args[1], (0, int(carrier[1:]) - 1)):
            return binary(first, "<<" if meaning == "shift_left" else ">>", recast(t, last, "u32"))
        return t.helper(meaning, carrier, *args)
    if meaning == "square" or (meaning == "power" and value_of(op.args[1]) == 2):
        return t.helper("square", carrier, first)
    if meaning == "power":
        is_checked = op.type.can_be_python or t.is_within(op.args[1], NOT_NEGATIVE)
        return t.helper(
            "int_power",
            carrier,
            first,
            last if is_checked else checked(t, last, NOT_NEGATIVE, "VALUE_ERROR"),
        )
    if meaning == "negative":
        return unary("-", first) if carrier[0] == "i" else binary(integer(0, carrier), "-", first)
    if meaning == "invert":
        return unary("~", first)
    if meaning == "gcd" and all(
        t.is_within(a, (LIMITS[carrier][0] + (carrier[0] == "i"), 2**64)) or op.type == INT
        for a in op.args
    ):
        return t.helper("gcd", carrier, *args)
    if meaning == "abs":
        return call("abs", carrier, first)
    if meaning == "sign":
        return call("sign", carrier, first) if carrier[0] == "i" else call("min", carrier, first, 1)
    if meaning in _SAME:
        return first
    raise t.unsupported(op)
