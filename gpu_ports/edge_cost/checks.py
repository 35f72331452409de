"""What `gpu-ports verify` checks of the edge-cost kernels."""

from typing import Any

import numpy as np

import matrixlog as ml
from gpu_ports.common.word_arrays import Host
from gpu_ports.edge_cost import edge_cost, reference
from gpu_ports.edge_cost.columns import Columns
from gpu_ports.edge_cost.table import Table
from gpu_ports.verify import Case, Fault


def _edges_on_the_device(splats: reference.Splats, i: Host, j: Host) -> Any:
    """A kernel then checks that they are in range."""
    return edge_cost(splats, ml.DeviceArray(i), ml.DeviceArray(j))


def _as_cells(splats: reference.Splats) -> Host:
    names = splats.dtype.names or ()
    return np.array([[splats[name][row] for name in names] for row in range(len(splats))])


def _through_a_table(splats: reference.Splats) -> Host:
    table, rows = Table(Columns(splats), len(splats)), slice(0, len(splats))
    table.write(rows, splats)
    return table.read(rows)


def _splats(rng: np.random.Generator, size: int) -> dict[str, reference.Splats]:
    return {"splats": reference.random_splats(rng, size)}


_COST = Case("cost", reference.edge_cost, edge_cost, sizes=(1, 65), generate=("--sizes", "1,12"))
CASES = [
    _COST,
    Case("edges on the device", reference.edge_cost, _edges_on_the_device, (3,)),
    Case("table, there and back", _as_cells, _through_a_table, (70,), _splats),
]

FAULTS = [
    Fault(
        "the last colours are left out",
        _COST,
        "edge_cost/cost.wgsl",
        "four < colour_vectors",
        "four + 1u < colour_vectors",
        kinds=("value", "missing-dependency"),
    ),
    Fault(
        "the second sample is measured from the wrong centre",
        _COST,
        "edge_cost/cost.wgsl",
        "* SAMPLE) - d)",
        "* SAMPLE) + d)",
        kinds=("value",),
    ),
]
