"""Grouping and sorting for columns of integers."""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Column = NDArray[np.integer[Any]]
Positions = NDArray[np.intp]
_Integer = TypeVar("_Integer", bound=np.integer[Any])


def group_ids(*columns: Column) -> tuple[Positions, int]:
    """An id for each row, ordered as the rows are, and a bound on the ids that suits a table.

    The columns hold no negative numbers. Where their ranges are small, nothing is sorted.
    """
    ids, bound = np.zeros(len(columns[0]), np.intp), 1
    for column in columns:
        width = int(column.max(initial=0)) + 1
        if bound * width >= 1 << 62:
            ids, bound = _ranks(ids)
        ids *= width
        ids += column
        bound *= width
    return (ids, bound) if bound <= 2 * len(ids) + (1 << 16) else _ranks(ids)


def _ranks(keys: Positions) -> tuple[Positions, int]:
    order = stable_order(keys)
    ranks = np.empty_like(keys)
    ranks[order] = np.cumsum(run_starts(keys[order])) - 1
    return ranks, int(ranks.max(initial=0)) + 1


def stable_order(keys: Column) -> Positions:
    """As a stable argsort. Sorting keys with their positions packed in is 4 to 8 times as fast."""
    bits = len(keys).bit_length()
    if int(keys.max(initial=0)) >> (62 - bits):
        return np.argsort(keys, kind="stable")
    packed = keys.astype(np.int64) << bits
    packed |= np.arange(len(keys))
    packed.sort()
    packed &= (1 << bits) - 1
    return packed


def run_starts(keys: Column) -> NDArray[np.bool_]:
    """Where each run of equal keys begins."""
    starts = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=starts[1:])
    return starts


def distinct(keys: NDArray[_Integer]) -> NDArray[_Integer]:
    """As `np.unique`, whose hashing is 10 times as slow on a million different keys."""
    keys = np.sort(keys)
    return np.asarray(keys[run_starts(keys)])


def marked(ids: Positions, bound: int) -> NDArray[np.bool_]:
    """A table of which ids occur."""
    table = np.zeros(bound, bool)
    table[ids] = True
    return table


def differs(ids: Positions, bound: int, values: Column) -> NDArray[np.bool_]:
    """A table of the groups that hold more than one value."""
    some = np.empty(bound, values.dtype)
    some[ids] = values
    return marked(ids[some[ids] != values], bound)


def spans(starts: Column, counts: Column) -> tuple[Positions, Positions]:
    """For runs of `counts` integers from `starts`: each integer's run, and the integer."""
    run = np.repeat(np.arange(len(counts)), counts)
    return run, np.arange(len(run)) + (starts - (np.cumsum(counts) - counts))[run]
