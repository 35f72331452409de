"""How wide a draft's floats are: all 32-bit, or with `--float64` as wide as NumPy's.

The width holds for a whole draft, and every pass and printer depends on it. So, like the precision
of `decimal`, it is set around the work, by `drafting_in`, and is not handed from call to call.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from matrixlog.program.nodes import Program
from matrixlog.program.scalars import Type
from matrixlog.program.walk import arrays_written, expressions, statements

FLOATS = ("f32", "f64")
COMPLEXES = ("vec2f", "vec2<f64>")
"""The WGSL types that carry floats and complex numbers, the narrow one first."""
FEATURES_FOR_DOUBLES = ("shader-f64", "shader-int64")
"""The functions of doubles work on their bits."""

_KEEPS_DOUBLES = ContextVar("keeps_doubles", default=False)


@contextmanager
def drafting_in(*, float64: bool) -> Iterator[None]:
    """Sets the width of floats for the draft that is planned and printed inside the block."""
    token = _KEEPS_DOUBLES.set(float64)
    try:
        yield
    finally:
        _KEEPS_DOUBLES.reset(token)


def keeps_doubles() -> bool:
    """Whether the draft in the making keeps float64 and complex128 as they are."""
    return _KEEPS_DOUBLES.get()


def inexact_carrier(dtype: np.dtype[Any]) -> str:
    """The WGSL type of a cell of an array of floats or complex numbers."""
    is_double = keeps_doubles() and np.finfo(dtype).bits > 32
    return (COMPLEXES if dtype.kind == "c" else FLOATS)[is_double]


def widest_dtype(of: Type) -> np.dtype[Any]:
    """A dtype that loses no digit of a scalar, whichever of its classes it has.

    For a value that is a Python float on one path and an `np.float32` on another this is float64,
    where `of.dtype` is float32.
    """
    inexact = (kind for kind in of.kinds if np.dtype(kind).kind in "fc")
    return np.result_type(of.dtype, *inexact)


def is_double(of: Type) -> bool:
    """Whether the function itself has such a value as a double, or as a pair of them."""
    return not of.is_integral and np.finfo(of.dtype).bits > 32


def scalar_carrier(of: Type) -> str:
    """The WGSL type of a variable that holds a boolean, a float or a complex number."""
    return "bool" if of.family == "bool" else inexact_carrier(widest_dtype(of))


def heading(program: Program) -> list[str]:
    """What a WGSL file says of its types. `check.accuracy` reads the line on precision."""
    words = "Booleans and narrow integers take a word each, unless noted."
    if not keeps_doubles():
        return [f"Floats are 32-bit. {words}"]
    every = list(statements(program.body, helpers=True))
    types = [each.type for stmt in every for each in expressions(stmt)]
    types += [each.type for each in arrays_written(every)]
    has_singles = any(not (each.is_integral or is_double(each)) for each in types)
    widths = "float64" + " and float32" * has_singles
    return [f"Precision: {widths}, as in NumPy. Checks go by this line.", words]


def bytes_of(carrier: str) -> int:
    """The room that a value takes in a buffer or in workgroup memory."""
    return {"i64": 8, "u64": 8, "f64": 8, "vec2f": 8, "vec2<f64>": 16}.get(carrier, 4)


def part_of(carrier: str) -> str:
    """The type of a complex number's real part. A float is its own."""
    return FLOATS[COMPLEXES.index(carrier)] if carrier in COMPLEXES else carrier


def complex_of(carrier: str) -> str:
    """The complex type whose parts are such floats."""
    return COMPLEXES[FLOATS.index(carrier)] if carrier in FLOATS else carrier
