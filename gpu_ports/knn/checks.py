"""What `gpu-ports verify` checks of the nearest-neighbour kernels."""

import numpy as np

from gpu_ports.knn import knn, reference
from gpu_ports.verify import Case, Fault


def _with_queries(rng: np.random.Generator, size: int) -> dict[str, object]:
    queries = np.round(rng.uniform(-1, 2, (9, 3)) * 4).astype(np.float32) / 4
    return {**reference.inputs(rng, size), "k": 3, "queries": queries}


# A workgroup searches for 64 queries, and builds over 256 points.
_OWN = Case("own points", reference.knn, knn, sizes=(2, 9, 65), generate=("--sizes", "2,17"))
CASES = [_OWN, Case("separate queries", reference.knn, knn, sizes=(257,), inputs=_with_queries)]

FAULTS = [
    Fault(
        "ties go to the higher index",
        _OWN,
        "knn/search.wgsl",
        "(index < i)",
        "(index > i)",
        kinds=("value",),
        size=65,
    ),
    Fault(
        "the last leaf is read whole",
        _OWN,
        "knn/search.wgsl",
        "min(leaf * LEAF + LEAF, arrayLength(&leaves))",
        "leaf * LEAF + LEAF",
        kinds=("out-of-bounds",),
        size=9,
    ),
]
