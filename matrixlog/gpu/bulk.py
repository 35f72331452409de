"""What drafts do with DeviceArrays beyond their methods, to save waits and passes over memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from matrixlog.gpu.array import DeviceArray, array_observers
from matrixlog.gpu.driver import device

_WORD = np.dtype(np.uint32)
_BATCH_AFTER_START = 4  # Dispatches. The device has only one, and would soon be idle again.
_BLOCK_CELLS = 1 << 17  # So many stay in a core's cache from one pass to the next.


def whole_words(array: DeviceArray) -> DeviceArray:
    """A flat view of narrow cells as `uint32`. The last word may reach into the buffer's padding.

    The array must begin at a word. Buffers have a multiple of 256 bytes, so the padding is there.
    """
    return array._view((-(-array.nbytes // 4),), _WORD)


def read_together(arrays: Sequence[DeviceArray], dtypes: Sequence[Any]) -> list[NDArray[Any]]:
    """The contents of several small arrays, as these dtypes, for one wait."""
    gpu = device()
    with gpu.commands:
        found = gpu.read_together([each.range for each in arrays])
    hosts = []
    for array, dtype, data in zip(arrays, dtypes, found, strict=True):
        hosts.append(data.view(array.dtype).reshape(array.shape).astype(dtype, copy=False))
        for observer in array_observers.get():
            observer.downloaded(array, hosts[-1])
    return hosts


def run_deferred_checks() -> None:
    """Raise what `Device.defer` has been asked to look for. With no such check, do not wait."""
    if device().has_deferred_checks:
        read_together([], [])


def start_if_idle() -> None:
    """Submit now if the device has nothing to do, so that it works while the host goes on."""
    commands = device().commands
    if commands.is_idle and not commands.held:
        with commands:
            commands.submit(_BATCH_AFTER_START)


def read_changes(array: DeviceArray, host: NDArray[Any]) -> None:
    """Read floats back into the wider ones that they were narrowed from.

    A cell that still holds what its wider self narrows to keeps all its digits.
    """
    plain = np.ascontiguousarray(host, host.dtype.newbyteorder("="))
    part = np.finfo(array.dtype).dtype
    gpu = device()
    with gpu.commands:
        cells = plain.reshape(-1).view(np.finfo(plain.dtype).dtype)
        gpu.read_cells(array.range, part, cells, _widen_changed)
    if not np.may_share_memory(plain, host):
        host[...] = plain.reshape(host.shape)
    for observer in array_observers.get():
        observer.downloaded(array, host)


def _widen_changed(wide: NDArray[Any], narrow: NDArray[Any]) -> bool:
    bits = f"u{narrow.itemsize}"
    with np.errstate(all="ignore"):
        for start in range(0, len(wide), _BLOCK_CELLS):
            old, new = wide[start : start + _BLOCK_CELLS], narrow[start : start + _BLOCK_CELLS]
            changed = old.astype(new.dtype).view(bits) != new.view(bits)
            if changed.any():
                old[:] = new if changed.all() else np.where(changed, new, old)
    return True
