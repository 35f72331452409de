"""Nearest neighbours by a flattened KD-tree and an iterative search.

Node 1 is the root, and node n has the children 2n and 2n + 1. The leaves hold LEAF consecutive
entries of `order` each, so a node's points follow from its number and no pointers are stored.
"""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Indices = NDArray[np.uint32]

LEAF = 8
NONE = 0xFFFFFFFF


def build(points: Floats) -> tuple[Indices, Floats, Floats, Indices]:
    """The points in leaf order, and for each node the corners of its box and its lowest index."""
    n = len(points)
    leaves = 1
    while leaves * LEAF < n:
        leaves *= 2
    order = np.arange(n, dtype=np.uint32)
    low = np.zeros((2 * leaves, 3), np.float32)
    high = np.zeros((2 * leaves, 3), np.float32)
    lowest = np.full(2 * leaves, NONE, np.uint32)

    level = 1  # The first node of this depth, and the number of them.
    while level <= leaves:
        span = LEAF * leaves // level
        for start in range(0, n, span):
            node = level + start // span
            members = np.sort(order[start : start + span])
            low[node] = points[members].min(axis=0)
            high[node] = points[members].max(axis=0)
            lowest[node] = members[0]
            # Splitting by rank keeps the depth at log n whatever the coordinates are.
            axis = np.argmax(high[node] - low[node])
            order[start : start + span] = members[np.argsort(points[members, axis], kind="stable")]
        level *= 2
    return order, low, high, lowest


def squared_length(v: Floats) -> np.float32:
    return np.float32(v[0] * v[0] + v[1] * v[1] + v[2] * v[2])


def knn(points: Floats, k: int, queries: Floats | None = None) -> tuple[Indices, Floats]:
    """Each query's k nearest points and their squared distances, the lower index first on ties.

    Without `queries`, each point is a query and is left out of its own answer.
    """
    order, low, high, lowest = build(points)
    leaves = len(lowest) // 2
    asked = points if queries is None else queries
    indices = np.full((len(asked), k), NONE, np.uint32)
    distances = np.full((len(asked), k), np.inf, np.float32)

    for q in range(len(asked)):
        stack = [1]
        while stack:
            node = stack.pop()
            gap = np.maximum(np.maximum(low[node] - asked[q], asked[q] - high[node]), 0)
            # The index takes part so that a crowd of coincident points is pruned too.
            if lowest[node] == NONE or not precedes(
                squared_length(gap), lowest[node], distances[q, k - 1], indices[q, k - 1]
            ):
                continue
            if node < leaves:
                left = 2 * node
                if np.all(asked[q] <= high[left]):
                    stack += [left + 1, left]
                else:
                    stack += [left, left + 1]
                continue
            start = (node - leaves) * LEAF
            for index in order[start : start + LEAF]:
                if queries is not None or index != q:
                    distance = squared_length(points[index] - asked[q])
                    insert(distances[q], indices[q], distance, index)
    return indices, distances


def by_brute_force(points: NDArray[np.float64], k: int) -> tuple[Indices, NDArray[np.float64]]:
    """`knn` of the points themselves, in their own precision and any number of dimensions."""
    indices = np.empty((len(points), k), np.uint32)
    distances = np.empty((len(points), k))
    for q in range(len(points)):
        squared = ((points - points[q]) ** 2).sum(axis=1)
        squared[q] = np.inf
        indices[q] = np.argsort(squared, kind="stable")[:k]
        distances[q] = squared[indices[q]]
    return indices, distances


def precedes(d: np.float32, i: np.uint32, other_d: np.float32, other_i: np.uint32) -> bool:
    return bool(d < other_d or (d == other_d and i < other_i))


def insert(distances: Floats, indices: Indices, distance: np.float32, index: np.uint32) -> None:
    """Puts a candidate in its place in a sorted list, whose last entry falls off."""
    slot = len(indices)
    while slot > 0 and precedes(distance, index, distances[slot - 1], indices[slot - 1]):
        slot -= 1
        if slot + 1 < len(indices):
            distances[slot + 1] = distances[slot]
            indices[slot + 1] = indices[slot]
        distances[slot] = distance
        indices[slot] = index


def inputs(rng: np.random.Generator, size: int = 40) -> dict[str, object]:
    """A cloud of which a third lies on a coarse lattice, so that many distances tie."""
    points = rng.random((size, 3), np.float32)
    points[::3] = np.round(points[::3] * 2) / 2
    return {"points": points, "k": min(5, size - 1)}
