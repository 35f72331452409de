"""Arithmetic that rounds as a GPU might, only more so.

Each result is worked out in double precision, moved by a pseudo-random multiple of the error that
its operation may have on a GPU, and rounded to the GPU's precision. This is Monte Carlo arithmetic
(Parker, 1997): how far a program's output then moves shows how far rounding can move it.

The formulas at the top are plain arithmetic without branches, so that they serve Python's floats,
NumPy's arrays and Numba alike.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from matrixlog.analysis.tolerance.precision import DOUBLE_ULP, Accuracy
from matrixlog.check.values.outputs import UNSET

Noise = tuple[float, float, float]
"""The noise's width for a unit of error, a salt for its hash, and the `splitter` to round by."""
Number = Any
"""A float, or an array of them."""

_MAGIC = 1.5 * 2.0**52
"""Adding and subtracting this rounds a double to a whole number."""
_WHOLE = 2.0**24
"""float32 holds every whole number up to this."""
_FLOATS = (float, np.float32, np.float64, np.float16)
_HALF_OVER_SINGLE = 2.0**13
"""A reference that itself computes in float16 rounds this much more coarsely."""
_SINGLE_OVER_DOUBLE = Accuracy.ulp / DOUBLE_ULP


def splitter(bits: int) -> float:
    """The factor that makes `rounded` keep this many significant bits (Veltkamp's splitting)."""
    return 2.0 ** (53 - bits) + 1 if bits < 53 else 1.0


_SINGLE, _SHORT = splitter(24), splitter(12)
EXACT: Noise = (0.0, 0.0, splitter(53))
UPWARD = 0.499
"""A salt so small that `moved` always moves up by half the width, like rounding toward infinity."""


def rounded(x: Number, factor: float) -> Number:
    """`x` to the precision of a `splitter`. Unlike a cast, this never overflows at 3e38."""
    scaled = x * factor
    return scaled - (scaled - x)


def fraction(x: Number) -> Number:
    """The distance from the nearest whole number to `x`, from -0.5 to 0.5."""
    return x - ((x + _MAGIC) - _MAGIC)


def is_long(x: Number) -> Number:
    """Whether `x` has many digits. Small integers, halves and the like add exactly in any order."""
    return (rounded(x, _SHORT) != x) & ((fraction(x) != 0) | (abs(x) > _WHOLE))


def moved(noise: Noise, x: Number, error: Number) -> Number:
    """`x`, moved in proportion to `error` and rounded.

    The move is a hash of the values, so equal computations stay equal, as they do on a GPU.
    """
    mixed = x * (math.pi / 4) + error  # Has a full mantissa, whatever `x` has.
    digits = (mixed - rounded(mixed, _SINGLE)) / (abs(mixed) + 1e-300)
    return rounded(x + noise[0] * error * fraction(digits * noise[1] + noise[1]), noise[2])


# The error of each operation on `a` and `b` with result `r`, in units of one relative rounding.


def sum_error(a: Number, b: Number, r: Number) -> Number:
    """A kernel may add the terms in another order, so the error is relative to them."""
    return (abs(a) + abs(b)) * ((is_long(r) | is_long(a)) & (r != 0))


def difference_error(a: Number, b: Number, r: Number) -> Number:
    """A lone `a - b` has no other order. It only inherits the narrowing of its operands."""
    narrowing = abs(a) * (rounded(a, _SINGLE) != a) + abs(b) * (rounded(b, _SINGLE) != b)
    return abs(r) * is_long(r) + narrowing * (r != 0)


def product_error(a: Number, b: Number, r: Number) -> Number:
    return abs(r) * is_long(r)


def quotient_error(a: Number, b: Number, r: Number) -> Number:
    """WGSL allows 2.5 ULP even for 6 / 3. Only a power of two (one bit) divides exactly."""
    return 2 * abs(r) * ((rounded(b, 2.0**52 + 1) != b) | is_long(r))


def power_error(a: Number, b: Number, r: Number) -> Number:
    """A square is a product. Other powers scale the error of a logarithm by the exponent."""
    return abs(r) * (is_long(r) + (b != 2) * (4 + 4 * abs(b)))


def _coarseness(noise: Noise, kind: type) -> float:
    """How much more coarsely the reference rounds a value of this class than the noise does."""
    if kind is np.float16:
        return _HALF_OVER_SINGLE
    return _SINGLE_OVER_DOUBLE if kind is np.float32 and noise[2] == EXACT[2] else 1


def _operator(plain: Callable[[Any, Any], Any], error: Callable[..., Any]) -> Callable[..., Any]:
    """`plain` with noise. It leaves all but floats alone, and keeps the result's type."""

    def noisy(noise: Noise, a: Any, b: Any) -> Any:
        result = plain(a, b)
        kind = type(result)
        if kind is int:
            return result
        if kind in _FLOATS[:3]:  # Most time is spent here.
            x, y = float(a), float(b)
            if not math.isfinite(result) or not math.isfinite(y):
                return result
            exact = plain(x, y)
            value = moved(noise, exact, error(x, y, exact) * _coarseness(noise, kind))
            return kind(value) if value == value else result
        if not _is_inexact(result):
            return result
        if np.iscomplexobj(result):
            size = np.abs(a) + np.abs(b) if plain in (operator.add, operator.sub) else abs(result)
            return _like(result, noise, result, 2 * size)
        first, second = np.asarray(a, float), np.asarray(b, float)
        wide = plain(first, second)
        return _like(result, noise, wide, error(first, second, wide))

    return noisy


def _is_inexact(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "fc"
    return isinstance(value, float | complex | np.inexact)


def _like(result: Any, noise: Noise, exact: Any, error: Any) -> Any:
    """`exact` moved, in the type of `result`, whose infinities and NaNs it keeps."""
    dtype = np.result_type(result)
    error = np.asarray(error, float) * _coarseness(noise, np.finfo(dtype).dtype.type)
    value = moved(noise, np.asarray(np.real(exact), float), error)
    if dtype.kind == "c":
        value = value + 1j * moved(noise, np.asarray(np.imag(exact), float), error)
    value = np.where(np.isfinite(value), value, result).astype(dtype)
    return value if isinstance(result, np.ndarray) else type(result)(value)


OPERATIONS: dict[str, tuple[Callable[[Any, Any], Any], Callable[..., Any]]] = {
    "add": (operator.add, sum_error),
    "subtract": (operator.sub, sum_error),
    "difference": (operator.sub, difference_error),
    "multiply": (operator.mul, product_error),
    "divide": (operator.truediv, quotient_error),
    "power": (operator.pow, power_error),
}
OPERATORS = {name: _operator(*rule) for name, rule in OPERATIONS.items()}
"""Each takes the noise and two operands."""


def jitter(noise: Noise, x: Any, relative: float, absolute: float) -> Any:
    """`x` with an error of `relative` roundings of itself and `absolute` roundings of 1."""
    kind = type(x)
    if kind in _FLOATS[:3]:
        wide = float(x)
        value = moved(noise, wide, (relative * abs(wide) + absolute) * _coarseness(noise, kind))
        return kind(value) if value == value else x
    return _like(x, noise, x, relative * np.abs(x) + absolute) if _is_inexact(x) else x


def dividend(noise: Noise, a: Any, b: Any) -> Any:
    """`a`, moved so that `a // b` and `a % b` show the error of the division inside them."""
    if not _is_inexact(a) and not (_is_inexact(b) and isinstance(a, int | np.integer)):
        return a
    a = a * 1.0
    first, second = np.asarray(a, float), np.asarray(b, float)
    if second.ndim:
        return jitter(noise, a, 2, 0)
    return _like(a, noise, first, quotient_error(first, second, 1.0) * np.abs(first))


def for_total(noise: Noise, total: Any) -> Noise:
    """The noise of `total += term`. Moves that are all `UPWARD` would swamp a long sum."""
    is_spared = noise[1] == UPWARD and not isinstance(total, np.ndarray)
    return (0.0, noise[1], noise[2]) if is_spared else noise


def term_error(x: Number, count: float) -> Number:
    """The error of each of `count` terms that stands for the roundings of their partial sums."""
    return abs(x) * is_long(x) * (count**0.5 / 2)


def leaning(noise: Noise) -> float:
    """A move that all terms of a sum share, which stands for the error where they have one sign."""
    return float(noise[0] * fraction(noise[1]))


def terms(noise: Noise, x: Any, count: int = 0) -> Any:
    """An array that NumPy is about to sum in groups of `count` (0 for all), with that sum's error.

    The roundings inside a NumPy call are out of reach, so its operands carry them.
    """
    if isinstance(x, list | tuple) and x and _is_inexact(x[0]):
        x = np.asarray(x)
    if not isinstance(x, np.ndarray) or not _is_inexact(x):
        return x
    error = term_error(np.abs(x).astype(float), count or x.size)
    return _like(x, noise, x + np.sign(x) * error * leaning(noise), error)


def totals(noise: Noise, x: Any) -> Any:
    """What a sum or a product gave, with each cell's own last roundings.

    The terms' noise is shared by the cells of a `cumsum`, and cancels between them. Whole terms
    have none, though their total may be too long for float32.
    """
    if not _is_inexact(x) or np.iscomplexobj(x):
        return x
    wide = np.asarray(x, float)
    return _like(x, noise, wide, product_error(wide, wide, wide))


def updated(target: Any, value: Any) -> Any:
    """What `target += ...` assigns, given the sum: arrays and lists change in place."""
    if isinstance(target, np.ndarray):
        target[...] = value
    elif isinstance(target, list | bytearray):
        target[:] = value
    else:
        return value
    return target


def marked(array: Any) -> Any:
    """A new `np.empty` array, filled so that the cells which are never set can be told."""
    array.fill(UNSET)
    return array
