"""Writes a draft's files together, and never over the user's edits."""

import hashlib
import re
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from matrixlog.model.errors import FileError
from matrixlog.support.files import read_bytes, replacing

_STAMP = "# As drafted, so that edits are not overwritten:"
_STAMP_LINE = re.compile(rf"\n*^{_STAMP}(.*)\n?", re.MULTILINE)


def file_names(function: str) -> tuple[str, str, str]:
    """Of the host code, the kernels and the test."""
    return f"{function}_gpu.py", f"{function}.wgsl", f"test_{function}_gpu.py"


def _checksum(text: str) -> str:
    plain = _STAMP_LINE.sub("", text.replace("\r\n", "\n")).strip()
    return hashlib.sha256(plain.encode(errors="replace")).hexdigest()[:10]


def _read(path: Path) -> str:
    return read_bytes(path).decode(errors="replace")


def refuse_edited(folder: Path, names: list[str]) -> None:
    """Raises if any of these files exists, and is not as the last draft left it.

    The last line of the first, the host code, holds the checksums of all of them.
    """
    host = folder / names[0]
    stamp = _STAMP_LINE.search(_read(host)) if host.is_file() else None
    known = stamp[1].split() if stamp else []
    edited = [
        str(path)
        for name in names
        if (path := folder / name).is_file() and _checksum(_read(path)) not in known
    ]
    if edited:
        raise FileError(
            f"{' and '.join(edited)} would be replaced, and {'are' if edited[1:] else 'is'} not "
            "as drafted. Choose another folder, or force it (--force, force=True)."
        )


def write_files(folder: Path, texts: Mapping[str, str], *, force: bool) -> list[Path]:
    """Writes all the texts or none. The first is the host code."""
    if not force:
        refuse_edited(folder, list(texts))
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(f"cannot make {folder}: {error.strerror}") from None
    host, *_ = texts
    stamp = " ".join([_STAMP, *map(_checksum, texts.values())])
    with ExitStack() as stack:
        for name, text in {**texts, host: f"{texts[host]}\n\n{stamp}\n"}.items():
            stack.enter_context(replacing(folder / name)).write(text.encode())
    return [folder / name for name in texts]
