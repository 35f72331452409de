"""Moving whole rows of an array, whatever they hold."""

import math
from typing import Any

import matrixlog as ml
from gpu_ports.common import word_arrays
from gpu_ports.common.batches import CELLS_WGSL, one_for_each
from gpu_ports.common.build import cached_per_build
from gpu_ports.common.errors import DTypeError
from gpu_ports.common.kernels import shader
from gpu_ports.common.word_arrays import Array


def movable(given: Any, name: str) -> Array:
    """`given` as an array of numbers or records, which can go to the device."""
    array = word_arrays.as_array(given, name)
    if array.dtype.hasobject or not (array.dtype.kind in "biufc" or array.dtype.names):
        raise DTypeError(
            f"`{name}` has dtype {array.dtype}, and must hold numbers or records. For other "
            "types, ask for the indices and apply them on the host."
        )
    return array


def row_words(array: Array, name: str) -> int:
    """How many words `on_device` makes of `array[0]`."""
    dtype = array.dtype if isinstance(array, ml.DeviceArray) else word_arrays.held_as(array.dtype)
    words, rest = divmod(dtype.itemsize * math.prod(array.shape[1:]), 4)
    if rest:
        raise DTypeError(
            f"An item of `{name}` takes {4 * words + rest} bytes, and must take a multiple of 4. "
            "Pad it, or use a wider dtype."
        )
    return words


def gather_rows(
    source: ml.DeviceArray, width: int, order: ml.DeviceArray, count: ml.DeviceArray | None = None
) -> ml.DeviceArray:
    """The rows `order` of `source`, which has `width` words in each; with `count`, only so many.

    The indices are trusted, so unlike `source[order]` this never waits.
    """
    result = word_arrays.empty(order.size * width)
    if result.size:
        _kernel("gather_rows", count is not None)(
            source=source,
            order=order,
            count=order[:1] if count is None else count,  # Or a stand-in.
            width=width,
            result=result,
            workgroups=one_for_each(result.size),
        )
    return result


def rows_like(words: ml.DeviceArray, rows: int, model: Array) -> Array:
    """`words` as so many rows of the shape and dtype of those of `model`, on its side."""
    cells = word_arrays.like(words, model.dtype, model)
    return cells if model.ndim == 1 else cells.reshape(rows, *model.shape[1:])


def wide_flags(source: ml.DeviceArray, significant: int) -> ml.DeviceArray:
    """For each pair of words, one that is zero if both are, in the second's `significant` bits."""
    flags = word_arrays.empty(source.size // 2)
    _kernel("flag_wide", False)(
        source=source, significant=significant, result=flags, workgroups=one_for_each(flags.size)
    )
    return flags


@cached_per_build
def _kernel(entry: str, has_count: bool) -> ml.Kernel:
    return shader("compaction/rows.wgsl", CELLS_WGSL).entry(entry, HAS_COUNT=has_count)
