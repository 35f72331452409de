"""What `gpu-ports verify` checks of the edge-cost kernels."""

from gpu_ports.edge_cost import edge_cost, reference
from gpu_ports.verify import Case, Fault

_COST = Case("cost", reference.edge_cost, edge_cost, sizes=(1, 65), generate=("--sizes", "1,12"))
CASES = [_COST]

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
