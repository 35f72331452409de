"""Fits a forest to painted labels: features from the device, fitting by scikit-learn."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

import matrixlog as ml
from gpu_ports.common.errors import DTypeError, InputError, require
from gpu_ports.forest import pieces
from gpu_ports.forest.features import Features, over_pixels
from gpu_ports.forest.samples import Output, interleave
from gpu_ports.forest.saved import Model
from gpu_ports.forest.trees import MAX_CLASSES, MAX_TREES, from_sklearn

# By the axes of the features. Small, since only tiles with labels are filtered and downloaded.
_TILES = {"yx": 512, "zyx": 64}
_STEP = 32  # Trees between reports of progress: enough to keep the cores busy.


class _Painted:
    """Stands in for the array of all features, and keeps those of the labelled pixels."""

    def __init__(self, labels: NDArray[Any], columns: int) -> None:
        self.shape = (*labels.shape, columns)
        self._labels = labels
        self._rows: list[NDArray[np.float32]] = [np.empty((0, columns), np.float32)]
        self._places: list[NDArray[np.intp]] = [np.empty(0, np.intp)]

    def wanted(self, where: tuple[Any, ...]) -> bool:
        return bool(self._labels[where].any())

    def __setitem__(self, where: tuple[Any, ...], features: NDArray[np.float32]) -> None:
        marked = np.nonzero(self._labels[where])
        self._rows.append(features[marked])
        stack, spans = where[: -len(marked)], where[-len(marked) :]
        index = (*stack, *(span.start + at for span, at in zip(spans, marked, strict=True)))
        self._places.append(np.ravel_multi_index(index, self._labels.shape))

    def table(self) -> tuple[NDArray[np.float32], NDArray[Any]]:
        """Features and labels in the image's order, so that tiling cannot change the forest."""
        places = np.concatenate(self._places)
        order = places.argsort()
        return np.concatenate(self._rows)[order], self._labels.flat[places[order]]


def _examples(image: Any, labels: Any, dimensions: int) -> list[tuple[Any, NDArray[Any]]]:
    """Each image with its labels, checked. Both arguments may be lists, or one array each."""
    several = all(isinstance(each, list | tuple) and each for each in (image, labels))
    if not (several and np.ndim(labels[0]) >= dimensions):
        image, labels = [image], [labels]
    if len(image) != len(labels):
        raise InputError(f"there are {len(image)} images, and labels for {len(labels)}")
    examples = [
        (pieces.as_image(each, dimensions), np.asarray(marks))
        for each, marks in zip(image, labels, strict=True)
    ]
    first = examples[0][0]
    for number, (each, marks) in enumerate(examples):
        which, grid = f" {number}" * (len(examples) > 1), pieces.grid_of(each, dimensions)
        if marks.shape != grid:
            raise InputError(f"the labels{which} have shape {marks.shape}, the image{which} {grid}")
        if marks.dtype.kind not in "biu":
            raise DTypeError(f"labels must be integers, with 0 for no label, not {marks.dtype}")
        kinds = [f"{pieces.channels(x, dimensions)} x {x.dtype.name}" for x in (each, first)]
        if kinds[0] != kinds[1]:
            raise InputError(
                f"a pixel of image {number} is {kinds[0]}, and one of image 0 is {kinds[1]}: all "
                "must have the same channels and type"
            )
    return examples


def _classes(labels: list[NDArray[Any]], classes: ArrayLike | None) -> NDArray[Any]:
    used = np.unique(np.concatenate([each[each != 0] for each in labels]))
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
    labels: Any,
    features: Features,
    classes: ArrayLike | None,
    trees: int,
    seed: int,
    progress: pieces.Progress | None,
) -> Model:
    ensemble = require("sklearn.ensemble", "train")
    if not (isinstance(trees, int | np.integer) and 1 <= trees <= MAX_TREES):
        raise InputError(f"`trees` must be from 1 to {MAX_TREES:,}, not {trees!r}")
    if not (isinstance(seed, int | np.integer) and 0 <= seed < 1 << 32):
        raise InputError(f"`seed` must be from 0 to 2**32 - 1, not {seed!r}")
    examples = _examples(image, labels, len(features.axes))
    known = _classes([marks for _, marks in examples], classes)
    show = progress or (lambda done: None)

    first = examples[0][0]
    columns = features.per_channel * pieces.channels(first, len(features.axes))
    tables: list[tuple[NDArray[np.float32], NDArray[Any]]] = []

    def show_filtering(done: float) -> None:
        show((len(tables) + done) / len(examples) / 2)

    for each, marks in examples:
        painted = _Painted(marks, columns)
        over_pixels(
            np.asarray(each) if isinstance(each, ml.DeviceArray) else each,
            features,
            Output(interleave, (columns,), np.dtype(np.float32)),
            _TILES[features.axes],
            painted,
            show_filtering,
            painted.wanted,
        )
        tables.append(painted.table())
    table, answers = map(np.concatenate, zip(*tables, strict=True))
    if np.isinf(table).any():
        raise InputError("the features of some labelled pixels are infinite")

    # Growing it in steps gives the same trees as at once.
    model = ensemble.RandomForestClassifier(n_jobs=-1, random_state=seed, warm_start=True)
    for count in [*range(_STEP, trees, _STEP), trees]:
        model.set_params(n_estimators=count).fit(table, answers)
        show((1 + count / trees) / 2)
    fitted = dataclasses.replace(from_sklearn(model), classes=known)
    return Model(fitted, features, first.dtype.name)
