"""What the benchmarks of the primitives share: arrays of integers in, exact arrays out."""

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import matrixlog as ml
from gpu_ports.bench.clocks import cupy_clock
from gpu_ports.bench.plan import Benchmark, Contender, Run
from gpu_ports.common.word_arrays import Host


class Problem(NamedTuple):
    inputs: tuple[Host, ...]
    expected: Any


def random_words(rng: np.random.Generator, size: int) -> Host:
    return rng.integers(0, 1 << 32, size, np.uint32)


def port(
    name: str, function: Callable[..., Any], on_host: bool = True, **options: Any
) -> Contender:
    """`function` on DeviceArrays for the device time, and on NumPy arrays for the host's."""

    def prepare(problem: Problem) -> Run:
        resident = [ml.DeviceArray(each) for each in problem.inputs]
        return Run(
            host=partial(function, *problem.inputs, **options) if on_host else None,
            device=partial(function, *resident, **options),
            fetch=lambda result: result,  # Comparing reads it back.
        )

    return Contender(name, prepare)


def cupy_peer(function: Callable[..., Any]) -> Contender:
    """`function` on CuPy's arrays, as a user of CuPy would call it."""

    def prepare(problem: Problem) -> Run:
        resident = map(importlib.import_module("cupy").asarray, problem.inputs)
        work = partial(function, *resident)
        return Run(device=work, clock=cupy_clock, fetch=lambda result: result.get())

    return Contender("CuPy", prepare, ("cupy", "cuda"))


def numpy_peer(function: Callable[..., Any], max_size: int | None = None) -> Contender:
    def prepare(problem: Problem) -> Run:
        return Run(host=partial(function, *problem.inputs))

    return Contender("NumPy", prepare, max_size=max_size)


def _is_expected(problem: Problem, result: Any) -> bool:
    if isinstance(result, tuple):
        pairs = zip(result, problem.expected, strict=True)
        return all(np.array_equal(got, expected) for got, expected in pairs)
    return np.array_equal(result, problem.expected)


benchmark = partial(
    Benchmark,
    unit="cells",
    sizes=[1 << power for power in (16, 18, 20, 22, 26)],
    quick_sizes=[1 << 14, 1 << 17, 1 << 20],
    check=_is_expected,
    baselines=("CUB", "CuPy", "NumPy"),
)
