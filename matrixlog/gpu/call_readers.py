"""Generates, for one way of writing a call, the function that takes such calls apart.

For `kernel(cells=a, params={"count": 5, "gain": 0.5})` it is this, which saves about a
microsecond on a loop over the bindings, of 6 for a whole call:

    def read(values):
        v2 = values['cells']
        v3 = values['params']
        if not (type(v3) is dict and len(v3) == 2): return None
        ...
        return (v2.form,), pack(v5, v7)

Only names that the shader declares go into the text, and as string literals.
"""

import math
import struct
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

import numpy as np

from matrixlog.gpu.array import DeviceArray
from matrixlog.gpu.binding import Argument
from matrixlog.wgsl.layout.packing import pack
from matrixlog.wgsl.types import round_up

_NUMBERS = frozenset(
    (bool, int, float, *(np.dtype(code).type for code in np.typecodes["AllInteger"] + "efd"))
)
_CODES = {"f2": "e", "f4": "f", "f8": "d", "i4": "i", "i8": "q", "u4": "I", "u8": "Q"}
MISMATCHES = (AttributeError, KeyError, OverflowError, struct.error)
"""What a reader raises for another value than an array, a missing name, or an unfit number."""


class Reader(NamedTuple):
    read: Callable[[Mapping[str, Any]], tuple[Any, bytes] | None]
    """Returns the `form`s of a call's arrays, and its numbers as one block of bytes.

    For a call that is written in another way, it returns None or raises one of MISMATCHES.
    """
    spans: list[tuple[int, int]]
    """The offset and size in the block of each binding that is given as numbers."""


def make_reader(
    arguments: Sequence[Argument], unused: Sequence[str], alignment: int
) -> Reader | None:
    """The reader of calls like this checked one, which also has values for the `unused` bindings.

    None unless each value is a DeviceArray, a number, a flat tuple or list, or a dict of those.
    """
    code = _Code()
    code.require(f"len(values) == {len(arguments) + len(unused)}")
    for name in unused:
        code.require(f"{name!r} in values")
    forms, spans, end = [], [], 0
    for argument in arguments:
        value = code.assign(f"values[{argument.variable.name!r}]")
        if isinstance(argument.value, DeviceArray):
            forms.append(f"{value}.form,")
        elif size := _read_numbers(code, argument, value, end):
            spans.append((end, size))
            end = round_up(end + size, alignment)
        else:
            return None

    layout, names = "<", []
    for offset, letter, name in sorted(code.numbers):
        layout += f"{offset - struct.calcsize(layout)}x{letter}"
        names.append(name)
    block = struct.Struct(f"{layout}{end - struct.calcsize(layout)}x")
    code.lines.append(f"return ({' '.join(forms)}), pack({', '.join(names)})")
    scope: dict[str, Any] = {"NUMBERS": _NUMBERS, "pack": block.pack}
    exec(_compiled("\n    ".join(code.lines)), scope)
    return Reader(scope["read"], spans)


@lru_cache(maxsize=256)
def _compiled(text: str) -> CodeType:
    return compile(text, "<reader of a kernel's calls>", "exec")


class _Code:
    def __init__(self) -> None:
        self.lines = ["def read(values):"]
        self.numbers: list[tuple[int, str, str]] = []
        """For each number its offset in the block, its letter for `struct`, and its variable."""

    def assign(self, expression: str) -> str:
        name = f"v{len(self.lines)}"
        self.lines.append(f"{name} = {expression}")
        return name

    def require(self, condition: str) -> None:
        self.lines.append(f"if not ({condition}): return None")


def _read_numbers(code: _Code, argument: Argument, name: str, start: int) -> int:
    """Add the code for one binding, whose bytes go to `start`. Returns their count, or 0."""
    value: Any = argument.value
    packed = argument.packed or pack(argument.variable, value)
    if type(value) is dict:
        if {piece.key for piece in packed.pieces} != {(key,) for key in value}:
            return 0
        code.require(f"type({name}) is dict and len({name}) == {len(value)}")
    for piece in packed.pieces:
        item = value[piece.key[0]] if type(value) is dict else value
        whole = code.assign(f"{name}[{piece.key[0]!r}]") if type(value) is dict else name
        parts = [whole]
        if type(item) in (tuple, list) and _NUMBERS.issuperset(map(type, item)):
            code.require(f"type({whole}) in (tuple, list) and len({whole}) == {len(item)}")
            parts = [code.assign(f"{whole}[{index}]") for index in range(len(item))]
        elif type(item) not in _NUMBERS:
            return 0
        if len(parts) != math.prod(piece.shape) or not piece.view(packed.data).flags.c_contiguous:
            return 0
        for index, part in enumerate(parts):
            code.require(f"type({part}) in NUMBERS")
            offset = start + piece.offset + index * piece.dtype.itemsize
            code.numbers.append((offset, _CODES[piece.dtype.str[1:]], part))
    return len(packed.data)
