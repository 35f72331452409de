"""Decision trees on the host: valid by construction, whatever they were read from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpu_ports.common.errors import InputError, require

LEAF = -1
MAX_TREES = 1 << 14  # Votes are 32-bit fixed point, and each doubling of the trees costs a bit.
MAX_CLASSES = 1 << 12


def rounded_down(thresholds: ArrayLike) -> NDArray[np.float32]:
    """For each, the largest float32 not above it: `x <= threshold` stays true of the same x."""
    exact = np.asarray(thresholds, np.float64)
    with np.errstate(over="ignore"):
        nearest = exact.astype(np.float32)
        return np.where(nearest > exact, np.nextafter(nearest, np.float32(-np.inf)), nearest)


class Tree:
    """A tree whose root is node 0. A sample goes left if its `feature` is at most `threshold`.

    Both children of a leaf are LEAF. `weights` has a row for each leaf, in the order of the nodes,
    and a column for each class. Raises InputError, naming the tree and the node, for a malformed
    one. `numbers` are the nodes' names for that purpose.
    """

    def __init__(
        self,
        name: str,
        *,
        left: ArrayLike,
        right: ArrayLike,
        feature: ArrayLike,
        threshold: ArrayLike,
        missing_left: ArrayLike,
        weights: ArrayLike,
        numbers: Sequence[int] | None = None,
    ) -> None:
        self.name = name
        self.left, self.right = np.array(left, np.int64), np.array(right, np.int64)
        self.feature = np.array(feature, np.int64)
        self.threshold = rounded_down(threshold)
        self.missing_left = np.array(missing_left, bool)
        self.weights = np.array(weights, np.float64)
        self.is_leaf = self.left == LEAF
        self._numbers = numbers or range(len(self.left))
        if not len(self.left):
            raise InputError(f"{name} has no nodes")
        self.order, self.depth = self._by_level()
        """The nodes from the root down, with siblings side by side; the longest path's splits."""
        self._refuse(~self.is_leaf & np.isnan(self.threshold), "has a threshold that is NaN")
        self._refuse(~self.is_leaf & (self.feature < 0), "has a negative feature, out of range")
        with np.errstate(all="ignore"):
            totals = self.weights.sum(axis=1)
        unusable = self.is_leaf.copy()
        unusable[self.is_leaf] = (self.weights < 0).any(1) | (totals <= 0) | ~np.isfinite(totals)
        self._refuse(unusable, "needs class weights that are finite, not negative and not all 0")

    def _refuse(self, faulty: NDArray[np.bool_], fault: str) -> None:
        if faulty.any():
            raise InputError(f"{self.name}: node {self._numbers[int(faulty.argmax())]} {fault}")

    def _by_level(self) -> tuple[NDArray[np.int64], int]:
        count = len(self.left)
        children = np.stack([self.left, self.right], axis=1)
        both = (children.min(axis=1) >= 0) & (children.max(axis=1) < count)
        self._refuse(np.where(self.is_leaf, self.right != LEAF, ~both), "has a missing child")
        parents = np.bincount(children[~self.is_leaf].ravel(), minlength=count)
        if parents[0] or parents.max() > 1:
            self._refuse_cycle()
            self._refuse(parents > 1, "has more than one parent")
        levels = [np.zeros(1, np.int64)]
        while len(splits := levels[-1][~self.is_leaf[levels[-1]]]):
            levels.append(children[splits].ravel())
        order = np.concatenate(levels)
        if len(order) < count:
            self._refuse_cycle()
            self._refuse(np.bincount(order, minlength=count) == 0, "is not reached from the root")
        return order, len(levels) - 1

    def _refuse_cycle(self) -> None:
        entered, finished = np.zeros((2, len(self.left)), bool)
        stack = [(node, False) for node in reversed(range(len(self.left)))]
        while stack:
            node, leaving = stack.pop()
            if leaving:
                finished[node] = True
            elif not entered[node]:
                entered[node] = True
                below = () if self.is_leaf[node] else (self.left[node], self.right[node])
                stack += [(node, True), *((child, False) for child in below)]
            elif not finished[node]:
                self._refuse(np.arange(len(entered)) == node, "is its own descendant: a cycle")

    def check_columns(self, columns: int) -> None:
        beyond = ~self.is_leaf & (self.feature >= columns)
        read = self.feature[beyond.argmax()]
        self._refuse(beyond, f"reads feature {read}, out of range for {columns} features")

    @property
    def columns(self) -> int:
        """The least number of features that a sample must have."""
        return int(self.feature[~self.is_leaf].max(initial=0)) + 1


@dataclass(frozen=True)
class Ensemble:
    """Trees that agree on their classes and features."""

    trees: Sequence[Tree]
    classes: NDArray[Any]
    columns: int | None
    """None where the source does not tell how many features there were."""
    names: tuple[str, ...] | None = None
    """Of the features, where they have names."""

    def __post_init__(self) -> None:
        if not 1 <= len(self.trees) <= MAX_TREES:
            raise InputError(f"a forest has 1 to {MAX_TREES:,} trees, not {len(self.trees):,}")
        classes = self.classes
        texts = classes.dtype == object and all(isinstance(each, str) for each in classes.flat)
        if classes.ndim != 1 or not (classes.dtype.kind in "biufSU" or texts):
            raise InputError(
                f"classes are a list of numbers or strings, not {classes.dtype} {classes.shape}"
            )
        if not 1 <= len(classes) <= MAX_CLASSES:
            raise InputError(f"a forest has 1 to {MAX_CLASSES:,} classes, not {len(classes):,}")
        if self.columns is not None and self.columns < 1:
            raise InputError(f"a forest has at least 1 feature, not {self.columns}")
        if self.names is not None and len(self.names) != self.columns:
            raise InputError(f"there are {len(self.names)} names for {self.columns} features")
        for tree in self.trees:
            if (own := tree.weights.shape[1]) != len(classes):
                raise InputError(f"{tree.name} has {own} classes, and the forest {len(classes)}")
            if self.columns is not None:
                tree.check_columns(self.columns)

    @property
    def least_columns(self) -> int:
        return self.columns or max(tree.columns for tree in self.trees)


def from_sklearn(model: Any) -> Ensemble:
    ensemble, tree = require("sklearn.ensemble", "train"), require("sklearn.tree", "train")
    # Boosting and bagging have `estimators_` too, but weigh them or give them other columns.
    forests = ensemble.RandomForestClassifier, ensemble.ExtraTreesClassifier
    kind = type(model).__name__
    if not isinstance(model, (*forests, tree.DecisionTreeClassifier)):
        raise InputError(
            "from_sklearn takes a RandomForestClassifier, an ExtraTreesClassifier, a "
            f"DecisionTreeClassifier or an ExtraTreeClassifier, not {kind}"
        )
    if not hasattr(model, "estimators_" if isinstance(model, forests) else "tree_"):
        raise InputError(f"the {kind} is not fitted: call its `fit` first")
    if model.n_outputs_ != 1:
        raise InputError(f"the {kind} has {model.n_outputs_} outputs, and only one is supported")
    trees = [
        Tree(
            f"tree {number}",
            left=each.tree_.children_left,
            right=each.tree_.children_right,
            feature=each.tree_.feature,
            threshold=each.tree_.threshold,
            missing_left=each.tree_.missing_go_to_left,
            weights=each.tree_.value[each.tree_.children_left == LEAF, 0],
        )
        for number, each in enumerate(getattr(model, "estimators_", [model]))
    ]
    names = tuple(getattr(model, "feature_names_in_", ())) or None
    return Ensemble(trees, np.array(model.classes_), int(model.n_features_in_), names)
