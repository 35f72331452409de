"""Reads and sets the arguments and results of a call by the names that a trace gives them.

A name is a path such as `cfg['w']` or `return[0]`. It starts at one of the *roots*: a mapping from
the names of the arguments, and "return", to their values. A cell has one *part* for each number in
it: several for a record, and otherwise one.
"""

import ast
import re
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.lib import recfunctions

from matrixlog.check.errors import CheckError
from matrixlog.model.recording import Cell, Mask
from matrixlog.support.nearest import no_such
from matrixlog.tracer.shadows import AnyArray, leaves

_STEP = re.compile(r"""\.(\w+)|\[('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^\]]*)\]""")
_NESTED = (list, tuple, deque)


def root_of(name: str, roots: Mapping[str, Any]) -> str | None:
    """The argument that `name` is, or is part of."""
    inside = (root for root in roots if name == root or name.startswith((f"{root}.", f"{root}[")))
    return max(inside, key=len, default=None)


def _path(roots: Mapping[str, Any], name: str) -> tuple[Any, list[Any]]:
    """Split a name into the root's value and the keys or attributes that lead on from it."""
    if (root := root_of(name, roots)) is None:
        raise CheckError(f"The call has {no_such('argument', name, roots)}")
    steps = _STEP.findall(name[len(root) :])
    return roots[root], [word or ast.literal_eval(key) for word, key in steps]


def _is_column(owner: Any, key: Any) -> bool:
    """Whether `key` picks a member of every item of a list."""
    return isinstance(key, str) and isinstance(owner, _NESTED) and not hasattr(owner, "_fields")


def _member(owner: Any, key: Any) -> Any:
    if _is_column(owner, key):
        return [_member(item, key) for item in owner]
    by_name = isinstance(key, str) and not isinstance(owner, Mapping)
    return getattr(owner, key) if by_name else owner[key]


def find(roots: Mapping[str, Any], name: str) -> Any:
    """The value that a name such as `cfg['w']` stands for, or None if there is no such value."""
    value, keys = _path(roots, name)
    try:
        for key in keys:
            value = _member(value, key)
    except (LookupError, AttributeError, TypeError):
        return None
    return value


def to_host(value: Any) -> Any:
    """A PyTorch tensor, or a CuPy, Numba or other device array, as a NumPy array."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        return (value.float() if "bfloat" in str(value.dtype) else value).numpy()
    if hasattr(value, "copy_to_host"):
        return value.copy_to_host()
    if hasattr(value, "__cuda_array_interface__") and hasattr(value, "get"):
        return value.get()
    return np.asarray(value) if hasattr(value, "__array__") else value


def as_array(value: Any) -> AnyArray | None:
    """A copy of the value's numbers, or None if it is not made of numbers.

    Ragged lists are padded with zeros, as in a trace.
    """
    try:
        array = np.array(to_host(value))
    except (ValueError, TypeError):
        rows = [as_array(row) for row in value] if isinstance(value, _NESTED) else [None]
        return None if any(row is None for row in rows) else _stacked(rows)
    if array.dtype == object and all(isinstance(item, int | float) for item in array.flat):
        return array.astype(float)  # Integers beyond 64 bits.
    numeric = array.dtype.kind in "biufc" or (array.dtype.names and not array.dtype.hasobject)
    return array if numeric else None


def _stacked(rows: list[Any]) -> AnyArray:
    """Stack arrays of unequal shapes into one, padding each with zeros."""
    rank = max(row.ndim for row in rows)
    rows = [row.reshape(row.shape + (1,) * (rank - row.ndim)) for row in rows]
    dtype = np.result_type(*{row.dtype for row in rows if row.size} or [float])
    table: Any = np.zeros((len(rows), *np.max([row.shape for row in rows], axis=0)), dtype)
    for at, row in enumerate(rows):
        table[(at, *map(slice, row.shape))] = row
    return np.asarray(table)


def parts_of(array: AnyArray) -> AnyArray:
    """The array with a last axis for the numbers of each cell."""
    if not array.dtype.names:
        return array[..., None]
    return np.asarray(recfunctions.structured_to_unstructured(array, float, copy=True))


def whole_parts(dtype: np.dtype[Any]) -> Mask:
    """For each part of a cell, whether it is an integer."""
    return np.array([leaf.kind in "biu" for _, leaf in leaves(dtype)])


def put(roots: Mapping[str, Any], name: str, cells: Mapping[Cell, Any]) -> None:
    """Set cells of an argument, even a read-only one. Raises CheckError if it has no such cells."""
    owner, keys = _path(roots, name)
    try:
        while keys and not _is_column(owner, keys[0]):
            owner = _member(owner, keys.pop(0))
        for cell, value in cells.items():
            _put(owner, [*cell[:1], *keys, *cell[1:]], value)
    except (LookupError, AttributeError, TypeError, ValueError, OverflowError) as error:
        raise CheckError(f"Cannot change {name}: {error}.") from None


def _put(owner: Any, path: list[Any], value: Any) -> None:
    """Follow `path` through lists, dicts, objects and array indices, and set what it ends at."""
    while len(path) > 1 and not isinstance(owner, np.ndarray):
        owner = _member(owner, path.pop(0))
    if isinstance(owner, np.ndarray):
        if len(path) != owner.ndim:
            raise IndexError(f"its shape is {owner.shape}, so it has no cell {tuple(path)}")
        if owner.dtype.names:
            value = recfunctions.unstructured_to_structured(np.array([value]), owner.dtype)[0]
        was, owner.flags.writeable = owner.flags.writeable, True
        owner[tuple(path)] = value
        owner.flags.writeable = was
    elif isinstance(path[0], str) and not isinstance(owner, Mapping):
        setattr(owner, path[0], type(getattr(owner, path[0]))(value))
    else:
        owner[path[0]] = type(owner[path[0]])(value)


def cell_at(shape: tuple[int, ...], flat: int | np.integer) -> Cell:
    """The index of the cell that is number `flat` in C order."""
    return tuple(map(int, np.unravel_index(flat, shape))) if shape else ()
