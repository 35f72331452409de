"""Output files that appear whole or not at all."""

from contextlib import AbstractContextManager
from pathlib import Path

from gpu_ports.common.errors import InputError
from matrixlog.support.files import StrPath, replacing_path


def whole_file(path: StrPath) -> AbstractContextManager[Path]:
    """`replacing_path`, which refuses a bad `path` with the ports' own InputError."""
    return replacing_path(path, InputError)
