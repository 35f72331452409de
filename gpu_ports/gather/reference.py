"""Gather and scatter as plain loops."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def gather(a: Array, indices: Array) -> Array:
    out = np.empty((len(indices), *a.shape[1:]), a.dtype)
    for i in range(len(indices)):
        out[i] = a[indices[i]]
    return out


def scatter(a: Array, indices: Array, values: Array) -> None:
    for i in range(len(indices)):
        a[indices[i]] = values[i]


def inputs(rng: np.random.Generator, size: int = 8, dtype: str = "float32") -> dict[str, Array]:
    """Rows of three, and indices that repeat."""
    a = rng.uniform(0, 255, (size, 3)).astype(dtype)
    return {"a": a, "indices": rng.integers(0, size, size, np.int32)}


def inputs_scatter(
    rng: np.random.Generator, size: int = 8, dtype: str = "float32"
) -> dict[str, Array]:
    return inputs(rng, size, dtype) | {"values": rng.uniform(0, 255, (size, 3)).astype(dtype)}
