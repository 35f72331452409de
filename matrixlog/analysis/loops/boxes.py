"""Works out which box of an array each node depends on, without listing the cells.

Listing them is quadratic for a running sum and cubic for a matrix product.
"""

import numpy as np

from matrixlog.analysis.loops.fitting import coordinates
from matrixlog.analysis.walk import Longs, Paths
from matrixlog.model.recording import Ints, Mask, Recording

Box = tuple[int, ...]
"""The lowest and the highest index along each axis in turn."""
RAGGED: Box = (-1,)
"""Stands for a set of cells that does not fill a box."""


def union(a: Box, b: Box) -> Box:
    """The box that `a` and `b` fill together, or `RAGGED` if they fill none."""
    if a is RAGGED or b is RAGGED:
        return RAGGED
    if len(a) == 2:  # Five times as quick as the general case.
        if a[0] > b[1] + 1 or b[0] > a[1] + 1:
            return RAGGED
        return a[0] if a[0] < b[0] else b[0], a[1] if a[1] > b[1] else b[1]
    differing = [k for k in range(0, len(a), 2) if a[k] != b[k] or a[k + 1] != b[k + 1]]
    if len(differing) == 1:
        k = differing[0]
        if a[k] <= b[k + 1] + 1 and b[k] <= a[k + 1] + 1:
            return (*a[:k], min(a[k], b[k]), max(a[k + 1], b[k + 1]), *a[k + 2 :])
    for outer, inner in ((a, b), (b, a)):
        if all(outer[k] <= inner[k] and inner[k + 1] <= outer[k + 1] for k in differing):
            return outer
    return RAGGED


def boxes_behind(
    recording: Recording, paths: Paths, passing: Mask, cell: Ints, shape: tuple[int, ...]
) -> tuple[Longs, list[Longs], list[Longs]] | None:
    """Find the box of one source array that each owner of `paths` depends on.

    `cell` gives each node's flat cell in the source, or -1, and `shape` is the source's. Dependence
    is followed only through the nodes marked in `passing`. Returns the owners that reach the
    source, and for each axis a column of lowest and one of highest indices. Returns None if some
    owner's cells do not fill a box.
    """
    if len(shape) == 1 and (simple := _one_chain(recording, paths, passing, cell)):
        return simple
    leaves = np.flatnonzero(cell >= 0)
    axes = coordinates(cell[leaves].astype(np.int64), shape)
    bounds = [axis.tolist() for axis in axes for _ in ("low", "high")]
    boxes: list[Box | None] = [None] * len(recording)
    for node, leaf in zip(leaves.tolist(), zip(*bounds, strict=True), strict=True):
        boxes[node] = leaf
    nodes = np.flatnonzero(passing)
    columns = (recording.left, recording.right, recording.control)
    parents = (column[nodes].tolist() for column in columns)
    for node, left, right, control in zip(nodes.tolist(), *parents, strict=True):
        box, other = boxes[left], boxes[right]
        if other:
            box = union(box, other) if box else other
        if control and (other := boxes[control]):
            box = union(box, other) if box else other
        boxes[node] = box

    found: dict[int, Box] = {}
    for owner, node in zip(paths.owner.tolist(), paths.node.tolist(), strict=True):
        if box := boxes[node]:
            found[owner] = union(found[owner], box) if owner in found else box
    if RAGGED in found.values():
        return None
    owners = sorted(found)
    table = np.array([found[owner] for owner in owners], np.int64).reshape(-1, 2 * len(shape))
    return np.array(owners, np.int64), list(table.T[::2]), list(table.T[1::2])


def _one_chain(
    recording: Recording, paths: Paths, passing: Mask, cell: Ints
) -> tuple[Longs, list[Longs], list[Longs]] | None:
    """A quick `boxes_behind` for a running sum: one chain of nodes that each take in the next cell.

    Returns None if the graph has any other form.
    """
    nodes = np.flatnonzero(passing)
    if not len(nodes) or (np.diff(paths.owner) <= 0).any() or recording.control[nodes].any():
        return None
    left, taken = recording.left[nodes], cell[recording.right[nodes]].astype(np.int64)
    is_chain = np.array_equal(left[1:], nodes[:-1]) and cell[left[0]] < 0 <= taken[0]
    if not (is_chain and (np.diff(taken) == 1).all() and passing[paths.node].all()):
        return None
    highs = taken[np.searchsorted(nodes, paths.node)]
    return paths.owner, [np.full_like(highs, taken[0])], [highs]
