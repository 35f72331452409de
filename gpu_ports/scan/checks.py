"""The scan's kernels against reference.py."""

from functools import partial
from typing import Any

import numpy as np

from gpu_ports.common.build import building, has_full_tiles
from gpu_ports.common.kernels import edited
from gpu_ports.common.word_arrays import Host
from gpu_ports.scan import Operator, reference, scan
from gpu_ports.verify import Case, Fault

_WORKGROUPS = (1, 255, 257, 1000)  # The ladder's workgroups have 256 cells.
_TILE = 8192 if has_full_tiles() else 1024  # At most.
GENERAL_TILE = 2048 if has_full_tiles() else 256
_GPU_TILES = 20_001
_TILES = (1, _TILE - 1, 2 * _TILE + 3)


def exclusive_sum(a: Host) -> Any:
    return scan(a)


def _falling_back(a: Host) -> Any:
    """Force the fallback: each tile sums its predecessors itself, as if none had published."""
    with edited("scan/look_back.wgsl", "spins < MAX_SPINS", "false"):
        return scan(a, variant="single-pass")


def _in_parts(a: Host) -> Any:
    with building(binding_words=256):
        return scan(a)


def _recurrence(a: Host) -> Any:
    return scan(a, True, op=Operator("vec2f(a.x * b.x, a.y * b.x + b.y)", identity=(1, 0)))


def _int64_inputs(rng: np.random.Generator, size: int) -> dict[str, Host]:
    return {"a": rng.integers(-(2**40), 2**41, size)}


def _float64_inputs(rng: np.random.Generator, size: int) -> dict[str, Host]:
    return {"a": rng.random(size)}


def _variant(name: str, sizes: tuple[int, ...], subgroups: bool = True) -> Case:
    label = name if subgroups else f"{name}, no subgroups"
    port = partial(scan, variant=name, subgroups=subgroups)
    return Case(
        label,
        reference.exclusive_sum,
        port,
        sizes,
        gpu_size=_GPU_TILES if sizes is _TILES else None,
    )


_DEFAULT = Case(
    "sum",
    reference.exclusive_sum,
    exclusive_sum,
    (257,),
    generate=("--seeds", "2", "--sizes", "1,257,1025"),
)
_SWEEP = _variant("sweep-needed", _WORKGROUPS)
_PLAIN = _variant("reduce-then-scan", _TILES, subgroups=False)
_SINGLE = _variant("single-pass", _TILES)
_OPERATOR = Case("own operator", reference.recurrence, _recurrence, (1, GENERAL_TILE + 3))

CASES = [
    _DEFAULT,
    _variant("naive", _WORKGROUPS),
    _variant("sweep-all", _WORKGROUPS),
    _SWEEP,
    _variant("reduce-then-scan", _TILES),
    _PLAIN,
    _SINGLE,
    _variant("single-pass", _TILES, subgroups=False),
    Case("single-pass, falling back", reference.exclusive_sum, _falling_back, _TILES[-1:]),
    Case(
        "inclusive sum, f32", reference.inclusive_sum, partial(scan, inclusive=True), (_TILE + 1,)
    ),
    Case(
        "inclusive min, i32",
        reference.inclusive_min,
        partial(scan, inclusive=True, op="min"),
        (_TILE + 1,),
        slow=True,
    ),
    Case("max, f32", reference.exclusive_max, partial(scan, op="max"), (_TILE + 1,), slow=True),
    Case("sum in parts", reference.exclusive_sum, _in_parts, (600,)),
    Case("sum, i64", reference.exclusive_sum, scan, (GENERAL_TILE + 3,), _int64_inputs),
    Case("sum, f64", reference.exclusive_sum, scan, (65,), _float64_inputs, {"rtol": 1e-14}),
    _OPERATOR,
]

FAULTS = [
    Fault(
        "the operands are swapped",
        _OPERATOR,
        "scan/general.wgsl",
        "join(folds[id.lane - stride], fold)",
        "join(fold, folds[id.lane - stride])",
        kinds=("value",),
        size=65,
    ),
    Fault(
        "no barrier after the totals",
        _PLAIN,
        "scan/no_subgroups.wgsl",
        "workgroupBarrier(); // Publishes the totals.",
        "",
        kinds=("race",),
        size=257,
    ),
    Fault(
        "a status loses its high half",
        _SINGLE,
        "scan/look_back.wgsl",
        "(kind << 16u) | (value >> 16u)",
        "kind << 16u",
        kinds=("value",),
        size=_TILE + 1,
    ),
    Fault(
        "a sweep one cell too far",
        _SWEEP,
        "scan/ladder.wgsl",
        "fn sweep(cell: u32) {\n    if cell <",
        "fn sweep(cell: u32) {\n    if cell <=",
        kinds=("out-of-bounds",),
        size=255,
    ),
]
