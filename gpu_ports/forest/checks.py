"""What `gpu-ports verify forest` checks."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_ports.forest import Features, Forest, reference, volume_checks
from gpu_ports.forest.gpu import Form
from gpu_ports.forest.reference import Node, Split
from gpu_ports.forest.saved import Model
from gpu_ports.forest.trees import LEAF, Ensemble, Tree
from gpu_ports.verify import Case, Fault

_FEATURES = Features(scales=reference.SIGMA)
_SMOOTHING = Features("smoothing", reference.SIGMA)


def _tree(root: Node, spread: int) -> Tree:
    nodes, rows = [root], []
    for node in nodes:  # Grows as it goes.
        if isinstance(node, Split):
            rows.append((len(nodes), len(nodes) + 1, spread * node.feature, *node[1:3]))
            nodes += [node.left, node.right]
        else:
            rows.append((LEAF, LEAF, 0, 0.0, False))
    left, right, feature, threshold, missing_left = zip(*rows, strict=True)
    return Tree(
        "a reference tree",
        left=left,
        right=right,
        feature=feature,
        threshold=threshold,
        missing_left=missing_left,
        weights=[node for node in nodes if not isinstance(node, Split)],
    )


@cache
def _forest(form: Form = "buffer", spread: int = 1, label_type: str = "int64") -> Forest:
    """The reference's trees. They read column `spread * n` where the reference reads column n."""
    trees = [_tree(root, spread) for root in reference.TREES]
    ensemble = Ensemble(trees, np.arange(reference.CLASSES, dtype=label_type), 8 * spread)
    return Forest(Model(ensemble, _FEATURES, None), form)


def smooth(image: NDArray[Any]) -> Any:
    return _SMOOTHING(image)[:, :, 0]


def features(image: NDArray[Any]) -> Any:
    return _FEATURES(image)


def predict(table: NDArray[Any]) -> Any:
    return _forest().predict(table)


def predict_proba(table: NDArray[Any]) -> Any:
    return _forest().predict_proba(table)


def predict_proba_wide(table: NDArray[Any]) -> Any:
    """With too many columns for workgroup memory."""
    return _forest(spread=16).predict_proba(np.repeat(table, 16, axis=1))


def predict_proba_code(table: NDArray[Any]) -> Any:
    return _forest("code").predict_proba(table)


def classify(image: NDArray[Any]) -> Any:
    return _forest(label_type="uint8").predict(image=image)


def smooth_in_tiles(image: NDArray[Any]) -> Any:
    return _SMOOTHING(image, tile=5)[:, :, 0]


_SMOOTH = Case(
    "smooth",
    reference.smooth,
    smooth,
    ((1, 1), (2, 3), (33, 5), (3, 67)),
    generate=("--seeds", "1", "--sizes", "1x9,9x1,4x65,33x3"),
)
_TILED = Case("smooth in tiles", reference.smooth, smooth_in_tiles, ((9, 8),))
_PREDICT = Case(
    "predict",
    reference.predict,
    predict,
    (1, 63, 257),
    generate=("--seeds", "2", "--sizes", "1,65,257"),
)
_SHARES = Case("probabilities", reference.predict_proba, predict_proba, (1, 257), gpu_size=257)
CASES = [
    _SMOOTH,
    _TILED,
    Case("features", reference.features, features, ((3, 5),)),
    _PREDICT,
    _SHARES,
    Case("probabilities, many features", reference.predict_proba, predict_proba_wide, (257,)),
    Case("probabilities, generated code", reference.predict_proba, predict_proba_code, (257,)),
    Case("image to labels", reference.classify, classify, ((9, 9),)),
    *volume_checks.CASES,
]

FAULTS = [
    Fault(
        "the border repeats its last pixel",
        _SMOOTH,
        "forest/correlate.wgsl",
        "at = min(at, period - at);",
        "at = min(at, period + 1u - at);",
        kinds=("value", "missing-dependency", "extra-dependency"),
        size=(6, 7),
    ),
    Fault(
        "a value on the threshold goes right",
        _SHARES,
        "forest/walk.wgsl",
        "own + missing_left * NANS > node.x",
        "own + missing_left * NANS >= node.x",
        kinds=("value",),
        size=40,
    ),
    Fault(
        "the last of tied classes wins",
        _PREDICT,
        "forest/count.wgsl",
        "own > most + tally.slack",
        "own >= most + tally.slack",
        kinds=("value",),
        size=257,
    ),
    Fault(
        "neighbours share their workgroup memory",
        _SHARES,
        "forest/walk.wgsl",
        "stage[column * WIDE * HIGH + lane] =",
        "stage[column * WIDE * HIGH + lane / 2u] =",
        kinds=("race",),
        size=40,
    ),
    *volume_checks.FAULTS,
]
