"""Building a tree and finding every point's 16 neighbours, beside CuPy and SciPy."""

import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import matrixlog as ml
from gpu_ports.bench import Benchmark, Contender, Run, cupy_clock
from gpu_ports.knn import knn
from gpu_ports.knn.reference import Floats

K = 16
_CHECKED = 20_000


class _Problem(NamedTuple):
    points: Floats
    rows: NDArray[np.int64]
    distances: NDArray[np.float64]
    """From the points in `rows` to their neighbours."""


def uniform(rng: np.random.Generator, size: int) -> Floats:
    return rng.random((size, 3), np.float32)


def clustered(rng: np.random.Generator, size: int) -> Floats:
    """200 blobs whose widths span a factor of 1,000."""
    blob = rng.integers(0, 200, size)
    widths = 10 ** rng.uniform(-4, -1, (200, 1))
    points = rng.random((200, 3))[blob] + widths[blob] * rng.standard_normal((size, 3), np.float32)
    return np.asarray(points, np.float32)


def _scipy_tree(points: Floats) -> Any:
    # Midpoint splits, which SciPy builds faster than its default medians.
    return importlib.import_module("scipy.spatial").KDTree(points, balanced_tree=False)


def _is_right(problem: _Problem, result: tuple[NDArray[Any], NDArray[Any]]) -> bool:
    points, rows, expected = problem
    indices, reported = (each[rows] for each in result)
    actual = np.linalg.norm(points[indices].astype(np.float64) - points[rows, None], axis=2)
    distinct = (np.diff(np.sort(indices, axis=1), axis=1) != 0).all()
    close = np.allclose(actual, expected, 1e-6, 0) and np.allclose(reported, expected**2, 1e-5, 0)
    return bool(distinct and close)


def _port(problem: _Problem) -> Run:
    resident = ml.DeviceArray(problem.points)
    return Run(
        host=lambda: knn(problem.points, K),
        device=lambda: knn(resident, K),
        fetch=lambda found: tuple(each.numpy() for each in found),
    )


def _as_ours(found: tuple[Any, Any]) -> tuple[Any, Any]:
    """The peers give distances first, not squared, and each point as its own nearest."""
    distances, indices = found
    return indices[:, 1:], distances[:, 1:] ** 2


def _cupy(problem: _Problem) -> Run:
    cupy = importlib.import_module("cupy")
    tree = importlib.import_module("cupyx.scipy.spatial").KDTree
    resident = cupy.asarray(problem.points)

    def search(points: Any) -> Any:
        return tree(points).query(points, K + 1)

    def fetch(found: Any) -> tuple[Any, ...]:
        return tuple(each.get() for each in _as_ours(found))

    return Run(
        host=lambda: fetch(search(cupy.asarray(problem.points))),
        device=lambda: search(resident),
        clock=cupy_clock,
        fetch=fetch,
    )


def _scipy(problem: _Problem) -> Run:
    points = problem.points
    return Run(host=lambda: _as_ours(_scipy_tree(points).query(points, K + 1, workers=-1)))


def _benchmark(cloud: Callable[[np.random.Generator, int], Floats]) -> Benchmark:
    def make(rng: np.random.Generator, size: int) -> _Problem:
        points, rows = cloud(rng, size), np.arange(0, size, max(1, size // _CHECKED))
        distances, _ = _scipy_tree(points).query(points[rows], K + 1, workers=-1)
        return _Problem(points, rows, distances[:, 1:])

    return Benchmark(
        name=f"knn-{cloud.__name__}",
        description=f"build and query: the {K} nearest of each of {cloud.__name__} points",
        unit="points",
        sizes=(100_000, 500_000, 4_000_000),
        quick_sizes=(2_000, 50_000),
        make=make,
        check=_is_right,
        contenders=[
            Contender("knn", _port),
            Contender("CuPy", _cupy, needs=("cupy", "cuda")),
            Contender("SciPy", _scipy),
        ],
        baselines=("CuPy", "SciPy"),
        needs=("scipy",),
    )


BENCHMARKS = [_benchmark(uniform), _benchmark(clustered)]
