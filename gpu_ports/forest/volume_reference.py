"""The features of a volume as plain loops, written to be read and traced."""

import math
from typing import Any

import numpy as np

from gpu_ports.forest.reference import SIGMA, Floats, gaussian_weights, mirror

Z, Y, X = 0, 1, 2


def along(volume: Floats, axis: int, weights: list[float]) -> Floats:
    """Correlates every line along `axis` with `weights`."""
    lines, radius = np.moveaxis(volume, axis, 0), len(weights) // 2
    result = np.zeros(lines.shape, np.float32)
    for at in range(len(lines)):
        for tap in range(len(weights)):
            result[at] += weights[tap] * lines[mirror(at + tap - radius, len(lines))]
    return np.moveaxis(result, 0, axis)


def gaussian(volume: Floats, *derivatives: int) -> Floats:
    """Smooths, and differentiates once along each axis in `derivatives`."""
    for axis in (X, Y, Z):
        volume = along(volume, axis, gaussian_weights(SIGMA, derivatives.count(axis)))
    return volume


def smooth(volume: Floats) -> Floats:
    return gaussian(volume)


def eigenvalues(m: Floats) -> list[float]:
    """Of a symmetric 3x3 matrix, the largest first: the roots of its characteristic cubic."""
    mean = float(m[0, 0] + m[1, 1] + m[2, 2]) / 3
    rest = m.astype(float) - mean * np.eye(3)
    spread = math.sqrt((rest * rest).sum() / 6)
    if spread == 0:
        return [mean, mean, mean]
    cosine = np.dot(rest[0], np.cross(rest[1], rest[2])) / (2 * spread**3)
    angle = math.acos(min(max(cosine, -1), 1)) / 3
    return [mean + 2 * spread * math.cos(angle - turn * 2 * math.pi / 3) for turn in range(3)]


def hessian(volume: Floats) -> Floats:
    """The three eigenvalues of each voxel's Hessian."""
    matrices = np.zeros((*volume.shape, 3, 3), np.float32)
    for row in (Z, Y, X):
        for column in range(row + 1):
            matrices[..., row, column] = matrices[..., column, row] = gaussian(volume, row, column)
    result = np.zeros((*volume.shape, 3), np.float32)
    for voxel in np.ndindex(volume.shape):
        result[voxel] = eigenvalues(matrices[voxel])
    return result


def inputs(rng: np.random.Generator, size: tuple[int, int, int] = (3, 4, 5)) -> dict[str, Any]:
    return {"volume": rng.uniform(0, 1, size).astype(np.float32)}
