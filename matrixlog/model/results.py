"""A function's result as JSON and arrays, for the saved format."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MAX_DEPTH = 64


@dataclass(frozen=True, repr=False)
class Unsaved:
    """Stands, in a loaded result, for an object that only a pickle could have kept."""

    type_name: str

    def __repr__(self) -> str:
        return f"<{self.type_name}, not saved>"


def encode_result(result: object, keep: Callable[[NDArray[Any]], int]) -> Any:
    """JSON for `result`. `keep` stores an array and gives its number."""

    def encode(value: Any, within: tuple[int, ...]) -> Any:
        if type(value) is np.ndarray or isinstance(value, np.generic | np.recarray):
            if not value.dtype.hasobject:
                kind = "scalar" if isinstance(value, np.generic) else "array"
                return {kind: keep(np.asarray(value))}
        elif value is None or isinstance(value, bool | float | str):
            return value
        elif isinstance(value, int):
            # Python refuses to print very long decimals.
            return value if value.bit_length() < 64 else {"hex": hex(value)}
        elif isinstance(value, complex):
            return {"complex": [value.real, value.imag]}
        elif id(value) not in within and len(within) < _MAX_DEPTH:
            inner = (*within, id(value))
            if isinstance(value, list | tuple):
                items = [encode(item, inner) for item in value]
                return items if isinstance(value, list) else {"tuple": items}
            if isinstance(value, dict):
                return {"dict": [[encode(part, inner) for part in item] for item in value.items()]}
        return {"unsaved": value.type_name if isinstance(value, Unsaved) else type(value).__name__}

    return encode(result, ())


def decode_result(encoded: Any, array: Callable[[int], NDArray[Any]]) -> Any:
    """The inverse of `encode_result`."""
    match encoded:
        case list():
            return [decode_result(item, array) for item in encoded]
        case {"array": int(number)}:
            return array(number)
        case {"scalar": int(number)}:
            return array(number)[()]
        case {"hex": str(digits)}:
            return int(digits, 16)
        case {"complex": [real, imaginary]}:
            return complex(real, imaginary)
        case {"tuple": list(items)}:
            return tuple(decode_result(items, array))
        case {"dict": list(items)}:
            return dict(decode_result(items, array))
        case {"unsaved": str(type_name)}:
            return Unsaved(type_name)
        case dict():
            raise ValueError("the result is of no known kind")
    return encoded
