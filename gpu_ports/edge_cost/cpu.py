"""The edge cost in vectorised NumPy: float64 arithmetic over a float32 cache.

That is how splat-transform rounds, so both order the edges alike. Arrays here have the splats on
their last axis, which keeps NumPy's inner loops long.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_ports.edge_cost.reference import EPSILON, GEOMETRY, LOG_TWO_PI, POWER, SAMPLE, Doubles

Cells = NDArray[np.float32]
"""A row a splat: the columns of GEOMETRY, then the colours."""

BLOCK = 1 << 14  # Splats or edges at a time, so that temporaries stay in the cache.
_SAMPLE = np.array(SAMPLE)[:, None]


def area(s: Doubles) -> Doubles:
    powers = (s[[0, 0, 1]] * s[[1, 2, 2]]) ** POWER
    return np.asarray(4 * np.pi * (powers.sum(axis=0) / 3) ** (1 / POWER))


def geometry(cells: Cells, linear: bool = False) -> tuple[Doubles, Doubles, Doubles, Doubles]:
    """Centres (3, n), scales (3, n), rotation matrices (3, 3, n) and masses (n,).

    `linear` says that the cells hold the opacity itself, and not its logit.
    """
    columns = cells[:, : len(GEOMETRY)].T.astype(np.float64, order="C")
    scales = np.maximum(np.exp(columns[3:6]), 1e-12)
    w, x, y, z = columns[7:] / np.maximum(np.linalg.norm(columns[7:], axis=0), 1e-12)
    axes = [
        [1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)],
        [2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)],
        [2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)],
    ]
    if linear:
        return columns[:3], scales, np.array(axes), area(scales) * np.maximum(columns[6], 0)
    return columns[:3], scales, np.array(axes), area(scales) / (1 + np.exp(-columns[6]))


def covariance(axes: Doubles, variances: Doubles) -> Doubles:
    return np.asarray(np.einsum("akn,bkn->abn", axes * variances, axes))


def merged_covariance(p: Doubles, q: Doubles, a: Doubles, b: Doubles, d: Doubles) -> Doubles:
    """Of the mixture of covariances `a` and `b` in shares `p` and `q`, with centres `d` apart."""
    return np.asarray(p * a + q * b + p * q * d[:, None] * d + EPSILON * np.eye(3)[..., None])


class _Gaussians:
    """Rows of the cache, widened."""

    def __init__(self, rows: Cells) -> None:
        columns = rows.T.astype(np.float64, order="C")
        self.centre, self.variances, self.inverses = columns[:9].reshape(3, 3, -1)
        self.axes, self.covariance = columns[9:27].reshape(2, 3, 3, -1)
        self.log_determinant, self.mass = columns[27:]

    @staticmethod
    def cache(cells: Cells, linear: bool) -> Cells:
        centre, scales, axes, mass = geometry(cells, linear)
        variances = scales**2 + EPSILON
        axes = axes.astype(np.float32).astype(np.float64)
        matrices = np.reshape([axes, covariance(axes, variances)], (18, -1))
        columns = centre, variances, 1 / variances, matrices, np.log(variances).sum(0), mass + 1e-12
        return np.vstack(columns).T.astype(np.float32, order="C")

    def sample(self) -> Doubles:
        return np.asarray(self.centre + (self.axes * (np.sqrt(self.variances) * _SAMPLE)).sum(1))

    def log_density(self, x: Doubles) -> Doubles:
        local = np.einsum("abn,an->bn", self.axes, x - self.centre)
        distance = (local * local * self.inverses).sum(axis=0)
        return np.asarray(-0.5 * (3 * LOG_TWO_PI + self.log_determinant + distance))


def _divergence(a: _Gaussians, b: _Gaussians) -> Doubles:
    p = np.clip(a.mass / (a.mass + b.mass), 1e-12, 1 - 1e-12)
    q = 1 - p
    merged = merged_covariance(p, q, a.covariance, b.covariance, a.centre - b.centre)
    determinant = (merged[0] * np.cross(merged[1], merged[2], axis=0)).sum(axis=0)
    total: Doubles = 0.5 * (3 * LOG_TWO_PI + np.log(np.maximum(determinant, 1e-30)) + 3)
    for share, x in ((p, a.sample()), (q, b.sample())):
        total += share * np.logaddexp(np.log(p) + a.log_density(x), np.log(q) + b.log_density(x))
    return total


@np.errstate(all="ignore")
def edge_costs(
    cells: Cells, i: NDArray[Any], j: NDArray[Any], linear: bool = False
) -> NDArray[np.float32]:
    blocks = range(0, len(cells), BLOCK)
    cache = np.concatenate(
        [_Gaussians.cache(cells[first : first + BLOCK], linear) for first in blocks]
    )
    colours = cells[:, len(GEOMETRY) :]
    cost = np.empty(len(i), np.float32)
    for first in range(0, len(i), BLOCK):
        a, b = i[first : first + BLOCK], j[first : first + BLOCK]
        difference = colours[a].astype(np.float64) - colours[b]
        apart = np.einsum("nc,nc->n", difference, difference)
        cost[first : first + BLOCK] = (
            _divergence(_Gaussians(cache[a]), _Gaussians(cache[b])) + apart
        )
    return cost
