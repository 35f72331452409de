"""Pixel features and a forest's prediction as plain loops, written to be read and traced."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
SIGMA = 0.7
WINDOW = 3.5


def gaussian_weights(sigma: float, order: int) -> list[float]:
    """A sampled Gaussian or its derivative, scaled to give the right answer on x^order."""
    radius = max(1, math.floor(WINDOW * sigma + 0.5))
    offsets = range(-radius, radius + 1)
    factors = [(1, x, (x / sigma) ** 2 - 1)[order] for x in offsets]
    weights = [f * math.exp(-0.5 * (x / sigma) ** 2) for f, x in zip(factors, offsets, strict=True)]
    if order == 2:
        weights = [weight - sum(weights) / len(weights) for weight in weights]
    moment = sum(weight * x**order for weight, x in zip(weights, offsets, strict=True))
    return [weight * math.factorial(order) / moment for weight in weights]


def mirror(index: int, length: int) -> int:
    """The place of `index` in ... 2 1 | 0 1 2 3 | 2 1 0 1 ..."""
    period = max(2 * length - 2, 1)
    return min(index % period, -index % period)


def gaussian(plane: Floats, sigma: float, dx: int = 0, dy: int = 0) -> Floats:
    height, width = plane.shape
    across, down = gaussian_weights(sigma, dx), gaussian_weights(sigma, dy)
    radius = len(across) // 2
    rows = np.zeros((height, width), np.float32)
    for y in range(height):
        for x in range(width):
            for tap in range(len(across)):
                rows[y, x] += across[tap] * plane[y, mirror(x + tap - radius, width)]
    result = np.zeros((height, width), np.float32)
    for y in range(height):
        for x in range(width):
            for tap in range(len(down)):
                result[y, x] += down[tap] * rows[mirror(y + tap - radius, height), x]
    return result


def smooth(image: Floats) -> Floats:
    return gaussian(image, SIGMA)


def eigenvalues(a: float, b: float, c: float) -> tuple[float, float]:
    """Of [[a, b], [b, c]], the larger first."""
    spread = math.hypot((a - c) / 2, b)
    return (a + c) / 2 + spread, (a + c) / 2 - spread


def features(image: NDArray[Any]) -> Floats:
    """All six kinds at SIGMA for an image (y, x, channel), in ilastik's order of columns."""
    height, width, channels = image.shape
    result = np.zeros((height, width, 8 * channels), np.float32)
    for c in range(channels):
        plane = image[:, :, c].astype(np.float32)
        wide, narrow = gaussian(plane, SIGMA), gaussian(plane, 0.66 * SIGMA)
        gx, gy = gaussian(plane, SIGMA, dx=1), gaussian(plane, SIGMA, dy=1)
        hxx, hxy, hyy = (gaussian(plane, SIGMA, dx, 2 - dx) for dx in (2, 1, 0))
        sxx, sxy, syy = (gaussian(each, SIGMA / 2) for each in (gx * gx, gx * gy, gy * gy))
        for y in range(height):
            for x in range(width):
                pixel = result[y, x]
                pixel[c] = wide[y, x]
                pixel[channels + c] = hxx[y, x] + hyy[y, x]
                pixel[2 * channels + c] = math.hypot(gx[y, x], gy[y, x])
                pixel[3 * channels + c] = wide[y, x] - narrow[y, x]
                at = 4 * channels + 2 * c
                pixel[at], pixel[at + 1] = eigenvalues(sxx[y, x], sxy[y, x], syy[y, x])
                at = 6 * channels + 2 * c
                pixel[at], pixel[at + 1] = eigenvalues(hxx[y, x], hxy[y, x], hyy[y, x])
    return result


class Split(NamedTuple):
    feature: int
    threshold: float
    missing_left: bool
    left: "Node"
    right: "Node"


Node = Split | list[float]
"""A leaf holds each class's share of the tree's vote."""
CLASSES = 3
TREES: list[Node] = [
    Split(0, 0.5, True, [1, 0, 0], Split(2, 0.25, False, [0, 0.5, 0.5], [0, 0, 1])),
    Split(1, 0.1, False, Split(0, -0.5, False, [0, 1, 0], [0.25, 0.75, 0]), [1, 0, 0]),
    Split(3, 0.0, True, Split(1, 0.75, True, [0, 1, 0], [0, 0, 1]), [0.5, 0, 0.5]),
    Split(2, -0.25, False, [0, 0, 1], Split(5, 0.5, False, [0, 1, 0], [1, 0, 0])),
]


def predict_proba(table: Floats) -> Floats:
    shares = np.zeros((len(table), CLASSES), np.float32)
    for sample in range(len(table)):
        for node in TREES:
            while isinstance(node, Split):
                value = float(table[sample, node.feature])
                goes_left = node.missing_left if math.isnan(value) else value <= node.threshold
                node = node.left if goes_left else node.right
            for candidate in range(CLASSES):
                shares[sample, candidate] += node[candidate] / len(TREES)
    return shares


def predict(table: Floats) -> NDArray[np.int64]:
    shares = predict_proba(table)
    labels = np.zeros(len(table), np.int64)
    for sample in range(len(table)):
        labels[sample] = np.argmax(shares[sample])  # The first of equals.
    return labels


def classify(image: Floats) -> NDArray[np.uint8]:
    """From an image (y, x, 1) to its labels."""
    height, width, _ = image.shape
    labels = predict(features(image).reshape(height * width, -1))
    return labels.reshape(height, width).astype(np.uint8)


def inputs(rng: np.random.Generator, size: int = 8) -> dict[str, Any]:
    """Quarters, so that many values lie on a threshold, and some NaNs."""
    table = rng.integers(-4, 5, (size, 8)).astype(np.float32) / 4
    table[rng.random(table.shape) < 0.1] = np.nan
    return {"table": table}


def inputs_smooth(rng: np.random.Generator, size: tuple[int, int] = (6, 7)) -> dict[str, Any]:
    return {"image": rng.uniform(0, 255, size).astype(np.float32)}


def inputs_features(rng: np.random.Generator, size: tuple[int, int] = (5, 6)) -> dict[str, Any]:
    return {"image": rng.integers(0, 256, (*size, 2), np.uint8)}


def inputs_classify(rng: np.random.Generator, size: tuple[int, int] = (5, 6)) -> dict[str, Any]:
    return {"image": rng.uniform(-1, 2, (*size, 1)).astype(np.float32)}
