"""Runs the passes of the radix sort, over keys and cargo of one word each."""

from functools import cache
from typing import NamedTuple

import matrixlog as ml
from gpu_ports.common import word_arrays
from gpu_ports.common.build import cached_per_build, current, has_full_tiles
from gpu_ports.common.kernels import ceil_div, grid
from gpu_ports.common.numbers import number_files
from gpu_ports.common.word_arrays import WORD
from gpu_ports.scan import scan
from gpu_ports.scan.tiling import Tiling

VARIANTS = ("counted", "look-back")
NOTHING, PAYLOAD, INDICES = range(3)  # `cargo` in radix.wgsl.
_DIGIT_BITS = 8
_BATCH = 8  # As in counted.wgsl.
_LEADING_ROWS = 5  # Of `statuses` in look_back.wgsl, before those of the tiles.
_MOST_COUNTERS = 264  # Workgroups of `count_all_digits`: two for each multiprocessor of an H100.
# So few keys leave most of a GPU idle, and a pass takes as long as one tile does. On an H100 a
# sixth of the tile then saves 0.03 ms of 0.08.
_FEW_KEYS = 1 << 18


class Order(NamedTuple):
    """What decides the order of the keys, and how to bring it about."""

    kind: int
    """`KIND` in order.wgsl."""
    descending: bool
    bits: int
    limit: ml.DeviceArray | None
    """Holds the count of keys to sort, if that is not all of them."""
    variant: str | None
    subgroups: bool


class _Kernels(NamedTuple):
    counter: ml.Kernel
    scatter: ml.Kernel
    tile: int
    looks_back: bool


def sort_words(
    order: Order, keys: ml.DeviceArray, payload: ml.DeviceArray, cargo: int, needs_keys: bool
) -> tuple[ml.DeviceArray, ml.DeviceArray]:
    """The sorted keys, if it `needs_keys`, and their `cargo`. Cells past the count are arbitrary.

    `payload` is read only if that is the cargo.
    """
    kind, descending, bits, limit, variant, subgroups = order
    size = keys.size
    kernels = _kernels(kind, descending, limit is not None, variant, subgroups, size <= _FEW_KEYS)
    tiles = ceil_div(size, kernels.tile)
    bindings = {"key_limit": keys if limit is None else limit}  # Or a stand-in.
    if kernels.looks_back:
        bindings["statuses"] = ml.DeviceArray.zeros((_LEADING_ROWS + tiles) << _DIGIT_BITS, WORD)
        every = _digit(0, bits, NOTHING, False)
        kernels.counter(bindings, digit=every, keys=keys, workgroups=min(tiles, _MOST_COUNTERS))

    # The passes write to these by turns.
    digits = _digits(bits, cargo, needs_keys)
    rooms = [(word_arrays.empty(size), word_arrays.empty(size if cargo else 1)) for _ in digits[:2]]
    for turn, digit in enumerate(digits):
        if not kernels.looks_back:
            counts = word_arrays.empty(tiles << _DIGIT_BITS)
            workgroups = grid(ceil_div(tiles, _BATCH))
            kernels.counter(bindings, digit=digit, keys=keys, counts=counts, workgroups=workgroups)
            bindings["starts"] = scan(counts, subgroups=subgroups)
        sorted_keys, sorted_payload = rooms[turn % 2]
        kernels.scatter(
            bindings,
            digit=digit,
            keys=keys,
            payload=payload,
            sorted_keys=sorted_keys,
            sorted_payload=sorted_payload,
            workgroups=grid(tiles),
        )
        keys, payload = sorted_keys, sorted_payload
    return keys, payload


def _digit(shift: int, bits: int, cargo: int, write_keys: bool) -> dict[str, int]:
    return {"shift": shift, "mask": (1 << bits) - 1, "cargo": cargo, "write_keys": int(write_keys)}


@cache
def _digits(bits: int, cargo: int, needs_keys: bool) -> list[dict[str, int]]:
    """`digit` for each pass. Indices are made in the first, and are payload to the others."""
    shifts = range(0, max(bits, 1), _DIGIT_BITS)
    return [
        _digit(
            shift,
            min(_DIGIT_BITS, bits - shift),
            PAYLOAD if cargo and shift else cargo,
            needs_keys or shift != shifts[-1],
        )
        for shift in shifts
    ]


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


def _shape(subgroups: bool, are_few: bool) -> tuple[str, int, Tiling, int]:
    """How keys are ranked, the lanes in a band, the tiling, and the rows in a window."""
    least, most = ml.device().subgroup_sizes or (0, 0)
    if subgroups and 0 < least == most <= 32:
        ranks, band, tiling, window_rows = "ballots", most, Tiling(_bands() * most, 24, True), 8
        if are_few and current().full_tiles is None:
            tiling, window_rows = Tiling(8 * most, 8, True), 4
    else:  # Fits the 16 KiB of workgroup memory that every adapter has.
        ranks, band, tiling, window_rows = "masks", 16, Tiling(128, 24, False), 6
    return ranks, band, tiling.or_small(4), window_rows if has_full_tiles() else 2


@cached_per_build
def _kernels(
    kind: int,
    descending: bool,
    has_count: bool,
    variant: str | None,
    subgroups: bool,
    are_few: bool,
) -> _Kernels:
    ranks, band, tiling, window_rows = _shape(subgroups, are_few)
    looks_back = variant == "look-back" if variant else tiling.subgroups and has_full_tiles()
    module = tiling.module(
        "sort/radix.wgsl",
        f"sort/rank_{ranks}.wgsl",
        "sort/look_back.wgsl" if looks_back else "sort/counted.wgsl",
        *number_files(WORD),
        BAND=band,
        PAIRS=tiling.workgroup // band // 2,
        SHARE=ceil_div(1 << _DIGIT_BITS, tiling.workgroup),
        WINDOW_ROWS=window_rows,
        WINDOWS=tiling.rows // window_rows,
    )
    scatter = module.entry("scatter", KIND=kind, DESCENDING=descending, HAS_COUNT=has_count)
    counter = scatter.entry("count_all_digits" if looks_back else "count_digits")
    return _Kernels(counter, scatter, tiling.workgroup * tiling.rows, looks_back)
