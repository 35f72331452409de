"""What `gpu-ports verify` checks of the decimator's own kernels.

Its neighbours and costs are checked under `knn` and `edge_cost`.
"""

import numpy as np
from numpy.typing import NDArray

import matrixlog as ml
from gpu_ports.decimate import matching, reference
from gpu_ports.decimate.gpu import GpuScene
from gpu_ports.decimate.reference import Rows
from gpu_ports.edge_cost.columns import Columns
from gpu_ports.edge_cost.reference import Splats
from gpu_ports.verify import Case, Fault


def edges(points: NDArray[np.float32], k: int) -> matching.Ends:
    return matching.neighbour_edges(ml.DeviceArray(points), k)


def greedy_pairs(
    i: Rows, j: Rows, cost: NDArray[np.float32], count: int, most: int
) -> matching.Ends:
    resident = ml.DeviceArray(i), ml.DeviceArray(j), ml.DeviceArray(cost)
    return matching.greedy_pairs(*resident, count, most)


def merge(splats: Splats, i: Rows, j: Rows) -> Splats:
    columns = Columns(splats)
    scene = GpuScene(columns, len(splats))
    scene.write(slice(0, len(splats)), splats)
    scene.merge(ml.DeviceArray(i), ml.DeviceArray(j))
    cells, heirs = scene.read(slice(0, len(scene)))
    return columns.rows(cells, splats, heirs)


_PAIRS = Case(
    "pairs", reference.greedy_pairs, greedy_pairs, sizes=(1, 24, 700), generate=("--sizes", "1,24")
)
# A bound on rounding that is carried through Jacobi's rotations grows until it allows anything.
_MERGE = Case("merge", reference.merge, merge, sizes=(1, 65), options={"rtol": 1e-4, "atol": 1e-4})
CASES = [Case("edges", reference.edges, edges, sizes=(53,)), _PAIRS, _MERGE]

FAULTS = [
    Fault(
        "an edge need be the cheapest at one end only",
        _PAIRS,
        "decimate/matching.wgsl",
        "== edge && atomicLoad",
        "== edge || atomicLoad",
        kinds=("race",),
    ),
    Fault(
        "the distance between the centres is not weighted",
        _MERGE,
        "decimate/merge.wgsl",
        "sqrt(share.x * share.y) *",
        "0.5 *",
        kinds=("value",),
    ),
]
