"""Grouping and sorting for columns of integers."""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Column = NDArray[np.integer[Any]]
Positions = NDArray[np.intp]
_Integer = TypeVar("_Integer", bound=np.integer[Any])

_SMALL_TABLE = 1 << 16
"""A table of this many entries costs less than a sort, however few the rows."""


def group_ids(*columns: Column) -> tuple[Positions, int]:
    """Give equal rows the same id, where row `k` is the `k`th entry of every column.

    Returns the ids, which sort as the rows do, and a bound above all of them that is small enough
    to be the length of a table. The columns must hold no negative numbers.
    """
    ids, bound = np.zeros(len(columns[0]), np.intp), 1
    for column in columns:
        width = int(column.max(initial=0)) + 1
        if bound * width >= 1 << 62:
            ids, bound = _ranks(ids)
        ids *= width
        ids += column
        bound *= width
    return (ids, bound) if bound <= 2 * len(ids) + _SMALL_TABLE else _ranks(ids)


def _ranks(keys: Positions) -> tuple[Positions, int]:
    """Renumber the keys as 0, 1, 2, ... in ascending order. Also returns how many different ones
    exist.
    """
    order = stable_order(keys)
    ranks = np.empty_like(keys)
    ranks[order] = np.cumsum(run_starts(keys[order])) - 1
    return ranks, int(ranks.max(initial=0)) + 1


def stable_order(keys: Column) -> Positions:
    """The same result as a stable `np.argsort`, for keys that are not negative.

    Packing each key with its position and sorting those is 4 to 8 times as fast.
    """
    bits = len(keys).bit_length()
    if int(keys.max(initial=0)) >> (62 - bits):
        return np.argsort(keys, kind="stable")
    packed = keys.astype(np.int64) << bits
    packed |= np.arange(len(keys))
    packed.sort()
    packed &= (1 << bits) - 1
    return packed


def run_starts(keys: Column) -> NDArray[np.bool_]:
    """True at the first key, and at each key that differs from the one before."""
    starts = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=starts[1:])
    return starts


def distinct(keys: NDArray[_Integer]) -> NDArray[_Integer]:
    """The different keys, ascending. `np.unique` is 10 times as slow on a million of them."""
    keys = np.sort(keys)
    return np.asarray(keys[run_starts(keys)])


def marked(ids: Positions, bound: int) -> NDArray[np.bool_]:
    """A mask of length `bound` that is true at each of `ids`."""
    table = np.zeros(bound, bool)
    table[ids] = True
    return table


def differs(ids: Positions, bound: int, values: Column) -> NDArray[np.bool_]:
    """For each group id below `bound`, whether its rows hold at least two different `values`."""
    some = np.empty(bound, values.dtype)
    some[ids] = values
    return marked(ids[some[ids] != values], bound)


def spans(starts: Column, counts: Column) -> tuple[Positions, Positions]:
    """Expand the ranges `starts[k] .. starts[k] + counts[k] - 1` and lay them end to end.

    Returns two columns: the `k` that each integer came from, and the integer.
    """
    run = np.repeat(np.arange(len(counts)), counts)
    return run, np.arange(len(run)) + (starts - (np.cumsum(counts) - counts))[run]
