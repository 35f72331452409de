"""The model file: a zip archive of `model.json` and raw little-endian columns. No pickle.

Every release reads every earlier version. To change the layout, raise VERSION and keep the old
reader. Version 2 adds feature settings, and a forest without them is written as version 1.
"""

import json
import os
import re
import zipfile
import zlib
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpu_ports.common.errors import InputError
from gpu_ports.common.files import whole_file
from gpu_ports.forest.features import Features, further_settings
from gpu_ports.forest.trees import LEAF, MAX_CLASSES, MAX_TREES, Ensemble, Tree

FORMAT = "gpu-ports forest"
VERSION = 2
MAX_BYTES = 2 << 30
_HEADER, _MAX_HEADER_BYTES = "model.json", 16 << 20
# All trees follow one another. Children count from the root of their own tree.
_NODE_COLUMNS = {
    "left": "<i4",
    "right": "<i4",
    "feature": "<i4",
    "threshold": "<f4",
    "missing_left": "u1",
}
_CLASS_TYPE = re.compile(r"\|b1|\|[iu]1|<[iu][248]|<f[248]|<U\d{1,4}|\|S\d{1,4}|\|O")
_DAMAGED = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OverflowError)


class Model(NamedTuple):
    ensemble: Ensemble
    features: Features | None
    pixel_type: str | None
    """The dtype of the image that it was trained on, where known."""


def save(model: Model, path: str | os.PathLike[str]) -> None:
    ensemble, features, pixel_type = model
    classes, trees = ensemble.classes, ensemble.trees
    class_type = classes.dtype.newbyteorder("<").str
    if not _CLASS_TYPE.fullmatch(class_type):
        raise InputError(f"classes of type {classes.dtype} cannot be saved")
    further = further_settings(features) if features else {}
    header = {
        "format": FORMAT,
        "version": VERSION if further else 1,
        "classes": (np.char.decode(classes, "latin-1") if "S" in class_type else classes).tolist(),
        "class_type": class_type,
        "n_features": ensemble.columns,
        "feature_names": ensemble.names,
        "nodes": [len(tree.left) for tree in trees],
        "features": features
        and {"kinds": features.kinds, "two_step": features.two_step, "window": features.window}
        | further,
        "pixel_type": pixel_type,
    }
    members = {_HEADER: json.dumps(header, indent=1).encode()}
    for name, dtype in {**_NODE_COLUMNS, "weights": "<f8"}.items():
        members[name] = np.concatenate([getattr(t, name) for t in trees]).astype(dtype).tobytes()
    _check_size(sum(map(len, members.values())))
    with whole_file(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        for name, data in members.items():
            # A ZipInfo has a fixed date, so equal models are equal files.
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)


def load(path: str | os.PathLike[str]) -> Model:
    name = os.fspath(path)
    try:
        with zipfile.ZipFile(path) as archive:
            return _model(archive)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror or error}") from None
    except _DAMAGED as error:
        raise InputError(f"{name} is not a saved forest, or is damaged: {error}") from None


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"the model has {size:,} bytes unpacked; the limit is {MAX_BYTES:,}")


def _member(archive: zipfile.ZipFile, name: str, most: int) -> bytes:
    if name not in archive.namelist():
        raise ValueError(f"it has no `{name}`")
    if archive.getinfo(name).compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"`{name}` has an unknown compression")
    with archive.open(name) as file:
        data = file.read(most + 1)
    if len(data) > most:
        raise ValueError(f"`{name}` is too long")
    return data


def _column(archive: zipfile.ZipFile, name: str, dtype: str, count: int) -> NDArray[Any]:
    size = count * np.dtype(dtype).itemsize
    _check_size(size)
    if len(data := _member(archive, name, size)) < size:
        raise ValueError(f"`{name}` is too short")
    return np.frombuffer(data, dtype)


def _field(record: dict[str, Any], key: str, *types: type, of: type | None = None) -> Any:
    """`record[key]`, which has one of `types`. A list holds only the type `of`, if one is given."""
    value = record.get(key)
    if type(value) not in types or (of and any(type(each) is not of for each in value or ())):
        raise ValueError(f"`{key}` is {'of the wrong type' if key in record else 'missing'}")
    return value


def _classes(header: dict[str, Any]) -> NDArray[Any]:
    class_type = _field(header, "class_type", str)
    if not _CLASS_TYPE.fullmatch(class_type):
        raise ValueError("`class_type` is unknown")
    kind = class_type[1]
    values = _field(
        header, "classes", list, of={"b": bool, "i": int, "u": int, "f": float}.get(kind, str)
    )
    if not 1 <= len(values) <= MAX_CLASSES:
        raise ValueError(f"it has {len(values):,} classes")
    values = [each.encode("latin-1") for each in values] if kind == "S" else values
    with np.errstate(over="ignore"):
        classes = np.array(values, class_type)
    if classes.tolist() != values:
        raise ValueError("`classes` do not fit `class_type`")
    return classes


def _model(archive: zipfile.ZipFile) -> Model:
    _check_size(sum(member.file_size for member in archive.infolist()))
    header = json.loads(_member(archive, _HEADER, _MAX_HEADER_BYTES))
    if not isinstance(header, dict) or header.get("format") != FORMAT:
        raise ValueError(f"its format is not {FORMAT!r}")
    if not 1 <= (version := _field(header, "version", int)) <= VERSION:
        raise InputError(
            f"the file has format version {version}, and this release reads 1 to {VERSION}. "
            "Upgrade matrixlog to open a newer one"
        )
    classes, sizes = _classes(header), _field(header, "nodes", list, of=int)
    if not 1 <= len(sizes) <= MAX_TREES or min(sizes) < 1:
        raise ValueError(f"`nodes` must count the nodes of 1 to {MAX_TREES:,} trees")
    nodes = {name: _column(archive, name, kind, sum(sizes)) for name, kind in _NODE_COLUMNS.items()}
    leaves = np.count_nonzero(nodes["left"] == LEAF)
    weights = _column(archive, "weights", "<f8", int(leaves) * len(classes))
    weights = weights.reshape(leaves, len(classes))
    trees = []
    for number, size in enumerate(sizes):
        own = {name: column[:size] for name, column in nodes.items()}
        leaves = np.count_nonzero(own["left"] == LEAF)
        trees.append(Tree(f"tree {number}", weights=weights[:leaves], numbers=None, **own))
        nodes, weights = {name: column[size:] for name, column in nodes.items()}, weights[leaves:]

    nothing = type(None)
    names = _field(header, "feature_names", list, nothing, of=str)
    columns = _field(header, "n_features", int, nothing)
    settings = _field(header, "features", dict, nothing)
    features = None
    if settings is not None:
        features = Features(
            _field(settings, "kinds", dict),
            two_step=_field(settings, "two_step", bool),
            window=_field(settings, "window", float),
            axes=_field(settings, "axes", str, nothing) or "yx",
            voxel_size=_field(settings, "voxel_size", list, nothing),
            in_2d=_field(settings, "in_2d", list, nothing) or (),
            swap_tensor_scales=bool(_field(settings, "swap_tensor_scales", bool, nothing)),
        )
    ensemble = Ensemble(trees, classes, columns, None if names is None else tuple(names))
    if features:
        features.channels(ensemble.least_columns)
    return Model(ensemble, features, _field(header, "pixel_type", str, nothing))
