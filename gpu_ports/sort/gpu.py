"""Stable radix sort on the GPU."""

from typing import Any, TypeAlias, TypedDict, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

import matrixlog as ml
from gpu_ports.common import word_arrays
from gpu_ports.common.batches import CELLS_WGSL, one_for_each
from gpu_ports.common.build import cached_per_build
from gpu_ports.common.errors import DTypeError, InputError
from gpu_ports.common.kernels import shader
from gpu_ports.common.numbers import kind_of, number_files
from gpu_ports.common.word_arrays import WORD, Array
from gpu_ports.compaction.rows import gather_rows, movable, row_words, rows_like
from gpu_ports.sort.radix import INDICES, NOTHING, PAYLOAD, VARIANTS, Order, sort_words

_Count: TypeAlias = int | ml.DeviceArray | None


class _Options(TypedDict, total=False):
    descending: bool
    count: _Count
    bits: int | None
    variant: str | None
    subgroups: bool


@overload
def sort(keys: ml.DeviceArray, **options: Unpack[_Options]) -> ml.DeviceArray: ...
@overload
def sort(keys: ArrayLike, **options: Unpack[_Options]) -> Any: ...
def sort(
    keys: ArrayLike,
    *,
    descending: bool = False,
    count: _Count = None,
    bits: int | None = None,
    variant: str | None = None,
    subgroups: bool = True,
) -> Any:
    """The keys in the order of `np.sort(keys, kind="stable")`, on their side, host or device.

    They have one axis, and are integers or floats of up to 64 bits. In `descending` order too,
    equal keys keep their order and NaNs come last. With `count`, a number or a DeviceArray that
    holds one, only the first so many are sorted and the others stay where they are.

    `bits` orders unsigned keys by that many low bits alone, which saves a pass for each 8.
    `variant` is one of `VARIANTS`, by default the faster. With `subgroups=False` none are used.
    """
    cells = _keys(keys)
    order = _order(cells, descending, count, bits, variant, subgroups)
    return word_arrays.like(_sorted(order, cells, None, NOTHING)[0], cells.dtype, cells)


@overload
def argsort(keys: ml.DeviceArray, **options: Unpack[_Options]) -> ml.DeviceArray: ...
@overload
def argsort(keys: ArrayLike, **options: Unpack[_Options]) -> Any: ...
def argsort(
    keys: ArrayLike,
    *,
    descending: bool = False,
    count: _Count = None,
    bits: int | None = None,
    variant: str | None = None,
    subgroups: bool = True,
) -> Any:
    """The indices that `sort` the keys, as uint32. Equal keys keep their order."""
    cells = _keys(keys)
    order = _order(cells, descending, count, bits, variant, subgroups)
    _, indices = _sorted(order, cells, None, INDICES, needs_keys=False)
    return word_arrays.like(indices, WORD, cells)


@overload
def sort_pairs(
    keys: ml.DeviceArray, payload: ml.DeviceArray, **options: Unpack[_Options]
) -> tuple[ml.DeviceArray, ml.DeviceArray]: ...
@overload
def sort_pairs(
    keys: ArrayLike, payload: ArrayLike, **options: Unpack[_Options]
) -> tuple[Any, Any]: ...
def sort_pairs(
    keys: ArrayLike,
    payload: ArrayLike,
    *,
    descending: bool = False,
    count: _Count = None,
    bits: int | None = None,
    variant: str | None = None,
    subgroups: bool = True,
) -> tuple[Any, Any]:
    """The keys as `sort` gives them, and the cells or rows of `payload` in the same order."""
    cells, rows = _keys(keys), movable(payload, "payload")
    if rows.shape[:1] != cells.shape:
        has = f"{len(rows):,}" if rows.ndim else "no axis"
        raise InputError(f"`keys` has {cells.size:,} cells, and `payload` has {has}.")
    width = row_words(rows, "payload")
    _check_length("payload", cells.size, width)
    order = _order(cells, descending, count, bits, variant, subgroups)
    words = word_arrays.on_device(rows)
    if width == 1:
        ordered, carried = _sorted(order, cells, words, PAYLOAD)
    else:
        ordered, indices = _sorted(order, cells, None, INDICES)
        carried = gather_rows(words, width, indices)
    return word_arrays.like(ordered, cells.dtype, cells), rows_like(carried, cells.size, rows)


def _keys(given: ArrayLike) -> Array:
    keys = word_arrays.numbers(given, "keys")
    if keys.ndim != 1:
        raise InputError(f"`keys` must have one axis, not shape {keys.shape}.")
    _check_length("keys", keys.size, 2 if keys.dtype.itemsize == 8 else 1)
    return keys


def _check_length(name: str, length: int, words_each: int) -> None:
    if length * words_each > (limit := word_arrays.binding_words()):
        raise InputError(
            f"`{name}` has length {length:,}, and this adapter sorts at most "
            f"{limit // words_each:,} such items (max-storage-buffer-binding-size)."
        )


def _order(
    keys: Array,
    descending: bool,
    count: _Count,
    bits: int | None,
    variant: str | None,
    subgroups: bool,
) -> Order:
    """Checks the options."""
    if variant is not None:
        word_arrays.check_choice("variant", variant, VARIANTS)
    kind, held_bits = kind_of(keys.dtype), 8 * max(keys.dtype.itemsize, 4)
    if bits is None:
        bits = held_bits if kind else 8 * keys.dtype.itemsize
    elif not isinstance(bits, int | np.integer) or not 0 <= bits <= held_bits:
        raise InputError(f"`bits` must be a whole number from 0 to {held_bits}, not {bits!r}.")
    elif bits != held_bits and kind:
        raise InputError(f"`bits` applies to uint32 and other unsigned keys, not {keys.dtype}.")
    limit = None if count is None else _count_on_device(count, keys.size)
    return Order(kind, bool(descending), int(bits), limit, variant, bool(subgroups))


def _count_on_device(count: int | ml.DeviceArray, length: int) -> ml.DeviceArray:
    if not isinstance(count, ml.DeviceArray):
        if not isinstance(count, int | np.integer) or not 0 <= count <= length:
            raise InputError(f"`count` must be a whole number from 0 to {length:,}, not {count!r}.")
        return ml.DeviceArray(np.array([count], WORD))
    if count.size != 1 or count.dtype not in (np.uint32, np.int32):
        raise DTypeError(f"`count` must hold one uint32 or int32, not be {count!r}.")
    return word_arrays.on_device(count)


def _sorted(
    order: Order, keys: Array, payload: ml.DeviceArray | None, cargo: int, needs_keys: bool = True
) -> tuple[ml.DeviceArray, ml.DeviceArray]:
    """The words of the sorted keys, if it `needs_keys`, and those of their `cargo`."""
    words = word_arrays.on_device(keys)
    if not keys.size:
        return words, words
    if keys.dtype.itemsize == 8:
        indices = _wide_indices(order, words)
        ordered = gather_rows(words, 2, indices) if needs_keys else words
        return ordered, indices if payload is None else gather_rows(payload, 1, indices)
    source = words if payload is None else payload
    ordered, carried = sort_words(order, words, source, cargo, needs_keys)
    if needs_keys:
        _copy_rest(order, words, ordered)
    if cargo:
        _copy_rest(order, payload, carried)
    return ordered, carried


def _wide_indices(order: Order, keys: ml.DeviceArray) -> ml.DeviceArray:
    """The indices that sort 64-bit keys, given as pairs of words."""
    low, high = word_arrays.empty(keys.size // 2), word_arrays.empty(keys.size // 2)
    _split_keys(order.kind, order.descending, order.limit is not None)(
        keys=keys,
        count=keys[:1] if order.limit is None else order.limit,  # Or a stand-in.
        low_words=low,
        high_words=high,
        workgroups=one_for_each(low.size),
    )
    by_low = order._replace(kind=0, descending=False, bits=min(order.bits, 32))
    _, indices = _sorted(by_low, low, None, INDICES, needs_keys=False)
    if order.bits <= 32:
        return indices
    by_high = by_low._replace(bits=order.bits - 32)
    return _sorted(by_high, gather_rows(high, 1, indices), indices, PAYLOAD, needs_keys=False)[1]


def _copy_rest(order: Order, unsorted: ml.DeviceArray | None, result: ml.DeviceArray) -> None:
    """Fills `result` from the count on with those cells of `unsorted`, or with their indices."""
    if order.limit is not None:
        _copy_kernel(unsorted is None)(
            count=order.limit,
            unsorted=order.limit if unsorted is None else unsorted,  # Or a stand-in.
            sorted=result,
            workgroups=one_for_each(result.size),
        )


def _steps() -> ml.Kernel:
    return shader("sort/steps.wgsl", CELLS_WGSL, *number_files(np.dtype(np.uint64)))


@cached_per_build
def _split_keys(kind: int, descending: bool, has_count: bool) -> ml.Kernel:
    return _steps().entry("split_keys", KIND=kind, DESCENDING=descending, HAS_COUNT=has_count)


@cached_per_build
def _copy_kernel(numbers_cells: bool) -> ml.Kernel:
    return _steps().entry("copy_rest", NUMBERS_CELLS=numbers_cells)
