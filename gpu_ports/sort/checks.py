"""The sort's kernels against reference.py."""

from functools import partial

from gpu_ports.common.words import Host
from gpu_ports.sort import argsort, reference, sort_pairs
from gpu_ports.verify import Case, Fault


def pairs(keys: Host, payload: Host) -> tuple[Host, Host]:
    return sort_pairs(keys, payload)


_PAIRS = Case("pairs", reference.sort_pairs, pairs, (1, 257), generate=("--sizes", "1,65,257"))
_TILES = (4099,)  # A tile has at most 4,096 keys. Two passes take every path that four do.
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
    Case("argsort, f32", reference.argsort, argsort, (257,)),
]

FAULTS = [
    Fault(
        "the payload overwrites keys in use",
        _PAIRS,
        "sort/radix.wgsl",
        "workgroupBarrier(); // Frees `staged` for the payload.",
        "",
        kinds=("race",),
        size=257,
    ),
]
