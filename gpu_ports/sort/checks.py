"""The sort's kernels against reference.py."""

from functools import partial
from typing import Any

import numpy as np

import matrixlog as ml
from gpu_ports.common.build import building, has_full_tiles
from gpu_ports.common.kernels import edited
from gpu_ports.common.word_arrays import Host
from gpu_ports.sort import argsort, reference, sort_pairs
from gpu_ports.verify import Case, Fault

# More than a tile. Two passes take every path that four do.
_TILES = (3100 if has_full_tiles() else 300,)
_LARGE_TILES = (12_400 if has_full_tiles() else 300,)
_GPU_TILES = 25_001


def pairs(keys: Host, payload: Host) -> tuple[Any, Any]:
    return sort_pairs(keys, payload)


def _by_11_bits(name: str, gpu_size: int | None = None, **options: Any) -> Case:
    loop, port = partial(reference.sort_pairs, bits=11), partial(sort_pairs, bits=11, **options)
    return Case(
        f"pairs by 11 bits, {name}", loop, port, _TILES, reference.inputs, gpu_size=gpu_size
    )


def _in_large_tiles(keys: Host, payload: Host) -> tuple[Any, Any]:
    """On a GPU, those that only many keys get."""
    with building(full_tiles=has_full_tiles()):
        return sort_pairs(keys, payload, bits=3)


def _falling_back(keys: Host, payload: Host) -> tuple[Any, Any]:
    """Force the fallback: each tile counts the keys of the one before it itself."""
    with edited("sort/look_back.wgsl", "spins >= MAX_SPINS", "true"):
        return sort_pairs(keys, payload, bits=3, variant="look-back")


def _first_descending(keys: Host, count: int) -> Any:
    return argsort(keys, descending=True, count=ml.DeviceArray(np.array([count], np.uint32)))


_PAIRS = Case(
    "pairs", reference.sort_pairs, pairs, (65,), generate=("--seeds", "1", "--sizes", "1,33")
)
_LOOK_BACK = _by_11_bits("look-back", _GPU_TILES, variant="look-back")
_WIDE = Case("descending i64, with a count", reference.first_descending, _first_descending, (40,))

CASES = [
    _PAIRS,
    _LOOK_BACK,
    _by_11_bits("counted", variant="counted"),
    _by_11_bits("no subgroups", _GPU_TILES, subgroups=False),
    Case(
        "pairs by 3 bits, falling back",
        partial(reference.sort_pairs, bits=3),
        _falling_back,
        _TILES,
        reference.inputs,
        slow=True,
    ),
    Case(
        "pairs by 3 bits, large tiles",
        partial(reference.sort_pairs, bits=3),
        _in_large_tiles,
        _LARGE_TILES,
        reference.inputs,
        slow=True,
    ),
    Case("argsort, f32", reference.argsort, argsort, (65,), slow=True),
    _WIDE,
]

FAULTS = [
    Fault(
        "a window overwrites one in use",
        _PAIRS,
        "sort/radix.wgsl",
        "workgroupBarrier(); // The last window has been written out.",
        "",
        kinds=("race",),
        size=65,
    ),
    Fault(
        "a prefix leaves out the tile's own keys",
        _LOOK_BACK,
        "sort/look_back.wgsl",
        "start + count);",
        "start);",
        kinds=("value", "race"),
        size=_TILES[0],
        slow=True,
    ),
    Fault(
        "the cell at the count is not copied",
        _WIDE,
        "sort/steps.wgsl",
        "if cell < count ||",
        "if cell <= count ||",
        kinds=("value", "uninitialized", "unwritten", "out-of-bounds"),
        size=40,
    ),
]
