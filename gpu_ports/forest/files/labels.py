"""Reads a file of labels: numbers, palette indices or painted colours."""

import os
import re
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_ports.common.errors import InputError
from gpu_ports.forest.files import pictures
from gpu_ports.forest.files.pictures import Picture, StrPath
from gpu_ports.forest.files.stored import UNNAMED, Stored

MAX_COLOURS = 32
_COLOUR = re.compile(r"#[0-9a-f]{6}")

Labels = tuple[NDArray[Any], list[str] | None]
"""Integer labels, 0 for none. For painted colours, also "#rrggbb" for label 1, 2, ..."""


def read_labels(path: StrPath, image: Picture | None = None) -> Labels:
    """With the axes in the order of `image`. A file that names none is taken to have its axes."""
    stored, name = pictures.open_stored(path), os.fspath(path)
    if stored.lossy:
        raise InputError(f"{name} has JPEG compression, which alters labels: use PNG or TIFF")
    with pictures.decoding(path):
        stored = replace(stored, cells=np.asarray(stored.cells[...]))
    stored = _as_numbers_or_colours(
        pictures.named(stored, name, _axes_like(stored, image) if image else None)
    )
    if image and image.dimensions == 3 and not {"z", UNNAMED} & set(stored.axes or ""):
        raise InputError(f"{name} is no stack, and its image is a volume of {image}")
    return _labels(pictures.arranged(stored, name, image.dimensions if image else 2), name)


def _axes_like(labels: Stored, image: Picture) -> str | None:
    """The image's axes, if the labels have its shape and do not name all of their own."""
    if labels.axes and UNNAMED not in labels.axes and not labels.samples:
        return None
    axes, shape = image.stored.axes or "", image.stored.cells.shape
    for kept in (axes.replace("c", ""), axes):
        expected = [1 if a == "c" else n for a, n in zip(axes, shape, strict=True) if a in kept]
        if labels.cells.shape == tuple(expected):
            return kept
    return None


def _as_numbers_or_colours(stored: Stored) -> Stored:
    """With a palette or WhiteIsZero resolved so that the unpainted ground is 0 or transparent."""
    cells, palette = stored.cells, stored.palette
    # ImageJ stores the labels' own numbers under an inverting table, where a converter turns them.
    if stored.white is not None and (cells == 0).sum() >= (cells == stored.white).sum():
        return replace(stored, white=None)
    if palette is None:
        return stored
    cells = cells.astype(np.uint8) if cells.dtype == bool else cells
    if _indices_are_labels(cells, palette):
        return replace(stored, cells=cells, palette=None)
    alpha = palette.shape[1] == 4
    return replace(stored, cells=palette[cells], axes=f"{stored.axes}c", alpha=alpha, palette=None)


def _indices_are_labels(indices: NDArray[Any], palette: NDArray[np.uint8]) -> bool:
    """Whether index 0 is the ground. A palette that was fitted to the colours has any order."""
    used, counts = np.unique(indices, return_counts=True)
    colours = palette[used]
    if (colours[:, :3] == colours[:, :1]).all() and colours[0, 0] != 255:
        return False  # Greys are themselves the numbers.
    clear = (colours[:, 3:] == 0).any(axis=1)
    ground = clear if clear.any() else ~colours[:, :3].any(axis=1)
    if used[0] != 0:
        return not ground.any()
    is_commonest = counts.argmax() == 0 and not clear.any()
    return bool(ground[0] or (is_commonest and (not ground.any() or (colours[0] == 255).all())))


def with_one_set_of_colours(read: list[Labels]) -> tuple[list[NDArray[Any]], list[str] | None]:
    """The labels of several images, renumbered so that a colour has one number in all."""
    painted = [colours for labels, colours in read if labels.any()]
    if not any(painted):
        return [labels for labels, _ in read], None
    if not all(painted):
        raise InputError("some files of labels hold colours and others numbers: use one kind")
    names = sorted({name for colours in painted for name in colours or ()})
    tables = (np.array([0, *(1 + names.index(c) for c in colours or ())]) for _, colours in read)
    return [table.astype(np.uint16)[x] for table, (x, _) in zip(tables, read, strict=True)], names


def _labels(picture: Picture, name: str) -> Labels:
    paint = picture.without_alpha[...]
    opaque = picture.pixels[..., -1] != 0 if picture.stored.alpha else np.True_
    # On a transparent ground black is a colour like any other.
    painted = paint.any(axis=-1) if opaque.all() else opaque
    strokes = paint[painted]
    if strokes.dtype.kind == "f" and np.isnan(strokes).any():
        raise InputError(f"{name} holds NaN. Write 0 where a pixel has no label")
    if (strokes == strokes[:, :1]).all() and strokes.all():
        numbers, colours = strokes[:, 0], None
        if numbers.dtype.kind == "f":
            if not ((numbers == np.rint(numbers)) & (abs(numbers) < 2**31)).all():
                raise InputError(f"{name} holds labels that are not whole numbers")
            numbers = numbers.astype(np.int32)
    elif paint.shape[-1] in (1, 3) and paint.dtype.kind == "u":
        rgb = np.broadcast_to(strokes >> (8 * paint.itemsize - 8), (len(strokes), 3))
        used, places = np.unique(rgb @ np.array([1 << 16, 1 << 8, 1]), return_inverse=True)
        if len(used) > MAX_COLOURS:
            raise InputError(
                f"{name} has {len(used):,} colours, and the limit is {MAX_COLOURS}. Paint on a "
                "black or transparent layer, with a hard brush that does not blend colours"
            )
        numbers, colours = (places + 1).astype(np.uint8), [f"#{each:06x}" for each in used]
    else:
        raise InputError(f"{name} must hold one number or one colour a pixel, not {picture}")
    labels = np.zeros(painted.shape, numbers.dtype)
    labels[painted] = numbers
    return labels, colours


def painted_colour(name: object) -> tuple[int, ...] | None:
    """The colour of a class that `read_labels` named."""
    return tuple(bytes.fromhex(str(name)[1:])) if _COLOUR.fullmatch(str(name)) else None
