"""Checking the arguments, and moving them to the device and back."""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from gpu_ports.common.errors import DTypeError, InputError
from gpu_ports.common.word_arrays import bindable
from matrixlog import DeviceArray

Array = NDArray[Any] | DeviceArray
Like = TypeVar("Like", NDArray[Any], DeviceArray)
Shape = tuple[int | str, ...]
"""The length of each axis, or a name for an axis of any length."""


def floats(name: str, array: Array, shape: Shape) -> DeviceArray:
    """`array` on the device as float32."""
    if isinstance(array, DeviceArray):
        return _resident(name, array, shape, np.float32)
    return DeviceArray(host_floats(name, array, shape))


def host_floats(name: str, array: Array, shape: Shape) -> NDArray[np.float32]:
    """`array` as float32, to which NumPy's other floats are rounded."""
    host = _checked(name, array, shape, "f", "floating-point numbers")
    try:
        with np.errstate(over="raise"):
            return host.astype(np.float32, copy=False)
    except FloatingPointError:
        raise InputError(f"{name} holds numbers too large for float32") from None


def voxels(name: str, array: Array) -> DeviceArray:
    """Rows of `(batch, c0, c1, c2)` on the device as int32, which they must fit."""
    if isinstance(array, DeviceArray):
        return _resident(name, array, ("N", 4), np.int32)
    host = _checked(name, array, ("N", 4), "iu", "integers")
    try:
        return DeviceArray(host, np.int32)
    except ValueError as error:
        raise InputError(f"{name}: {error}") from None


def delivered(result: DeviceArray, like: Like) -> Like:
    """`result` where `like` is: on the device, or on the host."""
    return result if isinstance(like, DeviceArray) else result.numpy()


def _require_shape(name: str, actual: tuple[int, ...], shape: Shape) -> None:
    if len(actual) != len(shape) or any(
        isinstance(wanted, int) and wanted != length
        for wanted, length in zip(shape, actual, strict=True)
    ):
        listed = ", ".join(map(str, shape)) + "," * (len(shape) == 1)
        raise InputError(f"{name} must have shape ({listed}), not {actual}")


def _resident(name: str, array: DeviceArray, shape: Shape, dtype: type[np.generic]) -> DeviceArray:
    _require_shape(name, array.shape, shape)
    if array.dtype != dtype:
        raise DTypeError(f"{name} must be a DeviceArray of {dtype.__name__}, not of {array.dtype}")
    return bindable(array)


def _checked(name: str, array: Array, shape: Shape, kinds: str, wanted: str) -> NDArray[Any]:
    try:
        host = np.asarray(array)
    except ValueError as error:
        raise InputError(f"{name} is not an array: {error}") from None
    _require_shape(name, host.shape, shape)
    if host.size and host.dtype.kind not in kinds:
        raise DTypeError(f"{name} must hold {wanted}, not {host.dtype}")
    return host
