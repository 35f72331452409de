"""Finds the arrays of numbers in a call's arguments and result, named as in a trace."""

from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from matrixlog.check.cells import as_array, find
from matrixlog.check.errors import CheckError
from matrixlog.tracer.contents import ATOMS, attributes
from matrixlog.tracer.linker import LIBRARIES
from matrixlog.tracer.shadows import AnyArray

UNSET = 101
"""What noisy runs put in `np.empty` arrays. Any number would do that fits every numeric type."""
BLOCK = 1 << 16
"""Cells that are worked on at once, which bounds the memory of the temporaries."""
_MOST_DEPTH = 8
"""Ends the walk of objects that refer to each other."""
_SEQUENCES = (list, tuple, deque)


def numbers_at(roots: Mapping[str, Any], name: str) -> AnyArray | None:
    """The numbers of this name among the arguments and the result, or None if there are none."""
    return _numbers(find(roots, name))


def _numbers(value: Any) -> AnyArray | None:
    if type(value) is np.ndarray and value.dtype.kind in "biufc":
        return value  # Without the copy that `as_array` makes.
    return as_array(value)


def arrays_of(roots: Mapping[str, Any]) -> dict[str, AnyArray]:
    """Every array that a function could have changed or returned. `roots` has them by name.

    Raises CheckError for a result that holds data which cannot be compared, such as a set.
    """
    found: dict[str, AnyArray] = {}
    for name, value in roots.items():
        if name == "return" or not isinstance(value, ATOMS):
            found.update(_walk(name, value, 0))
    return found


def _members(value: Any) -> dict[str, Any]:
    """The members of a dict or of the user's object, by the suffix that names each."""
    if isinstance(value, Mapping):
        plain = (
            (key.item() if isinstance(key, np.generic) else key, x) for key, x in value.items()
        )
        return {f"[{key!r}]": item for key, item in plain}
    if type(value).__module__.partition(".")[0] in (*LIBRARIES, "builtins"):
        return {}
    return {f".{key}": item for key, item in attributes(value).items()}


def _walk(name: str, value: Any, depth: int) -> Iterator[tuple[str, AnyArray]]:
    if depth > _MOST_DEPTH or value is None or isinstance(value, str | type) or callable(value):
        if depth == 0 and name == "self":
            for suffix, item in _members(value).items():
                yield from _walk(name + suffix, item, 1)
        return
    is_several = isinstance(value, tuple) and (
        name == "return" or any(isinstance(item, np.ndarray) for item in value)
    )
    if not is_several and (numbers := _numbers(value)) is not None:
        yield name, numbers
    elif isinstance(value, _SEQUENCES):
        for at, item in enumerate(value):
            yield from _walk(f"{name}[{at}]", item, depth + 1)
    elif isinstance(value, Iterator | set | frozenset | np.ndarray) and name.startswith("return"):
        raise CheckError(
            f"`{name}` is a {type(value).__name__} that is not an array of numbers, so it cannot "
            "be compared. Use an array or a list."
        )
    else:
        for suffix, item in _members(value).items():
            yield from _walk(name + suffix, item, depth + 1)
