"""Times one contender on one problem, and checks what it computed."""

import ctypes
import importlib.util
import shutil
import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, Literal

import matrixlog as ml
from gpu_ports.bench.clocks import Clock, Work, wait_of, wall_clock, wgpu_clock
from gpu_ports.bench.plan import Benchmark, Contender

_MOST_RUNS = 15
_WALL_FACTOR = 10  # Times as many runs by the wall clock, which is noisier on short calls.
_ENOUGH_SECONDS = 0.25  # Of wall time, after which three runs will do.
_SLOW_SECONDS = 2.0  # A run this long is repeated only once.


@dataclass
class Result:
    """Times are medians, in seconds."""

    contender: str
    size: int
    status: Literal["right", "wrong", "failed"] = "right"
    device: float | None = None
    wall: float | None = None
    host: float | None = None
    device_ratio: float | None = None
    wall_ratio: float | None = None
    host_ratio: float | None = None
    notes: dict[str, float | str] = field(default_factory=dict)
    profile: dict[str, float] = field(default_factory=dict)


def missing(needs: Iterable[str]) -> str:
    """Why something cannot run here, or the empty string."""
    for need in needs:
        if need == "cuda":
            if not hold_cuda():
                return "no CUDA device"
        elif not (shutil.which(need) if need == "nvcc" else _is_installed(need)):
            return f"{need} is not installed"
    return ""


def _is_installed(module: str) -> bool:
    return importlib.util.find_spec(module.partition(".")[0]) is not None


@cache
def hold_cuda() -> bool:
    """Opens a CUDA context for the rest of the process, if there is a CUDA device.

    Under Vulkan alone an H100 falls to its idle clock within seconds, and work does not wake it.
    A context keeps it at the clock that the CUDA peers get.
    """

    for name in ("libcuda.so.1", "nvcuda.dll"):
        try:
            driver, context = ctypes.CDLL(name), ctypes.c_void_p()
        except OSError:
            continue
        return not (driver.cuInit(0) or driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0))
    return False


def measure(
    benchmark: Benchmark, contender: Contender, problem: Any, size: int, profile: bool
) -> Result:
    result = Result(contender.name, size)

    def timed(clock: Clock, work: Work, fetch: Callable[[Any], Any], factor: int = 1) -> float:
        seconds, last = _median(clock, work, factor * _MOST_RUNS)
        if not benchmark.check(problem, fetch(last)):
            result.status = "wrong"
        return seconds

    try:
        run = contender.prepare(problem)
        if run.device:
            result.device = timed(run.clock, run.device, run.fetch)
            if wait := wait_of(run.clock):
                waited = partial(_then_wait, run.device, wait)
                result.wall = timed(wall_clock, waited, run.fetch, _WALL_FACTOR)
            if profile and run.clock is wgpu_clock:
                result.profile = _by_entry_point(run.device)
        if run.host:
            result.host = timed(wall_clock, run.host, lambda value: value)
        result.notes = dict(run.notes())
    except Exception as error:  # A peer can fail in any way, and the others' times still count.
        result.status, result.notes = "failed", {"error": f"{type(error).__name__}: {error}"}
    return result


def _then_wait(work: Work, wait: Callable[[], object]) -> Any:
    result = work()
    wait()
    return result


def _median(clock: Clock, work: Work, most_runs: int) -> tuple[float, Any]:
    """The median time after a warm-up, and the result of the last timed run."""
    clock(work)
    times: list[float] = []
    spent = 0.0
    while True:
        elapsed, (seconds, last) = wall_clock(lambda: clock(work))
        times.append(seconds)
        spent += elapsed
        enough = len(times) >= 3 and spent > _ENOUGH_SECONDS
        if enough or len(times) == most_runs or spent > _SLOW_SECONDS:
            return statistics.median(times), last
        del last  # Lets the next run reuse its memory.


def _by_entry_point(work: Work) -> dict[str, float]:
    with ml.device().timer(each=True) as timer:
        work()
    totals: dict[str, float] = {}
    for entry, seconds in timer.dispatches:
        totals[entry] = totals.get(entry, 0.0) + seconds
    return totals
