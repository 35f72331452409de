"""The edge cost beside vectorised NumPy."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import matrixlog as ml
from gpu_ports.bench import Benchmark, Contender, Run
from gpu_ports.edge_cost import edge_cost, reference
from gpu_ports.edge_cost.cpu import edge_costs

_CHECKED = 200
_EDGES_A_SPLAT = 8  # As in a round of decimation.


class _Problem(NamedTuple):
    splats: reference.Splats
    i: NDArray[np.uint32]
    j: NDArray[np.uint32]


def _make(rng: np.random.Generator, size: int) -> _Problem:
    count = size // _EDGES_A_SPLAT + 2
    i = np.arange(size, dtype=np.uint32) // _EDGES_A_SPLAT
    j = (i + rng.integers(1, count, size, np.uint32)) % count
    return _Problem(reference.random_splats(rng, count, degree=3), i, j)


def _is_right(problem: _Problem, cost: NDArray[np.float32]) -> bool:
    edges = np.linspace(0, len(cost) - 1, _CHECKED, dtype=int)
    expected = reference.edge_cost(problem.splats, problem.i[edges], problem.j[edges])
    return np.allclose(cost[edges], expected, rtol=1e-4, atol=2e-3)


def _port(problem: _Problem) -> Run:
    splats, i, j = (ml.DeviceArray(each) for each in problem)
    return Run(host=lambda: edge_cost(*problem), device=lambda: edge_cost(splats, i, j))


def _numpy(problem: _Problem) -> Run:
    cells = problem.splats.view(np.float32).reshape(len(problem.splats), -1)
    return Run(host=lambda: edge_costs(cells, problem.i, problem.j))


BENCHMARKS = [
    Benchmark(
        name="edge-cost",
        description="the cost of edges to random splats, with spherical harmonics of degree 3",
        unit="edges",
        sizes=(1 << 17, 1 << 20, 1 << 23),
        quick_sizes=(1 << 12, 1 << 18),
        make=_make,
        check=_is_right,
        contenders=[Contender("edge_cost", _port), Contender("NumPy", _numpy, max_size=1 << 20)],
        baselines=("NumPy",),
    )
]
