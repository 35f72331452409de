"""Arrays of 32-bit words, as the scan, compaction and sort kernels take them."""

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

import matrixlog as ml
from gpu_ports.common.errors import DTypeError, InputError

Host = NDArray[Any]
Array = Host | ml.DeviceArray
TYPES = ("uint32", "int32", "float32")
"""In the order of the kernels' `TYPE`."""
ALIGNMENT = 256  # Bytes. Every adapter binds a view that starts at a multiple of this.


def checked(array: Any, name: str) -> Array:
    """`array` in its own shape, if it has one of `TYPES`. Nothing is ever narrowed."""
    if isinstance(array, np.ma.MaskedArray):
        raise InputError(f"`{name}` is a masked array. Pass its .filled() or .compressed().")
    cells: Array = array if isinstance(array, ml.DeviceArray) else np.asarray(array)
    if cells.dtype.name not in TYPES:
        raise DTypeError(
            f"`{name}` has dtype {cells.dtype}, and the supported ones are {', '.join(TYPES)}. "
            "Convert it with .astype() if its values fit."
        )
    return cells


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"`{name}` must be one of {', '.join(choices)}, not {value!r}.")


def type_code(array: Array) -> int:
    return TYPES.index(array.dtype.name)


def bindable(array: Array) -> ml.DeviceArray:
    """`array` on the device, copied there only if it cannot be bound where it is."""
    if not isinstance(array, ml.DeviceArray):
        return ml.DeviceArray(array)
    return array.copy() if array.offset % ALIGNMENT else array


def on_device(array: Array) -> ml.DeviceArray:
    """The bits of `array` as flat uint32 that can be bound. Copies only if it must."""
    return bindable(array).reshape(array.size).view(np.uint32)


def like(words: ml.DeviceArray, dtype: Any, model: Array) -> Array:
    """`words` as `dtype`, on the side where `model` is."""
    typed = words.view(np.dtype(dtype).name)
    return typed if isinstance(model, ml.DeviceArray) else typed.numpy()


def empty(count: int) -> ml.DeviceArray:
    return ml.DeviceArray.empty(count, np.uint32)


def quads(words: ml.DeviceArray) -> ml.DeviceArray:
    """The whole groups of four, for an `array<vec4u>`; a stand-in if there is none."""
    whole = words.size // 4
    return (words[: 4 * whole] if whole else empty(4)).reshape(-1, 4)


def binding_words() -> int:
    """How many words one binding holds, rounded down so that views of such parts can be bound."""
    limits = ml.device().limits
    nbytes = min(limits["max-storage-buffer-binding-size"], limits["max-buffer-size"], 1 << 31)
    return nbytes // ALIGNMENT * ALIGNMENT // 4
