"""`array[indices]` and `array[indices] = values`, without leaving the device.

These are ordinary kernel calls, so `check` follows them. Nothing waits: a bad index is raised at
the next read-back.
"""

import math
import sys
import threading
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from matrixlog.gpu.array import DeviceArray
from matrixlog.gpu.driver import device
from matrixlog.gpu.kernel import Kernel
from matrixlog.model.gpu_errors import BadIndexError, BindingError, LimitError

_WORD = np.dtype(np.uint32)
_ALIGNMENT = 256  # Every adapter binds at multiples of this.
_MOST_BYTES = (1 << 32) - 2 * _ALIGNMENT  # The kernels count bytes in a u32, with some to spare.
_own = threading.local()
_callers: dict[tuple[str, int, bool], int] = {}
"""A number for each line that has indexed an array, with whether its indices were signed."""
_numbering = threading.Lock()


def gather(array: DeviceArray, key: object) -> DeviceArray:
    """A new array of the rows that `key` names, of shape `key.shape + array.shape[1:]`."""
    indices = _indices(array, key)
    result = DeviceArray.empty(indices.shape + array.shape[1:], array.dtype)
    if result.size:
        job = _job(array, indices, source=array, result=result)
        by_word = not (job["row_bytes"] | array.offset) % 4
        out, fault = _words(result), _fault()
        _kernel("gather_words" if by_word else "gather_bytes", indices.dtype)(
            job=job,
            indices=_words(indices),
            source=_words(array),
            result=out,
            fault=fault,
            invocations=out.size,
        )
        device().defer(fault, partial(_raise_fault, fault))
    return result


def scatter(array: DeviceArray, key: object, values: Any) -> None:
    """Set the rows that `key` names. The last of equal indices wins; with a bad one, none does."""
    indices = _indices(array, key)
    source = values if isinstance(values, DeviceArray) else DeviceArray(values, array.dtype)
    shape = indices.shape + array.shape[1:]
    given = source.shape
    while given[:1] == (1,):
        given = given[1:]
    if source.dtype != array.dtype or given != shape[len(shape) - len(given) :]:
        raise BindingError(
            f"Cannot assign {source.dtype} of shape {source.shape} to these rows of {array!r}. "
            f"They take {array.dtype} of shape {shape}, or of its last axes."
        )
    if not math.prod(shape):
        return
    # No dispatch can bind one buffer both read-only and writable.
    indices, source = (a.copy() if a.memory is array.memory else a for a in (indices, source))
    job = _job(array, indices, source=source, result=array)
    claims, fault = DeviceArray.zeros(len(array) + 1, _WORD), _fault()
    common = {"job": job, "indices": _words(indices)}
    _kernel("claim", indices.dtype)(common, claims=claims, fault=fault, invocations=indices.size)
    by_word = not (job["row_bytes"] | array.offset | source.offset | source.nbytes) % 4
    out = _words(array)
    _kernel("scatter_words" if by_word else "scatter_bytes", indices.dtype)(
        common,
        source=_words(source),
        result=out,
        winners=claims,
        invocations=indices.size * job["row_bytes"] // 4 if by_word else out.size,
    )
    device().defer(fault, partial(_raise_fault, fault))


@cache
def _kernel(entry: str, index_type: np.dtype[Any]) -> Kernel:
    overrides = {"INDEX_BYTES": index_type.itemsize, "SIGNED": index_type.kind == "i"}
    return Kernel(Path(__file__).with_suffix(".wgsl"), entry, overrides, finite_loops=True)


def _indices(array: DeviceArray, key: Any) -> DeviceArray:
    if isinstance(key, list | np.ndarray | range):
        key = DeviceArray(key, None if np.size(key) else _WORD)
    if not isinstance(key, DeviceArray):
        raise BindingError(
            "A DeviceArray takes one index, one slice without a step, or one array of indices."
        )
    if key.memory.is_mask:
        raise BindingError(
            "A DeviceArray cannot be indexed by a mask. Pass np.flatnonzero(mask), or use "
            "gpu_ports.compaction.compact(array, mask)."
        )
    if key.dtype.kind not in "iu" or key.offset % key.dtype.itemsize:
        raise BindingError(f"Indices must be aligned integers, not {key!r}.")
    if not len(array) and key.size:
        raise BadIndexError(f"No index is in bounds for {array!r}, which has no rows.")
    return key


def _job(
    array: DeviceArray, indices: DeviceArray, *, source: DeviceArray, result: DeviceArray
) -> dict[str, int]:
    row_bytes = array.nbytes // len(array)
    if (most := max(indices.size * row_bytes, indices.nbytes, array.nbytes)) > _MOST_BYTES:
        raise LimitError(f"Indexing takes less than 4 GiB, not {most:,} bytes. Do it in parts.")
    return {
        "count": indices.size,
        "rows": len(array),
        "row_bytes": row_bytes,
        "source_bytes": source.nbytes,
        "index_skip": indices.offset % _ALIGNMENT,
        "source_skip": source.offset % _ALIGNMENT,
        "result_skip": result.offset % _ALIGNMENT,
        "caller": _caller(indices.dtype.kind == "i"),
    }


def _words(array: DeviceArray) -> DeviceArray:
    """The whole words around `array`, from the nearest place before it that can be bound."""
    skip = array.offset % _ALIGNMENT
    return array._view((-(-(skip + array.nbytes) // 4),), _WORD, -skip)


def _caller(signed: bool) -> int:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("matrixlog."):
        frame = frame.f_back
    with _numbering:
        line = frame.f_code.co_filename, frame.f_lineno, signed
        return _callers.setdefault(line, len(_callers))


def _fault() -> DeviceArray:
    """This thread's `Fault` of indexing.wgsl. It is zeros until an index is bad."""
    if not hasattr(_own, "fault"):
        _own.fault = DeviceArray.zeros(6, _WORD)
    fault: DeviceArray = _own.fault
    return fault


def _raise_fault(fault: DeviceArray, words: NDArray[np.uint32]) -> None:
    if words[0]:
        device().fill(fault.range, b"\0")
        caller, rows, position = words[1:4].tolist()
        path, line, signed = list(_callers)[caller]
        index = int.from_bytes(words[4:].tobytes(), "little", signed=signed)
        raise BadIndexError(
            f"{path}:{line}: index {index}, at position {position} of the indices, is out of "
            f"bounds for {rows:,} rows. Gathered rows with a bad index are zeros; an assignment "
            "with one changed nothing."
        )


# Kernels are built on arrays, so array.py cannot import this module.
DeviceArray._gather, DeviceArray._scatter = gather, scatter
