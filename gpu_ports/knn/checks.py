"""What `gpu-ports verify` checks of the nearest-neighbour kernels."""

import numpy as np

from gpu_ports.knn import knn, reference
from gpu_ports.verify import Case, Fault


def _with_queries(rng: np.random.Generator, size: int) -> dict[str, object]:
    queries = np.round(rng.uniform(-1, 2, (9, 3)) * 4).astype(np.float32) / 4
    return {**reference.inputs(rng, size), "k": 3, "queries": queries}


def _on_a_map(rng: np.random.Generator, size: int) -> dict[str, object]:
    """Two sites, in float64 and in two dimensions, too far apart for one float32 origin."""
    sites = np.array([[500_000.0, 5_400_000.0], [530_000.0, 5_440_000.0]])
    return {"points": sites[np.arange(size) % 2] + rng.random((size, 2)), "k": 2}


# A workgroup searches for 64 queries, and builds over 256 points.
_OWN = Case(
    "own points",
    reference.knn,
    knn,
    sizes=(2, 9, 65),
    gpu_size=150,
    generate=("--sizes", "2,17", "--strict"),
)
# The usual tolerance allows for rounding the coordinates to float32, which is the fault to find.
_MAP = Case(
    "map coordinates",
    reference.by_brute_force,
    knn,
    sizes=(20,),
    inputs=_on_a_map,
    options={"rtol": 1e-5},
)
CASES = [
    _OWN,
    Case("separate queries", reference.knn, knn, sizes=(257,), inputs=_with_queries),
    _MAP,
]

FAULTS = [
    Fault(
        "a query's residual is added",
        _MAP,
        "knn/search.wgsl",
        "]) - query_residual",
        "]) + query_residual",
        kinds=("value",),
        size=20,
    ),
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
