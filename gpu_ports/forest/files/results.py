"""Creates the file for a classified picture, with the picture's axes and pixel size."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from gpu_ports.common.errors import InputError
from gpu_ports.common.files import whole_file
from gpu_ports.forest.files import chunked, flat, tiff
from gpu_ports.forest.files.pictures import Picture
from gpu_ports.forest.files.stored import Arranged


@contextmanager
def whole_result(path: Path) -> Iterator[Path]:
    """As `whole_file`, also for a Zarr array, which is a folder.

    A result never replaces an HDF5 file or a Zarr group that holds other arrays too.
    """
    if path.suffix.lower() in chunked.HDF5 and chunked.has_several_parts(path):
        raise InputError(f"cannot write {path}: it is there already, with several datasets")
    if path.suffix.lower() not in chunked.ZARR:
        with whole_file(path) as partial:
            yield partial
        return
    if path.exists() and not chunked.is_zarr_array(path):
        raise InputError(f"cannot write {path}: it is there already, and is not one Zarr array")
    target = path.resolve()
    try:
        folder = tempfile.TemporaryDirectory(prefix=".partial-", dir=target.parent)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    with folder:
        partial, earlier = Path(folder.name, path.name), Path(folder.name, "earlier")
        yield partial
        try:
            if target.exists():
                target.rename(earlier)
            partial.rename(target)
        finally:
            if earlier.exists() and not target.exists():
                shutil.move(earlier, target)


@contextmanager
def creating(
    path: Path, name: str, picture: Picture, cell: tuple[int, ...], dtype: np.dtype[Any], rgb: bool
) -> Iterator[Arranged]:
    """A grid like the picture's to fill, which is in `path` afterwards, and then closed.

    Each pixel has the shape `cell`, and `rgb` says that it is a colour. `name` is for HDF5.
    """
    suffix, spacing = path.suffix.lower(), picture.stored.spacing
    axes, shape = picture.axes + "c" * len(cell), (*picture.pixels.shape[:-1], *cell)
    order = list(range(len(axes)))
    with ExitStack() as stack:
        if suffix in (*chunked.HDF5, *chunked.ZARR):
            order = _as_in(picture.stored.axes or "", axes)
            own_shape, own_axes = tuple(shape[n] for n in order), "".join(axes[n] for n in order)
            made = chunked.creating(path, name, own_shape, dtype, own_axes, spacing)
        else:
            # A PNG has no room for a stack's axes of length 1, nor a TIFF for a single sample.
            kept = "yxc" if suffix not in tiff.SUFFIXES else axes
            order = [n for n in order if axes[n] in kept and (axes[n], shape[n]) != ("c", 1)]
            own_shape, own_axes = tuple(shape[n] for n in order), "".join(axes[n] for n in order)
            if suffix in tiff.SUFFIXES:
                made = tiff.creating(path, own_shape, dtype, own_axes, rgb, spacing)
            else:
                made = flat.creating(path, own_shape, dtype, spacing)
        places = [order.index(n) if n in order else None for n in range(len(axes))]
        view = Arranged(stack.enter_context(made), places)
        stack.callback(view.close)  # Windows cannot rename a file that is still mapped.
        yield view


def _as_in(model: str, axes: str) -> list[int]:
    """The positions in `axes`, in the order in which `model` has their letters. Others go last."""
    left = list(range(len(axes)))
    order = []
    for letter in model:
        if found := [at for at in left if axes[at] == letter]:
            order.append(found[0])
            left.remove(found[0])
    return order + left
