"""The reductions against reference.py."""

from functools import partial
from typing import Any

from gpu_ports.common.word_arrays import Host
from gpu_ports.reduce import reduce, reference
from gpu_ports.scan.checks import GENERAL_TILE
from gpu_ports.verify import Case, Fault

_TILES = (1, 2 * GENERAL_TILE + 3)


def total(a: Host) -> Any:
    return reduce(a)


_EXACT = Case("sum, i32 in 64 bits", reference.exact_total, reduce, _TILES)
_POSITION = Case(
    "argmax, i32", reference.first_greatest, partial(reduce, op="argmax"), _TILES, gpu_size=9000
)

CASES = [
    Case("sum", reference.total, total, _TILES, generate=("--seeds", "1", "--sizes", "1,257")),
    _EXACT,
    Case("min, f32", reference.least, partial(reduce, op="min"), _TILES[1:]),
    _POSITION,
]

FAULTS = [
    Fault(
        "the last of equal extremes wins",
        _POSITION,
        "reduce/positions.wgsl",
        "beats(later.value, earlier.value)",
        "!beats(earlier.value, later.value)",
        kinds=("value",),
        size=200,
    ),
    Fault(
        "a carry into the high word is lost",
        _EXACT,
        "common/number_64.wgsl",
        " + u32(low < a.x)",
        "",
        kinds=("value",),
        size=65,
    ),
]
