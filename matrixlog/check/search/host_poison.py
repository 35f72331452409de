"""Fills what the host code takes from `np.empty`, as `poisoning` does for `DeviceArray.empty`."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from matrixlog.tracer.shadows import AnyArray

_LARGE = 2**30
"""Beyond ordinary data, so that `max` and `min` keep it, and within the 32 bits of a kernel."""


@contextmanager
def poisoning_host(poison: int) -> Iterator[None]:
    """Have `np.empty` and `np.empty_like` fill their arrays until the block ends.

    That affects every thread, and breaks none: NumPy promises nothing about those contents.
    """
    originals = {name: getattr(np, name) for name in ("empty", "empty_like")}
    vars(np).update({name: _filling(each, poison) for name, each in originals.items()})
    try:
        yield
    finally:
        vars(np).update(originals)


def _filling(allocate: Callable[..., AnyArray], poison: int) -> Any:
    @functools.wraps(allocate)
    def filled(*args: Any, **kwargs: Any) -> AnyArray:
        array = allocate(*args, **kwargs)
        _fill(array, poison)
        return array

    return filled


def _fill(array: AnyArray, poison: int) -> None:
    for name in array.dtype.names or ():
        _fill(array[name], poison)
    if array.dtype.kind in "fc":
        large = min(float(np.finfo(array.dtype).max), _LARGE)
        array[...] = (np.nan, 0, large, -large)[poison]
    elif array.dtype.kind in "iu":
        limits = np.iinfo(array.dtype)
        array[...] = (1, 0, min(limits.max, _LARGE), max(limits.min, -_LARGE))[poison]
