"""The sort's kernels against reference.py."""

from functools import partial

from gpu_ports.common.word_arrays import Host
from gpu_ports.scan.tiling import is_software
from gpu_ports.sort import argsort, reference, sort_pairs
from gpu_ports.verify import Case, Fault


def pairs(keys: Host, payload: Host) -> tuple[Host, Host]:
    return sort_pairs(keys, payload)


_PAIRS = Case(
    "pairs", reference.sort_pairs, pairs, (65,), generate=("--seeds", "1", "--sizes", "1,33")
)
# More than a tile. Two passes take every path that four do.
_TILES = (300 if is_software() else 12_400,)
_low_bits = partial(reference.sort_pairs, bits=11)
_PLAIN = Case(
    "pairs by 11 bits, no subgroups",
    _low_bits,
    partial(sort_pairs, bits=11, subgroups=False),
    _TILES,
    reference.inputs,
)

CASES = [
    _PAIRS,
    Case("pairs by 11 bits", _low_bits, partial(sort_pairs, bits=11), _TILES, reference.inputs),
    _PLAIN,
    Case("argsort, f32", reference.argsort, argsort, (65,)),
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
]
