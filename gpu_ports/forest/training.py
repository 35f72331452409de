"""Fits a forest to painted labels: features from the device, fitting by scikit-learn."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

import matrixlog as ml
from gpu_ports.common.errors import DTypeError, InputError, require
from gpu_ports.forest import tiles
from gpu_ports.forest.features import Features, responses
from gpu_ports.forest.samples import Output, interleave
from gpu_ports.forest.saved import Model
from gpu_ports.forest.trees import MAX_CLASSES, MAX_TREES, from_sklearn

_TILE = 512  # Small, since only the tiles with labels are filtered and downloaded.
_STEP = 32  # Trees between reports of progress: enough to keep the cores busy.


class _Painted:
    """Stands in for the array of all features, and keeps those of the labelled pixels."""

    def __init__(self, labels: NDArray[Any], columns: int) -> None:
        self.shape = (*labels.shape, columns)
        self._labels = labels
        self._rows: list[NDArray[np.float32]] = []
        self._places: list[NDArray[np.intp]] = []

    def wanted(self, where: tuple[Any, ...]) -> bool:
        return bool(self._labels[where].any())

    def __setitem__(self, where: tuple[Any, ...], features: NDArray[np.float32]) -> None:
        *plane, rows, columns = where
        ys, xs = np.nonzero(self._labels[where])
        self._rows.append(features[ys, xs])
        index = (*plane, rows.start + ys, columns.start + xs)
        self._places.append(np.ravel_multi_index(index, self._labels.shape))

    def table(self) -> tuple[NDArray[np.float32], NDArray[Any]]:
        """Features and labels in the image's order, so that tiling cannot change the forest."""
        places = np.concatenate(self._places)
        order = places.argsort()
        return np.concatenate(self._rows)[order], self._labels.flat[places[order]]


def _classes(labels: NDArray[Any], classes: ArrayLike | None) -> NDArray[Any]:
    if labels.dtype.kind not in "biu":
        raise DTypeError(f"labels must be integers, with 0 for no label, not {labels.dtype}")
    used = np.unique(labels[labels != 0])
    if not 2 <= len(used) <= MAX_CLASSES:
        raise InputError(
            f"the labels must mark 2 to {MAX_CLASSES:,} classes, and they mark {len(used):,}. "
            "0 means no label, so the background needs a label of its own"
        )
    if classes is None:
        return used
    names = np.atleast_1d(classes)
    if used[0] < 1 or used[-1] > len(names):
        raise InputError(f"labels {used[0]} to {used[-1]} do not fit {len(names)} class names")
    return names[used.astype(np.intp) - 1]


def train(
    image: Any,
    labels: ArrayLike,
    features: Features,
    classes: ArrayLike | None,
    trees: int,
    seed: int,
    progress: tiles.Progress | None,
) -> Model:
    ensemble = require("sklearn.ensemble", "train")
    if not (isinstance(trees, int | np.integer) and 1 <= trees <= MAX_TREES):
        raise InputError(f"`trees` must be from 1 to {MAX_TREES:,}, not {trees!r}")
    if not (isinstance(seed, int | np.integer) and 0 <= seed < 1 << 32):
        raise InputError(f"`seed` must be from 0 to 2**32 - 1, not {seed!r}")
    image, labels = tiles.as_image(image), np.asarray(labels)
    if labels.shape != tiles.grid_of(image):
        raise InputError(f"the labels have shape {labels.shape}, the image {tiles.grid_of(image)}")
    known = _classes(labels, classes)
    show = progress or (lambda done: None)

    columns = features.per_channel * tiles.channels(image)
    painted = _Painted(labels, columns)
    tiles.over_image(
        np.asarray(image) if isinstance(image, ml.DeviceArray) else image,
        responses(features),
        Output(interleave, (columns,), np.dtype(np.float32)),
        _TILE,
        painted,
        lambda done: show(done / 2),
        painted.wanted,
    )
    table, answers = painted.table()
    if np.isinf(table).any():
        raise InputError("the features of some labelled pixels are infinite")

    # Growing it in steps gives the same trees as at once.
    model = ensemble.RandomForestClassifier(n_jobs=-1, random_state=seed, warm_start=True)
    for count in [*range(_STEP, trees, _STEP), trees]:
        model.set_params(n_estimators=count).fit(table, answers)
        show((1 + count / trees) / 2)
    fitted = dataclasses.replace(from_sklearn(model), classes=known)
    return Model(fitted, features, image.dtype.name)
