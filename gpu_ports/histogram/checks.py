"""The histogram's kernel against reference.py."""

from functools import partial
from typing import Any

import gpu_ports.histogram as port
from gpu_ports.common.word_arrays import Host
from gpu_ports.histogram import reference
from gpu_ports.verify import Case, Fault


def bincount(keys: Host, length: int) -> Any:
    return port.bincount(keys, length)


def _histogram(a: Host, bins: tuple[float, ...]) -> Any:
    return port.histogram(a, bins)[0]


# A second workgroup starts past 4,096 values, and past 4,096 bins the counting is done in storage.
_FEW = Case(
    "bincount",
    reference.bincount,
    bincount,
    (1, 4100),
    generate=("--seeds", "1", "--sizes", "1,257"),
)
_EDGES = Case("by edges", reference.histogram, _histogram, (300,))
CASES = [
    _FEW,
    Case("many bins", reference.bincount, bincount, (300,), partial(reference.inputs, length=4097)),
    _EDGES,
]

FAULTS = [
    Fault(
        "a value on the last edge is left out",
        _EDGES,
        "histogram/count.wgsl",
        "less(edge_key(bins), key)",
        "!less(key, edge_key(bins))",
        kinds=("value",),
        size=300,
    ),
    Fault(
        "a workgroup keeps a count of one to itself",
        _FEW,
        "histogram/count.wgsl",
        "if count > 0u {",
        "if count > 1u {",
        kinds=("value", "unwritten"),
        size=8,
    ),
]
