"""The table of operators and library functions on scalars.

A row's types are never written down. They come from calling the real Python or NumPy function on
sample numbers, so they follow NumPy's rules of promotion exactly.
"""

import cmath
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Operator:
    meaning: str
    """What it computes. `math.sqrt` and `np.sqrt` share one, and differ in types and errors."""
    python: str
    """A symbol such as `+`, or the name to call."""
    function: Callable[..., Any] = field(compare=False)
    arity: int = 1
    wgsl: str = ""
    """The symbol or built-in function that does the same to WGSL's floats, if there is one."""
    precedence: int = 0
    """How tightly Python binds the symbol; 0 for a call."""

    @property
    def raises_outside_domain(self) -> bool:
        """Whether it raises ValueError where NumPy would give NaN."""
        return self.python.startswith(("math.", "cmath."))


def _index(position: int, length: int) -> int:
    return range(length)[position]


def _bound(position: int, length: int) -> int:
    return slice(position, None).indices(length)[0]


_SYMBOLS = [
    Operator("or", "or", lambda a, b: a or b, 2, "||", 2),
    Operator("and", "and", lambda a, b: a and b, 2, "&&", 3),
    Operator("not", "not ", operator.not_, 1, "!", 4),
    Operator("lt", "<", operator.lt, 2, "<", 5),
    Operator("le", "<=", operator.le, 2, "<=", 5),
    Operator("gt", ">", operator.gt, 2, ">", 5),
    Operator("ge", ">=", operator.ge, 2, ">=", 5),
    Operator("eq", "==", operator.eq, 2, "==", 5),
    Operator("ne", "!=", operator.ne, 2, "!=", 5),
    Operator("bit_or", "|", operator.or_, 2, "|", 6),
    Operator("bit_xor", "^", operator.xor, 2, "^", 7),
    Operator("bit_and", "&", operator.and_, 2, "&", 8),
    Operator("shift_left", "<<", operator.lshift, 2, "", 9),
    Operator("shift_right", ">>", operator.rshift, 2, "", 9),
    Operator("add", "+", operator.add, 2, "+", 10),
    Operator("subtract", "-", operator.sub, 2, "-", 10),
    Operator("multiply", "*", operator.mul, 2, "*", 11),
    Operator("divide", "/", operator.truediv, 2, "/", 11),
    Operator("floor_divide", "//", operator.floordiv, 2, "", 11),
    Operator("modulo", "%", operator.mod, 2, "", 11),
    Operator("negative", "-", operator.neg, 1, "-", 12),
    # No change of value. In a kernel, the driver may not fuse its operand with what uses it.
    Operator("as_rounded", "+", operator.pos, 1, "", 12),
    Operator("invert", "~", operator.invert, 1, "~", 12),
    Operator("power", "**", operator.pow, 2, "", 13),
]
_FORMS = [
    # Like `and` and `or`, `if` evaluates only the operand that it needs: (test, then, otherwise).
    Operator("if", "", lambda test, then, otherwise: then if test else otherwise, 3, "", 1),
    # (position, *items): an item of a tuple.
    Operator("pick", "", lambda position, *items: items[position], 0),
    # (position, length): the cell that Python's index names. Raises IndexError.
    Operator("index", "", _index, 2),
    # (position, length): whether that index is valid.
    Operator("within", "", lambda position, length: -length <= position < length, 2),
    # (position, length): where a slice that starts or stops at this position really does.
    Operator("bound", "", _bound, 2),
    # As `astype` converts, to the type of the operation.
    Operator("cast", "", lambda value: value),
    Operator("real", "", lambda z: z.real),
    Operator("imag", "", lambda z: z.imag),
]
_BUILTINS = [
    Operator("abs", "abs", abs, 1, "abs"),
    Operator("min", "min", min, 2),
    Operator("max", "max", max, 2),
    Operator("truth", "bool", bool),
    Operator("truncate", "int", int),
    Operator("to_float", "float", float),
    Operator("complex", "complex", complex, 2),
    Operator("round", "round", round, 1, "round"),
]
_SHARED = [
    # Meaning, math's name, NumPy's name, arity, WGSL's name.
    ("sqrt", "sqrt", "sqrt", 1, "sqrt"),
    ("cbrt", "cbrt", "cbrt", 1, ""),
    ("exp", "exp", "exp", 1, "exp"),
    ("exp2", "exp2", "exp2", 1, "exp2"),
    ("expm1", "expm1", "expm1", 1, ""),
    ("log", "log", "log", 1, ""),
    ("log2", "log2", "log2", 1, ""),
    ("log10", "log10", "log10", 1, ""),
    ("log1p", "log1p", "log1p", 1, ""),
    ("sin", "sin", "sin", 1, ""),
    ("cos", "cos", "cos", 1, ""),
    ("tan", "tan", "tan", 1, ""),
    ("asin", "asin", "arcsin", 1, ""),
    ("acos", "acos", "arccos", 1, ""),
    ("atan", "atan", "arctan", 1, ""),
    ("atan2", "atan2", "arctan2", 2, ""),
    ("sinh", "sinh", "sinh", 1, ""),
    ("cosh", "cosh", "cosh", 1, "cosh"),
    ("tanh", "tanh", "tanh", 1, ""),
    ("asinh", "asinh", "arcsinh", 1, ""),
    ("acosh", "acosh", "arccosh", 1, ""),
    ("atanh", "atanh", "arctanh", 1, ""),
    ("hypot", "hypot", "hypot", 2, ""),
    ("floor", "floor", "floor", 1, "floor"),
    ("ceil", "ceil", "ceil", 1, "ceil"),
    ("truncate", "trunc", "trunc", 1, "trunc"),
    ("abs", "fabs", "fabs", 1, "abs"),
    ("fmod", "fmod", "fmod", 2, ""),
    ("copysign", "copysign", "copysign", 2, ""),
    ("radians", "radians", "radians", 1, "radians"),
    ("degrees", "degrees", "degrees", 1, "degrees"),
    ("isnan", "isnan", "isnan", 1, ""),
    ("isinf", "isinf", "isinf", 1, ""),
    ("isfinite", "isfinite", "isfinite", 1, ""),
    ("power", "pow", "power", 2, ""),
    ("erf", "erf", "", 1, ""),
    ("erfc", "erfc", "", 1, ""),
    ("gamma", "gamma", "", 1, ""),
    ("lgamma", "lgamma", "", 1, ""),
    ("gcd", "gcd", "gcd", 2, ""),
    ("isqrt", "isqrt", "", 1, ""),
    ("abs", "", "abs", 1, "abs"),
    ("radians", "", "deg2rad", 1, "radians"),
    ("degrees", "", "rad2deg", 1, "degrees"),
    ("round", "", "rint", 1, "round"),
    ("round", "", "round", 1, "round"),
    ("sign", "", "sign", 1, ""),
    ("square", "", "square", 1, ""),
    ("minimum", "", "minimum", 2, ""),
    ("maximum", "", "maximum", 2, ""),
    ("fmin", "", "fmin", 2, ""),
    ("fmax", "", "fmax", 2, ""),
    ("conjugate", "", "conj", 1, ""),
    ("phase", "", "angle", 1, ""),
    ("real", "", "real", 1, ""),
    ("imag", "", "imag", 1, ""),
    ("add", "", "add", 2, "+"),
    ("subtract", "", "subtract", 2, "-"),
    ("multiply", "", "multiply", 2, "*"),
    ("divide", "", "divide", 2, "/"),
    ("modulo", "", "mod", 2, ""),
    ("floor_divide", "", "floor_divide", 2, ""),
    ("negative", "", "negative", 1, "-"),
]
_LIBRARY = [
    Operator(meaning, f"{prefix}.{name}", getattr(module, name), arity, wgsl)
    for meaning, in_math, in_numpy, arity, wgsl in _SHARED
    for prefix, module, name in (("math", math, in_math), ("np", np, in_numpy))
    if name
] + [
    Operator(name, f"cmath.{name}", getattr(cmath, name))
    for name in ("exp", "sqrt", "log", "sin", "cos", "phase")
]

_NUMPY = [row for row in _LIBRARY if row.python.startswith("np.")]
OPERATORS = {row.meaning: row for row in (*_LIBRARY, *_NUMPY, *_BUILTINS, *_FORMS, *_SYMBOLS)}
"""By meaning. Python's own operator or built-in wins over NumPy's, and NumPy's over math's."""

_BY_FUNCTION = {id(row.function): row for row in (*_BUILTINS, *_LIBRARY)}

COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")


def operator_for(function: object) -> Operator | None:
    """The row for a built-in or library function, if the table has one."""
    return _BY_FUNCTION.get(id(function))
