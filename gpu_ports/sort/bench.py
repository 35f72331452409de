"""The radix sort beside CUB, CuPy and NumPy."""

import numpy as np

from gpu_ports.bench import Contender, Run, cub
from gpu_ports.bench.arrays import Problem, benchmark, cupy_peer, numpy_peer, port, random_words
from gpu_ports.common.word_arrays import Host
from gpu_ports.sort import argsort, sort_pairs


def _sort_pairs(keys: Host, payload: Host) -> tuple[Host, Host]:
    # With each key's index below it, NumPy's vectorised sort is stable, and several times as fast
    # as its stable argsort.
    joined = keys.astype(np.uint64) << np.uint64(32) | np.arange(len(keys), dtype=np.uint64)
    joined.sort()
    return (joined >> np.uint64(32)).astype(np.uint32), payload[joined.astype(np.uint32)]


def _make(rng: np.random.Generator, size: int) -> Problem:
    inputs = random_words(rng, size), random_words(rng, size)
    return Problem(inputs, _sort_pairs(*inputs))


def _argsort(keys: Host) -> Host:
    return _sort_pairs(keys, np.arange(len(keys), dtype=np.uint32))[1]


def _make_keys(rng: np.random.Generator, size: int) -> Problem:
    keys = random_words(rng, size)
    return Problem((keys,), _argsort(keys))


def _cub(problem: Problem) -> Run:
    sizes = [len(each) for each in problem.inputs]
    return cub.prepare("sort_pairs", problem.inputs, sizes, lambda k, p: (k.get(), p.get()))


BENCHMARKS = [
    benchmark(
        name="sort",
        description="stable sort of uint32 keys over their full range, with a uint32 payload",
        unit="pairs",
        make=_make,
        contenders=[
            port("sort_pairs", sort_pairs),
            port("sort_pairs, counted", sort_pairs, variant="counted"),
            port("sort_pairs, no subgroups", sort_pairs, subgroups=False),
            Contender("CUB", _cub, cub.NEEDS),
            numpy_peer(_sort_pairs),
        ],
    ),
    benchmark(
        name="argsort",
        description="the indices that stably sort uint32 keys over their full range",
        make=_make_keys,
        contenders=[
            port("argsort", argsort),
            cupy_peer(lambda keys: keys.argsort()),
            numpy_peer(_argsort),
        ],
    ),
]
