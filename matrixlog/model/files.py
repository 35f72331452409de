"""Writing files all or nothing."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from matrixlog.model.errors import MatrixlogError

StrPath = str | os.PathLike[str]


class FileError(MatrixlogError, OSError):
    """A file could not be read or written."""


@contextmanager
def replacing(path: StrPath) -> Iterator[BinaryIO]:
    """Opens a file that takes the place of `path` only if the block ends without an exception."""
    try:
        # Renaming would replace a pipe or /dev/stdout rather than write to it.
        if Path(path).exists() and not Path(path).is_file():
            with open(path, "wb") as file:
                yield file
            return
        target = Path(path).resolve()
        draft = target.with_name(f".{secrets.token_hex(6)}.tmp")
        try:
            with open(draft, "xb") as file:
                yield file
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except (BrokenPipeError, MatrixlogError):
        raise
    except OSError as error:
        raise FileError(f"cannot write {os.fspath(path)}: {error.strerror or error}") from error


def write_text(path: StrPath, text: str) -> None:
    """Writes UTF-8 text, all or nothing."""
    with replacing(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def read_bytes(path: StrPath) -> bytes:
    """Reads a file, or raises a `FileError` that names it."""
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise unreadable(path, error) from error


def unreadable(path: StrPath, error: OSError) -> FileError:
    return FileError(f"cannot read {os.fspath(path)}: {error.strerror or error}")
