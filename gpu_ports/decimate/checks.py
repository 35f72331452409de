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
from gpu_ports.edge_cost.reference import Splats, mass_of, random_splats
from gpu_ports.verify import Case, Fault


def edges(points: NDArray[np.float32], k: int) -> matching.Ends:
    return matching.neighbour_edges(ml.DeviceArray(points), k)


def greedy_pairs(
    i: Rows, j: Rows, cost: NDArray[np.float32], count: int, most: int
) -> matching.Ends:
    resident = ml.DeviceArray(i), ml.DeviceArray(j), ml.DeviceArray(cost)
    return matching.greedy_pairs(*resident, count, most)


def _scene(columns: Columns, splats: Splats) -> GpuScene:
    scene = GpuScene(columns, len(splats))
    scene.write(slice(0, len(splats)), splats)
    return scene


def total_mass(splats: Splats) -> float:
    total = 0.0
    for row in range(len(splats)):
        total += mass_of(splats, row)
    return total


def _mass(splats: Splats) -> float:
    return _scene(Columns(splats), splats).mass()


def _splats(rng: np.random.Generator, size: int) -> dict[str, Splats]:
    return {"splats": random_splats(rng, size, degree=0)}


def merge(splats: Splats, i: Rows, j: Rows) -> Splats:
    columns = Columns(splats)
    scene = _scene(columns, splats)
    scene.merge(ml.DeviceArray(i), ml.DeviceArray(j))
    cells, heirs = scene.read(slice(0, len(scene)))
    return columns.rows(cells, splats, heirs)


_PAIRS = Case(
    "pairs", reference.greedy_pairs, greedy_pairs, sizes=(1, 24, 700), generate=("--sizes", "1,24")
)
# A bound on rounding that is carried through Jacobi's rotations grows until it allows anything.
_MERGE = Case("merge", reference.merge, merge, sizes=(1, 65), options={"rtol": 1e-4, "atol": 1e-4})
CASES = [
    Case("edges", reference.edges, edges, sizes=(53,)),
    _PAIRS,
    _MERGE,
    Case("mass", total_mass, _mass, sizes=(1, 70), inputs=_splats),
]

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
