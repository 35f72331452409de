"""PlayCanvas's `.compressed.ply`: four words a splat, scaled to the bounds of its chunk."""

import math
from collections.abc import Mapping

import numpy as np

from gpu_ports.decimate.formats.decoded import (
    BASE_HARMONIC,
    Array,
    bit_fields,
    from_smallest_three,
    splat_table,
)
from gpu_ports.decimate.ply_header import PlyError
from gpu_ports.edge_cost.reference import Splats

ELEMENTS = ("chunk", "vertex", "sh")
_CHUNK_SPLATS = 256
_HARMONICS = (9, 24, 45, 72)  # Columns, for degrees 1 to 4.


def is_compressed(vertex_columns: tuple[str, ...]) -> bool:
    return "packed_position" in vertex_columns


def decompress(elements: Mapping[str, Splats], flat: bool, name: str) -> Splats:
    """The splats of a file's `ELEMENTS`. With `flat` they are 2D, and the third scale is filler."""

    def damaged(what: str) -> PlyError:
        return PlyError(f"{name} is a compressed PLY, but {what}")

    def columns(element: str, names: list[str], kind: str) -> Array:
        table = elements[element]
        for each in names:
            if each not in (table.dtype.names or ()) or table.dtype[each].str[1:] != kind:
                raise damaged(f"its `{element}` element has no {np.dtype(kind)} column {each}")
        return np.stack([table[each] for each in names], axis=1, dtype=kind)

    count = len(elements["vertex"])
    if "chunk" not in elements or len(elements["chunk"]) != math.ceil(count / _CHUNK_SPLATS):
        raise damaged(
            f"it lacks a binary `chunk` element with a row for each {_CHUNK_SPLATS} splats"
        )

    def within_bounds(fractions: Array, *suffixes: str) -> Array:
        low, high = (
            columns("chunk", [f"{end}_{each}" for each in suffixes], "f4").repeat(_CHUNK_SPLATS, 0)
            for end in ("min", "max")
        )
        with np.errstate(invalid="ignore"):  # The bounds of a 2D splat's third scale are infinite.
            return np.asarray(low[:count] * (1 - fractions) + high[:count] * fractions)

    packed = [f"packed_{each}" for each in ("position", "rotation", "scale", "color")]
    position, rotation, scale, colour = columns("vertex", packed, "u4").T
    rgba = _fractions(colour, 8, 8, 8, 8)
    has_colour_bounds = "min_r" in (elements["chunk"].dtype.names or ())  # Early files have none.
    rgb = within_bounds(rgba[:, :3], *"rgb") if has_colour_bounds else rgba[:, :3]
    log_scales = within_bounds(_fractions(scale, 11, 10, 11), "scale_x", "scale_y", "scale_z")
    smaller = (_fractions(rotation, 10, 10, 10) - 0.5) * math.sqrt(2)

    harmonics = None
    if "sh" in elements:
        width = len(elements["sh"].dtype.names or ())
        if width not in _HARMONICS or len(elements["sh"]) != count:
            raise damaged("its `sh` element is not one row of whole harmonics for each splat")
        # A byte stands for the middle of its share of -4 to 4, and the two ends for themselves.
        levels = np.concatenate([[0], np.arange(1.5, 255), [256]]).astype(np.float32) / 32 - 4
        codes = columns("sh", [f"f_rest_{at}" for at in range(width)], "u1")
        harmonics = levels[codes].reshape(count, 3, width // 3)
    return splat_table(
        within_bounds(_fractions(position, 11, 10, 11), *"xyz"),
        log_scales[:, : 2 if flat else 3],
        from_smallest_three(smaller, rotation >> 30),
        rgba[:, 3],
        (rgb - 0.5) / BASE_HARMONIC,
        harmonics,
    )


def _fractions(words: Array, *widths: int) -> Array:
    """Bit fields as fractions from 0 to 1."""
    return np.asarray(bit_fields(words, *widths) / (2 ** np.array(widths) - 1))
