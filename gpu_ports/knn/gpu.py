"""`knn`: checks its arguments, builds a tree and searches it."""

from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

import matrixlog as ml
from gpu_ports.common.batches import check_rows
from gpu_ports.common.errors import InputError
from gpu_ports.knn import coordinates
from gpu_ports.knn.tree import Tree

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

    `points` and `queries` have shape (n, 2), (n, 3), or (n, 4) with a fourth column that is
    ignored. `k` runs from 1 to 64. Without `queries` each point is a query, and is left out of its
    own answer. Distances are float32, rounded as NumPy rounds `dx * dx + dy * dy + dz * dz`; of
    equal ones the lower index comes first. float64 coordinates are subtracted before they are
    rounded, so they may lie far from zero. The results are DeviceArrays if an argument is one.

    Raises InputError for a coordinate that is not finite.
    """
    if isinstance(k, bool) or not isinstance(k, int | np.integer) or not 1 <= k <= MAX_K:
        raise InputError(f"k must be an integer from 1 to {MAX_K}, not {k!r}")
    cloud = coordinates.checked(points, "points")
    asked = None if queries is None else coordinates.checked(queries, "queries")
    if asked is not None and (asked.shape[1] == 2) != (cloud.shape[1] == 2):
        raise InputError(
            f"points and queries must both be 2D or both 3D, not {cloud.shape} and {asked.shape}"
        )
    count = len(cloud if asked is None else asked)
    if count and len(cloud) < k + (asked is None):
        besides = " besides itself" if asked is None else ""
        raise InputError(
            f"k is {k}, but a query has only {len(cloud) - (asked is None)} points{besides}"
        )
    check_rows(len(cloud), "points")

    indices = ml.DeviceArray.empty((count, int(k)), np.uint32)
    distances = ml.DeviceArray.empty((count, int(k)), np.float32)
    if count:
        named = {"points": cloud} if asked is None else {"points": cloud, "queries": asked}
        own, *others = coordinates.clouds(named)
        Tree(*own).search(indices, distances, others[0] if others else None)
    if isinstance(points, ml.DeviceArray) or isinstance(queries, ml.DeviceArray):
        return indices, distances
    return indices.numpy(), distances.numpy()
