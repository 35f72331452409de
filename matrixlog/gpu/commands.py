"""The stream of commands to one device.

Commands gather in one encoder and one compute pass until something needs their results, since a
submit costs far more than a dispatch.
"""

import os
import threading
from collections.abc import Sequence
from types import TracebackType
from typing import Any, NamedTuple

import wgpu

from matrixlog.model.accesses import Triple
from matrixlog.model.gpu_errors import DeviceError

Usage = wgpu.BufferUsage
OUR_LABEL = "matrixlog"
"""Of our own encoders, which the sanitizer leaves alone."""
_BATCH = 48  # Dispatches a submit. Keeps the device busy while the host queues more.


class Range(NamedTuple):
    """Bytes of a wgpu buffer."""

    buffer: Any
    offset: int
    size: int


def cause(error: Exception) -> str:
    """wgpu's message without its preamble."""
    lines = str(error).replace("Shader '' ", "").strip().splitlines()
    skipped = ("Validation Error", "Caused by:", "In wgpu")
    return "\n".join(line for line in lines if not line.strip().startswith(skipped)).strip()


def launch(compute_pass: Any, workgroups: Triple | Range, immediates: bytes) -> None:
    if immediates:
        compute_pass.set_immediates(0, immediates, 0, len(immediates))
    if isinstance(workgroups, Range):
        compute_pass.dispatch_workgroups_indirect(workgroups.buffer, workgroups.offset)
    else:
        compute_pass.dispatch_workgroups(*workgroups)


class Commands:
    """Use it as a context around all work on the device.

    That keeps out other threads, and turns wgpu's errors into DeviceError.
    """

    def __init__(self, raw: Any) -> None:
        self.raw = raw
        self.held = False
        """Whether to put off submitting for as long as possible."""
        self._lock = threading.RLock()
        self._process = os.getpid()
        self._failure = ""
        self._encoder: Any = None
        self._pass: Any = None
        self._pipeline: Any = None
        self._dispatches = 0

    def __enter__(self) -> None:
        if os.getpid() != self._process:
            raise DeviceError(
                "The device was opened before this process was forked, and would hang here. "
                "Start workers with the `spawn` method."
            )
        if self._failure:
            raise DeviceError(self._failure)
        self._lock.acquire()

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        self._lock.release()
        if isinstance(error, wgpu.GPUError):
            raise self.failed(error) from None

    def failed(self, error: Exception) -> DeviceError:
        """Record an error that took queued work with it, so that nothing stale is read later."""
        lost = "device is lost" in str(error)
        what = "The device was lost" if lost else f"The device failed: {cause(error)}"
        self._failure = f"{what}. Its arrays are gone; restart the program to use it again."
        return DeviceError(self._failure)

    def encoder(self) -> Any:
        """The open encoder, outside any pass."""
        if self._pass is not None:
            self._pass.end()
            self._pass = self._pipeline = None
        if self._encoder is None:
            self._encoder = self.raw.create_command_encoder(label=OUR_LABEL)
        return self._encoder

    def begin_pass(self, timestamp_writes: dict[str, Any] | None = None) -> None:
        self._pass = self.encoder().begin_compute_pass(timestamp_writes=timestamp_writes)

    def dispatch(
        self,
        pipeline: Any,
        groups: Sequence[Any],
        workgroups: Triple | Range,
        immediates: bytes = b"",
    ) -> None:
        if self._pass is None:
            self.begin_pass()
        if pipeline is not self._pipeline:
            self._pass.set_pipeline(pipeline)
            self._pipeline = pipeline
        for index, group in enumerate(groups):
            self._pass.set_bind_group(index, group)
        launch(self._pass, workgroups, immediates)
        self._dispatches += 1
        if self._dispatches >= _BATCH and not self.held:
            self.submit()

    def copy(self, target: Range, source: Range) -> None:
        self.encoder().copy_buffer_to_buffer(
            source.buffer, source.offset, target.buffer, target.offset, source.size
        )

    def submit(self) -> None:
        """Send what has gathered, without waiting for it."""
        if self._encoder is not None:
            encoder, self._encoder, self._dispatches = self.encoder(), None, 0
            # `finish` raises on a lost device, where `submit` would abort the process.
            self.raw.queue.submit([encoder.finish()])
