"""Opens an image file of any kind, at its full depth, with its axes in the forest's order."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import matrixlog as ml
from gpu_ports.common.errors import InputError
from gpu_ports.forest.files import chunked, flat, tiff
from gpu_ports.forest.files.stored import UNNAMED, Arranged, Stored

StrPath = str | os.PathLike[str]
_SPATIAL = ("yx", "zyx")


@dataclass(frozen=True)
class Picture:
    pixels: Arranged
    """With the axes (..., y, x, channel), and z just before y if it is taken as a volume."""
    axes: str
    """Those of `pixels`, without the channel's."""
    dimensions: int
    """3 if it is taken as a volume, and else 2."""
    stored: Stored
    """With a letter for every axis."""

    @property
    def without_alpha(self) -> Arranged:
        return self.pixels.first_channels(self.pixels.shape[-1] - self.stored.alpha)

    def __str__(self) -> str:
        *grid, channels = self.pixels.shape
        return f"{' x '.join(map(str, grid[::-1]))} pixels, {channels} x {self.pixels.dtype.name}"


@contextmanager
def decoding(path: StrPath) -> Iterator[None]:
    """Turns whatever a decoder raises into an InputError that names the file."""
    try:
        yield
    except (ml.MatrixlogError, MemoryError):
        raise
    # Each decoder has errors of its own for a damaged file, and few derive from a common one.
    except Exception as error:
        reason = getattr(error, "strerror", None) or str(error).partition("\n")[0] or repr(error)
        raise InputError(f"cannot read {os.fspath(path)}: {reason}") from None


def split_path(path: StrPath) -> tuple[Path, str]:
    """The file that `path` leads through and the rest, as in cells.h5/raw; or else all of it."""
    whole = Path(path)
    file = next((each for each in whole.parents if each.is_file()), whole)
    return file, "" if file == whole else whole.relative_to(file).as_posix()


class _OnDisk:
    """Cells that are decoded only as they are read, when a damaged chunk shows."""

    def __init__(self, cells: Any, path: StrPath) -> None:
        self.shape, self.dtype, self._cells, self._path = cells.shape, cells.dtype, cells, path

    def __getitem__(self, index: Any) -> Any:
        with decoding(self._path):
            return self._cells[index]


def open_stored(path: StrPath) -> Stored:
    """The image in a file, whose kind is told by its content."""
    file, part = split_path(path)
    with decoding(path):
        if chunked.is_zarr(file):
            stored = chunked.read_zarr(file, part)
        else:
            with file.open("rb") as opened:
                start = opened.read(max(map(len, tiff.STARTS + flat.STARTS)))
            if start.startswith(tiff.STARTS):
                return tiff.read(file, part)
            if start.startswith(flat.STARTS) and not part:
                return flat.read(file)
            if not chunked.is_hdf5(file):
                raise InputError(f"{os.fspath(path)} is not a PNG, JPEG, TIFF, HDF5 or Zarr file")
            stored = chunked.read_hdf5(file, part)
    return replace(stored, cells=_OnDisk(stored.cells, path))


def read(
    path: StrPath, axes: str | None = None, dimensions: int | None = None, *, tinted: bool = False
) -> Picture:
    """The image as it looks: a palette gives colours, and black is 0. See `arranged`.

    ImageJ's lookup tables are left aside, unless `tinted`.
    """
    stored = named(open_stored(path), os.fspath(path), axes)
    if (palette := stored.palette) is not None and (tinted or not stored.is_lookup_table):
        colours = palette[np.asarray(stored.cells, np.intp if stored.cells.dtype == bool else None)]
        stored = replace(
            stored,
            cells=colours,
            axes=f"{stored.axes}c",
            samples=True,
            alpha=palette.shape[1] == 4,
            palette=None,
        )
    return arranged(stored, os.fspath(path), dimensions or (2 if axes == "yx" else None))


def named(stored: Stored, name: str, given: str | None) -> Stored:
    """With a letter for each axis: those `given`, or else the file's.

    "yx" and "zyx" also serve for a file with more axes, if it names its channels, y and x.
    """
    shape, axes = (
        stored.cells.shape,
        stored.axes or ("yx" if len(stored.cells.shape) == 2 else None),
    )
    is_colour = stored.samples and axes == "yxc"
    if given and len(given) == len(shape) and not (is_colour and given == "zyx"):
        if given != axes:
            stored = replace(stored, alpha=stored.alpha and given.find("c") == str(axes).find("c"))
        axes = given
    elif axes is None:
        raise InputError(
            f"{name} has the shape {shape}, and does not say which axis is which. Name all "
            f"{len(shape)} with --axes, from the letters t, z, y, x and c"
        )
    elif given == "zyx":
        axes = _with_z(axes, name)
    elif given and given != "yx":
        raise InputError(f"--axes {given} does not fit {name}, whose shape is {shape}")
    counts = [axes.count(letter) for letter in "yxczt"]
    if len(axes) != len(shape) or counts[:2] != [1, 1] or max(counts) > 1:
        raise InputError(
            f"{name} has the axes {axes.upper()} and the shape {shape}; Y, X and at most one "
            "axis of channels are needed"
        )
    return replace(stored, axes=axes)


def _with_z(axes: str, name: str) -> str:
    """`axes` with a z: a stack's one unnamed axis is taken for it, but time never is."""
    if "z" not in axes and axes.count(UNNAMED) != 1:
        raise InputError(
            f"3D features need a z axis, and {name} has the axes {axes.upper()}. If one of them "
            "is z, name them all with --axes"
        )
    return axes if "z" in axes else axes.replace(UNNAMED, "z")


def arranged(stored: Stored, name: str, dimensions: int | None) -> Picture:
    """`stored`, from `named`, as a picture. By default it is a volume if it has several z."""
    axes = stored.axes or ""
    if dimensions is None:
        dimensions = 3 if "z" in axes and stored.cells.shape[axes.index("z")] > 1 else 2
    axes = _with_z(axes, name) if dimensions == 3 else axes
    spatial = _SPATIAL[dimensions - 2]
    grid = [at for at, axis in enumerate(axes) if axis not in f"{spatial}c"]
    grid += map(axes.index, spatial)

    def shown(cells: NDArray[Any]) -> NDArray[Any]:
        if stored.white is None:
            return np.asarray(cells)
        return np.asarray(cells ^ np.array(stored.white).astype(cells.dtype))

    pixels = Arranged(stored.cells, [*grid, axes.index("c") if "c" in axes else None], shown)
    return Picture(pixels, "".join(axes[at] for at in grid), dimensions, replace(stored, axes=axes))
