"""Histograms on the GPU."""

from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike

import matrixlog as ml
from gpu_ports.common import word_arrays
from gpu_ports.common.build import cached_per_build
from gpu_ports.common.errors import DTypeError, InputError
from gpu_ports.common.kernels import ceil_div, shader
from gpu_ports.common.numbers import kind_of, number_files
from gpu_ports.common.word_arrays import WORD, Array, DType, Host
from gpu_ports.histogram.edges import bin_edges, thresholds
from gpu_ports.reduce import reduce

# Bins in workgroup memory. The first lets more workgroups run at once, and the second fills the
# 16 KiB that every adapter has.
_FEW_BINS, _MANY_BINS = 512, 4096
_VALUES_A_WORKGROUP = 4096  # At least, so that counting outweighs clearing and adding the bins.
_MOST_WORKGROUPS = 1024  # Enough to fill a large GPU.


@overload
def bincount(keys: ml.DeviceArray, length: int | None = ...) -> ml.DeviceArray: ...
@overload
def bincount(keys: ArrayLike, length: int | None = ...) -> Any: ...
def bincount(keys: ArrayLike, length: int | None = None) -> Any:
    """How often each integer from 0 to `length - 1` stands in `keys`, as uint32, on their side.

    Other keys are not counted. Without `length` it is `np.bincount`: the counts run to the greatest
    key, and a negative key is an error. Only then does the call wait for the device.
    """
    cells = _countable(keys, "keys")
    if cells.dtype.kind == "f" and cells.size:
        raise DTypeError(f"`keys` has dtype {cells.dtype}. `histogram` counts floats.")
    if length is None:
        extremes = _extremes(cells).tolist()
        if extremes and extremes[0] < 0:
            raise InputError(f"`keys` holds {extremes[0]}. Give `length` to skip negative keys.")
        length = extremes[1] + 1 if extremes else 0
    if not isinstance(length, int | np.integer) or length < 0:
        raise InputError(f"`length` must be a whole number from 0 up, not {length!r}.")
    _check_bins(int(length), 1)
    counts = ml.DeviceArray.zeros(int(length), WORD)
    if length:
        _count(cells, None, counts)
    return word_arrays.like(counts, WORD, cells)


@overload
def histogram(
    a: ml.DeviceArray, bins: int | ArrayLike = ..., range: tuple[float, float] | None = ...
) -> tuple[ml.DeviceArray, Host]: ...
@overload
def histogram(
    a: ArrayLike, bins: int | ArrayLike = ..., range: tuple[float, float] | None = ...
) -> tuple[Any, Host]: ...
def histogram(
    a: ArrayLike, bins: int | ArrayLike = 10, range: tuple[float, float] | None = None
) -> tuple[Any, Host]:
    """`np.histogram`: the counts, as uint32 on the side of `a`, and the edges, on the host.

    `bins` is the edges, or a number of equal bins over `range`. A bin holds its lower edge, and the
    last also its upper one. `range` is by default that of `a`, for which the call waits.
    """
    cells = _countable(a, "a")
    if isinstance(bins, str):
        raise InputError(
            f"`bins` must be a count or the edges. No rule, like {bins!r}, is built in."
        )
    held = word_arrays.held_as(cells.dtype)
    is_count = isinstance(bins, int | np.integer)
    if isinstance(bins, int | np.integer):
        _check_bins(int(bins), held.itemsize // 4)
    spans_all = is_count and range is None
    edges = bin_edges(_extremes(cells) if spans_all else np.empty(0, cells.dtype), bins, range)
    _check_bins(len(edges), held.itemsize // 4)
    limits = thresholds(edges, held)
    if spans_all and held.kind != "f":  # The edges are floats, which may round past the extremes.
        limits[0], limits[-1] = np.iinfo(held).min, np.iinfo(held).max
    counts = ml.DeviceArray.zeros(len(edges) - 1, WORD)
    if limits.size:
        _count(cells, word_arrays.on_device(limits), counts)
    return word_arrays.like(counts, WORD, cells), edges


def _countable(given: ArrayLike, name: str) -> Array:
    cells = word_arrays.numbers(given, name)
    if cells.size >= 1 << 32:
        raise InputError(f"The counts of {cells.size:,} cells may not fit in uint32.")
    return word_arrays.flat(cells)


def _check_bins(bins: int, words_each: int) -> None:
    if bins > (most := word_arrays.binding_words() // words_each):
        raise InputError(f"{bins:,} bins are too many: a binding of this adapter holds {most:,}.")


def _extremes(cells: Array) -> Host:
    """The least and the greatest value, or nothing for an empty array."""
    if not cells.size:
        return np.empty(0, cells.dtype)
    both = [reduce(cells, "min"), reduce(cells, "max")]
    return np.array([np.asarray(each) for each in both], cells.dtype)


def _count(cells: Array, edges: ml.DeviceArray | None, counts: ml.DeviceArray) -> None:
    held = word_arrays.held_as(cells.dtype)
    local_bins = _FEW_BINS if counts.size <= _FEW_BINS else _MANY_BINS
    kernel = _kernel(held, edges is not None, local_bins)
    step = word_arrays.binding_words() * 4 // held.itemsize
    for start in range(0, cells.size, step):
        part = cells[start : start + step]
        values = word_arrays.on_device(part)
        kernel(
            values=values,
            edges=values if edges is None else edges,  # Or a stand-in.
            counts=counts,
            workgroups=min(ceil_div(part.size, _VALUES_A_WORKGROUP), _MOST_WORKGROUPS),
        )


@cached_per_build
def _kernel(dtype: DType, has_edges: bool, local_bins: int) -> ml.Kernel:
    sizes = f"const LOCAL_BINS = {local_bins}u;"
    module = shader("histogram/count.wgsl", *number_files(dtype), generated=sizes)
    return module.entry("count_values", KIND=kind_of(dtype), HAS_EDGES=has_edges)
