"""The saved format: a ZIP of one JSON document and the NumPy arrays that it refers to.

The document follows the dataclasses of `recording` field by field, so their annotations are the
schema. A new field with a default keeps older files readable; any other change needs a new
`VERSION`. Nothing is pickled, and reading a file runs none of it.
"""

import dataclasses
import functools
import json
import zipfile
from typing import Any, BinaryIO, Literal, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import NDArray

from matrixlog.model.consistency import check_consistency
from matrixlog.model.errors import MatrixlogError
from matrixlog.model.recording import Recording
from matrixlog.model.results import decode_result, encode_result
from matrixlog.support.files import StrPath, replacing, unreadable

VERSION = 1
_DOCUMENT = "matrixlog-trace.json"


class FormatError(MatrixlogError, ValueError):
    """A file is not a trace that this release can read."""


def save(path: StrPath, recording: Recording, result: object, proofs: object = None) -> None:
    """Writes a recording, its function's result and the JSON of its proofs, all or nothing."""
    arrays: list[NDArray[Any]] = []

    def keep(array: NDArray[Any]) -> int:
        arrays.append(array)
        return len(arrays) - 1

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return keep(value)
        if isinstance(value, np.generic):
            return value.item()
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}

    content = {"version": VERSION, "recording": recording, "result": encode_result(result, keep)}
    document = json.dumps(content | {"proofs": proofs}, default=plain)
    with (
        replacing(path) as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        with archive.open(_DOCUMENT, "w") as entry:
            entry.write(document.encode())
        for number, array in enumerate(arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as entry:
                np.save(entry, array, allow_pickle=False)


def load(path: StrPath) -> tuple[Recording, Any, Any]:
    """Reads what `save` wrote. Raises `FormatError` for any other file."""
    try:
        with open(path, "rb") as file:
            return _read(file, str(path))
    except OSError as error:
        raise unreadable(path, error) from error


def _read(file: BinaryIO, name: str) -> tuple[Recording, Any, Any]:
    # The first entry's name stands at a fixed place, and survives when the ZIP's index is cut off.
    head = file.read(30 + len(_DOCUMENT))
    try:
        archive = zipfile.ZipFile(file)
        ours = _DOCUMENT in archive.namelist()
    except Exception:
        if head.endswith(_DOCUMENT.encode()):
            raise FormatError(f"{name} is cut short or damaged: save the trace again") from None
        ours = False
    if not ours:
        what = "is not a saved trace" if head else "is empty"
        raise FormatError(f"{name} {what}. `matrixlog trace FILE.py:FUNC -o OUT.mlog` writes one")

    try:
        content = json.loads(archive.read(_DOCUMENT))
        version = content["version"]
        if type(version) is not int or version < 1:
            raise ValueError(f"its format version is {version!r}")
        if version <= VERSION:
            reader = _Reader(archive)
            recording = reader.decode(content["recording"], Recording, "recording")
            check_consistency(recording)
            return recording, decode_result(content["result"], reader.array), content.get("proofs")
    except Exception as error:  # zipfile, zlib, json and NumPy each fail in their own ways.
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise FormatError(f"{name} is damaged: {reason}") from None
    raise FormatError(
        f"{name} has format version {version}, and this matrixlog reads up to {VERSION}: upgrade it"
    )


_fields_of = functools.cache(get_type_hints)


class _Reader:
    """Rebuilds values from the document, holding each to its annotation."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.archive = archive

    def array(self, number: int) -> NDArray[Any]:
        name = f"{number}.npy"
        if name not in self.archive.namelist():
            raise KeyError(name)
        with self.archive.open(name) as entry:
            return np.lib.format.read_array(entry, allow_pickle=False)

    def decode(self, value: Any, annotation: Any, where: str) -> Any:
        origin, parameters = get_origin(annotation), get_args(annotation)
        if isinstance(value, dict) and hasattr(annotation, "__dataclass_fields__"):
            fields = _fields_of(annotation)
            return annotation(
                **{key: self.decode(value[key], fields[key], key) for key in fields if key in value}
            )
        if isinstance(value, dict) and origin is dict:
            return {key: self.decode(item, parameters[1], where) for key, item in value.items()}
        if isinstance(value, list) and origin is tuple:
            return tuple(self.decode(item, parameters[0], where) for item in value)
        if type(value) is int and getattr(origin, "__name__", "") in ("ndarray", "NDArray"):
            element = (get_args(parameters[-1]) or parameters)[0]
            return self.array(value).astype(element, order="C", casting="equiv", copy=False)
        if value in parameters if origin is Literal else type(value) is annotation:
            return value
        raise ValueError(f"{where} cannot be {str(value)[:40]!r}")
