"""Time on the device, from timestamp queries."""

from typing import TYPE_CHECKING, Any

import numpy as np

from matrixlog.gpu import native
from matrixlog.gpu.commands import Range, Usage
from matrixlog.model.gpu_errors import DeviceError

if TYPE_CHECKING:
    from matrixlog.gpu.driver import Device

_QUERIES = 512  # To a query set.


class Timer:
    """A context that times the commands queued inside it, and waits for them at its end.

    They go out in one submit, so host time between them does not count unless a transfer forces an
    earlier one.
    """

    def __init__(self, device: "Device", each: bool) -> None:
        self.seconds = 0.0
        self.dispatches: list[tuple[str, float]] = []
        """With `each`, the entry point and the seconds of every dispatch."""
        self._device = device
        self._each = each
        self._sets: list[Any] = []
        self._labels: list[str] = []

    def __enter__(self) -> "Timer":
        device = self._device
        if "timestamp-query" not in device.features:
            raise DeviceError(f"{device.name} has no timestamp queries.")
        with device.commands:
            if device.running_timer:
                raise DeviceError("Timers cannot be nested.")
            device.commands.submit()
            self._labels = []
            self._stamp("")
            device.commands.encoder()
            device.running_timer, device.commands.held = self, True
        return self

    def before_dispatch(self, label: str) -> None:
        if self._each:
            self._stamp(label)

    def _stamp(self, label: str) -> None:
        """Begin a pass whose start and end are recorded."""
        which, index = divmod(2 * len(self._labels), _QUERIES)
        if which == len(self._sets):
            self._sets.append(self._device.raw.create_query_set(type="timestamp", count=_QUERIES))
        self._labels.append(label)
        self._device.commands.begin_pass((self._sets[which], index))

    def __exit__(self, kind: object, *_: object) -> None:
        device = self._device
        device.running_timer, device.commands.held = None, False
        if kind is not None:
            return
        with device.commands:
            self._stamp("")
            count = 2 * len(self._labels)
            ticks = device.pool.create(8 * count, Usage.QUERY_RESOLVE | Usage.COPY_SRC)
            for first, queries in zip(range(0, count, _QUERIES), self._sets, strict=False):
                size = min(_QUERIES, count - first)
                device.commands.encoder().resolve_query_set(queries, 0, size, ticks, 8 * first)
            stamps = device.read(Range(ticks, 0, 8 * count)).view(np.int64).reshape(-1, 2)
        tick = native.timestamp_seconds(device.raw)
        self.seconds = tick * int(stamps[-1, 0] - stamps[0, 1])
        self.dispatches = [
            (label, tick * int(end - start))
            for label, (start, end) in zip(self._labels[1:-1], stamps[1:-1], strict=True)
        ]
