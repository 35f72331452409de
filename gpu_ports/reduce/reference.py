"""Reductions as plain loops. Each carries one value, and only its last state is wanted."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def total(a: Array) -> Any:
    result = 0.0
    for i in range(len(a)):
        result += a[i]
    return result


def exact_total(a: Array) -> int:
    result = 0
    for i in range(len(a)):
        result += int(a[i])
    return result


def least(a: Array) -> Any:
    result = a[0]
    for i in range(len(a)):
        result = min(result, a[i])
    return result


def first_greatest(a: Array) -> int:
    position = 0
    for i in range(len(a)):
        if a[i] > a[position]:
            position = i
    return position


def inputs(rng: np.random.Generator, size: int = 8) -> dict[str, Array]:
    return {"a": rng.random(size, np.float32)}


def inputs_exact_total(rng: np.random.Generator, size: int = 8) -> dict[str, Array]:
    """Values of both signs, whose sum does not fit in 32 bits."""
    return {"a": rng.integers(-(2**29), 2**31, size, np.int32)}


def inputs_first_greatest(rng: np.random.Generator, size: int = 8) -> dict[str, Array]:
    """Values that repeat, so that there are several greatest ones to choose from."""
    return {"a": rng.integers(-size // 16 - 1, 1, size, np.int32)}
