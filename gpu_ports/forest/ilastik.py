"""Reads the trained forest and the feature settings of an ilastik pixel classification project.

A project is an HDF5 file. Its trees are in VIGRA's layout; its pickled parts are never read.
"""

import json
import os
from typing import Any

import numpy as np

from gpu_ports.common.errors import InputError, require
from gpu_ports.forest.features import Features
from gpu_ports.forest.saved import Model
from gpu_ports.forest.trees import LEAF, Ensemble, Tree

_KINDS = {
    "GaussianSmoothing": "smoothing",
    "LaplacianOfGaussian": "laplacian",
    "GaussianGradientMagnitude": "gradient_magnitude",
    "DifferenceOfGaussians": "difference",
    "StructureTensorEigenvalues": "structure_tensor",
    "HessianOfGaussianEigenvalues": "hessian",
}
_FORESTS = "PixelClassification/ClassifierForests"
_SPLIT, _LEAF = 0, 0x40000000  # VIGRA's types of node.
_ROOT = 2  # A tree's topology begins with its counts of features and classes.


def read(path: str | os.PathLike[str], fastfilters: bool) -> Model:
    h5py, name = require("h5py", "volumes"), os.fspath(path)
    try:
        with open(path, "rb") as file, h5py.File(file, "r") as project:
            return _model(project, fastfilters)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    except (OSError, KeyError, IndexError, TypeError, ValueError, RuntimeError) as error:
        if reason := getattr(error, "strerror", None):
            raise InputError(f"cannot read {name}: {reason}") from None
        raise InputError(f"{name} is not an ilastik project, or is damaged: {error}") from None


def _text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _model(project: Any, fastfilters: bool) -> Model:
    if "workflowName" not in project:
        raise InputError("it is an HDF5 file, but no ilastik project")
    workflow = _text(project["workflowName"][()])
    if workflow.replace(" ", "") not in ("PixelClassification", "PixelClassificationWorkflow"):
        raise InputError(f"its workflow is {workflow!r}, and this reads Pixel Classification")
    if _FORESTS not in project:
        raise InputError("it has no trained classifier. Turn on Live Update in ilastik, then save")
    groups = [group for key, group in project[_FORESTS].items() if key.startswith("Forest")]
    if not groups:
        raise InputError("its classifier is not ilastik's default, Parallel Random Forest (VIGRA)")

    # ilastik gives a channel to every label, also to one that was never painted.
    painted = groups[0]["_ext_param/labels"][()].astype(int)
    count = max(len(project.get("PixelClassification/LabelNames", ())), int(painted.max()))
    trees = [
        _tree(f"{group.name.rpartition('/')[2]}/{key}", tree, group, count)
        for group in groups
        for key, tree in group.items()
        if key.startswith("Tree")
    ]
    columns = int(groups[0]["_ext_param/column_count_"][0])
    classes = np.arange(1, count + 1).astype(np.min_scalar_type(count))
    sides = _sides(project)
    features = _features(project["FeatureSelections"], sides, fastfilters)
    if features.channels(columns) != (sides.get("c", 1) or features.channels(columns)):
        raise InputError("its features were changed after the classifier was trained. Train again")
    return Model(Ensemble(trees, classes, columns), features, None)


def _sides(project: Any) -> dict[str, int]:
    """The length of each axis of the first training image, or 0 where the project lacks it."""
    lane = next(iter(project["Input Data/infos"].values()))["Raw Data"]
    keys = [axis["key"] for axis in json.loads(_text(lane["axistags"][()]))["axes"]]
    shape = lane["shape"][()].tolist() if "shape" in lane else [0] * len(keys)
    return dict(zip(keys, shape, strict=True))


def _features(selection: Any, sides: dict[str, int], fastfilters: bool) -> Features:
    scales, chosen = selection["Scales"][()], selection["SelectionMatrix"][()].astype(bool)
    kinds = {}
    for name, row in zip(map(_text, selection["FeatureIds"][()]), chosen, strict=True):
        if row.any():
            if name not in _KINDS:
                raise InputError(f"it uses the feature {name!r}, which is not one of ilastik's six")
            kinds[_KINDS[name]] = scales[row].tolist()
    flat = np.zeros(len(scales), bool)
    if len(selection.get("ComputeIn2d", ())):
        flat = selection["ComputeIn2d"][()].astype(bool)
    used = chosen.any(axis=0)
    is_volume = sides.get("z", 1) != 1 and not flat[used].all()
    return Features(
        kinds,
        two_step=True,
        axes="zyx" if is_volume else "yx",
        in_2d=scales[flat & used].tolist() if is_volume else (),
        swap_tensor_scales=fastfilters and "structure_tensor" in kinds,
    )


def _tree(name: str, tree: Any, forest: Any, class_count: int) -> Tree:
    """A node is a run of `topology`: its type, where its `parameters` begin, and for a split its
    children and feature. The parameters are a weight, and then the threshold or the class shares.
    """
    topology, parameters = tree["topology"][()].tolist(), tree["parameters"][()]
    labels = forest["_ext_param/labels"][()].astype(int)
    if forest["_options/predict_weighted_"][0]:
        raise InputError("its trees weigh their votes, which ilastik's own do not")
    starts, rows, weights = [_ROOT], [], []
    for start in starts:  # Grows as it goes.
        kind, first = topology[start : start + 2]
        if len(starts) > len(topology) or kind not in (_SPLIT, _LEAF):
            raise InputError(f"{name} has a cycle, or a node that is no threshold and no leaf")
        if kind == _LEAF:
            rows.append((LEAF, LEAF, 0, 0.0))
            weights.append(np.zeros(class_count))
            weights[-1][labels - 1] = parameters[first + 1 : first + 1 + len(labels)]
        else:
            # VIGRA goes left below the threshold, and a Tree at it too.
            threshold = np.nextafter(parameters[first + 1], -np.inf)
            rows.append((len(starts), len(starts) + 1, topology[start + 4], threshold))
            starts += topology[start + 2 : start + 4]
    left, right, feature, threshold = zip(*rows, strict=True)
    return Tree(
        name,
        left=left,
        right=right,
        feature=feature,
        threshold=threshold,
        missing_left=np.zeros(len(rows), bool),
        weights=weights,
    )
