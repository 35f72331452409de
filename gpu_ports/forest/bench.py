"""Pixel classification beside SciPy with scikit-learn, and the forest's two forms side by side."""

import importlib
import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

import matrixlog as ml
from gpu_ports.bench import Benchmark, Contender, Run
from gpu_ports.forest import Features, Forest, volume_bench
from gpu_ports.forest.features import SCALES
from gpu_ports.forest.filters import radius
from gpu_ports.forest.gpu import Form

_FEATURES = Features("smoothing")
_HALO = radius(max(SCALES), _FEATURES.window)
_NODES_A_TREE = 500
_PATCH = 64
_NEEDS = ("scipy", "sklearn", "skimage")
Window = tuple[slice, slice]


@dataclass
class Problem:
    image: NDArray[np.uint8]
    model: Any
    expected: list[tuple[Window, NDArray[np.uint8]]]
    """SciPy's and scikit-learn's labels in the corners and in some other patches."""


def _scipy_features(image: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Planes (column, y, x), each filtered on a thread of its own."""
    ndimage = importlib.import_module("scipy.ndimage")
    planes = np.empty((3 * len(SCALES), *image.shape[:2]), np.float32)

    def smooth(column: int) -> None:
        sigma = SCALES[column // 3]
        reach = radius(sigma, _FEATURES.window)
        channel = image[:, :, column % 3]
        ndimage.gaussian_filter(channel, sigma, output=planes[column], mode="mirror", radius=reach)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(smooth, reversed(range(len(planes)))))
    return planes


def _patch(image: NDArray[np.uint8], y: int, x: int) -> tuple[Window, NDArray[np.float32]]:
    top, left = max(y - _HALO, 0), max(x - _HALO, 0)
    planes = _scipy_features(image[top : y + _PATCH + _HALO, left : x + _PATCH + _HALO])
    inside = planes[:, y - top :, x - left :][:, :_PATCH, :_PATCH]
    return (slice(y, y + _PATCH), slice(x, x + _PATCH)), inside.reshape(len(planes), -1).T


def _make(rng: np.random.Generator, pixels: int, trees: int = 100, noise: bool = False) -> Problem:
    """A 16:9 image, and trees that were fitted to noisy labels until they have about 500 nodes."""
    height = max(1, round((pixels * 9 / 16) ** 0.5))
    width = max(1, pixels // height)
    picture = importlib.import_module("skimage.data").immunohistochemistry()
    if noise:
        picture = rng.integers(0, 256, picture.shape, np.uint8)
    mirrored = np.pad(picture, ((0, height), (0, width), (0, 0)), "reflect")
    image = np.ascontiguousarray(mirrored[:height, :width])

    table = _scipy_features(picture).reshape(3 * len(SCALES), -1).T
    table = table[rng.choice(len(table), 20 * _NODES_A_TREE, replace=False)]
    stain = table[:, 11] - table[:, 9] + 0.3 * (table[:, 0] - table[:, 18])
    stain = stain + rng.normal(0, 0.35 * stain.std(), len(stain))
    labels = np.digitize(stain, np.quantile(stain, [1 / 3, 2 / 3])).astype(np.uint8) + 1
    forest = importlib.import_module("sklearn.ensemble").RandomForestClassifier
    count = 4 * _NODES_A_TREE
    trial = forest(10, random_state=0).fit(table[:count], labels[:count])
    count = count * 10 * _NODES_A_TREE // _nodes(trial)
    model = forest(trees, n_jobs=-1, random_state=0).fit(table[:count], labels[:count])

    last = np.maximum([height - _PATCH, width - _PATCH], 0)
    corners = [(0, 0), last, *rng.integers(0, last + 1, (6 if pixels > 1 << 16 else 0, 2))]
    patches = [_patch(image, y, x) for y, x in corners]
    return Problem(image, model, [(where, model.predict(rows)) for where, rows in patches])


def _nodes(model: Any) -> int:
    return sum(tree.tree_.node_count for tree in model.estimators_)


def _agreement(problem: Problem, labels: NDArray[np.uint8]) -> float:
    same = [labels[where].ravel() == expected for where, expected in problem.expected]
    return float(np.concatenate(same).mean())


def _check(problem: Problem, labels: NDArray[np.uint8]) -> bool:
    # SciPy sums in float64, so now and then a feature falls on the other side of a threshold.
    return labels.shape == problem.image.shape[:2] and _agreement(problem, labels) >= 0.999


def _port(problem: Problem, form: Form = "buffer") -> Run:
    _FEATURES(problem.image[:8, :8])  # Both forms share these kernels: leave out their compilation.
    start = time.perf_counter()
    forest = Forest.from_sklearn(problem.model, _FEATURES, form=form)
    forest.predict(image=problem.image[:8, :8])
    notes: dict[str, float | str] = {
        "nodes": _nodes(problem.model),
        "set-up s": round(time.perf_counter() - start, 3),
        "same labels": f"{_agreement(problem, forest.predict(image=problem.image)):.4%}",
    }
    return Run(
        host=partial(forest.predict, image=problem.image),
        device=partial(forest.predict, image=ml.DeviceArray(problem.image)),
        notes=lambda: notes,
    )


def _peer(problem: Problem) -> Run:
    def classify() -> Any:
        planes = _scipy_features(problem.image)
        table = np.ascontiguousarray(planes.reshape(len(planes), -1).T)
        return problem.model.predict(table).reshape(problem.image.shape[:2])

    return Run(host=classify)


_BUFFER = Contender("forest", _port)
_4K = 3840 * 2160
BENCHMARKS = [
    Benchmark(
        name="forest-tissue",
        description="RGB to labels: 21 smoothings, 100 trees of about 50,000 nodes in all",
        unit="pixels",
        sizes=(640 * 360, 1920 * 1080, _4K),
        quick_sizes=(64 * 36, 320 * 180),
        make=_make,
        check=_check,
        contenders=[_BUFFER, Contender("SciPy + scikit-learn", _peer)],
        baselines=("SciPy + scikit-learn",),
        needs=_NEEDS,
    ),
    Benchmark(
        name="forest-noise",
        description="the same on white noise, where neighbouring pixels take different branches",
        unit="pixels",
        sizes=(_4K,),
        quick_sizes=(64 * 36,),
        make=partial(_make, noise=True),
        check=_check,
        contenders=[_BUFFER],
        baselines=(),
        needs=_NEEDS,
    ),
    Benchmark(
        name="forest-forms",
        description="100 trees in a buffer and as generated code (one tree on a software adapter)",
        unit="pixels",
        sizes=(_4K,),
        quick_sizes=(64 * 36,),
        make=lambda rng, pixels: _make(rng, pixels, trees=1 if ml.device().software else 100),
        check=_check,
        contenders=[Contender("buffer", _port), Contender("code", partial(_port, form="code"))],
        baselines=("buffer",),
        needs=_NEEDS,
    ),
    *volume_bench.BENCHMARKS,
]
