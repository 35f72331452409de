"""Python's and NumPy's integer operations as z3 terms. Floats are not followed at all."""

import operator
from collections.abc import Callable

from matrixlog.program.nodes import Op
from matrixlog.program.proofs.library import z3
from matrixlog.program.proofs.solver import Symbols, Term
from matrixlog.program.scalars import Type

_MAX_EXPONENT = 4
_MAX_SHIFT = 64
"""Larger powers and shifts are left as guesses: they are too hard to be of use."""


def as_int(term: Term) -> Term:
    return z3.If(term, 1, 0) if z3.is_bool(term) else term


def as_bool(term: Term) -> Term:
    return term if z3.is_bool(term) else term != 0


def least(first: Term, second: Term) -> Term:
    return z3.If(second < first, second, first)


def greatest(first: Term, second: Term) -> Term:
    return z3.If(second > first, second, first)


def wrapped(index: Term, length: Term) -> Term:
    """The cell that a Python index names."""
    return z3.If(index < 0, index + length, index)


def _literal(term: Term) -> int | None:
    return int(term.as_long()) if z3.is_int_value(term) else None


def floor_divide(a: Term, b: Term) -> Term:
    # z3 rounds so that the remainder is never negative, which is Python's way if b > 0.
    return a / b if (_literal(b) or 0) > 0 else z3.If(b > 0, a / b, z3.If(b < 0, -a / -b, 0))


def modulo(a: Term, b: Term) -> Term:
    return a % b if (_literal(b) or 0) > 0 else z3.If(b > 0, a % b, z3.If(b < 0, -(-a % -b), 0))


def _power(a: Term, b: Term) -> Term:
    exponent = _literal(b)
    if exponent is None or not 1 <= exponent <= _MAX_EXPONENT:
        return None
    return z3.Product([a] * exponent)


def _shifted(combine: Callable[[Term, int], Term]) -> Callable[[Term, Term], Term]:
    def shift(a: Term, b: Term) -> Term:
        bits = _literal(b)
        return combine(a, 2**bits) if bits is not None and 0 <= bits < _MAX_SHIFT else None

    return shift


def _masked(a: Term, b: Term) -> Term:
    for value, mask in ((a, _literal(b)), (b, _literal(a))):
        if mask is not None and mask >= 0 and not mask & (mask + 1):
            return value % (mask + 1)
    return None


def _toggled(a: Term, b: Term) -> Term:
    bit = _literal(b)
    if bit is None or bit <= 0 or bit & (bit - 1):
        return None
    return z3.If(a / bit % 2 == 0, a + bit, a - bit)


def _same(a: Term) -> Term:
    return a


_ON_INTEGERS: dict[str, Callable[..., Term]] = {
    **{name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne", "add")},
    **dict.fromkeys(("min", "minimum", "fmin"), least),
    **dict.fromkeys(("max", "maximum", "fmax"), greatest),
    **dict.fromkeys(("truncate", "floor", "ceil", "round", "cast", "real"), _same),
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "invert": lambda a: -a - 1,
    "abs": lambda a: z3.If(a < 0, -a, a),
    "square": lambda a: a * a,
    "sign": lambda a: z3.If(a < 0, -1, z3.If(a > 0, 1, 0)),
    "floor_divide": floor_divide,
    "modulo": modulo,
    "power": _power,
    "shift_left": _shifted(operator.mul),
    "shift_right": _shifted(operator.truediv),
    "bit_and": _masked,
    "bit_xor": _toggled,
    "index": wrapped,
    "within": lambda position, length: z3.And(-length <= position, position < length),
    "bound": lambda at, length: least(greatest(wrapped(at, length), 0 * length), length),
}
_ON_BOOLEANS: dict[str, Callable[..., Term]] = {
    **dict.fromkeys(("not", "invert"), z3.Not),
    **dict.fromkeys(("truth", "cast"), _same),
    "bit_and": z3.And,
    "bit_or": z3.Or,
    "bit_xor": z3.Xor,
}
_CAN_OVERFLOW = (
    *("add", "subtract", "multiply", "negative", "invert", "abs", "square", "floor_divide"),
    *("power", "shift_left", "bit_xor", "cast"),
)


def unknown(symbols: Symbols, of: Type, *, is_data: bool) -> Term:
    """Any value of this type. None stands for a float."""
    if not of.is_integral:
        return None
    symbol = symbols.new("data" if is_data else "guess", is_bool=of.family == "bool")
    if of.family == "int" and int not in of.kinds and of.limits:
        lows, highs = zip(*of.limits, strict=True)
        symbols.define(symbol, symbol >= min(lows), symbol <= max(highs))
    return symbol


def exact_value(symbols: Symbols, op: Op, args: list[Term]) -> Term:
    """The result if integers had no limits, given that `op` is integral."""
    if any(arg is None for arg in args):
        return unknown(symbols, op.type, is_data=True)
    result = None
    if op.type.family == "bool" and op.meaning in _ON_BOOLEANS:
        result = _ON_BOOLEANS[op.meaning](*map(as_bool, args))
    elif op.meaning in _ON_INTEGERS:
        result = _ON_INTEGERS[op.meaning](*map(as_int, args))
    if result is not None:
        return as_bool(result) if op.type.family == "bool" else result
    result = unknown(symbols, op.type, is_data=False)
    if op.meaning in ("bit_and", "shift_right") and op.type.family == "int":
        for arg in map(as_int, args if op.meaning == "bit_and" else args[:1]):
            symbols.define(result, z3.Implies(arg >= 0, z3.And(result >= 0, result <= arg)))
    return result


def with_overflow(symbols: Symbols, op: Op, exact: Term) -> Term:
    """The result as NumPy has it: the exact one if that fits the type, and otherwise any."""
    if op.meaning not in _CAN_OVERFLOW or not op.type.limits:
        return exact
    fits = z3.And([z3.And(low <= exact, exact <= high) for low, high in op.type.limits])
    return z3.If(fits, exact, unknown(symbols, op.type, is_data=False))
