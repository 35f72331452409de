"""The compaction's kernels against reference.py."""

from functools import partial

from gpu_ports.common.word_arrays import Host
from gpu_ports.compaction import compact, reference
from gpu_ports.scan.tiling import is_software
from gpu_ports.verify import Case, Fault

_TILES = (1, 257, 1100 if is_software() else 8300)  # The last fills more than a tile.


def non_zero(a: Host) -> Host:
    return compact(a)


_FUSED = Case(
    "fused", reference.non_zero, non_zero, _TILES, generate=("--seeds", "2", "--sizes", "1,65,257")
)
_STEPS = Case(
    "flag-scan-scatter", reference.non_zero, partial(compact, variant="flag-scan-scatter"), _TILES
)

CASES = [
    _FUSED,
    Case("fused, no subgroups", reference.non_zero, partial(compact, subgroups=False), _TILES),
    Case("fused, by a mask", reference.masked, compact, _TILES[-1:]),
    Case("fused, indices", reference.non_zero_indices, partial(compact, indices=True), _TILES[-1:]),
    _STEPS,
]

FAULTS = [
    Fault(
        "dropped cells are scattered too",
        _STEPS,
        "compaction/steps.wgsl",
        "if term(cell) == 1u {",
        "if cell < arrayLength(&keep) {",
        kinds=("race",),
        size=257,
    ),
    Fault(
        "subgroups forget the earlier subgroups",
        _FUSED,
        "compaction/fused.wgsl",
        "before + counts.x;",
        "before;",
        kinds=("race",),
        size=_TILES[-1],
    ),
]
