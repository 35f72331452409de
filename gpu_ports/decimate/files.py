"""Opens a file of splats in any format, and checks the name of one that is to be written."""

import gzip
import io
import os
import zipfile
import zlib
from pathlib import Path, PurePosixPath
from typing import BinaryIO, cast

from gpu_ports.common.errors import InputError
from gpu_ports.decimate.formats import sog, spz
from gpu_ports.decimate.formats.decoded import Decoded
from gpu_ports.decimate.formats.splat import decode_splat
from gpu_ports.decimate.ply import PlyFile, StrPath
from gpu_ports.edge_cost.reference import Splats

_GZIP, _ZIP = b"\x1f\x8b\x08", b"PK\x03\x04"
_GIT_LFS = b"version https://git-lfs"
_UNREAD = (".ksplat", ".lcc", ".lcc2", ".glb", ".gltf", ".csv")
_NOT_PLAIN_PLY = (
    *(".compressed.ply", ".splat", ".spz", ".sog", ".sogs", *_UNREAD),
    *(".json", ".html", ".obj", ".npy", ".npz", ".gz", ".zip", ".zst", ".bz2", ".xz"),
)


def read_splats(path: StrPath) -> Splats:
    """The splats of a PLY, compressed PLY, .splat, SPZ or SOG file, as an array of PLY columns.

    Raises InputError, naming the cause, if the file is truncated, damaged or of another format.
    """
    return open_splats(path).rows


def open_splats(path: StrPath) -> PlyFile | Decoded:
    """The first bytes decide the format, and the name only for those that have no signature."""
    name, path = os.fspath(path), Path(path)
    if path.is_dir() and (path / sog.META).is_file():
        path /= sog.META
    if not path.is_file():  # A pipe can be read only once, and PLY's reader names other faults.
        return PlyFile(name)
    try:
        with path.open("rb") as file:
            return _open(file, path, name)
    except EOFError:
        raise InputError(f"{name} is truncated: its compressed data ends early") from None
    except (gzip.BadGzipFile, zipfile.BadZipFile, zlib.error, NotImplementedError) as error:
        raise InputError(f"{name} is truncated or damaged: {error}") from None
    except OSError as error:
        raise InputError(f"cannot read {error.filename or name}: {error.strerror}") from None


def _open(file: BinaryIO, path: Path, name: str) -> PlyFile | Decoded:
    start, suffix = file.read(len(_GIT_LFS)), path.suffix.lower()
    file.seek(0)
    if start.startswith(_GIT_LFS):
        raise InputError(f"{name} is a Git LFS pointer, not the scene. Run `git lfs pull`")
    if start.startswith(spz.MAGIC):
        return spz.decode_spz(file, name)
    if start.startswith(_GZIP):
        with gzip.open(file) as unpacked:
            if unpacked.peek(len(spz.MAGIC)).startswith(spz.MAGIC):
                return spz.decode_spz(cast(BinaryIO, unpacked), name)
            if path.name.lower().endswith(".splat.gz"):
                return decode_splat(unpacked.read(), name)
            return PlyFile(name, cast(io.BufferedIOBase, unpacked))
    if start.startswith(_ZIP):
        return _bundled_sog(file, name)
    if suffix == ".json":
        return sog.decode_sog(lambda part: _beside(path, part), name, path.name)
    if not start.lower().startswith((b"ply\n", b"ply\r")):
        if suffix == ".splat":
            return decode_splat(file.read(), name)
        if suffix in (".spz", ".sog"):
            raise InputError(f"{name} is empty or damaged: it does not begin as {suffix} files do")
        if suffix in _UNREAD:
            raise InputError(
                f"{name} is a {suffix} file, and this reads PLY, compressed PLY, .splat, SPZ and "
                f"SOG. Convert it: splat-transform IN{suffix} OUT.ply"
            )
    return PlyFile(name)


def _beside(meta: Path, part: str) -> bytes:
    return (meta.parent / PurePosixPath(part).name).read_bytes()


def _bundled_sog(file: BinaryIO, name: str) -> Decoded:
    with zipfile.ZipFile(file) as archive:
        # A scene that was zipped by hand lies in a folder of the archive.
        metas = [each for each in map(PurePosixPath, archive.namelist()) if each.name == sog.META]
        if len(metas) != 1:
            raise InputError(f"{name} is a ZIP archive with {len(metas)} {sog.META}; SOG has one")

        def read(part: str) -> bytes:
            try:
                return archive.read(str(metas[0].parent / part))
            except KeyError:
                raise InputError(f"{name} lacks {part}, which its {sog.META} names") from None
            except RuntimeError as error:  # A password, or an unknown compression.
                raise InputError(f"cannot read {part} of {name}: {error}") from None

        return sog.decode_sog(read, name)


def refuse_other_format(path: StrPath) -> None:
    """Raise InputError if the name of `path` promises something other than plain PLY."""
    name = os.fspath(path)
    for suffix in _NOT_PLAIN_PLY:
        if name.lower().endswith(suffix):
            plain = name[: -len(suffix)].removesuffix(".ply") + ".ply"
            raise InputError(
                f"cannot write {name}: the output is plain PLY, not {suffix}. Write {plain}, and "
                "convert that"
            )
