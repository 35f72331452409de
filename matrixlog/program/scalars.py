"""The types of scalars, as Python and NumPy have them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

Family = Literal["bool", "int", "float", "complex"]
FAMILIES: tuple[Family, ...] = ("bool", "int", "float", "complex")
"""Each can hold the values of those before it."""

PYTHON_KINDS = (bool, int, float, complex)
_FAMILY_OF_LETTER: dict[str, Family] = {
    "b": "bool",
    "i": "int",
    "u": "int",
    "f": "float",
    "c": "complex",
}


def is_number(value: object) -> bool:
    """Whether `value` is a plain Python or NumPy number. A subclass could redefine arithmetic."""
    if isinstance(value, np.generic):
        return value.dtype.kind in _FAMILY_OF_LETTER and type(value) is value.dtype.type
    return type(value) in PYTHON_KINDS


@dataclass(frozen=True)
class Type:
    """The classes that a scalar can have at one point of a program.

    There can be several: after `total = 0` and a loop of `total += pixels[i]`, `total` is a
    Python `int` if the loop was empty, and otherwise a `numpy.uint8`, which wraps.
    """

    kinds: frozenset[type]

    @staticmethod
    def of(*kinds: type) -> "Type":
        # `longlong` and `int64` are two classes for one dtype.
        return Type(frozenset(k if k in PYTHON_KINDS else _by_size(k) for k in kinds))

    def __or__(self, other: "Type") -> "Type":
        return Type(self.kinds | other.kinds)

    @cached_property
    def family(self) -> Family:
        """The widest family among the kinds."""
        return max((_FAMILY_OF_LETTER[np.dtype(k).kind] for k in self.kinds), key=FAMILIES.index)

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """What NumPy would compute a mixture of the kinds in."""
        return np.result_type(*(kind(1) for kind in self.kinds))

    @property
    def sample(self) -> Any:
        """The number 1, of a class with which NumPy's functions give the type that they would."""
        return next(iter(self.kinds))(1) if len(self.kinds) == 1 else self.dtype.type(1)

    @property
    def is_integral(self) -> bool:
        return self.family in ("bool", "int")

    @property
    def can_be_python(self) -> bool:
        return not self.kinds.isdisjoint(PYTHON_KINDS)

    @cached_property
    def limits(self) -> list[tuple[int, int]]:
        """The least and greatest value of each NumPy integer among the kinds."""
        found = [np.iinfo(kind) for kind in self.kinds if issubclass(kind, np.integer)]
        return sorted((int(each.min), int(each.max)) for each in found)

    def __str__(self) -> str:
        return " | ".join(sorted(map(kind_name, self.kinds)))


def _by_size(kind: type) -> type:
    return np.dtype(np.dtype(kind).str).type


def kind_name(kind: type) -> str:
    """How Python code spells the class: `int`, `np.float32`."""
    return kind.__name__ if kind in PYTHON_KINDS else f"np.{np.dtype(kind).name}"


BOOL, INT, FLOAT = Type.of(bool), Type.of(int), Type.of(float)
