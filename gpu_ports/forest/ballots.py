"""Trees in the integers that the kernels work with. See ballot.wgsl."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpu_ports.common.kernels import ceil_div
from gpu_ports.forest.samples import Samples
from gpu_ports.forest.trees import Ensemble, Tree

FILES = ("forest/ballot.wgsl", "forest/samples.wgsl")
_NANS = 0xFFFFFE


class Ballot(NamedTuple):
    tree: Tree
    limits: NDArray[np.uint32]
    """For each split, the largest key that goes left, both plus NANS if `missing_left`."""
    votes: NDArray[np.uint32]
    """For each leaf, padded to whole quads of classes."""


def _limits(tree: Tree) -> NDArray[np.uint32]:
    # Both zeros are at most either, so a zero takes the key of the greater.
    bits = tree.threshold.view(np.uint32)
    keys = np.where(bits > 0x80000000, ~bits, bits | np.uint32(0x80000000)) - _NANS // 2
    return np.where(tree.missing_left, keys + _NANS, keys)


class Ballots:
    """Each tree shares out a power of two of votes, the largest that lets the sum fit 32 bits."""

    def __init__(self, ensemble: Ensemble) -> None:
        trees, classes = ensemble.trees, len(ensemble.classes)
        each = 1 << (32 - len(trees).bit_length())
        self.total = each * len(trees)
        self.quads = ceil_div(classes, 4)
        self.columns = max(tree.columns for tree in trees)
        self.slack = 0
        """Rounding moves a class by at most half a vote in each tree that has it at all."""
        self.trees: list[Ballot] = []
        for tree in trees:
            exact = each * (tree.weights / tree.weights.sum(axis=1, keepdims=True))
            votes = np.zeros((len(exact), 4 * self.quads), np.uint32)
            votes[:, :classes] = np.rint(exact)
            self.slack += bool((votes[:, :classes] != exact).any())
            self.trees.append(Ballot(tree, _limits(tree), votes))

    def batches(self, cost: Callable[[Ballot], float]) -> Iterator[Sequence[Ballot]]:
        """Runs of trees whose costs add up to at most 1, or that have one tree."""
        batch: list[Ballot] = []
        spent = 0.0
        for ballot in self.trees:
            if batch and spent + cost(ballot) > 1:
                yield batch
                batch, spent = [], 0.0
            batch.append(ballot)
            spent += cost(ballot)
        yield batch


def layout(samples: Samples, wide: int, high: int) -> tuple[dict[str, int], tuple[int, int]]:
    """The overrides and the workgroups that give each sample an invocation."""
    if samples.height == 1:
        wide, high = wide * high, 1
    groups = ceil_div(samples.width, wide), ceil_div(samples.height, high)
    return {"WIDE": wide, "HIGH": high}, groups
