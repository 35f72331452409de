"""How each type of cell is kept on the device, and conversions that never leave the device."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from matrixlog.draft.precision import inexact_carrier
from matrixlog.draft.runtime.faults import KINDS, NUMBER_BITS
from matrixlog.gpu import DeviceArray, Kernel, device
from matrixlog.gpu.bulk import whole_words

DType = np.dtype[Any]

MAX_LENGTH = 2**29
"""Of an axis, and of an integer argument that is kept in 32 bits. A few such can be added
without leaving `i32`, and a buffer of 2 GiB, the most that adapters bind, has no more cells."""
MAX_CELLS = 2**31 - 1
"""A cell's position is an `i32`."""

SMALLEST_FLOAT = float(np.finfo(np.float32).smallest_normal)
LARGEST_FLOAT = float(np.finfo(np.float32).max)
"""A GPU takes what is nearer to zero for zero, and what is greater for an infinity."""

_CARRIERS = {"int32": "i32", "uint32": "u32", "int64": "i64", "uint64": "u64"}

_LEAST_PACKED = 1 << 16
"""Cells. The host widens fewer in less time than a further dispatch takes."""
_PER_INVOCATION = 8
"""Words that an invocation converts. With one, too few loads are in flight to fill the bus."""


def _native(given: DTypeLike) -> DType:
    """The dtype in the machine's byte order, and under its usual name."""
    dtype: DType = np.dtype(given)
    return np.dtype(dtype.name) if dtype.kind in "biufc" else dtype


native: Callable[..., DType] = cache(_native)  # A dtype's `name` takes microseconds.


@cache
def stored_as(dtype: DType, *, float64: bool = False) -> DType:
    """The dtype on the device. Narrow integers get a word, as do doubles unless `float64`."""
    if dtype.kind in "fc":
        if float64 and np.finfo(dtype).bits > 32:
            return np.dtype(np.float64 if dtype.kind == "f" else np.complex128)
        return np.dtype(np.float32 if dtype.kind == "f" else np.complex64)
    if dtype.kind == "b":
        return np.dtype(np.uint32)
    return np.dtype(np.int32) if dtype.itemsize < 4 else np.dtype(dtype.name)


def wgsl_type(dtype: DType) -> str:
    """The type of an array's cells in the draft that is being made."""
    return inexact_carrier(dtype) if dtype.kind in "fc" else _CARRIERS[stored_as(dtype).name]


def uploaded(host: NDArray[Any], stored: DType) -> DeviceArray:
    """`host` on the device as `stored`. Many narrow cells cross the bus packed."""
    if not _travels_packed(host.dtype, host.size) or stored == host.dtype:
        return DeviceArray(host, stored)
    return converted(DeviceArray(host.view(np.uint8) if host.dtype == bool else host), stored)


def download(array: DeviceArray, host: NDArray[Any]) -> NDArray[Any]:
    """Read `array` into `host`, which has the dtype that it stands for."""
    if not _travels_packed(host.dtype, host.size) or array.dtype == host.dtype:
        return array.numpy(host)
    cells = host.view(np.uint8) if host.dtype == bool else host
    converted(array, native(cells.dtype)).numpy(cells)
    return host


def _travels_packed(dtype: DType, cells: int) -> bool:
    if dtype.kind not in "biu" or dtype.itemsize >= 4 or cells < _LEAST_PACKED:
        return False
    # A larger array is refused by the kernel that needs it, under the user's name for it.
    return 4 * cells <= device().limits["max-storage-buffer-binding-size"]


def converted(array: DeviceArray, dtype: DType, fault: DeviceArray | None = None) -> DeviceArray:
    """A copy of an array of integers with another width.

    From 64 bits it needs a `fault` word, for those that do not fit. Words are taken to fit.
    """
    result = DeviceArray.empty(array.shape, dtype)
    if array.size:
        source, target = (whole_words(x) if x.dtype.itemsize < 4 else x for x in (array, result))
        bindings = {"source": source, "result": target, "cells": array.size}
        bindings |= {"fault": fault} if array.dtype.itemsize == 8 else {}
        _converter(array.dtype, dtype)(bindings, invocations=-(-target.size // _PER_INVOCATION))
    return result


@cache
def _converter(source: DType, target: DType) -> Kernel:
    """Narrow integers are packed in words, so each invocation makes whole words of them."""
    read, written = ("u32" if each.itemsize < 4 else wgsl_type(each) for each in (source, target))
    value = "source[cell]"
    if source.itemsize < 4:
        bits, per_word = 8 * source.itemsize, 4 // source.itemsize
        word = f"{'i32' if source.kind == 'i' else 'u32'}(source[cell / {per_word}])"
        value = f"extractBits({word}, cell % {per_word} * {bits}, {bits})"
    together, width = max(1, 4 // target.itemsize), 8 * target.itemsize
    made = " | ".join(
        f"((value_at({together} * at + {part}) & {2**width - 1}) << {part * width})"
        for part in range(together)
    )
    too_large = KINDS["TOO_LARGE"][0] << NUMBER_BITS
    check = f"if {read}({written}(value)) != value {{ atomicMax(&fault, {too_large}); }}"
    stores = "\n".join(f"store(first + {256 * turn});" for turn in range(_PER_INVOCATION))
    return Kernel(f"""
        @group(0) @binding(0) var<storage, read> source: array<{read}>;
        @group(0) @binding(1) var<storage, read_write> result: array<{written}>;
        @group(0) @binding(2) var<storage, read_write> fault: atomic<u32>;
        @group(0) @binding(3) var<uniform> cells: u32;
        fn value_at(wanted: u32) -> {written} {{
            let cell = min(wanted, cells - 1); // The padding of the last word repeats a cell.
            let value = {value};
            {check if source.itemsize == 8 else ""}
            return {written}(value);
        }}
        fn store(at: u32) {{
            if at < arrayLength(&result) {{
                result[at] = {made if together > 1 else "value_at(at)"};
            }}
        }}
        @compute @workgroup_size(256)
        fn convert(
            @builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) lane: u32
        ) {{
            let first = group.x * {256 * _PER_INVOCATION} + lane;
            {stores}
        }}""")
