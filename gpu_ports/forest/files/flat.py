"""PNG and JPEG, which hold one picture and are read and written in memory."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_ports.common.errors import InputError, require
from gpu_ports.forest.files.stored import Spacing, Stored, micrometres

PNG, JPEG = (".png",), (".jpg", ".jpeg")
_JPEG_START = b"\xff\xd8\xff"
STARTS = (b"\x89PNG", _JPEG_START)
_PNG_DEPTH = 24  # Where the header has the bits of a sample.
_INCH = 25400.0  # In micrometres.


def read(path: Path) -> Stored:
    data = path.read_bytes()
    jpeg, palette = data.startswith(_JPEG_START), None
    with require("PIL.Image", "images").open(io.BytesIO(data)) as opened:
        # A camera's JPEG may hold previews beside the picture, which Pillow counts as frames.
        if not jpeg and (frames := opened.n_frames) > 1:
            raise InputError(f"{path} is an animation of {frames} frames: save them as a TIFF")
        dpi = opened.info.get("dpi", (0, 0))
        if not jpeg and data[_PNG_DEPTH] == 16:  # Pillow would cut 16-bit colour to 8 bits.
            pixels = require("imagecodecs", "images").png_decode(data)
        else:
            image = require("PIL.ImageOps", "images").exif_transpose(opened)
            pixels = np.asarray(image.convert("RGB") if image.mode == "CMYK" else image)
            if image.mode == "P":
                every = image.crop((0, 0, 256, 1))
                every.putdata(range(256))
                mode = "RGBA" if "transparency" in image.info else "RGB"
                palette = np.asarray(every.convert(mode))[0]
    inches = {axis: (dots and 1 / dots, "inch") for axis, dots in zip("xy", dpi, strict=True)}
    return Stored(
        pixels,
        "yxc"[: pixels.ndim],
        Spacing.of(inches),
        samples=pixels.ndim == 3,
        alpha=pixels.ndim == 3 and pixels.shape[-1] in (2, 4),
        lossy=jpeg,
        palette=palette,
    )


@contextmanager
def creating(
    path: Path, shape: tuple[int, ...], dtype: np.dtype[Any], spacing: Spacing
) -> Iterator[NDArray[Any]]:
    """An array to fill, which is in `path` afterwards."""
    pillow, pixels = require("PIL.Image", "images"), np.empty(shape, dtype)
    yield pixels
    is_jpeg = path.suffix.lower() in JPEG
    options: dict[str, Any] = {"quality": 92} if is_jpeg else {}
    if (sizes := spacing.along("xy")) and (unit := micrometres(spacing.unit)):
        dpi = tuple(_INCH / (size * unit) for size in sizes)
        # JPEG has 16 bits for dots an inch, and PNG 31 for dots a metre.
        if max(dpi) < (2**16 - 1 if is_jpeg else 2**31 * _INCH / 1e6):
            options["dpi"] = dpi
    pillow.fromarray(pixels).save(path, **options)
