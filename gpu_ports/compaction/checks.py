"""The compaction's kernels against reference.py."""

from functools import partial
from typing import Any

from gpu_ports.common.build import has_full_tiles
from gpu_ports.common.word_arrays import Host
from gpu_ports.compaction import compact, reference
from gpu_ports.verify import Case, Fault

_TILES = (1, 257, 8300 if has_full_tiles() else 1100)  # The last fills more than a tile.


def non_zero(a: Host) -> Any:
    return compact(a)


_FUSED = Case(
    "fused",
    reference.non_zero,
    non_zero,
    _TILES,
    gpu_size=20_001,
    generate=("--seeds", "2", "--sizes", "1,65,257"),
)
_STEPS = Case(
    "flag-scan-scatter", reference.non_zero, partial(compact, variant="flag-scan-scatter"), _TILES
)
_ROWS = Case("rows", reference.rows, compact, (150,))

CASES = [
    _FUSED,
    Case(
        "fused, no subgroups",
        reference.non_zero,
        partial(compact, subgroups=False),
        _TILES,
        gpu_size=20_001,
    ),
    Case("fused, by a mask", reference.masked, compact, _TILES[-1:]),
    Case("fused, indices", reference.non_zero_indices, partial(compact, indices=True), _TILES[-1:]),
    _STEPS,
    _ROWS,
]

FAULTS = [
    Fault(
        "a mask loses its high words",
        _ROWS,
        "compaction/rows.wgsl",
        " | (source[2u * cell + 1u] & significant)",
        " | (source[2u * cell] & significant)",
        kinds=("value",),
        size=40,
    ),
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
