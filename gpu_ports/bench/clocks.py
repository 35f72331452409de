"""Clocks: each runs some work once, waits for it, and gives its seconds and its result."""

import importlib
import time
from collections.abc import Callable
from typing import Any

import matrixlog as ml

Work = Callable[[], Any]
Clock = Callable[[Work], tuple[float, Any]]


def wall_clock(work: Work) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def wgpu_clock(work: Work) -> tuple[float, Any]:
    """From before the first command of `work` to after its last, by timestamp queries."""
    with ml.device().timer() as timer:
        result = work()
    return timer.seconds, result


def cupy_clock(work: Work) -> tuple[float, Any]:
    cuda = importlib.import_module("cupy").cuda
    start, end, result = _between_events(cuda.Event, work)
    return cuda.get_elapsed_time(start, end) / 1e3, result


def torch_clock(work: Work) -> tuple[float, Any]:
    cuda = importlib.import_module("torch").cuda
    start, end, result = _between_events(lambda: cuda.Event(enable_timing=True), work)
    return start.elapsed_time(end) / 1e3, result


def wait_of(clock: Clock) -> Callable[[], object] | None:
    """What waits for all queued work on the device that `clock` reads, if it is one of ours."""
    if clock is wgpu_clock:
        return ml.device().synchronize
    wait: Callable[[], object] | None = None
    if clock is cupy_clock:
        wait = importlib.import_module("cupy").cuda.get_current_stream().synchronize
    elif clock is torch_clock:
        wait = importlib.import_module("torch").cuda.synchronize
    return wait


def _between_events(event: Callable[[], Any], work: Work) -> tuple[Any, Any, Any]:
    start, end = event(), event()
    start.record()
    result = work()
    end.record()
    end.synchronize()
    return start, end, result
