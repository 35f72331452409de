"""The table of elementwise operations: each one's own error, its slopes, and when it is exact.

The accuracies are those of the WGSL specification ("Floating Point Accuracy"), with room for the
CPU's own rounding. A fused multiply-add only leaves a rounding out. In the rules, `x` and `y` are
the operands and `v` is the result.
"""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from matrixlog.analysis.tolerance.arithmetic import COPIES, Floats, is_power_of_two
from matrixlog.analysis.tolerance.precision import Accuracy

_Rule = TypeVar("_Rule")
_Formula = Callable[[Floats, Floats, Floats], Floats]

PICKS = "negative absolute maximum minimum fmax fmin copysign conj conjugate real imag nan_to_num"
"""Operations that give one of their operands, at most with another sign. They add no error."""
TANH = 1e-5
"""The absolute error that WGSL allows tanh."""


def _by_name(rules: dict[str, _Rule]) -> dict[str, _Rule]:
    return {op: rule for ops, rule in rules.items() for op in ops.split()}


def octaves(x: Floats) -> Floats:
    """|log2 |x||. WGSL computes powers through that logarithm, so their error grows with it."""
    return np.abs(np.log2(np.abs(np.where(x == 0, 1, x))))


ULPS: dict[str, _Formula] = _by_name(
    {
        PICKS: lambda x, y, v: 0 * v,
        "multiply square " + COPIES: lambda x, y, v: v,
        "divide reciprocal degrees radians deg2rad rad2deg": lambda x, y, v: 3 * v,
        "sqrt hypot": lambda x, y, v: 6 * v,
        "remainder fmod": lambda x, y, v: np.abs(x) + v,
        "exp exp2": lambda x, y, v: (5 + 2 * np.abs(x)) * v,
        "expm1 sinh cosh": lambda x, y, v: (5 + 2 * np.abs(x)) * (v + 1),
        "log log2 log10 log1p arctanh": lambda x, y, v: 5 * (v + 1),
        "logaddexp logaddexp2": lambda x, y, v: 12 * (v + 1),
        "power float_power": lambda x, y, v: (5 + np.abs(y) * (4 + 5 * octaves(x))) * v,
        "cbrt": lambda x, y, v: (7 + 2 * octaves(x)) * v,
        "tanh": lambda x, y, v: v,
        # WGSL has no erf. The usual stand-in is good to 1.5e-7, and takes a dozen operations.
        "erf erfc": lambda x, y, v: 12 + v,
        "arcsinh": lambda x, y, v: 8 * (1 + v + np.minimum(x, 0) ** 2),
        "arccosh": lambda x, y, v: 8 * (1 + v) + 1 / np.maximum(v, 2.0**-12),
        "sin cos tan": lambda x, y, v: 2 * np.abs(x) + v,
        "arctan arctan2 angle phase": lambda x, y, v: 4 * v,
        "arcsin arccos": lambda x, y, v: 4 * v + 1 / np.sqrt(np.maximum(1 - x * x, 2.0**-23)),
    }
)
"""The error that scales with the float type, in units of `Accuracy.ulp`. Here `v` is a size."""

SLOPES: dict[str, Callable[[Floats, Floats, Floats], tuple[Floats | int, Floats | int]]] = _by_name(
    {
        "conj conjugate real imag nan_to_num " + COPIES: lambda x, y, v: (1, 0),
        "negative": lambda x, y, v: (-1, 0),
        "multiply": lambda x, y, v: (y, x),
        "divide": lambda x, y, v: (1 / y, -v / y),
        "remainder fmod": lambda x, y, v: (1, (v - x) / y),
        "sin": lambda x, y, v: (np.cos(x), 0),
        "cos": lambda x, y, v: (-np.sin(x), 0),
        "tan": lambda x, y, v: (1 + v * v, 0),
        "erf": lambda x, y, v: (2 / np.sqrt(np.pi) * np.exp(-x * x), 0),
        "erfc": lambda x, y, v: (-2 / np.sqrt(np.pi) * np.exp(-x * x), 0),
        "angle phase": lambda x, y, v: (1 / x, 0),
    }
)
"""The derivatives by each operand. Other operations are evaluated at the moved operands."""

EXACT: dict[str, _Formula] = _by_name(
    {
        "multiply": lambda x, y, v: x * y,
        "square": lambda x, y, v: x * x,
        "power": lambda x, y, v: np.where(y == 2, x * x, np.pi),
        "divide remainder fmod": lambda x, y, v: np.where(is_power_of_two(y), v, np.pi),
        COPIES: lambda x, y, v: x,
    }
)
"""The true result, which every GPU gets if its float type holds it. Pi marks "never exact"."""


def own_error(op: str, x: Floats, y: Floats, v: Floats, accuracy: Accuracy) -> Floats:
    """A bound on the error that `op` adds to exact operands."""
    own = ULPS[op](x, y, np.abs(v)) * accuracy.ulp
    if op in ("sin", "cos", "tan"):
        return (own + accuracy.sine) * (2 + 2 * v * v if op == "tan" else 1)
    if op in ("arcsin", "arccos"):
        return own + accuracy.arcsine
    if op in ("arctan", "arctan2", "angle", "phase"):
        return own + accuracy.arctangent
    of_tanh = max(TANH * (not accuracy.is_double), 4 * accuracy.ulp)
    return own + of_tanh if op == "tanh" else own
