"""The result of a decoder, and the steps that several formats share."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_ports.edge_cost.columns import logit
from gpu_ports.edge_cost.reference import (
    CENTRE,
    COLOUR,
    LINEAR_OPACITY,
    ROTATION,
    SCALE,
    Splats,
)

Array = NDArray[Any]
BASE_HARMONIC = 0.28209479177387814
"""The spherical harmonic of degree 0: a colour is 0.5 plus this times `f_dc`."""
FLAT_COMMENT = "comment SplatRenderMode: 2dgs"
ANTIALIASED_COMMENT = "comment SplatRenderMode: mip"
"""How a PLY header tells viewers the way that a scene was trained."""


@dataclass(frozen=True)
class Decoded:
    """The splats of a file, with what a PLY file written from them should and cannot carry."""

    rows: Splats
    comments: tuple[str, ...] = ()
    """Whole lines of a PLY header."""
    other_elements: tuple[str, ...] = ()
    """The names of what the file holds besides, which is not in `rows`."""

    def release(self) -> None:
        """Nothing is mapped, so there is no memory to give back."""


def splat_table(
    centres: Array,
    log_scales: Array,
    rotations: Array,
    opacities: Array,
    colours: Array,
    harmonics: Array | None = None,
) -> Splats:
    """Float32 rows, from arrays that have a row for each splat.

    `rotations` are (w, x, y, z), `colours` are `f_dc`, and `harmonics` has the shape
    (splats, 3 channels, coefficients). `log_scales` has two columns for 2D splats. Opacities become
    logits, unless one exceeds 1: then they are the column `opacity_linear`.
    """
    count, linear = len(centres), bool((opacities > 1).any())
    rest = np.empty((count, 0)) if harmonics is None else harmonics
    rest = rest.reshape(count, int(np.prod(rest.shape[1:])))
    names = (
        *CENTRE,
        *COLOUR[: 3 + rest.shape[1]],
        LINEAR_OPACITY if linear else "opacity",
        *SCALE[: log_scales.shape[1]],
        *ROTATION,
    )
    opacity = (opacities if linear else logit(opacities))[:, None]
    parts = centres, colours, rest, opacity, log_scales, rotations
    cells = np.ascontiguousarray(np.concatenate(parts, axis=1, dtype=np.float32))
    return cells.view([(name, np.float32) for name in names]).reshape(count)


def from_smallest_three(smaller: Array, largest: Array) -> Array:
    """Unit quaternions, from their three smaller components and the position of the largest.

    The largest is taken to be positive, since q and -q are one rotation.
    """
    is_largest = np.arange(4) == largest[:, None]
    quaternions = np.empty(is_largest.shape, np.float32)
    quaternions[~is_largest] = smaller.ravel()
    quaternions[is_largest] = np.sqrt(np.maximum(0, 1 - (smaller * smaller).sum(axis=1)))
    return quaternions


def bit_fields(words: Array, *widths: int) -> Array:
    """The low bits of each word as a row of fields of these widths, the most significant first."""
    shifts = (sum(widths) - np.cumsum(widths)).astype(np.uint32)
    return np.asarray((words[:, None] >> shifts) & ((1 << np.array(widths, np.uint32)) - 1))
