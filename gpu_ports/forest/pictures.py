"""Image files, read at their full depth. A TIFF is mapped from disk, so it may exceed memory."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import matrixlog as ml
from gpu_ports.common.errors import InputError, require

TIFF, PNG, JPEG = (".tif", ".tiff"), (".png",), (".jpg", ".jpeg")
MAX_COLOURS = 32
_PNG_START, _JPEG_START, _TIFF_STARTS = (
    b"\x89PNG",
    b"\xff\xd8\xff",
    (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
)
_IN_MEMORY = 64 << 20  # A larger TIFF is decoded into a temporary file if it cannot be mapped.
_COLOUR = re.compile(r"#[0-9a-f]{6}")


class Picture(NamedTuple):
    pixels: NDArray[Any]
    """With the axes (..., y, x, channel)."""
    alpha: bool
    """Whether the last channel is opacity."""
    lossy: bool = False

    @property
    def without_alpha(self) -> NDArray[Any]:
        return self.pixels[..., :-1] if self.alpha else self.pixels

    def __str__(self) -> str:
        *grid, channels = self.pixels.shape
        return f"{' x '.join(map(str, grid[::-1]))} pixels, {channels} x {self.pixels.dtype.name}"


@contextmanager
def _decoding(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except (ml.MatrixlogError, MemoryError):
        raise
    # Each decoder has errors of its own for a damaged file, and few derive from a common one.
    except Exception as error:
        reason = getattr(error, "strerror", None) or str(error).partition("\n")[0] or repr(error)
        raise InputError(f"cannot read {os.fspath(path)}: {reason}") from None


def read(path: str | os.PathLike[str], indexed: bool = False) -> Picture:
    """A PNG, JPEG or TIFF, told by its content. A palette gives colours unless `indexed`."""
    with _decoding(path):
        with open(path, "rb") as file:
            start = file.read(26)
        if start.startswith(_TIFF_STARTS):
            return _read_tiff(Path(path), indexed)
        if not start.startswith((_PNG_START, _JPEG_START)):
            raise InputError(f"{os.fspath(path)} is not a PNG, JPEG or TIFF file")
        data, jpeg = Path(path).read_bytes(), start.startswith(_JPEG_START)
        if not jpeg and start[24] == 16:  # Pillow would cut 16-bit colour to 8 bits.
            pixels = require("imagecodecs", "images").png_decode(data)
        else:
            with require("imageio.v3", "images").imopen(data, "r", plugin="pillow") as file:
                about = file.metadata(index=0)
                clear = about.get("transparency")
                # Indices can be labels only if the empty ground is index 0.
                palette = "P" if indexed and not clear else "RGB" if clear is None else "RGBA"
                mode = {"P": palette, "CMYK": "RGB"}.get(about["mode"])
                pixels = file.read(index=0, mode=mode, rotate=True)
        pixels = np.atleast_3d(pixels)
        return Picture(pixels, pixels.shape[-1] in (2, 4), jpeg)


def _read_tiff(path: Path, indexed: bool) -> Picture:
    tifffile = require("tifffile", "images")
    with tifffile.TiffFile(path) as file:
        if not file.series:
            raise InputError(f"{path} holds no image")
        series = file.series[0]
        page, axes = series.keyframe, series.axes
        pixels = series.asarray(out="memmap" if series.nbytes > _IN_MEMORY else None)
        alpha = any(extra in (1, 2) for extra in page.extrasamples[-1:])
        lossy = page.compression in (tifffile.COMPRESSION.JPEG, tifffile.COMPRESSION.OJPEG)
        palette = page.colormap if page.photometric == tifffile.PHOTOMETRIC.PALETTE else None
    channel_axes = [n for n, axis in enumerate(axes) if axis in "CS"]
    if len(channel_axes) > 1 or not {"X", "Y"} <= set(axes):
        raise InputError(f"{path} has the axes {axes}; Y, X and at most one of C and S are needed")
    last = [axes.index("Y"), axes.index("X"), *channel_axes]
    pixels = np.moveaxis(pixels, last, range(-len(last), 0))
    if palette is not None and not indexed and not channel_axes:
        return Picture((palette.T >> 8).astype(np.uint8)[pixels], False)
    return Picture(pixels if channel_axes else pixels[..., None], alpha, lossy)


def read_labels(path: str | os.PathLike[str]) -> tuple[NDArray[Any], list[str] | None]:
    """Integer labels, 0 for none. For painted colours, also "#rrggbb" for label 1, 2, ..."""
    picture, name = read(path, indexed=True), os.fspath(path)
    if picture.lossy:
        raise InputError(f"{name} has JPEG compression, which alters labels: use PNG or TIFF")
    paint = picture.without_alpha
    opaque = picture.pixels[..., -1] != 0 if picture.alpha else np.True_
    # On a transparent ground black is a colour like any other.
    painted = paint.any(axis=-1) if opaque.all() else opaque
    strokes = paint[painted]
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


@contextmanager
def creating(
    path: Path, shape: tuple[int, ...], dtype: np.dtype[Any], kind: str
) -> Iterator[NDArray[Any]]:
    """An array to fill, which is in `path` afterwards. `kind` is "grey", "rgb" or "planes"."""
    if path.suffix.lower() not in TIFF:
        writer = require("imageio.v3", "images")
        pixels = np.empty(shape, dtype)
        yield pixels
        options = {"quality": 92} if path.suffix.lower() in JPEG else {}
        writer.imwrite(path, pixels, plugin="pillow", extension=path.suffix.lower(), **options)
        return
    planes = kind == "planes" and shape[-1] > 1
    mapped = require("tifffile", "images").memmap(
        path,
        shape=shape,
        dtype=dtype,
        photometric="rgb" if kind == "rgb" else "minisblack",
        planarconfig="contig" if planes else None,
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
