"""HDF5 and Zarr, which are read and written a chunk at a time.

Axes and sizes come from the attributes that ilastik, Fiji, xarray and OME-Zarr write.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from gpu_ports.common.errors import InputError, require
from gpu_ports.forest.files.stored import UNNAMED, Spacing, Stored, micrometres

HDF5, ZARR = (".h5", ".hdf5", ".hdf"), (".zarr",)
_HDF5_START = b"\x89HDF\r\n\x1a\n"
_ZARR_FILES = ("zarr.json", ".zarray", ".zgroup")
_LETTERS = {**{each: each for each in "tzyxc"}, "time": "t", "channel": "c", "channels": "c"}
_CHUNK_SIDES = {2: 512, 3: 64}  # By spatial axes: a quarter of a million cells.
_AXIS_TYPES = {"c": 1, "t": 8}  # VIGRA's flags, in which 2 is space.


def is_hdf5(path: Path) -> bool:
    """It needs no h5py. A header of the writer's own, as MATLAB adds, has 512 * 2^k bytes."""
    with path.open("rb") as file:
        for place in (0, *(1 << bits for bits in range(9, path.stat().st_size.bit_length()))):
            file.seek(place)
            if file.read(len(_HDF5_START)) == _HDF5_START:
                return True
    return False


def is_zarr(path: Path) -> bool:
    return any((path / name).is_file() for name in _ZARR_FILES)


def is_zarr_array(path: Path) -> bool:
    """Whether `path` is one array, and not a group that may hold many."""
    zarr = require("zarr", "volumes")
    return is_zarr(path) and isinstance(zarr.open(path, mode="r"), zarr.Array)


def has_several_parts(path: Path) -> bool:
    """Whether `path` is an HDF5 file with more in it than one dataset."""
    h5py = require("h5py", "volumes")
    if not (path.is_file() and is_hdf5(path)):
        return False
    with h5py.File(path, "r") as file:
        return len(file) > 1 or any(isinstance(each, h5py.Group) for each in file.values())


def read_hdf5(path: Path, part: str) -> Stored:
    h5py = require("h5py", "volumes")
    node = h5py.File(path, "r").get(part or "/")
    if isinstance(node, h5py.Group):
        names: list[str] = []
        node.visit(names.append)
        arrays = {name: each for name in names if isinstance(each := node[name], h5py.Dataset)}
        node = _only(arrays, path / part)
    if not isinstance(node, h5py.Dataset):
        raise InputError(f"{path} has no dataset {part}")
    return _described(node, dict(node.attrs), [each.label for each in node.dims])


def read_zarr(path: Path, part: str) -> Stored:
    zarr = require("zarr", "volumes")
    node = zarr.open(path / part, mode="r")
    if isinstance(node, zarr.Group):
        if pyramid := _pyramid(node.attrs):
            return read_zarr(path / part, pyramid["datasets"][0]["path"])
        members = node.members(max_depth=None)
        only = _only({name: name for name, x in members if isinstance(x, zarr.Array)}, path / part)
        return read_zarr(path / part, only)
    # One level of an OME-Zarr image is described by the group around it.
    around, name = (path / part).parent, (path / part).name
    pyramid = _pyramid(zarr.open(around, mode="r").attrs) if is_zarr(around) else {}
    for level in pyramid.get("datasets", ()):
        if level["path"] == name:
            return _ome_level(node, pyramid, level)
    return _described(node, dict(node.attrs), getattr(node.metadata, "dimension_names", None))


def _only(arrays: Mapping[str, Any], where: Path) -> Any:
    """The one image among a group's arrays."""
    images = [name for name, each in arrays.items() if getattr(each, "ndim", 2) >= 2]
    if len(images) != 1:
        listed = f": {', '.join(images[:8])}. Name one, as in {where / images[0]}" if images else ""
        raise InputError(f"{where} holds {len(images)} images{listed}")
    return arrays[images[0]]


def _pyramid(attributes: Mapping[str, Any]) -> Any:
    return next(iter(attributes.get("ome", attributes).get("multiscales", ())), {})


def _ome_level(cells: Any, pyramid: Any, level: Any) -> Stored:
    # Early versions give bare names, or none and then always have all five axes.
    listed = [x if isinstance(x, dict) else {"name": x} for x in pyramid.get("axes", "tczyx")]
    axes = _letters([each["name"] for each in listed])
    steps = [
        *level.get("coordinateTransformations", ()),
        *pyramid.get("coordinateTransformations", ()),
    ]
    scales = [step["scale"] for step in steps if step["type"] == "scale"]
    if not scales or axes is None:
        return Stored(cells, axes)
    sizes = zip(axes, np.prod(scales, axis=0), listed, strict=True)
    return Stored(cells, axes, Spacing.of({a: (n, each.get("unit", "")) for a, n, each in sizes}))


def _letters(names: Any) -> str | None:
    """The letters of named axes, or None unless both y and x are among them."""
    texts = (each.decode() if isinstance(each, bytes) else str(each) for each in names)
    letters = "".join(_LETTERS.get(each.lower(), UNNAMED) for each in texts)
    return letters if {"y", "x"} <= set(letters) else None


def _described(cells: Any, attributes: Mapping[str, Any], dimension_names: Any) -> Stored:
    tags = json.loads(attributes["axistags"])["axes"] if "axistags" in attributes else []
    named = [[tag["key"] for tag in tags], dimension_names or ()]
    for key in ("_ARRAY_DIMENSIONS", "axes"):
        names = attributes.get(key, ())
        named.append(names.decode() if isinstance(names, bytes) else names)
    axes = next(filter(None, map(_letters, named)), None)
    unit = str(attributes.get("unit", ""))
    sizes = {tag["key"]: (tag.get("resolution"), unit) for tag in tags}
    if "element_size_um" in attributes:
        pairs = zip("xyz", attributes["element_size_um"][::-1], strict=False)
        sizes = {axis: (size, "um") for axis, size in pairs}
    return Stored(cells, axes, Spacing.of(sizes))


@contextmanager
def creating(
    path: Path, name: str, shape: tuple[int, ...], dtype: np.dtype[Any], axes: str, spacing: Spacing
) -> Iterator[Any]:
    """A Zarr array at `path`, or the dataset `name` of a new HDF5 file, by the suffix."""
    side = _CHUNK_SIDES[2 + ("z" in axes)]
    most = {"c": max(shape), "z": side, "y": side, "x": side}
    chunks = tuple(max(1, min(n, most.get(a, 1))) for a, n in zip(axes, shape, strict=True))
    tags = [
        {
            "key": axis,
            "typeFlags": _AXIS_TYPES.get(axis, 2),
            "resolution": spacing.sizes.get(axis, 0),
            "description": "",
        }
        for axis in axes
    ]
    attributes: dict[str, Any] = {"axistags": json.dumps({"axes": tags}), "unit": spacing.unit}
    if (sizes := spacing.along("zyx")) and (unit := micrometres(spacing.unit)):
        attributes["element_size_um"] = [size * unit for size in sizes]
    if path.suffix.lower() in ZARR:
        yield require("zarr", "volumes").create_array(
            path,
            shape=shape,
            dtype=dtype,
            chunks=chunks,
            dimension_names=[*axes],
            attributes=attributes,
        )
        return
    with require("h5py", "volumes").File(path, "w") as file:
        dataset = file.create_dataset(name, shape, dtype, chunks=chunks)
        dataset.attrs.update(attributes)
        for dimension, axis in zip(dataset.dims, axes, strict=True):
            dimension.label = axis
        yield dataset
