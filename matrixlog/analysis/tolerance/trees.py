"""Reads the operands of calls that take many numbers at once, such as `dot` and `median`.

The tracer gathers those operands in a tree of pairs, and makes the root the call's operand.
"""

from dataclasses import dataclass

import numpy as np

from matrixlog.analysis.columns import spans
from matrixlog.analysis.tolerance.arithmetic import Arithmetic, Floats, Nodes
from matrixlog.analysis.tolerance.sums import grain
from matrixlog.model.recording import Mask

MOST_LEAVES = 1 << 23
"""Leaves that are listed at most, which take about 200 MB. Past that, cruder rules apply."""


def leaves_of(math: Arithmetic, roots: Nodes, is_inner: Mask) -> tuple[Nodes, Nodes] | None:
    """List the leaves under `roots`, in order; None if there are too many.

    Returns each leaf's position in `roots`, and the leaves.
    """
    owner, node = np.arange(len(roots)), roots.astype(np.intp)
    while (inner := is_inner[node]).any():
        if len(node) > MOST_LEAVES:
            return None
        parents, first = node[inner], (np.cumsum(1 + inner) - 2)[inner]
        owner, node = np.repeat(owner, 1 + inner), np.repeat(node, 1 + inner)
        node[first], node[first + 1] = math.left[parents], math.right[parents]
    return owner, node


@dataclass(frozen=True)
class Totals:
    """For each node, how many numbers it stands for, their largest size and smallest `grain`.

    A node of a tree stands for the leaves under it, and any other node for itself.
    """

    count: Floats
    peak: Floats
    grain: Floats

    @staticmethod
    def under(math: Arithmetic, trees: Nodes) -> "Totals":
        """`trees` lists the inner nodes of all trees, in ascending order."""
        count, peak, finest = np.ones(len(math)), math.size.copy(), np.full(len(math), np.inf)
        if len(trees):
            finest = grain(math.value)
            counts, peaks, grains = count.data, peak.data, finest.data
            rows = zip(
                *(x.tolist() for x in (trees, math.left[trees], math.right[trees])), strict=True
            )
            for node, left, right in rows:
                counts[node] = counts[left] + counts[right]
                peaks[node] = max(peaks[left], peaks[right])
                grains[node] = min(grains[left], grains[right])
        return Totals(count, peak, finest)


class Factors:
    """The pairs of numbers that inner products multiply."""

    _MOST_PAIRS = 1 << 25  # A second's work. A kernel with that many is too large to log, too.
    _CHUNK = 1 << 16  # Pairs handled at a time, so that their random samples take 4 MB.

    def __init__(self, math: Arithmetic, totals: Totals, products: Nodes) -> None:
        self._math, self._count = math, totals.count
        products = products[totals.count[math.left[products]] == totals.count[math.right[products]]]
        roots = np.union1d(math.left[products], math.right[products])
        listed = leaves_of(math, roots, math.has("norm"))
        if listed is None or totals.count[math.left[products]].sum() > self._MOST_PAIRS:
            products, listed = products[:0], (roots[:0], roots[:0])
        self.products = products
        """The products whose pairs can be listed."""
        self._roots, self._leaves = roots, listed[1]
        self._first = np.searchsorted(listed[0], np.arange(len(roots)))

    def chunks(self, products: Nodes) -> list[slice]:
        """Divide `products` into stretches that `pairs` can list in little memory."""
        chunk = np.cumsum(self._count[self._math.left[products]]) // self._CHUNK
        starts = np.flatnonzero(np.diff(chunk, prepend=-1)).tolist()
        return list(map(slice, starts, [*starts[1:], len(products)]))

    def pairs(self, products: Nodes) -> tuple[Nodes, Nodes, Nodes]:
        """The left factors, the right factors, and where among them each product's begin."""
        sides = self._math.left[products], self._math.right[products]
        counts = self._count[sides[0]].astype(np.intp)
        left, right = (
            self._leaves[spans(self._first[np.searchsorted(self._roots, side)], counts)[1]]
            for side in sides
        )
        return left, right, np.cumsum(counts) - counts


class Operands:
    """For each result of some calls, the numbers that its call was given, sorted by value.

    A call that was given no finite number, or too many to list, has a `count` of 0.
    """

    def __init__(self, math: Arithmetic, nodes: Nodes, is_inner: Mask) -> None:
        roots, call = np.unique(math.left[nodes], return_inverse=True)
        owner, leaf = leaves_of(math, roots, is_inner) or (roots[:0], roots[:0])
        usable = np.isfinite(math.value[leaf]) & ~math.is_complex[leaf]
        # Complex numbers sort by their real part first.
        keys = owner[usable] + 1j * math.value[leaf[usable]]
        order = np.argsort(keys)
        keys, owner, leaf = keys[order], owner[usable][order], np.append(leaf[usable][order], 0)
        first, end = (np.searchsorted(owner, call, side) for side in ("left", "right"))
        self.count = end - first
        last = np.maximum(end - 1, first)
        self.lowest, self.highest = leaf[first], leaf[last]
        self.mass = np.bincount(owner, np.abs(keys.imag), len(roots))[call]
        """The sum of the operands' sizes."""
        at = np.clip(
            np.searchsorted(keys, call + 1j * np.nan_to_num(math.value[nodes])), first, last
        )
        self.above = leaf[at]
        """The smallest operand that is no smaller than the result, or else the highest."""
        self.is_picked = (math.value[self.above] == math.value[nodes]) & (self.count > 0)
        """Whether the result equals an operand, which is then both `above` and `below`."""
        self.below = leaf[np.where(self.is_picked, at, np.maximum(at - 1, first))]
