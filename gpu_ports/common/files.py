"""Output files that appear whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpu_ports.common.errors import InputError


@contextmanager
def drafting(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Gives a path to write, which is moved to `path` if the block ends without an exception.

    The draft has the same file name. Enter before long work: a bad `path` is refused at once.
    """
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"cannot write {os.fspath(path)}: it is not a regular file")
    try:
        folder = tempfile.TemporaryDirectory(prefix=".draft-", dir=target.parent)
    except OSError as error:
        raise InputError(f"cannot write {os.fspath(path)}: {error.strerror}") from None
    with folder:
        draft = Path(folder.name, Path(path).name)
        yield draft
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
