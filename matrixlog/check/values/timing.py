"""How long each side of a check of values takes, measured so that the two can be compared."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

from matrixlog.check.values.comparison import Comparison, CpuSide
from matrixlog.gpu import device
from matrixlog.model.gpu_errors import DeviceError

_MOST_RUNS = 5
_MOST_SECONDS = 0.3
"""For repeats of the GPU side, which also never take longer than the CPU side did."""
_WORTH_PROFILING = 0.1
"""Seconds. For a quicker reference, the time in the kernels is not worth another call."""


@dataclass(frozen=True)
class Times:
    """In seconds."""

    cpu: float
    numba_compiling: float | None
    """None if the CPU side ran in Python."""
    gpu: float
    """The best plain call once its kernels are compiled, until its results are on the host."""
    gpu_first_call: float
    gpu_kernels: float | None
    adapter: str | None
    """None if the GPU side ran no kernel."""
    software: bool

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def describe(self, without_numba: str) -> str:
        """`without_numba` is why a slow reference was not compiled, if it was not."""
        how = "in Python" + f" (not through Numba: {without_numba})" * bool(without_numba)
        if self.numba_compiling is not None:
            how = (
                f"through Numba with bounds checks, after {self.numba_compiling:.2g} s to compile "
                "and try it"
            )
        text = (
            f"The CPU side took {_words(self.cpu)} {how}. The GPU side took {_words(self.gpu)} "
            f"with its transfers, after a first call of {_words(self.gpu_first_call)}"
            f"{self._verdict()}"
        )
        if self.gpu_kernels is None:
            return text
        return f"{text} In a further call, its kernels alone took {_words(self.gpu_kernels)}."

    def _verdict(self) -> str:
        if self.adapter is None:
            return ", and ran no kernel."
        if self.software:
            return f". That is no GPU's speed: {self.adapter} is a software driver."
        ratio = self.cpu / self.gpu
        factor = max(ratio, 1 / ratio)
        number = f"{factor:,.0f}" if factor >= 10 else f"{factor:.1f}"
        return f": {number} times as {'fast' if ratio >= 1 else 'slow'}, on {self.adapter}."


def measure(cpu: CpuSide, compared: Comparison) -> Times:
    """The run that was compared is no measure: it compiled kernels, and filled new arrays."""
    runs = [_seconds(compared.plain_call())]
    while len(runs) < _MOST_RUNS and sum(runs) < min(_MOST_SECONDS, cpu.run.seconds):
        runs.append(_seconds(compared.plain_call()))
    gpu, kernels = device() if compared.device.entries else None, None
    if gpu and (cpu.compiled or cpu.run.seconds > _WORTH_PROFILING):
        call = compared.plain_call()
        with suppress(DeviceError):  # The adapter has no timestamps, or the function uses them.
            with gpu.timer(each=True) as timer:
                call()
            kernels = sum(seconds for _, seconds in timer.dispatches)
    return Times(
        cpu.run.seconds,
        cpu.compiling if cpu.compiled else None,
        min(runs),
        compared.device.seconds,
        kernels,
        gpu.name if gpu else None,
        bool(gpu and gpu.software),
    )


def _seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    result = call()
    seconds = time.perf_counter() - start
    del result  # Only now, as on the CPU side: freeing a large array takes a while.
    return seconds


def _words(seconds: float) -> str:
    if seconds >= 100:
        return f"{seconds:,.0f} s"
    milliseconds = float(f"{1000 * seconds:.2g}")
    return f"{seconds:.3g} s" if milliseconds >= 100 else f"{milliseconds:g} ms"
