"""Classifying a volume in 3D, beside SciPy with scikit-learn on all cores."""

import importlib
import itertools
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_ports.bench import Benchmark, Contender, Run
from gpu_ports.forest import Features, Forest
from gpu_ports.forest.filters import radius

_AXES = (2, 1, 0)
_PAIRS = list(itertools.combinations_with_replacement(_AXES, 2))
_TRAINING_SIDE, _TRAINING_VOXELS = 64, 3000  # These give trees of about 500 nodes.
_CORNER = 10  # The sample's side, less the widest halo.


@dataclass
class Problem:
    volume: NDArray[np.uint8]
    features: Features
    model: Any
    sample: NDArray[np.uint8]
    """A small volume, and SciPy's and scikit-learn's labels for it."""
    expected: NDArray[np.uint8]


def scipy_response(volume: NDArray[Any], kind: str, sigma: float) -> NDArray[np.float32]:
    """The columns of one feature, on a last axis."""
    ndimage = importlib.import_module("scipy.ndimage")

    def gaussian(cells: NDArray[Any], scale: float, *derivatives: int) -> Any:
        # SciPy's own derivative kernels are not normalised as VIGRA's and ours are.
        x = np.arange(-radius(scale, 3.5), radius(scale, 3.5) + 1.0)
        bell = np.exp(-0.5 * (x / scale) ** 2)
        second = ((x / scale) ** 2 - 1) * bell
        second -= second.mean()
        kernels = bell / bell.sum(), x * bell / (x * x @ bell), 2 * second / (x * x @ second)
        for axis in _AXES:
            weights = kernels[derivatives.count(axis)]
            cells = ndimage.correlate1d(cells, weights, axis, np.float32, "mirror")
        return cells

    if kind == "smoothing":
        plane = gaussian(volume, sigma)
    elif kind == "laplacian":
        plane = sum(gaussian(volume, sigma, axis, axis) for axis in _AXES)
    elif kind == "gradient_magnitude":
        plane = np.sqrt(sum(gaussian(volume, sigma, axis) ** 2 for axis in _AXES))
    elif kind == "difference":
        plane = gaussian(volume, sigma) - gaussian(volume, 0.66 * sigma)
    else:
        matrices = np.zeros((*volume.shape, 3, 3), np.float32)
        slopes = [gaussian(volume, sigma, axis) for axis in range(3 * (kind != "hessian"))]
        for a, b in _PAIRS:
            matrices[..., a, b] = (
                gaussian(slopes[a] * slopes[b], sigma / 2)
                if slopes
                else gaussian(volume, sigma, a, b)
            )
        return np.asarray(np.linalg.eigvalsh(matrices)[..., ::-1], np.float32)
    return np.asarray(plane[..., None], np.float32)


def _scipy_table(volume: NDArray[np.uint8], features: Features) -> NDArray[np.float32]:
    """A row for each voxel. Each feature is computed on a thread of its own, the slowest first."""
    jobs = [(kind, sigma) for kind, scales in features.kinds.items() for sigma in scales]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        columns = list(pool.map(lambda job: scipy_response(volume, *job), reversed(jobs)))
    return np.concatenate(columns[::-1], axis=-1).reshape(volume.size, -1)


def _cells(rng: np.random.Generator, side: int) -> NDArray[np.uint8]:
    """Bright blobs with rims, under noise, like a stained tissue."""
    ndimage = importlib.import_module("scipy.ndimage")
    field = ndimage.gaussian_filter(rng.standard_normal((side,) * 3, np.float32), 4, mode="wrap")
    field /= field.std()
    shade = 60 + 70 * (field > 0.5) + 60 * np.exp(-8 * (field - 0.5) ** 2)
    return np.asarray((shade + rng.normal(0, 20, shade.shape)).clip(0, 255), np.uint8)


def _make(rng: np.random.Generator, voxels: int, kinds: str | None) -> Problem:
    side, features = round(voxels ** (1 / 3)), Features(kinds, axes="zyx")
    sample = _cells(rng, min(side, _TRAINING_SIDE))
    table = _scipy_table(sample, features)
    rows = table[rng.choice(len(table), min(len(table) // 8, _TRAINING_VOXELS), replace=False)]
    stain = rows[:, 3] + 0.3 * (rows[:, 0] - rows[:, 6])
    noisy = stain + rng.normal(0, 0.35 * stain.std(), len(stain))
    labels = np.digitize(noisy, np.quantile(noisy, [1 / 3, 2 / 3])).astype(np.uint8) + 1
    forest = importlib.import_module("sklearn.ensemble").RandomForestClassifier
    model = forest(100, n_jobs=-1, random_state=0).fit(rows, labels)
    volume = np.pad(sample, (0, side - len(sample)), "wrap")
    return Problem(volume, features, model, sample, model.predict(table).reshape(sample.shape))


def _check(problem: Problem, labels: NDArray[np.uint8]) -> bool:
    """The volume begins with the sample, whose near corner its far borders do not reach."""
    corner = (slice(_CORNER if len(problem.volume) > len(problem.sample) else None),) * 3
    # SciPy sums in float64, so now and then a feature falls on the other side of a threshold.
    return bool(np.mean(labels[corner] == problem.expected[corner]) >= 0.99)


def _port(problem: Problem) -> Run:
    forest = Forest.from_sklearn(problem.model, problem.features)
    same = np.mean(forest.predict(image=problem.sample) == problem.expected)
    nodes = sum(tree.tree_.node_count for tree in problem.model.estimators_)
    notes: dict[str, float | str] = {"nodes": nodes, "same labels": f"{same:.4%}"}
    return Run(host=partial(forest.predict, image=problem.volume), notes=lambda: notes)


def _peer(problem: Problem) -> Run:
    def classify() -> Any:
        table = _scipy_table(problem.volume, problem.features)
        return problem.model.predict(table).reshape(problem.volume.shape)

    return Run(host=classify)


BENCHMARKS = [
    Benchmark(
        name=name,
        description=f"a cube of bytes to labels: {features} in 3D, and 100 trees",
        unit="voxels",
        sizes=(128**3, 512**3),
        quick_sizes=(12**3,),
        make=partial(_make, kinds=kinds),
        check=_check,
        contenders=[
            Contender("forest", _port),
            Contender("SciPy + scikit-learn", _peer, max_size=128**3),
        ],
        baselines=("SciPy + scikit-learn",),
        needs=("scipy", "sklearn"),
    )
    for name, kinds, features in (
        ("forest-volume", None, "all 61 default features"),
        ("forest-volume-smoothing", "smoothing", "7 smoothings"),
    )
]
