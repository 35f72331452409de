"""`knn`: checks its arguments, builds a tree and searches it."""

import warnings
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

import matrixlog as ml
from gpu_ports.common.batches import check_rows
from gpu_ports.common.errors import DTypeError, InputError
from gpu_ports.common.word_arrays import bindable
from gpu_ports.knn.tree import Tree, first_non_finite

MAX_K = 64


@overload
def knn(
    points: ml.DeviceArray, k: int, queries: ArrayLike | None = None
) -> tuple[ml.DeviceArray, ml.DeviceArray]: ...
@overload
def knn(
    points: ArrayLike, k: int, queries: ml.DeviceArray
) -> tuple[ml.DeviceArray, ml.DeviceArray]: ...
@overload
def knn(
    points: ArrayLike, k: int, queries: ArrayLike | None = None
) -> tuple[NDArray[np.uint32], NDArray[np.float32]]: ...
def knn(points: ArrayLike, k: int, queries: ArrayLike | None = None) -> tuple[Any, Any]:
    """The indices and the squared distances of each query's `k` nearest points, nearest first.

    `points` and `queries` have shape (n, 3), and `k` runs from 1 to 64. Without `queries` each
    point is a query, and is left out of its own answer. Distances are float32, rounded as NumPy
    rounds `dx * dx + dy * dy + dz * dz`; of equal ones the lower index comes first. The results
    are DeviceArrays if an argument is one.

    Raises InputError for a coordinate that is not finite, and warns if float32 cannot hold one.
    """
    if isinstance(k, bool) or not isinstance(k, int | np.integer) or not 1 <= k <= MAX_K:
        raise InputError(f"k must be an integer from 1 to {MAX_K}, not {k!r}")
    cloud = _coordinates(points, "points")
    asked = None if queries is None else _coordinates(queries, "queries")
    count = len(cloud if asked is None else asked)
    if count and len(cloud) < k + (asked is None):
        others = " besides itself" if asked is None else ""
        raise InputError(
            f"k is {k}, but a query has only {len(cloud) - (asked is None)} points{others}"
        )
    check_rows(len(cloud), "points")

    indices = ml.DeviceArray.empty((count, int(k)), np.uint32)
    distances = ml.DeviceArray.empty((count, int(k)), np.float32)
    if count:
        tree = Tree(_finite(cloud, "points"))
        tree.search(indices, distances, None if asked is None else _finite(asked, "queries"))
    if isinstance(points, ml.DeviceArray) or isinstance(queries, ml.DeviceArray):
        return indices, distances
    return indices.numpy(), distances.numpy()


def _coordinates(given: ArrayLike, name: str) -> NDArray[np.float32] | ml.DeviceArray:
    if np.ma.isMaskedArray(given):
        raise InputError(f"{name} is a masked array: pass only the rows that count")
    array = given if isinstance(given, ml.DeviceArray) else np.asarray(given)
    if array.ndim != 2 or array.shape[1] != 3:
        raise InputError(f"{name} must have shape (n, 3), not {array.shape}")
    if array.dtype == np.float32:
        return array
    if isinstance(array, ml.DeviceArray) or array.dtype.kind not in "iuf":
        raise DTypeError(
            f"{name} must be float32, or other real numbers on the host, not {array.dtype}"
        )
    with np.errstate(over="ignore"):
        narrowed = array.astype(np.float32)
    # The others are refused later.
    if np.isfinite(narrowed).all() and (narrowed != array).any():
        warnings.warn(
            f"{name} of type {array.dtype} were rounded to float32, which can reorder neighbours "
            "that are nearly as far. Convert them yourself to silence this.",
            stacklevel=3,
        )
    return narrowed


def _finite(array: NDArray[np.float32] | ml.DeviceArray, name: str) -> ml.DeviceArray:
    """`array` on the device, unless it holds a NaN or an infinity."""
    resident = bindable(array)
    if (row := first_non_finite(resident)) is not None:
        values = ", ".join(map(str, resident[row].numpy()))
        raise InputError(f"row {row} of {name} is not finite in float32: ({values})")
    return resident
