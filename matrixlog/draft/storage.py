"""How each type of cell is kept on the device, and conversions that never leave the device."""

from functools import cache
from typing import Any

import numpy as np

from matrixlog.draft.faults import KINDS, NUMBER_BITS
from matrixlog.draft.precision import inexact_carrier
from matrixlog.gpu import DeviceArray, Kernel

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


def converted(array: DeviceArray, dtype: DType, fault: DeviceArray) -> DeviceArray:
    """A copy of an array of integers with another width. One that does not fit is a fault."""
    words = -(-array.size * dtype.itemsize // 4)
    result = DeviceArray.empty(words * 4 // dtype.itemsize, dtype)
    source = array
    if array.nbytes % 4:  # A binding is whole words.
        source = DeviceArray.zeros(-(-array.nbytes // 4) * 4 // array.dtype.itemsize, array.dtype)
        source[: array.size].write(array)
    if array.size:
        count = words if dtype.itemsize < 4 else array.size
        kernel = _converter(array.dtype, dtype)
        kernel(source=source, result=result, fault=fault, cells=array.size, invocations=count)
    return result[: array.size].reshape(array.shape)


@cache
def _converter(source: DType, target: DType) -> Kernel:
    """Narrow integers are packed in words, so an invocation makes one whole word of them."""
    read, written = (wgsl_type(each) for each in (source, target))
    bits, per_word = 8 * source.itemsize, 4 // source.itemsize
    cell = "source[cell]"
    if source.itemsize < 4:
        read = "i32" if source.kind == "i" else "u32"
        cell = f"extractBits(source[cell / {per_word}], cell % {per_word} * {bits}, {bits})"
    store = f"result[id.x] = {written}(value);"
    together = max(1, 4 // target.itemsize)
    if together > 1:
        written, width = "u32", 8 * target.itemsize
        store = f"result[id.x] = insertBits(result[id.x], u32(value), part * {width}, {width});"
    too_large = KINDS["TOO_LARGE"][0] << NUMBER_BITS
    check = f"if {read}({written}(value)) != value {{ atomicMax(&fault, {too_large}); }}"
    return Kernel(f"""
        @group(0) @binding(0) var<storage, read> source: array<{read}>;
        @group(0) @binding(1) var<storage, read_write> result: array<{written}>;
        @group(0) @binding(2) var<storage, read_write> fault: atomic<u32>;
        @group(0) @binding(3) var<uniform> cells: u32;
        @compute @workgroup_size(256)
        fn convert(@builtin(global_invocation_id) id: vec3u) {{
            if id.x * {together} < cells {{ result[id.x] = 0; }}
            for (var part = 0u; part < {together}; part++) {{
                let cell = id.x * {together} + part;
                if cell < cells {{
                    let value = {cell};
                    {check if source.itemsize == 8 else ""}
                    {store}
                }}
            }}
        }}""")
