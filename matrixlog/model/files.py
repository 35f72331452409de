"""The released import path of `FileError`."""

from matrixlog.model.errors import FileError

__all__ = ["FileError"]
