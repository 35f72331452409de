"""Writing files all or nothing."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import BinaryIO

from matrixlog.model.errors import FileError, MatrixlogError

StrPath = str | os.PathLike[str]


@contextmanager
def replacing_path(path: StrPath, refusal: type[MatrixlogError] = FileError) -> Iterator[Path]:
    """Gives a temporary path to write, which is moved to `path` if the block raises nothing.

    It has the same file name, for writers that choose a format by the suffix. Enter the block
    before long work: a `path` that cannot be written raises `refusal` at once.
    """
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise refusal(f"cannot write {os.fspath(path)}: it is not a regular file")
    try:
        folder = tempfile.TemporaryDirectory(prefix=".partial-", dir=target.parent)
    except OSError as error:
        raise refusal(f"cannot write {os.fspath(path)}: {error.strerror}") from None
    with folder:
        partial = Path(folder.name, Path(path).name)
        yield partial
        if target.exists():
            shutil.copymode(target, partial)
        partial.replace(target)


@contextmanager
def replacing(path: StrPath) -> Iterator[BinaryIO]:
    """Opens a file that takes the place of `path` only if the block ends without an exception."""
    try:
        # Renaming would replace a pipe or /dev/stdout rather than write to it.
        is_special = Path(path).exists() and not Path(path).is_file()
        place = nullcontext(Path(path)) if is_special else replacing_path(path)
        with place as target, target.open("wb") as file:
            yield file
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
