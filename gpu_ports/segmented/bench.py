"""A segmented reduction beside CuPy and NumPy."""

import importlib
from typing import Any

import numpy as np

from gpu_ports.bench.arrays import Problem, benchmark, cupy_peer, numpy_peer, port, random_words
from gpu_ports.segmented import segmented_reduce


def _sums(values: Any, starts: Any) -> Any:
    return np.add.reduceat(values, starts)


def _cupy_sums(values: Any, starts: Any) -> Any:
    return importlib.import_module("cupy").add.reduceat(values, starts)


def _make(rng: np.random.Generator, size: int) -> Problem:
    values = random_words(rng, size)
    starts = np.unique(rng.integers(0, size, size // 64 + 1, np.int32))
    return Problem((values, starts), _sums(values, starts))


BENCHMARKS = [
    benchmark(
        name="segmented",
        description="64-bit sums of uint32, in segments of 64 cells on average",
        make=_make,
        contenders=[
            port("segmented_reduce", segmented_reduce),
            cupy_peer(_cupy_sums),
            numpy_peer(_sums),
        ],
    )
]
