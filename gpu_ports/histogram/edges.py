"""The edges of a histogram's bins: as NumPy lays them, and as the kernel compares with them."""

import math
from typing import Any

import numpy as np

from gpu_ports.common.errors import InputError
from gpu_ports.common.word_arrays import DType, Host


def bin_edges(extremes: Host, bins: Any, span: tuple[float, float] | None) -> Host:
    """NumPy's edges for an array with this dtype and these least and greatest values."""
    if extremes.dtype.kind == "b":
        extremes = extremes.astype(np.uint8)
    try:
        edges = np.histogram_bin_edges(extremes, bins, span)
    except (TypeError, ValueError, IndexError) as error:
        raise InputError(f"Cannot lay out the bins: {error}") from None
    if len(edges) < 2 or edges.dtype.kind not in "iuf" or np.isnan(edges).any():
        raise InputError(f"`bins` must be a count, or two or more numbers in order, not {bins!r}.")
    return edges


def thresholds(edges: Host, dtype: DType) -> Host:
    """The least value of `dtype` in each bin, and then the greatest in the last bin.

    Bins that lie above all values of the type are left out. If all do, or lie below, it is empty.
    """
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            nearest = edges.astype(dtype)
            lows = np.where(nearest < edges, np.nextafter(nearest, dtype.type(np.inf)), nearest)
            highs = np.where(nearest > edges, np.nextafter(nearest, dtype.type(-np.inf)), nearest)
        return np.append(lows[:-1], highs[-1])
    # Python compares an int with a float exactly. NumPy would round 64-bit integers.
    least, greatest = np.iinfo(dtype).min, np.iinfo(dtype).max
    *starts, end = edges.tolist()
    if end < least or starts[0] > greatest:
        return np.empty(0, dtype)
    firsts = [math.ceil(max(start, least)) for start in starts if start <= greatest]
    return np.array([*firsts, math.floor(min(end, greatest))], dtype)
