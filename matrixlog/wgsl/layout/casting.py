"""Copies between large arrays, on several cores, with the check that each value fits.

One core can neither convert cells nor fault in fresh pages as fast as the bus moves them.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

_THREADS = min(8, os.cpu_count() or 1)
_PART_BYTES = 2 << 20  # The least that is worth a thread.
_BLOCK_CELLS = 1 << 18  # So many 64-bit cells stay in a core's cache from one pass to the next.


@cache
def _workers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_THREADS, "matrixlog-copy")


if hasattr(os, "register_at_fork"):  # A forked process has none of the threads.
    os.register_at_fork(after_in_child=_workers.cache_clear)


def _in_parts(work: Callable[..., bool], *arrays: NDArray[Any]) -> bool:
    """Call `work` on matching parts of flat arrays, and return whether all calls succeeded."""
    parts = min(_THREADS, max(each.nbytes for each in arrays) // _PART_BYTES)
    if parts < 2:
        return work(*arrays)
    # The list waits for every part, even after one has failed: the arrays may be mapped memory.
    done = list(_workers().map(work, *(np.array_split(each, parts) for each in arrays)))
    return all(done)


def is_direct(source: np.dtype[Any], target: np.dtype[Any]) -> bool:
    """Whether `cast_into` takes these types: any of one kind, or integers of any."""
    return source.kind == target.kind in "fc" or (source.kind in "biu" and target.kind in "iu")


def cast_into(target: NDArray[Any], source: NDArray[Any]) -> bool:
    """Copy one flat array to another. Returns False, with `target` spoilt, if a value does not fit.

    It never reads `target`, which is slow in memory that is mapped for writing.
    """
    return _in_parts(cast_here, target, source)


def cast_here(target: NDArray[Any], source: NDArray[Any]) -> bool:
    """As `cast_into`, in the caller's thread alone."""
    if np.can_cast(source.dtype, target.dtype):
        return _copy(target, source)
    return (_narrow_floats if target.dtype.kind in "fc" else _narrow_ints)(target, source)


def _copy(target: NDArray[Any], source: NDArray[Any]) -> bool:
    with np.errstate(invalid="ignore"):  # Widening a signaling NaN would warn.
        target[:] = source
    return True


def _narrow_floats(target: NDArray[Any], source: NDArray[Any]) -> bool:
    try:
        with np.errstate(all="ignore", over="raise"):
            target[:] = source
    except FloatingPointError:
        return False
    return True


def _narrow_ints(target: NDArray[Any], source: NDArray[Any]) -> bool:
    limits = np.iinfo(target.dtype)
    # Seen as unsigned, a negative number is huge, so one pass clears a block that has none.
    unsigned = np.dtype(source.dtype.str.replace("i", "u"))
    both_ends = source.itemsize <= target.itemsize
    for start in range(0, len(source), _BLOCK_CELLS):
        block = source[start : start + _BLOCK_CELLS]
        both_ends = both_ends or int(block.view(unsigned).max()) > limits.max
        if both_ends and (int(block.min()) < limits.min or int(block.max()) > limits.max):
            return False
        target[start : start + _BLOCK_CELLS] = block
    return True


def copy_changed(target: NDArray[Any], new: NDArray[Any], old: NDArray[Any]) -> None:
    """Widen into `target` the cells of `new` whose bits differ from `old`. All three are flat."""
    _in_parts(_copy_changed, target, new, old)


def _copy_changed(target: NDArray[Any], new: NDArray[Any], old: NDArray[Any]) -> bool:
    bits = f"u{new.itemsize}"
    with np.errstate(invalid="ignore"):
        for start in range(0, len(new), _BLOCK_CELLS):
            block = slice(start, start + _BLOCK_CELLS)
            changed = new[block].view(bits) != old[block].view(bits)
            np.copyto(target[block], new[block], where=True if changed.all() else changed)
    return True
