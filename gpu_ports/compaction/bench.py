"""Compaction beside CUB, CuPy and NumPy."""

from functools import partial
from typing import Any

import numpy as np

import matrixlog as ml
from gpu_ports.bench import Contender, Run, cub
from gpu_ports.bench.arrays import Problem, benchmark, cupy_peer, numpy_peer, port, random_words
from gpu_ports.compaction import compact, compact_padded


def _make(rng: np.random.Generator, size: int) -> Problem:
    values = random_words(rng, size) * rng.integers(0, 2, size, np.uint32)
    return Problem((values,), np.extract(values, values))


def _kept(kept: Any, count: Any) -> Any:
    return kept[: int(np.asarray(count)[0])]


def _port(problem: Problem, **options: Any) -> Run:
    """On the device the count stays there too, as it does for CUB."""
    [values] = problem.inputs
    return Run(
        host=partial(compact, values, **options),
        device=partial(compact_padded, ml.DeviceArray(values), **options),
        fetch=lambda result: _kept(*result),
    )


def _cub(problem: Problem) -> Run:
    sizes = [len(problem.inputs[0]), 1]
    return cub.prepare(
        "select_non_zero", problem.inputs, sizes, lambda kept, count: _kept(kept, count.get()).get()
    )


BENCHMARKS = [
    benchmark(
        name="compaction",
        description="the non-zero cells of uint32, a random half of which are zero",
        make=_make,
        contenders=[
            port("compact", compact),  # It waits for the count, as CuPy does.
            Contender("fused", _port),
            Contender("fused, no subgroups", partial(_port, subgroups=False)),
            Contender("flag-scan-scatter", partial(_port, variant="flag-scan-scatter")),
            Contender("CUB", _cub, cub.NEEDS),
            cupy_peer(lambda values: values[values != 0]),
            numpy_peer(lambda values: values.compress(values != 0)),
        ],
    )
]
