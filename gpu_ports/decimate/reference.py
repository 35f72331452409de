"""A round of decimation is `edges`, their `edge_cost`, `greedy_pairs` and `merge`."""

import math

import numpy as np
from numpy.typing import NDArray

from gpu_ports.edge_cost.reference import (
    CENTRE,
    COLOUR,
    EPSILON,
    LINEAR_OPACITY,
    ROTATION,
    SCALE,
    Doubles,
    Splats,
    area,
    axes_of,
    determinant,
    is_flat,
    is_linear,
    mass_of,
    random_splats,
    scales_of,
    values,
)
from gpu_ports.knn.reference import inputs, knn

Rows = NDArray[np.uint32]

NEIGHBOURS = 16


def edges(points: NDArray[np.float32], k: int) -> tuple[Rows, Rows]:
    """From each point to those of its k nearest that come after it, by row and then distance."""
    neighbours, _ = knn(points, k)
    i, j = [], []
    for row in range(len(points)):
        for other in neighbours[row]:
            if other > row:
                i.append(row)
                j.append(other)
    return np.array(i, np.uint32), np.array(j, np.uint32)


def greedy_pairs(
    i: Rows, j: Rows, cost: NDArray[np.float32], count: int, most: int
) -> tuple[Rows, Rows]:
    """In order of cost, the first `most` edges that find both their ends free."""
    assert np.all(i < j) and np.all(i[:-1] <= i[1:]), "edges lead upward and are sorted by i"
    taken = np.zeros(count, np.bool)
    firsts, seconds = np.zeros(most, np.uint32), np.zeros(most, np.uint32)
    pairs = 0
    for edge in np.argsort(cost, kind="stable"):
        a, b = i[edge], j[edge]
        if pairs < most and math.isfinite(cost[edge]) and not taken[a] and not taken[b]:
            taken[a] = taken[b] = True
            firsts[pairs], seconds[pairs] = a, b
            pairs += 1
    return firsts[:pairs], seconds[:pairs]


def eigen(m: Doubles) -> tuple[Doubles, Doubles]:
    """Descending eigenvalues, and the rotation whose columns are the eigenvectors, by Jacobi."""
    vectors = np.eye(3)
    for _ in range(24):
        a, b = 0, 1
        for row, column in ((0, 2), (1, 2)):
            if abs(m[row, column]) > abs(m[a, b]):
                a, b = row, column
        if abs(m[a, b]) < 1e-12:
            break
        tau = (m[b, b] - m[a, a]) / (2 * m[a, b])
        t = (-1 if tau < 0 else 1) / (abs(tau) + math.sqrt(1 + tau * tau))
        turn = np.eye(3)
        turn[a, a] = turn[b, b] = 1 / math.sqrt(1 + t * t)
        turn[a, b], turn[b, a] = t * turn[a, a], -t * turn[a, a]
        m = turn.T @ m @ turn
        m[a, b] = m[b, a] = 0
        vectors = vectors @ turn
    order = np.argsort(-np.diagonal(m), kind="stable")
    vectors = vectors[:, order]
    if determinant(vectors) < 0:
        vectors[:, 2] = -vectors[:, 2]
    return np.diagonal(m)[order], vectors


def quaternion(r: Doubles) -> Doubles:
    """The unit (w, x, y, z) of a rotation matrix, with its largest entry positive."""
    signs = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])
    products = np.diag(1.0 + signs @ np.diagonal(r))  # Becomes 4 q q^T.
    for a in range(3):
        b, c = (a + 1) % 3, (a + 2) % 3
        products[0, a + 1] = products[a + 1, 0] = r[c, b] - r[b, c]
        products[b + 1, c + 1] = products[c + 1, b + 1] = r[c, b] + r[b, c]
    row: Doubles = products[np.argmax(np.diagonal(products))]
    return row / math.sqrt(row @ row)


def merge(splats: Splats, i: Rows, j: Rows) -> Splats:
    """The unpaired splats in their order, then for each pair the Gaussian with its moments."""
    single = np.ones(len(splats), np.bool)
    single[i] = single[j] = False
    unpaired = len(splats) - 2 * len(i)
    assert single.sum() == unpaired, "no splat is in two pairs"
    result = np.zeros(unpaired + len(i), splats.dtype)
    result[:unpaired] = splats[single]

    for pair in range(len(i)):
        a, b, row = i[pair], j[pair], unpaired + pair
        weight_a, weight_b = mass_of(splats, a) + 1e-30, mass_of(splats, b) + 1e-30
        total = weight_a + weight_b
        p, q = weight_a / total, weight_b / total
        for name in splats.dtype.names or ():
            if name in CENTRE or name in COLOUR:
                result[name][row] = p * float(splats[name][a]) + q * float(splats[name][b])
            else:
                result[name][row] = splats[name][b if weight_b > weight_a else a]

        d = values(splats, a, CENTRE) - values(splats, b, CENTRE)
        spread = p * q * np.outer(d, d) + EPSILON * np.eye(3)
        for share, member in ((p, a), (q, b)):
            factor = axes_of(splats, member) * scales_of(splats, member)
            spread = spread + share * factor @ factor.T
        variances, axes = eigen(spread)
        scales = np.sqrt(np.maximum(variances, 1e-18))
        if is_flat(splats):
            scales[2] = 1e-12
        opacity = total / max(area(scales), 1e-30)
        if is_linear(splats):
            result[LINEAR_OPACITY][row] = opacity
        if "opacity" in (splats.dtype.names or ()):
            opacity = min(max(opacity, 1e-7), 1 - 1e-7)
            result["opacity"][row] = math.log(opacity / (1 - opacity))
        for name, value in zip(SCALE + ROTATION, [*np.log(scales), *quaternion(axes)], strict=True):
            if name != SCALE[2] or not is_flat(splats):
                result[name][row] = value
    return result


inputs_edges = inputs


def inputs_greedy_pairs(rng: np.random.Generator, size: int = 24) -> dict[str, object]:
    """`size` edges with few distinct costs, so that many tie."""
    count = size // 3 + 2
    i = np.sort(rng.integers(0, count - 1, size, np.uint32))
    j = rng.integers(i + 1, count, dtype=np.uint32)
    cost = rng.integers(-8, 24, size).astype(np.float32) / 8
    return {"i": i, "j": j, "cost": cost, "count": count, "most": max(1, count // 3)}


def inputs_merge(rng: np.random.Generator, size: int = 3) -> dict[str, object]:
    """`size` pairs, and two splats left over."""
    rows = rng.permutation(2 * size + 2).astype(np.uint32)
    splats = random_splats(rng, len(rows), degree=0)
    return {"splats": splats, "i": rows[:size].copy(), "j": rows[size : 2 * size].copy()}
