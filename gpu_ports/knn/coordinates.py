"""From the coordinates that callers have to the float32 triples that the kernels take."""

import warnings

import numpy as np
from numpy.typing import ArrayLike, NDArray

import matrixlog as ml
from gpu_ports.common.errors import DTypeError, InputError
from gpu_ports.common.word_arrays import Array, Host, as_array, bindable
from gpu_ports.knn.tree import Cloud, first_non_finite, three_columns

_EXACT_INTEGERS = 1 << 53  # In float64.
_SAMPLE = 1024  # Points from which the origin is chosen. It bears only on speed.


def checked(given: ArrayLike, name: str) -> Array:
    if np.ma.isMaskedArray(given):
        raise InputError(f"{name} is a masked array: pass only the rows that count")
    array = as_array(given, name)
    if array.ndim != 2 or array.shape[1] not in (2, 3, 4):
        raise InputError(f"{name} must have shape (n, 2), (n, 3) or (n, 4), not {array.shape}")
    on_device = isinstance(array, ml.DeviceArray)
    if array.dtype != np.float32 and (on_device or array.dtype.kind not in "iuf"):
        raise DTypeError(
            f"{name} must be float32, or other real numbers on the host, not {array.dtype}"
        )
    if isinstance(array, np.ndarray) and array.dtype.kind in "iu" and array.size:
        xyz = array[:, :3]
        if max(int(xyz.max()), -int(xyz.min())) > _EXACT_INTEGERS:
            warnings.warn(
                f"{name} past 2**53 are rounded to float64, which can reorder neighbours. "
                "Subtract a common origin first.",
                stacklevel=3,
            )
    return array


def clouds(arrays: dict[str, Array]) -> list[Cloud]:
    """The `checked` arrays, given by name, on the device. Raises InputError unless finite."""
    on_host = {
        name: array[:, :3]
        for name, array in arrays.items()
        if not isinstance(array, ml.DeviceArray)
    }
    rounded = {name: _rounded(array, name) for name, array in on_host.items()}
    is_exact = all(
        array.dtype == np.float32 or (rounded[name] == array).all()
        for name, array in on_host.items()
    )
    if is_exact:
        return [Cloud(_finite(rounded.get(name, arrays[name]), name), None) for name in arrays]

    # An array on the device cannot be moved exactly, so then the origin stays where it is.
    origin = _origin(on_host["points"]) if len(on_host) == len(arrays) else 0.0
    return [
        _split(on_host[name], origin, name)
        if name in on_host
        else Cloud(_finite(array, name), ml.DeviceArray.zeros((len(array), 3)))
        for name, array in arrays.items()
    ]


def _origin(points: Host) -> Host:
    """On each axis, the value nearest zero in the span of the middle 90% of the points.

    So far outliers do not move it, and points that lie around zero keep their coordinates.
    """
    sample = points[:: max(1, len(points) // _SAMPLE)].astype(np.float64)
    sample[~np.isfinite(sample)] = 0  # Such points are refused later.
    low, high = np.quantile(sample, [0.05, 0.95], axis=0, method="nearest")
    return np.asarray(np.clip(0.0, low, high))


def _split(array: Host, origin: Host | float, name: str) -> Cloud:
    moved = np.subtract(array, origin, dtype=np.float64)
    rounded = _rounded(moved, name)
    residuals = (moved - rounded).astype(np.float32)
    return Cloud(three_columns(ml.DeviceArray(rounded)), three_columns(ml.DeviceArray(residuals)))


def _rounded(array: Host, name: str) -> NDArray[np.float32]:
    if array.dtype == np.float32:
        return array  # The device looks for what is not finite in it, and is faster.
    with np.errstate(over="ignore"):
        rounded = array.astype(np.float32)
    if not np.isfinite(rounded).all():
        row = int(np.isfinite(rounded).all(axis=1).argmin())
        raise _not_finite(name, row, array[row])
    return rounded


def _finite(array: Array, name: str) -> ml.DeviceArray:
    """float32 `array` on the device with three columns, unless it holds a NaN or an infinity."""
    resident = three_columns(bindable(array))
    if (row := first_non_finite(resident)) is not None:
        raise _not_finite(name, row, resident[row].numpy()[: array.shape[1]])
    return resident


def _not_finite(name: str, row: int, values: Host) -> InputError:
    listed = ", ".join(map(str, values))
    return InputError(f"row {row} of {name} is not finite in float32: ({listed})")
