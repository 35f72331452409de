"""TIFF, with the axes and sizes of ImageJ and OME. It is mapped, so it may exceed memory."""

import errno
import logging
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_ports.common.errors import InputError, require
from gpu_ports.forest.files.stored import UNNAMED, Spacing, Stored, micrometres

SUFFIXES = (".tif", ".tiff")
STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_IN_MEMORY = 64 << 20  # A larger TIFF is decoded into a temporary file if it cannot be mapped.
_LETTERS = {"T": "t", "Z": "z", "Y": "y", "X": "x", "C": "c", "S": "c"}
_UNITS = {2: "inch", 3: "cm", 4: "mm", 5: "um"}  # By ResolutionUnit.
_EXTRAS = ("Thumbnail", "Label", "Macro")  # What slide scanners store beside the slide.
_IMAGEJ_TYPES = (np.uint8, np.uint16, np.float32)
_IMAGEJ_BYTES = 2**32 - 2**25  # It has no BigTIFF; this leaves room for the pages' tags.
_LOST = re.compile(
    r"page offset|offset to page|corrupted (file|tag list)|circular|failed to read"
    r"|[Mm]issing (data|files)|expected \d+ frames|TiffTag [23]\d\d .*invalid value offset"
)
"""What tifffile logs when it goes on without some pages, or without a standard tag such as the
description, which names the axes. Makers' own tags are often faulty, and do no harm."""
_SMOOTH_STEP = 32
"""Between neighbouring colours of a lookup table. Those of an indexed picture lie further apart."""


@contextmanager
def _refusing_losses(path: Path) -> Iterator[None]:
    """Raises if tifffile finds that a part of the file is lost, which it only logs."""
    losses: list[str] = []

    def is_harmless(record: logging.LogRecord) -> bool:
        if is_lost := bool(_LOST.search(message := record.getMessage())):
            losses.append(re.sub(r"^<.*?> ", "", message))
        return not is_lost

    logger = logging.getLogger("tifffile")
    logger.addFilter(is_harmless)
    try:
        yield
    finally:
        logger.removeFilter(is_harmless)
        if losses:
            raise InputError(f"{path} is truncated, damaged or lacks a companion: {losses[0]}")


def read(path: Path, part: str) -> Stored:
    """`part` is the number of a series, or "" for all, which must then be alike."""
    tifffile = require("tifffile", "images")
    with _refusing_losses(path), tifffile.TiffFile(path) as file:
        chosen = _series(file, path, part)
        series, page = chosen[0], chosen[0].keyframe
        axes = "".join(_LETTERS.get(axis, UNNAMED) for axis in series.axes)
        photometric = tifffile.PHOTOMETRIC
        white = None
        if page.photometric == photometric.MINISWHITE:
            if series.dtype.kind not in "bu":
                raise InputError(f"{path} is WhiteIsZero, which has no meaning for {series.dtype}")
            white = 2**page.bitspersample - 1
        palette = None
        if page.photometric == photometric.PALETTE and page.colormap is not None:
            palette = (page.colormap.T >> 8 * (page.colormap.max() > 255)).astype(np.uint8)
        return Stored(
            _stacked(chosen) if chosen[1:] else _cells(series),
            UNNAMED * bool(chosen[1:]) + axes,
            _spacing(file, page, file.series.index(series)),
            samples="S" in series.axes,
            alpha=any(extra in (1, 2) for extra in page.extrasamples[-1:]),
            lossy=page.compression in (tifffile.COMPRESSION.JPEG, tifffile.COMPRESSION.OJPEG),
            palette=None if "c" in axes else palette,
            is_lookup_table=file.is_imagej and palette is not None and _is_smooth(palette),
            white=white,
        )


def _is_smooth(palette: NDArray[np.uint8]) -> bool:
    """Leaves out the two ends, which some tables mark, as ImageJ's HiLo does."""
    return bool(np.abs(np.diff(palette[1:-1].astype(int), axis=0)).max(initial=0) <= _SMOOTH_STEP)


def _series(file: Any, path: Path, part: str) -> list[Any]:
    if not file.series:
        raise InputError(f"{path} holds no image")
    listed = "; ".join(f"{n}: {s.dtype} {s.shape}" for n, s in enumerate(file.series[:8]))
    if part:
        if not part.isdecimal() or int(part) >= len(file.series):
            raise InputError(f"{path} has no series {part}. It has {listed}")
        return [file.series[int(part)]]
    first, *rest = file.series
    chosen = [first, *(s for s in rest if s.name not in _EXTRAS and not s.keyframe.is_reduced)]
    if len({(s.shape, s.dtype, s.axes, s.keyframe.photometric) for s in chosen}) > 1:
        raise InputError(
            f"{path} holds {len(file.series)} images of different kinds ({listed}). Name one, as "
            f"in {path}/0"
        )
    return chosen


def _cells(series: Any) -> Any:
    return series.asarray(out="memmap" if series.nbytes > _IN_MEMORY else None)


def _stacked(chosen: list[Any]) -> NDArray[Any]:
    """Pages that were appended one by one, or the positions of one experiment, as a stack."""
    shape, dtype = (len(chosen), *chosen[0].shape), chosen[0].dtype
    stack: NDArray[Any]
    if len(chosen) * chosen[0].nbytes > _IN_MEMORY:
        with tempfile.TemporaryFile() as backing:
            stack = np.memmap(backing, dtype, "w+", shape=shape)
    else:
        stack = np.empty(shape, dtype)
    for number, series in enumerate(chosen):
        stack[number] = _cells(series)
    return stack


def _spacing(file: Any, page: Any, series: int) -> Spacing:
    if file.is_ome:
        images = require("tifffile", "images").xml2dict(file.ome_metadata)["OME"]["Image"]
        pixels = (images[series] if isinstance(images, list) else images)["Pixels"]
        keys = {axis: f"PhysicalSize{axis.upper()}" for axis in "zyx"}
        sizes = {a: (pixels.get(k), pixels.get(f"{k}Unit", "µm")) for a, k in keys.items()}
        if (spacing := Spacing.of(sizes)).sizes:
            return spacing
    imagej = file.imagej_metadata or {}
    unit = str(imagej.get("unit") or _UNITS.get(int(page.resolutionunit), ""))
    sizes = {"z": (imagej.get("spacing"), str(imagej.get("zunit", unit)))}
    for axis in "yx":
        dots, length = page.tags.valueof(f"{axis.upper()}Resolution", (0, 0))
        # Many writers put 1 dot to no unit where they know nothing.
        if dots and (unit or dots != length or "spacing" in imagej):
            sizes[axis] = length / dots, str(imagej.get(f"{axis}unit", unit))
    return Spacing.of(sizes)


@contextmanager
def creating(
    path: Path, shape: tuple[int, ...], dtype: np.dtype[Any], axes: str, rgb: bool, spacing: Spacing
) -> Iterator[NDArray[Any]]:
    """A new file, mapped. A last axis c is stored as the samples of each pixel.

    Sizes that plain TIFF cannot state go into ImageJ's metadata, or else into OME's.
    """
    metadata: dict[str, Any] = {"axes": axes.upper().replace("C", "S")}
    options: dict[str, Any] = {}
    unit, sizes = micrometres(spacing.unit), spacing.along("xy")
    if sizes and unit and spacing.unit != "inch":
        options = {
            "resolution": [1e4 / (size * unit) for size in sizes],
            "resolutionunit": "CENTIMETER",
        }
    elif sizes:
        options = {"resolution": [1 / size for size in sizes], "resolutionunit": 2 if unit else 1}
    needs_more = "z" in spacing.sizes or spacing.unit not in ("", "inch", "cm")
    fits_imagej = dtype in _IMAGEJ_TYPES and np.prod(shape) * dtype.itemsize < _IMAGEJ_BYTES
    if needs_more and fits_imagej and axes.removesuffix("c" * rgb) in ("yx", "zyx", "tyx", "tzyx"):
        options = {"imagej": True, "resolution": sizes and [1 / size for size in sizes]}
        if spacing.unit:
            metadata["unit"] = "um" if unit == 1 else spacing.unit
        if "z" in spacing.sizes:
            metadata["spacing"] = spacing.sizes["z"]
    elif "z" in spacing.sizes and UNNAMED not in axes:
        options["ome"] = True
        for axis, size in spacing.sizes.items():
            metadata[f"PhysicalSize{axis.upper()}"] = size * (unit or 1)
            metadata[f"PhysicalSize{axis.upper()}Unit"] = "µm" if unit else "pixel"
    mapped = require("tifffile", "images").memmap(
        path,
        shape=shape,
        dtype=dtype,
        photometric="rgb" if rgb else "minisblack",
        planarconfig="contig" if axes.endswith("c") else None,
        metadata=metadata,
        **options,
    )
    # Writing to a mapped file on a full disk kills the process, so claim the space now.
    if hasattr(os, "posix_fallocate"):
        with path.open("r+b") as file:
            try:
                os.posix_fallocate(file.fileno(), 0, path.stat().st_size)
            except OSError as error:
                if error.errno not in (errno.EOPNOTSUPP, errno.EINVAL):
                    raise
    yield mapped
    mapped.flush()
