"""The scan's variants beside CUB, CuPy and NumPy, and the transfers in host-to-host times."""

import statistics
from functools import partial
from typing import Any

import numpy as np

import matrixlog as ml
from gpu_ports.bench import Contender, Run, cub
from gpu_ports.bench.arrays import Problem, benchmark, cupy_peer, numpy_peer, port, random_words
from gpu_ports.bench.clocks import Work, wall_clock
from gpu_ports.common.word_arrays import Host
from gpu_ports.scan import scan
from gpu_ports.scan.variants import VARIANTS


def _exclusive_sum(values: Host) -> Host:
    sums = np.zeros_like(values)
    np.cumsum(values[:-1], dtype=values.dtype, out=sums[1:])
    return sums


def _make(rng: np.random.Generator, size: int) -> Problem:
    values = random_words(rng, size)
    return Problem((values,), _exclusive_sum(values))


def _make_inclusive(rng: np.random.Generator, size: int) -> Problem:
    values = random_words(rng, size)
    return Problem((values,), _cumsum(values))


def _cumsum(values: Any) -> Any:
    return values.cumsum(dtype=np.uint32)


def _cub(problem: Problem) -> Run:
    return cub.prepare("exclusive_sum", problem.inputs, [len(problem.expected)], lambda s: s.get())


def _make_copy(rng: np.random.Generator, size: int) -> Problem:
    values = random_words(rng, size)
    return Problem((values,), values)


def _transfer(direction: str, problem: Problem) -> Run:
    [values] = problem.inputs
    resident = ml.DeviceArray.zeros(values.size, values.dtype)
    reused = np.zeros_like(values)

    def upload() -> ml.DeviceArray:
        resident.write(values)
        ml.device().synchronize()
        return resident

    works: dict[str, Work] = {
        "upload": upload,
        "read-back": resident.numpy,
        "read-back, out=": partial(resident.numpy, out=reused),
    }
    work = works[direction]
    if work is not upload:
        upload()

    def rate() -> dict[str, float]:
        seconds = statistics.median(wall_clock(work)[0] for _ in range(5))
        return {"GB/s": values.nbytes / seconds / 1e9}

    return Run(host=work, notes=rate)


BENCHMARKS = [
    benchmark(
        name="scan",
        description="exclusive sum of uint32 over their full range",
        make=_make,
        contenders=[
            port("scan", scan),
            port("scan, no subgroups", scan, subgroups=False),
            *(port(name, scan, variant=name) for name in VARIANTS),
            Contender("CUB", _cub, cub.NEEDS),
            numpy_peer(_exclusive_sum),
        ],
    ),
    benchmark(
        name="cumsum",
        description="inclusive sum of uint32 over their full range",
        make=_make_inclusive,
        contenders=[port("scan", scan, inclusive=True), cupy_peer(_cumsum), numpy_peer(_cumsum)],
    ),
    benchmark(
        name="transfer",
        description="uint32 to and from the device, beside a copy on the host",
        make=_make_copy,
        contenders=[
            *(
                Contender(name, partial(_transfer, name))
                for name in ("upload", "read-back", "read-back, out=")
            ),
            numpy_peer(np.copy),
        ],
    ),
]
