"""Reductions beside CuPy and NumPy."""

from functools import partial
from operator import methodcaller

import numpy as np

from gpu_ports.bench import Benchmark
from gpu_ports.bench.arrays import Problem, benchmark, cupy_peer, numpy_peer, port, random_words
from gpu_ports.reduce import reduce


def _make(op: str, rng: np.random.Generator, size: int) -> Problem:
    values = random_words(rng, size)
    return Problem((values,), methodcaller(op)(values))


def _benchmark(op: str, description: str) -> Benchmark:
    peer = methodcaller(op)
    return benchmark(
        name=f"reduce-{op}",
        description=description,
        make=partial(_make, op),
        contenders=[port("reduce", reduce, op=op), cupy_peer(peer), numpy_peer(peer)],
    )


BENCHMARKS = [
    _benchmark("sum", "the sum of uint32, in 64 bits"),
    _benchmark("argmax", "the position of the greatest uint32"),
]
