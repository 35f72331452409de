"""Checking the primitives' arguments, and moving them to the device as 32-bit words and back."""

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

import matrixlog as ml
from gpu_ports.common import build
from gpu_ports.common.errors import DTypeError, InputError

Host = NDArray[Any]
Array = Host | ml.DeviceArray
DType = np.dtype[Any]
TYPES = ("uint32", "int32", "float32")
"""WGSL's own number types, in the order of the kernels' `TYPE`."""
TYPE_CODES: dict[DType, int] = {np.dtype(name): code for code, name in enumerate(TYPES)}
WORD: DType = np.dtype(np.uint32)
ALIGNMENT = 256  # Bytes. Every adapter binds a view that starts at a multiple of this.


def as_array(array: Any, name: str) -> Array:
    """A DeviceArray as it is, and anything else as a NumPy array in this machine's byte order."""
    if isinstance(array, ml.DeviceArray):
        return array
    if isinstance(array, np.ma.MaskedArray):
        raise InputError(f"`{name}` is a masked array. Pass its .filled() or .compressed().")
    try:
        host: Host = np.asarray(array)
    except ValueError as error:
        raise InputError(f"`{name}` is not an array: {error}") from None
    return host if host.dtype.isnative else host.astype(host.dtype.newbyteorder("="))


def numbers(array: Any, name: str) -> Array:
    """`as_array`, which must hold real numbers of up to 64 bits, and on the device 32 or 64."""
    cells = as_array(array, name)
    if cells.dtype.kind not in "biuf" or cells.dtype.itemsize > 8:
        raise DTypeError(
            f"`{name}` has dtype {cells.dtype}, and must be bool or hold numbers: integers or "
            "floats of up to 64 bits."
        )
    if cells.dtype.itemsize < 4 and isinstance(cells, ml.DeviceArray):
        raise DTypeError(
            f"`{name}` is a DeviceArray of {cells.dtype}, which packs several cells in a word. "
            f"Upload it as {held_as(cells.dtype)}."
        )
    return cells


def flat(array: Array) -> Array:
    return array if array.ndim == 1 else array.reshape(array.size)


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"`{name}` must be one of {', '.join(choices)}, not {value!r}.")


def held_as(dtype: DType) -> DType:
    """The type in which the kernels hold a host array: small numbers get a word each."""
    if dtype.itemsize >= 4 or dtype.kind not in "biuf":
        return dtype
    return np.dtype("u4" if dtype.kind == "b" else f"{dtype.kind}4")


def bindable(array: Array) -> ml.DeviceArray:
    """`array` on the device, copied there only if it cannot be bound where it is."""
    if not isinstance(array, ml.DeviceArray):
        return ml.DeviceArray(array)
    return array.copy() if array.offset % ALIGNMENT else array


def on_device(array: Array) -> ml.DeviceArray:
    """The bits of `array` as flat uint32 that can be bound. Nothing is ever narrowed."""
    if not isinstance(array, ml.DeviceArray):
        dtype = held_as(array.dtype)
        array = ml.DeviceArray(array.astype(dtype, copy=False), dtype)
    elif array.offset % ALIGNMENT:
        array = array.copy()
    if array.ndim != 1:
        array = array.reshape(array.size)
    return array if array.dtype == WORD else array.view(WORD)


def like(words: ml.DeviceArray, dtype: DType, model: Array) -> Array:
    """Undoes `on_device`: flat cells of `dtype`, on the side where `model` is."""
    if isinstance(model, ml.DeviceArray):
        return words if dtype == WORD else words.view(dtype)
    return words.view(held_as(dtype)).numpy().astype(dtype, copy=False)


def empty(count: int) -> ml.DeviceArray:
    return ml.DeviceArray.empty(count, WORD)


def first(words: ml.DeviceArray, count: int) -> ml.DeviceArray:
    """`words[:count]`, without the cost of a view where that is all of them."""
    return words if words.size == count else words[:count]


def quads(words: ml.DeviceArray) -> ml.DeviceArray:
    """The whole groups of four, for an `array<vec4u>`; a stand-in if there is none."""
    return first(words, words.size // 4 * 4) if words.size >= 4 else empty(4)


def binding_words() -> int:
    """How many words one binding holds, rounded down so that views of such parts can be bound."""
    if chosen := build.current().binding_words:
        return chosen
    limits = ml.device().limits
    nbytes = min(limits["max-storage-buffer-binding-size"], limits["max-buffer-size"], 1 << 31)
    return nbytes // ALIGNMENT * ALIGNMENT // 4
