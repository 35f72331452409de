"""Forest: scikit-learn's prediction on the device, for tables of features and for images."""

import os
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

import matrixlog as ml
from gpu_ports.common.errors import DTypeError, InputError
from gpu_ports.common.kernels import ceil_div
from gpu_ports.forest import graphviz, ilastik, pieces, saved, tiles, training, trees
from gpu_ports.forest.features import Features, over_pixels
from gpu_ports.forest.samples import Output
from gpu_ports.forest.saved import Model
from gpu_ports.forest.voting import FORMS, Voting

Form = Literal["buffer", "code"]


class Forest:
    """A forest of decision trees, made by `train`, `load` or one of the `from_` methods.

    With `features`, the settings that its columns came from, it can classify images. `form` is how
    the device holds the trees: as data in a "buffer", or as generated if/else "code".
    """

    def __init__(self, model: Model, form: Form = "buffer") -> None:
        if not isinstance(model, Model):
            raise InputError("make a Forest with from_sklearn, from_graphviz, train or load")
        if form not in FORMS:
            raise InputError(f"`form` must be one of {', '.join(FORMS)}, not {form!r}")
        if model.features is not None:
            _checked(model.features).channels(model.ensemble.least_columns)
        self._model = model
        self._voting = Voting(model.ensemble, form)

    @classmethod
    def from_sklearn(
        cls, model: Any, features: Features | None = None, *, form: Form = "buffer"
    ) -> Self:
        """From a fitted random forest, extra trees or single tree for classification."""
        return cls(Model(trees.from_sklearn(model), features, None), form)

    @classmethod
    def from_graphviz(
        cls,
        sources: graphviz.Source | Iterable[graphviz.Source],
        features: Features | None = None,
        *,
        classes: ArrayLike | None = None,
        feature_names: Sequence[str] | None = None,
        n_features: int | None = None,
        form: Form = "buffer",
    ) -> Self:
        """From what `export_graphviz` wrote: files, folders of them, or the texts.

        An export lacks `classes_`, so the classes are 0, 1, ... unless given. Give `feature_names`
        if the export had them. Gives a RoundingWarning where its precision can change answers.
        """
        ensemble = graphviz.read(sources, classes, feature_names, n_features)
        if features is not None and ensemble.columns is None:
            step = _checked(features).per_channel
            columns = step * ceil_div(ensemble.least_columns, step)
            ensemble = trees.Ensemble(ensemble.trees, ensemble.classes, columns)
        return cls(Model(ensemble, features, None), form)

    @classmethod
    def from_ilastik(
        cls, path: str | os.PathLike[str], *, fastfilters: bool = True, form: Form = "buffer"
    ) -> Self:
        """From a trained pixel classification project (.ilp). Runs no code from the file.

        Its classes are ilastik's label numbers. A project does not say which library filtered its
        images: every ilastik download has fastfilters, and `fastfilters=False` is for VIGRA alone.
        """
        return cls(ilastik.read(path, fastfilters), form)

    @classmethod
    def train(
        cls,
        image: Any,
        labels: ArrayLike | Sequence[ArrayLike],
        features: Features | None = None,
        *,
        classes: ArrayLike | None = None,
        trees: int = 100,
        seed: int = 0,
        progress: pieces.Progress | None = None,
    ) -> Self:
        """Has scikit-learn fit a random forest to the pixels whose integer label is not 0.

        The labels are the classes, or with `classes` label n stands for `classes[n - 1]`. To train
        on several images, give a list of them and a list of their labels.
        """
        features = Features() if features is None else _checked(features)
        return cls(training.train(image, labels, features, classes, trees, seed, progress))

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, form: Form = "buffer") -> Self:
        """Opens what `save` wrote in this or any earlier release. Runs no code from the file."""
        return cls(saved.load(path), form)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the trees, the classes and the feature settings, all or nothing."""
        saved.save(self._model, path)

    @property
    def classes(self) -> NDArray[Any]:
        """In the order of the probabilities."""
        return self._model.ensemble.classes.copy()

    @property
    def features(self) -> Features | None:
        return self._model.features

    @property
    def channels(self) -> int | None:
        """Of the images that it classifies."""
        columns = self._model.ensemble.least_columns
        return None if self.features is None else self.features.channels(columns)

    def __repr__(self) -> str:
        ensemble = self._model.ensemble
        return (
            f"<Forest: {len(ensemble.trees):,} trees, "
            f"{sum(len(tree.left) for tree in ensemble.trees):,} nodes, "
            f"{ensemble.least_columns:,} features, {len(ensemble.classes):,} classes>"
        )

    def predict(
        self,
        features: Any = None,
        *,
        image: Any = None,
        indices: bool = False,
        tile: int | None = None,
        out: Any = None,
        progress: pieces.Progress | None = None,
    ) -> Any:
        """The class of each sample of `features` (..., column), or of each pixel of `image`.

        An image has the axes (y, x) or (..., y, x, channel), with z before y if the features are
        3D. A DeviceArray gives a DeviceArray, a Dask array a lazy Dask array, and anything else a
        NumPy array. `indices` asks for places in `classes`, as uint32.

        Work goes in pieces that fit the device; `tile` caps a tile's side or a table's rows. `out`
        takes the result piece by piece, and may be a memory map. `progress` gets the share done.
        """
        names = self._model.ensemble.classes
        if indices:
            names = np.arange(len(names), dtype=np.uint32)
        elif isinstance(features if image is None else image, ml.DeviceArray):
            names = _for_device(names)
        return self._run(features, image, self._voting.labels(names), tile, out, progress)

    def predict_proba(
        self,
        features: Any = None,
        *,
        image: Any = None,
        tile: int | None = None,
        out: Any = None,
        progress: pieces.Progress | None = None,
    ) -> Any:
        """Like `predict`, with a last axis that holds each class's probability as float32."""
        return self._run(features, image, self._voting.probabilities(), tile, out, progress)

    def _run(
        self,
        table: Any,
        image: Any,
        output: Output,
        tile: int | None,
        out: Any,
        progress: pieces.Progress | None,
    ) -> Any:
        if (table is None) == (image is None):
            raise InputError("pass either a table of features or `image=`")
        if image is None:
            return tiles.over_table(self._table(table), output, tile, out, progress)
        if self.features is None:
            raise InputError("to classify an image, make the forest with its `features` settings")
        dimensions = len(self.features.axes)
        image = pieces.as_image(image, dimensions)
        if (channels := pieces.channels(image, dimensions)) != self.channels:
            raise InputError(
                f"the forest takes images of {self.channels} channel(s), and one of shape "
                f"{image.shape} has {channels}. The axes are {pieces.layouts(dimensions)}"
            )
        trained, given = self._model.pixel_type, image.dtype.name
        if trained and trained != given and not ("float" in trained and "float" in given):
            warnings.warn(
                f"the forest was trained on {trained} pixels and the image has {given}. Pixels "
                "are not rescaled: the answers hold only if both have the same range of values.",
                stacklevel=3,
            )
        return over_pixels(image, self.features, output, tile, out, progress)

    def _table(self, table: Any) -> Any:
        ensemble = self._model.ensemble
        given = getattr(table, "columns", None)
        if ensemble.names and given is not None and tuple(given) != ensemble.names:
            raise InputError(f"the columns must be, in this order: {', '.join(ensemble.names)}")
        table = pieces.as_array(table, "the features")
        needed, columns = ensemble.least_columns, table.shape[-1] if len(table.shape) > 1 else -1
        if columns != needed and (ensemble.columns or columns < needed):
            hint = ". To classify an image, pass it as `image=`" if self.features else ""
            raise InputError(
                f"the features must have the shape (samples, {needed}), not {table.shape}{hint}"
            )
        return table


def _checked(features: Features) -> Features:
    if not isinstance(features, Features):
        raise InputError(f"`features` must be a Features, not {type(features).__name__}")
    return features


def _for_device(classes: NDArray[Any]) -> NDArray[Any]:
    """`classes` in the type that a DeviceArray of them would have."""
    kind = classes.dtype.kind
    if kind in "biuf":
        with np.errstate(all="ignore"):
            narrow = classes.astype("u4" if kind == "b" else f"{kind}{min(classes.itemsize, 4)}")
        if np.array_equal(narrow, classes):
            return narrow
    raise DTypeError(
        f"a DeviceArray cannot hold these {classes.dtype} classes: pass indices=True to get "
        "their places in `classes`"
    )
