"""Functions of installed libraries: how to import one, and what a call of one does."""

import functools
import sys
import sysconfig
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from matrixlog.program.scalars import is_number, kind_name
from matrixlog.program.subject import share_memory

_STANDARD = ("math", "cmath", "statistics")
"""The modules of Python's own library that only compute."""
_OURS = ("matrixlog", "gpu_ports")
MAX_ITEMS = 16
"""A longer tuple is taken for one whose length depends on the data."""


def package_of(value: object) -> str:
    """The top-level package that defines a module, a function, a class or an object's class."""
    if isinstance(value, types.ModuleType):
        return value.__name__.partition(".")[0]
    if isinstance(value, types.MethodType):
        value = value.__func__
    module = getattr(value, "__module__", None)
    if not isinstance(module, str):
        module = type(getattr(value, "__self__", value)).__module__
    return module.partition(".")[0]


def is_installed(value: object) -> bool:
    """Whether it belongs to a library that a draft can import, and not to the user's own code."""
    return _is_library(package_of(value))


@functools.cache
def _is_library(package: str) -> bool:
    path = PurePath(getattr(sys.modules.get(package), "__file__", None) or "")
    is_packaged = path.is_relative_to(sysconfig.get_path("purelib")) or any(
        folder in path.parts for folder in ("site-packages", "dist-packages")
    )
    return package in ("numpy", "scipy", *_STANDARD) or (is_packaged and package not in _OURS)


def home_of(value: object, *names: str) -> tuple[str, str] | None:
    """The shortest public module of a library that has `value` under one of these names."""
    found = [
        (package_of(module) != package_of(value), path.count("."), path, name)
        for path, module in list(sys.modules.items())
        if isinstance(module, types.ModuleType) and "._" not in f".{path}"
        for name in names
        if vars(module).get(name) is value and _is_library(path.partition(".")[0])
    ]
    return min(found)[2:] if found else None


def form_of(value: object) -> str:
    """The types in a result, such as `(float64[:, :], int)`. Lengths of arrays are left out."""
    if type(value) is np.ndarray:
        return f"{value.dtype.name}[{', '.join(':' * value.ndim)}]"
    if isinstance(value, tuple):
        return f"({', '.join(map(form_of, value))})"
    return kind_name(type(value)) if is_number(value) else type(value).__name__


def arrays_in(value: object) -> Iterator[NDArray[Any]]:
    if isinstance(value, np.ndarray):
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            yield from arrays_in(item)


def _copied(value: Any, order: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(_copied(item, order) for item in value)
    return value.copy(order) if isinstance(value, np.ndarray) else value


def is_same(first: Any, second: Any) -> bool:
    """Whether two results are equal, NaN included. Objects of one class count as equal."""
    if isinstance(first, tuple | list) and type(first) is type(second):
        return len(first) == len(second) and all(map(is_same, first, second))
    if isinstance(first, np.ndarray) or is_number(first):
        return np.array_equal(first, second, equal_nan=np.asarray(first).dtype.kind in "fc")
    return type(first) is type(second)


def call_on_copies(
    function: Callable[..., Any], args: Sequence[Any], named: Mapping[str, Any], order: str = "K"
) -> tuple[Any, str]:
    """The result, and what the call did that a copy on another device would miss, if anything.

    `order` is how the copies of the arrays are laid out, as NumPy's `copy` takes it.
    """
    given = [*args, *named.values()]
    own = _copied(given, order)
    result = function(*own[: len(args)], **dict(zip(named, own[len(args) :], strict=True)))
    if not is_same(given, own):
        return result, "changes an argument"
    seen = list(arrays_in(own))
    for array in arrays_in(result):
        if any(array is each or share_memory(array, each) for each in seen):
            return result, "returns an array that shares memory with another"
        seen.append(array)
    return result, ""
