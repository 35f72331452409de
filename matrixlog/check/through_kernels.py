"""Traces a function together with the kernels that it runs, for `show`, `why` and `explain`."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from matrixlog.trace import Trace
from matrixlog.tracer import record


def record_through_kernels(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    max_accesses: int | None = None,
) -> Trace:
    """As `record`, but dependencies also pass through `ml.Kernel` calls and `DeviceArray`s."""
    if not _may_run_kernels():
        return record(function, args, kwargs, max_accesses)
    from matrixlog.check.device_tracer import DeviceTracer
    from matrixlog.gpu.logging.capture import capture

    device_tracer = DeviceTracer()
    with capture(device_tracer):
        return record(function, args, kwargs, max_accesses, device_tracer)


def _may_run_kernels() -> bool:
    """Whether the user's code has matrixlog in hand. A plain loop should not wait for wgpu."""
    ours = sys.modules["matrixlog"]
    return "matrixlog.gpu" in sys.modules or any(
        value is ours
        for module in list(sys.modules.values())
        for value in getattr(module, "__dict__", {}).values()
    )
