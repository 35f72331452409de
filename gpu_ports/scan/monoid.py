"""What is scanned or reduced: a type, an associative operator and its identity, as WGSL."""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

import matrixlog as ml
from gpu_ports.common import word_arrays
from gpu_ports.common.errors import DTypeError, InputError
from gpu_ports.common.numbers import kind_of, number_files
from gpu_ports.common.word_arrays import Array, DType, Host

OPS = ("sum", "min", "max")
"""In the order of the kernels' `OP`."""
_MOST_FIELDS = 16  # A 4x4 matrix. A workgroup keeps 256 values in its memory.


@dataclass(frozen=True)
class Operator:
    """Your own associative operator, such as `Operator("a * b", identity=1)`.

    `wgsl` joins the earlier value `a` with the later value `b`. It is an expression, or statements
    that `return` the result. It need not commute. `identity` is the value that changes no other.

    The values have the type of the array: `u32`, `i32` or `f32`. If `identity` is a sequence, each
    row of the array is one value: a vector for 2 to 4 columns, and otherwise a WGSL `array`.
    """

    wgsl: str
    identity: float | Sequence[float]

    def __post_init__(self) -> None:
        if not isinstance(self.wgsl, str):
            raise InputError(f"An Operator takes WGSL as a string, not {self.wgsl!r}.")
        fields = np.asarray(word_arrays.numbers(self.identity, "identity"))
        if fields.ndim > 1 or not 1 <= fields.size <= _MOST_FIELDS:
            raise InputError(
                f"`identity` must be a number or a sequence of 1 to {_MOST_FIELDS}, not of shape "
                f"{fields.shape}."
            )
        hashable = tuple(fields.tolist()) if fields.ndim else fields.item()
        object.__setattr__(self, "identity", hashable)


class Monoid(NamedTuple):
    """The part of general.wgsl's module that depends on the type and the operator."""

    files: tuple[str, ...]
    declarations: str
    overrides: tuple[tuple[str, int], ...]
    dtype: DType
    """Of the results."""
    row: tuple[int, ...]
    """The shape of one value."""
    words: int
    """In one value."""
    input_words: int
    """Fewer than `words` where 32-bit integers are summed in 64 bits."""

    @property
    def code(self) -> str:
        widens = self.input_words < self.words
        form, convert = ("u32", "widen") if widens else ("Stored", "unpack")
        return (
            f"{self.declarations}\nalias Input = {form};\n"
            f"fn value_at(cell: u32) -> Value {{ return {convert}(values[cell]); }}\n"
        )

    def result(self, words: ml.DeviceArray, model: Array) -> Array:
        """The values in `words`, one after another, on the side where `model` is."""
        cells = word_arrays.like(words, self.dtype, model)
        return cells.reshape(-1, *self.row) if self.row else cells


def operands(
    a: Array, op: str | Operator, *, wrap: bool, choices: Collection[str] = OPS
) -> tuple[Monoid, Array]:
    """The monoid of `op` for `a`, and `a` with one value at each index of its first axis.

    Integers are summed in 64 bits, as NumPy sums them. With `wrap`, those of 32 bits stay so.
    """
    if not isinstance(op, Operator):
        if not isinstance(op, str) or op not in choices:
            listed = ", ".join(choices)
            raise InputError(f"`op` must be an Operator or one of {listed}, not {op!r}.")
        return _named(op, a.dtype, bool(wrap)), word_arrays.flat(a)
    if a.dtype not in word_arrays.TYPE_CODES:
        raise DTypeError(
            f"`a` has dtype {a.dtype}, and an Operator works in one of WGSL's types: "
            f"{', '.join(word_arrays.TYPES)}. Convert it with .astype() if its values fit."
        )
    monoid = _users(op, a.dtype)
    if not monoid.row:
        return monoid, word_arrays.flat(a)
    if a.shape[1:] != monoid.row:
        raise InputError(
            f"The identity has {monoid.words} numbers, so `a` must have shape "
            f"(n, {monoid.words}), not {a.shape}."
        )
    return monoid, a


@lru_cache(maxsize=256)
def _named(op: str, given: DType, wrap: bool) -> Monoid:
    dtype = given
    if op == "sum" and given.kind != "f" and not (wrap and given.itemsize == 4):
        dtype = np.dtype(np.uint64 if given.kind == "u" else np.int64)
    held = word_arrays.held_as(dtype)
    identity = _bits(np.array([_identity(op, dtype)], held))
    return Monoid(
        files=("scan/named_operators.wgsl", *number_files(held)),
        declarations=f"fn identity() -> Value {{ return Value({', '.join(identity)}); }}",
        overrides=(("OP", OPS.index(op)), ("KIND", kind_of(given))),
        dtype=dtype,
        row=(),
        words=len(identity),
        input_words=word_arrays.held_as(given).itemsize // 4,
    )


def _identity(op: str, dtype: DType) -> Any:
    if op == "sum":
        return 0
    if dtype.kind in "iu":
        return np.iinfo(dtype).max if op == "min" else np.iinfo(dtype).min
    least, greatest = (0, 1) if dtype.kind == "b" else (-math.inf, math.inf)
    return greatest if op == "min" else least


def _bits(cells: Host) -> list[str]:
    return [f"{word:#x}u" for word in cells.reshape(-1).view(np.uint32).tolist()]


@lru_cache(maxsize=256)
def _users(op: Operator, dtype: DType) -> Monoid:
    wanted = np.asarray(op.identity)
    with np.errstate(all="ignore"):
        identity = wanted.astype(dtype)
    overflows = np.isinf(identity) & ~np.isinf(wanted)
    if (overflows if dtype.kind == "f" else identity != wanted).any():
        raise InputError(f"The identity {op.identity} does not fit in {dtype}.")

    scalar, width = f"{dtype.kind}32", identity.size
    if identity.ndim:
        value = f"vec{width}<{scalar}>" if 2 <= width <= 4 else f"array<{scalar}, {width}>"
        fields = [f"value[{field}]" for field in range(width)]
    else:
        value, fields = scalar, ["value"]
    packed = ", ".join(f"bitcast<u32>({field})" for field in fields)
    unpacked = ", ".join(f"bitcast<{scalar}>(stored[{field}])" for field in range(width))
    # The identity goes by its bits, since WGSL has no way to write an infinity.
    declarations = f"""{_combine(op.wgsl, value)}
alias Value = {value};
alias Stored = array<u32, {width}>;
fn pack(value: Value) -> Stored {{ return Stored({packed}); }}
fn unpack(stored: Stored) -> Value {{ return Value({unpacked}); }}
fn identity() -> Value {{ return unpack(Stored({", ".join(_bits(identity))})); }}"""
    return Monoid((), declarations, (), dtype, identity.shape, width, width)


def _combine(wgsl: str, value: str) -> str:
    """The function `combine`. It is compiled by itself first, so that an error shows only it."""
    has_statements = re.search(r"\breturn\b", re.sub(r"//.*", "", wgsl))
    body = wgsl if has_statements else f"return {wgsl}\n;"
    function = f"fn combine(a: {value}, b: {value}) -> {value} {{ {body}\n}}"
    ml.device()  # Having no adapter is no fault of the operator's.
    try:
        ml.Kernel(f"{function}\n@compute @workgroup_size(1) fn main() {{}}")
    except ml.MatrixlogError as error:
        raise InputError(f"The Operator is not valid for `a` and `b` of {value}. {error}") from None
    return function
