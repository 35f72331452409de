"""The errors that the ports raise on purpose."""

import importlib
from types import ModuleType

from matrixlog import MatrixlogError


class InputError(MatrixlogError, ValueError):
    """An argument or a file is not what the port takes."""


class DTypeError(InputError, TypeError):
    """An array has an element type that the port does not take."""


class MissingExtraError(MatrixlogError, ImportError):
    """An optional dependency is not installed."""


def require(module: str, extra: str) -> ModuleType:
    """Imports an optional dependency, or says which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{module} cannot be imported ({error}). Install it: pip install 'matrixlog[{extra}]'"
        ) from None
