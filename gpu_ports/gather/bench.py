"""A gather beside CuPy and NumPy."""

import operator

import numpy as np

from gpu_ports.bench.arrays import Problem, benchmark, cupy_peer, numpy_peer, port, random_words


def _make(rng: np.random.Generator, size: int) -> Problem:
    values, indices = random_words(rng, size), rng.integers(0, size, size, np.uint32)
    return Problem((values, indices), values[indices])


BENCHMARKS = [
    benchmark(
        name="gather",
        description="uint32 at random indices",
        make=_make,
        contenders=[
            port("array[indices]", operator.getitem, on_host=False),
            cupy_peer(operator.getitem),
            numpy_peer(operator.getitem),
        ],
    )
]
