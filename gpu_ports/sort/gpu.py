"""Stable radix sort on the GPU."""

import operator
from typing import Any, TypeVar, cast

import numpy as np

import matrixlog as ml
from gpu_ports.common import word_arrays
from gpu_ports.common.errors import InputError
from gpu_ports.common.kernels import ceil_div, grid
from gpu_ports.scan import scan
from gpu_ports.scan.tiling import Tiling, is_software

_Keys = TypeVar("_Keys", word_arrays.Host, ml.DeviceArray)
_Payload = TypeVar("_Payload", word_arrays.Host, ml.DeviceArray)
_NOTHING, _PAYLOAD, _INDICES = range(3)  # `cargo` in radix.wgsl.
_DIGIT_BITS = 8
_BATCH = 8  # Tiles that one workgroup counts.


def sort(keys: _Keys, *, bits: int = 32, subgroups: bool = True) -> _Keys:
    """The keys in the order of `np.sort(keys, kind="stable")`, on their side, host or device.

    They are one-dimensional, and uint32, int32 or float32. `bits` orders uint32 keys by that many
    low bits alone, which saves a pass for each 8. With `subgroups=False` none are used.
    """
    cells = _checked(keys, "keys")
    ordered, _ = _sort(cells, None, _NOTHING, bits, subgroups)
    return cast(_Keys, word_arrays.like(ordered, cells.dtype, cells))


def argsort(keys: _Keys, *, bits: int = 32, subgroups: bool = True) -> _Keys:
    """The indices that `sort` the keys, as uint32. Equal keys keep their order."""
    cells = _checked(keys, "keys")
    _, order = _sort(cells, None, _INDICES, bits, subgroups)
    return cast(_Keys, word_arrays.like(order, np.uint32, cells))


def sort_pairs(
    keys: _Keys, payload: _Payload, *, bits: int = 32, subgroups: bool = True
) -> tuple[_Keys, _Payload]:
    """The keys as `sort` gives them, and the 32-bit payload in the same order."""
    cells, cargo = _checked(keys, "keys"), _checked(payload, "payload")
    if cells.size != cargo.size:
        raise InputError(f"`keys` has {cells.size:,} cells, and `payload` has {cargo.size:,}.")
    ordered, carried = _sort(cells, cargo, _PAYLOAD, bits, subgroups)
    return (
        cast(_Keys, word_arrays.like(ordered, cells.dtype, cells)),
        cast(_Payload, word_arrays.like(carried, cargo.dtype, cargo)),
    )


def _checked(array: Any, name: str) -> word_arrays.Array:
    cells = word_arrays.checked(array, name)
    if cells.ndim != 1:
        raise InputError(f"`{name}` must have one axis, not shape {cells.shape}.")
    if cells.size > word_arrays.binding_words():
        raise InputError(
            f"`{name}` has {cells.size:,} cells, and this adapter sorts at most "
            f"{word_arrays.binding_words():,} (max-storage-buffer-binding-size)."
        )
    return cells


def _digits(keys: word_arrays.Array, bits: int) -> list[tuple[int, int]]:
    """The shift and the mask of each pass."""
    if not isinstance(bits, int | np.integer) or not 0 <= bits <= 32:
        raise InputError(f"`bits` must be a whole number from 0 to 32, not {bits!r}.")
    if bits != 32 and keys.dtype.kind != "u":
        raise InputError(f"`bits` applies to uint32 keys, not {keys.dtype}.")
    bits = operator.index(bits)
    shifts = range(0, max(bits, 1), _DIGIT_BITS)
    return [(shift, (1 << min(_DIGIT_BITS, bits - shift)) - 1) for shift in shifts]


def _sort(
    keys: word_arrays.Array,
    payload: word_arrays.Array | None,
    cargo: int,
    bits: int,
    subgroups: bool,
) -> tuple[ml.DeviceArray, ml.DeviceArray]:
    """The keys and their cargo. Where the cargo is indices, the keys are left unfinished."""
    digits = _digits(keys, bits)
    if not keys.size:
        return word_arrays.empty(0), word_arrays.empty(0)
    module, tile = _module(subgroups)
    count_digits = module.entry("count_digits", TYPE_OF_KEY=word_arrays.type_code(keys))
    scatter = count_digits.entry("scatter")
    tiles = ceil_div(keys.size, tile)

    ordered = word_arrays.on_device(keys)
    carried = ordered if payload is None else word_arrays.on_device(payload)
    for shift, mask in digits:
        write_keys = cargo != _INDICES or shift != digits[-1][0]
        digit = {
            "shift": shift,
            "mask": mask,
            "cargo": _PAYLOAD if cargo and shift else cargo,
            "write_keys": int(write_keys),
        }
        counts = word_arrays.empty(tiles << _DIGIT_BITS)
        count_digits(
            digit=digit, keys=ordered, counts=counts, workgroups=grid(ceil_div(tiles, _BATCH))
        )
        next_keys = word_arrays.empty(keys.size if write_keys else 1)
        next_cargo = word_arrays.empty(keys.size if cargo else 1)
        scatter(
            digit=digit,
            keys=ordered,
            payload=carried,
            starts=scan(counts, subgroups=subgroups),
            sorted_keys=next_keys,
            sorted_payload=next_cargo,
            workgroups=grid(tiles),
        )
        ordered, carried = next_keys, next_cargo
    return ordered, carried


def _bands() -> int:
    """Subgroups in a workgroup. Twice the tile writes runs twice as long, at 42 KiB.

    On an H100 that takes the scatters from 2.65 to 2.25 ms.
    """
    limits = ml.device().limits
    invocations = min(
        limits["max-compute-invocations-per-workgroup"], limits["max-compute-workgroup-size-x"]
    )
    roomy = invocations >= 512 and limits["max-compute-workgroup-storage-size"] >= 42 << 10
    return 16 if roomy else 8


def _module(subgroups: bool) -> tuple[ml.Kernel, int]:
    """radix.wgsl for this adapter, and the keys in its tile."""
    least, most = ml.device().subgroup_sizes or (0, 0)
    if subgroups and 0 < least == most <= 32:
        ranks, band, tiling, window_rows = "ballots", most, Tiling(_bands() * most, 24, True), 8
    else:  # Fits the 16 KiB of workgroup memory that every adapter has.
        ranks, band, tiling, window_rows = "masks", 16, Tiling(128, 24, False), 6
    if is_software():
        tiling, window_rows = tiling.or_small(4), 2
    module = tiling.module(
        "sort/radix.wgsl",
        f"sort/rank_{ranks}.wgsl",
        BAND=band,
        PAIRS=tiling.workgroup // band // 2,
        SHARE=ceil_div(1 << _DIGIT_BITS, tiling.workgroup),
        BATCH=_BATCH,
        WINDOW_ROWS=window_rows,
        WINDOWS=tiling.rows // window_rows,
    )
    return module, tiling.workgroup * tiling.rows
