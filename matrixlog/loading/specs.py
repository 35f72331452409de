"""Arguments described on the command line: `weights=f32[4,4]`, `bins=i32[64]:0..7`, `radius=2`."""

import ast
import math
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from matrixlog.loading.functions import LoadError
from matrixlog.support.nearest import no_such

MAX_CELLS = 2**26

_TYPES = {
    "bool": "bool",
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"c{bits}": f"complex{bits}" for bits in (64, 128)},
}
_ARRAY = re.compile(r"(\w+)\s*\[([^\]]*)\]\s*(?::\s*(.*))?")
_SCALAR = re.compile(r"(\w+)\((.*)\)")
_FORMS = "f32[4,4], f32[4,4]:zeros, i32[64]:0..7, u32(5), or a Python literal such as 0.5"


def split_spec(spec: str) -> tuple[str, str]:
    """The name and the description in `NAME=DESCRIPTION`."""
    name, equals, description = spec.partition("=")
    if not equals or not name.strip().isidentifier():
        raise LoadError(f"--arg {spec!r}: expected NAME=VALUE, such as 'weights=f32[4,4]'")
    return name.strip(), description.strip()


def make_value(spec: str, rng: np.random.Generator) -> Any:
    """The value that `NAME=DESCRIPTION` describes. Arrays are random unless it says otherwise."""
    _, description = split_spec(spec)
    try:
        if array := _ARRAY.fullmatch(description):
            return _array(_dtype(array[1]), _shape(array[2]), array[3], rng)
        if scalar := _SCALAR.fullmatch(description):
            return _scalar(_dtype(scalar[1]), scalar[2])
        return _literal(description)
    except (ValueError, TypeError, ArithmeticError) as error:
        raise LoadError(f"--arg {spec!r}: {error}") from None


def _literal(text: str) -> Any:
    if text in ("inf", "-inf", "nan"):
        return float(text)
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, MemoryError, RecursionError):
        raise ValueError(f"expected {_FORMS}") from None


def _dtype(name: str) -> np.dtype[Any]:
    if name not in _TYPES and name not in _TYPES.values():
        raise ValueError(no_such("type", name, _TYPES))
    return np.dtype(_TYPES.get(name, name))


def _scalar(dtype: np.dtype[Any], text: str) -> Any:
    value = _literal(text)
    if not isinstance(value, int if dtype.kind in "biu" else int | float | complex):
        raise ValueError(f"{text} is not a value of type {dtype}")
    with np.errstate(over="raise"):
        return dtype.type(value)


def _shape(text: str) -> tuple[int, ...]:
    sizes = [size.strip() for size in text.split(",")] if text.strip() else []
    if not all(size.isdecimal() for size in sizes):
        raise ValueError("the sizes in brackets must be whole numbers, as in f32[4,4]")
    shape = tuple(map(int, sizes))
    if math.prod(shape) > MAX_CELLS:
        raise ValueError(f"{math.prod(shape):,} cells is past the limit of {MAX_CELLS:,}")
    return shape


def _array(
    dtype: np.dtype[Any], shape: tuple[int, ...], fill: str | None, rng: np.random.Generator
) -> NDArray[Any]:
    if fill in ("zeros", "ones"):
        return np.full(shape, fill == "ones", dtype)
    if fill == "arange":
        return np.arange(math.prod(shape)).astype(dtype).reshape(shape)
    low, dots, high = (fill or ("0..9" if dtype.kind in "iu" else "0..1")).partition("..")
    if not dots:
        raise ValueError("after the colon, expected zeros, ones, arange or a range such as 0..7")
    low_value, high_value = (_scalar(dtype, bound).real for bound in (low, high))
    if low_value > high_value:
        raise ValueError(f"the range {fill} is empty")
    if dtype.kind in "biu":
        return np.asarray(rng.integers(low_value, high_value, shape, dtype, endpoint=True))
    values = np.asarray(rng.uniform(low_value, high_value, shape)).astype(dtype)
    if dtype.kind == "c":
        values.imag = rng.uniform(low_value, high_value, shape)
    return values
