"""Inputs for benchmarks and checks: voxelised surfaces, as scans give, and random weights."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

_SCENE_VOXELS = 50_000


def surface_voxels(rng: np.random.Generator, count: int) -> NDArray[np.int32]:
    """`count` distinct voxels `(batch, c0, c1, c2)` in random order, around the origin.

    Each batch is one bumpy closed surface of about 50,000 voxels, a single voxel thick.
    """
    sizes = [len(part) for part in np.array_split(range(count), count // _SCENE_VOXELS or 1)]
    scenes = [np.insert(_surface(rng, size), 0, batch, axis=1) for batch, size in enumerate(sizes)]
    return rng.permutation(np.concatenate(scenes)).astype(np.int32)


def _surface(rng: np.random.Generator, count: int) -> Any:
    directions = rng.normal(size=(8 * count + 8, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    bumps = np.sin(directions @ rng.normal(0, 3, (3, 6)) + rng.uniform(0, 7, 6)).sum(axis=1)
    points = directions * (1 + 0.07 * bumps[:, None])
    radius = 1 + np.sqrt(count / 18)
    while True:
        cells = np.floor(points * radius).astype(np.int64)
        keys = np.ravel_multi_index(tuple((cells - cells.min()).T), (np.ptp(cells) + 1,) * 3)
        _, first = np.unique(keys, return_index=True)
        if len(first) >= count:
            return cells[first[:count]]  # Cutting off one end leaves no holes in the rest.
        radius *= 1.1


def random_block(
    rng: np.random.Generator, width: int, heads: int, window: int
) -> dict[str, NDArray[Any]]:
    """Weights for a `SwinBlock` that keep its features near unit size."""
    table = rng.standard_normal(((2 * window - 1) ** 3, heads), np.float32)
    weights: dict[str, NDArray[Any]] = {"attn.relative_position_bias_table": table}
    for name, shape in {
        "norm1": (width,),
        "attn.qkv": (3 * width, width),
        "attn.proj": (width, width),
        "norm2": (width,),
        "mlp.fc1": (4 * width, width),
        "mlp.fc2": (width, 4 * width),
    }.items():
        weights[f"{name}.weight"] = (
            rng.standard_normal(shape, np.float32) / math.prod(shape[1:]) ** 0.5
        )
        weights[f"{name}.bias"] = rng.standard_normal(shape[0], np.float32) / 4
    return weights
