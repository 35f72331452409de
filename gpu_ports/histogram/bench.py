"""Counting beside CuPy and NumPy."""

from functools import partial

import numpy as np

from gpu_ports.bench.arrays import Problem, benchmark, cupy_peer, numpy_peer, port
from gpu_ports.histogram import bincount

_BINS = 256
_peer = partial(np.bincount, minlength=_BINS)  # NumPy hands this to CuPy for CuPy's arrays.


def _make(rng: np.random.Generator, size: int) -> Problem:
    keys = rng.integers(0, _BINS, size, np.int32)
    return Problem((keys,), _peer(keys))


BENCHMARKS = [
    benchmark(
        name="histogram",
        description=f"the counts of random int32 keys in {_BINS} bins",
        make=_make,
        contenders=[port("bincount", bincount, length=_BINS), cupy_peer(_peer), numpy_peer(_peer)],
    )
]
