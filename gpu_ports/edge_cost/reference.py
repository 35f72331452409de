"""The cost of merging two Gaussian splats, edge by edge, in float64.

It estimates, from one fixed sample of each, the Kullback-Leibler divergence from the pair to the
one Gaussian with the pair's mean and covariance, and adds the squared difference in colour.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Doubles = NDArray[np.float64]
Splats = NDArray[np.void]

CENTRE = ("x", "y", "z")
SCALE = ("scale_0", "scale_1", "scale_2")
ROTATION = ("rot_0", "rot_1", "rot_2", "rot_3")
GEOMETRY = (*CENTRE, *SCALE, "opacity", *ROTATION)
COLOUR = (*[f"f_dc_{c}" for c in range(3)], *[f"f_rest_{c}" for c in range(72)])
"""Spherical harmonics up to degree 4."""
LINEAR_OPACITY = "opacity_linear"
"""The opacity itself, which may exceed 1. Where a file has it, it replaces the logit `opacity`."""

EPSILON = 1e-8
POWER = 1.6075
SAMPLE = (1.6264323081902676, 0.003369734033261985, 1.050995844218513)
LOG_TWO_PI = math.log(2 * math.pi)


def values(splats: Splats, row: Any, names: tuple[str, ...]) -> Doubles:
    return np.array([float(splats[name][row]) for name in names])


def is_flat(splats: Splats) -> bool:
    return SCALE[2] not in (splats.dtype.names or ())


def is_linear(splats: Splats) -> bool:
    return LINEAR_OPACITY in (splats.dtype.names or ())


def scales_of(splats: Splats, row: Any) -> Doubles:
    """A 2D splat has no third scale, and gets the least that any splat may have."""
    if is_flat(splats):
        return np.array([*np.maximum(np.exp(values(splats, row, SCALE[:2])), 1e-12), 1e-12])
    return np.maximum(np.exp(values(splats, row, SCALE)), 1e-12)


def axes_of(splats: Splats, row: Any) -> Doubles:
    """The rotation matrix, whose columns are the splat's axes."""
    quaternion = values(splats, row, ROTATION)
    w, x, y, z = quaternion / max(math.sqrt(quaternion @ quaternion), 1e-12)
    return np.array(
        [
            [1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)],
            [2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)],
            [2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)],
        ]
    )


def area(s: Doubles) -> float:
    """Of an ellipsoid, by Thomsen's approximation."""
    total = (s[0] * s[1]) ** POWER + (s[0] * s[2]) ** POWER + (s[1] * s[2]) ** POWER
    return float(4 * math.pi * (total / 3) ** (1 / POWER))


def mass_of(splats: Splats, row: Any) -> float:
    if is_linear(splats):
        return area(scales_of(splats, row)) * max(float(splats[LINEAR_OPACITY][row]), 0.0)
    return area(scales_of(splats, row)) / (1 + math.exp(-splats["opacity"][row]))


def log_density(offset: Doubles, axes: Doubles, variances: Doubles) -> float:
    local = offset @ axes
    return float(-0.5 * np.sum(LOG_TWO_PI + np.log(variances) + local * local / variances))


def determinant(m: Doubles) -> float:
    return float(
        m[0, 0] * (m[1, 1] * m[2, 2] - m[1, 2] * m[2, 1])
        - m[0, 1] * (m[1, 0] * m[2, 2] - m[1, 2] * m[2, 0])
        + m[0, 2] * (m[1, 0] * m[2, 1] - m[1, 1] * m[2, 0])
    )


def pair_cost(splats: Splats, a: Any, b: Any) -> float:
    mass_a, mass_b = mass_of(splats, a) + 1e-12, mass_of(splats, b) + 1e-12
    p = min(max(mass_a / (mass_a + mass_b), 1e-12), 1 - 1e-12)
    q = 1 - p
    d = values(splats, a, CENTRE) - values(splats, b, CENTRE)
    axes_a, axes_b = axes_of(splats, a), axes_of(splats, b)
    v_a, v_b = scales_of(splats, a) ** 2 + EPSILON, scales_of(splats, b) ** 2 + EPSILON

    merged = p * (axes_a * v_a) @ axes_a.T + q * (axes_b * v_b) @ axes_b.T
    merged = merged + p * q * np.outer(d, d) + EPSILON * np.eye(3)
    cost = 0.5 * (3 * LOG_TWO_PI + math.log(max(determinant(merged), 1e-30)) + 3)

    # The two samples, measured from a's centre.
    from_a = axes_a @ (np.sqrt(v_a) * SAMPLE)
    from_b = axes_b @ (np.sqrt(v_b) * SAMPLE) - d
    for share, x in ((p, from_a), (q, from_b)):
        cost += share * np.logaddexp(
            math.log(p) + log_density(x, axes_a, v_a), math.log(q) + log_density(x + d, axes_b, v_b)
        )

    for name in splats.dtype.names or ():
        if name in COLOUR:
            cost += (float(splats[name][a]) - float(splats[name][b])) ** 2
    return cost


def edge_cost(splats: Splats, i: NDArray[np.uint32], j: NDArray[np.uint32]) -> NDArray[np.float32]:
    cost = np.zeros(len(i), np.float32)
    for edge in range(len(i)):
        cost[edge] = pair_cost(splats, i[edge], j[edge])
    return cost


def random_splats(rng: np.random.Generator, count: int, degree: int = 1) -> Splats:
    """Flat, overlapping splats in the unit cube, with spherical harmonics of `degree`."""
    names = GEOMETRY + COLOUR[: 3 * (degree + 1) ** 2]
    cells = rng.standard_normal((count, len(names)), np.float32)
    cells[:, :3] = rng.random((count, 3), np.float32)
    cells[:, 3:6] = 0.5 * cells[:, 3:6] - math.log(count + 1) / 3 - np.array([1, 1, 2.5])
    cells[:, len(GEOMETRY) :] *= 0.2
    return cells.view([(name, np.float32) for name in names]).reshape(count)


def inputs(rng: np.random.Generator, size: int = 12) -> dict[str, object]:
    """`size` edges among 9 splats."""
    i = rng.integers(0, 9, size, np.uint32)
    return {"splats": random_splats(rng, 9), "i": i, "j": (i + rng.integers(1, 9, size, "u4")) % 9}
