"""What a draft accepts as an argument when it is called, and the errors for what it does not."""

import math
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from matrixlog.draft.runtime.storage import MAX_CELLS, MAX_LENGTH, DType, native
from matrixlog.gpu import DeviceArray
from matrixlog.model.errors import DraftError
from matrixlog.program.scalars import PYTHON_KINDS
from matrixlog.program.subject import overlaps_itself, share_memory

_ALIKE: dict[type, tuple[type, ...]] = {
    int: (np.int64,),
    float: (int, np.float64, np.int64),
    complex: (int, float, np.complex128),
    bool: (np.bool_,),
    np.int64: (int,),
    np.float64: (int, float),
}
"""What a scalar argument may be in place of the example's class. Beside arrays of 64-bit floats
these compute the same; beside others they can wrap or promote differently."""


def check_class(name: str, given: type, kind: type) -> None:
    """Raise unless a scalar of the class `given` can stand in for one of the example's `kind`."""
    if given not in _ALIKE.get(kind, ()):
        raise _other_class(name, given, kind)


def check_stand_in(name: str, given: type, kind: type, dtype: DType) -> None:
    """Raise unless such a scalar also computes the same beside an array of `dtype`."""
    is_same = dtype.kind in "fc" and given is int and kind in PYTHON_KINDS
    is_same |= dtype in (np.float64, np.complex128)
    if not (is_same or (dtype == np.int64 and {given, kind} == {int, np.int64})):
        raise _other_class(name, given, kind)


def host_array(name: str, given: Any, wanted: DType, ndim: int, writes: bool) -> NDArray[Any]:
    """A NumPy argument of the example's type, or a list that is only read as such an array."""
    if type(given) is list and not writes:
        given = _as_array(name, given, wanted)
    if type(given) not in (np.ndarray, np.memmap):
        raise DraftError(f"{name} is a {type(given).__name__}; this draft takes an array.")
    array: NDArray[Any] = given
    if native(array.dtype) != wanted or array.ndim != ndim:
        raise _other_type(name, array, wanted, ndim)
    if writes and (not array.flags.writeable or overlaps_itself(array)):
        raise DraftError(f"{name} is written to, but is read-only or overlaps itself.")
    return array


def check_device_array(
    name: str, given: DeviceArray, wanted: DType, stored: DType, ndim: int
) -> None:
    """Raise unless it is as `DeviceArray(host)` or a draft leaves an array of `wanted`."""
    if given.dtype not in _device_types(wanted, stored) or given.ndim != ndim:
        raise _other_type(name, given, wanted, ndim)
    check_size(name, given.shape)


@cache
def _device_types(wanted: DType, stored: DType) -> tuple[DType, ...]:
    if wanted.kind not in "iu":
        return (stored,)
    return (wanted, np.dtype(f"{wanted.kind}4")) if wanted.itemsize == 8 else (wanted,)


@lru_cache(maxsize=1024)  # It takes half as long as making an array does.
def check_size(name: str, shape: tuple[int, ...]) -> None:
    if min(shape, default=0) < 0:
        raise ValueError("negative dimensions are not allowed")
    if max(shape, default=0) > MAX_LENGTH or math.prod(map(int, shape)) > MAX_CELLS:
        raise DraftError(
            f"The shape of {name}, {tuple(map(int, shape))}, is too large for 32-bit indices."
        )


def overlap(first: Any, second: Any) -> bool:
    """Whether two arguments, on the host or on the device, have a cell in common."""
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return share_memory(first, second)
    if isinstance(first, DeviceArray) and isinstance(second, DeviceArray):
        start = max(first.offset, second.offset)
        stop = min(first.offset + first.nbytes, second.offset + second.nbytes)
        return first.memory is second.memory and start < stop
    return False


def _as_array(name: str, given: list[Any], dtype: DType) -> NDArray[Any]:
    try:
        array = np.array(given) if given else np.empty(0, dtype)
    except ValueError:
        raise DraftError(f"The rows of {name} differ in length.") from None
    return array.astype(dtype) if dtype.kind == "f" and array.dtype.kind == "i" else array


def _other_class(name: str, given: type, kind: type) -> DraftError:
    return DraftError(
        f"{name} is of type {given.__name__}, and this draft is for {kind.__name__}. "
        "Convert it, or draft again from such an example."
    )


def _other_type(name: str, given: Any, wanted: DType, ndim: int) -> DraftError:
    return DraftError(
        f"{name} is a {given.ndim}-D array of {given.dtype}, and this draft is for a {ndim}-D "
        f"array of {wanted}. Convert it, or draft again from such an example."
    )
