"""The segmented scan and reduction against reference.py."""

from typing import Any

from gpu_ports.common.word_arrays import Host
from gpu_ports.scan.checks import GENERAL_TILE
from gpu_ports.segmented import reference, segmented_reduce, segmented_scan
from gpu_ports.verify import Case, Fault

_TILES = (1, 2 * GENERAL_TILE + 3)


def sums(a: Host, starts: Host) -> Any:
    return segmented_reduce(a, starts)


_SCAN = Case("running sums", reference.running_sums, segmented_scan, _TILES, gpu_size=9000)
_SUMS = Case("sums", reference.sums, sums, _TILES, generate=("--seeds", "1", "--sizes", "1,257"))
CASES = [_SCAN, _SUMS]

FAULTS = [
    Fault(
        "a run forgets that it holds a head",
        _SCAN,
        "segmented/heads.wgsl",
        "later.value), earlier.tag)",
        "later.value), 0u)",
        kinds=("value",),
        size=65,
    ),
    Fault(
        "an empty segment takes the total before it",
        _SUMS,
        "segmented/starts.wgsl",
        "if starts[segment] < end {",
        "if 0u < end {",
        kinds=("value",),
        size=129,
    ),
]
