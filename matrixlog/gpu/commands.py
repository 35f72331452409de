"""The stream of commands to one device.

Commands gather in one encoder and one compute pass until something needs their results, since a
submit costs far more than a dispatch.
"""

import os
import threading
import weakref
from collections.abc import Sequence
from types import TracebackType
from typing import Any, NamedTuple

import wgpu

from matrixlog.gpu import native
from matrixlog.gpu.native import BindGroup, dispatch_workgroups, set_bind_group, set_pipeline
from matrixlog.model.accesses import Triple
from matrixlog.model.gpu_errors import DeviceError

Usage = wgpu.BufferUsage
OUR_LABEL = "matrixlog"
"""Of our own encoders, which the sanitizer leaves alone."""

# Dispatches a submit. The first after a wait is small, so that the device starts early; each next
# one is twice as large, so that a long loop pays for few.
_FIRST_BATCH, _LARGEST_BATCH = 32, 256
_PARAMETER_BYTES = 512 << 10  # Thousands of calls' worth, so that starting over is rare.
_LARGEST_BLOCK = 8 << 10  # More than the small bindings of one call can come to.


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
    """Dispatch in a compute pass of wgpu-py."""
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
        self.is_idle = False
        """Whether nothing has been submitted since the host last waited for the device."""
        self.lock = threading.RLock()
        self.failure = ""
        """Why the device can no longer be used, if so."""
        self.parameters: Any = None
        """The buffer that `place` fills, once `open_parameters` has made it."""
        self.parameter_alignment: int = max(
            raw.limits[f"min-{space}-buffer-offset-alignment"] for space in ("uniform", "storage")
        )
        self._recorder = native.Recorder(raw, OUR_LABEL)
        self._pass: Any = None
        self._pipeline: Any = None
        self._opened_early = False  # Whether the encoder has nothing but the pass of `open_early`.
        self._batch = self._room = _FIRST_BATCH
        self._placed: dict[bytes, int] = {}
        self._block = bytearray()  # The host's copy of `parameters`, as far as it is filled.
        self._sent = 0
        _all_streams.add(self)

    def __enter__(self) -> None:
        if self.failure:
            raise DeviceError(self.failure)
        self.lock.acquire()

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        self.lock.release()
        if isinstance(error, wgpu.GPUError):
            raise self.failed(error) from None

    def failed(self, error: Exception) -> DeviceError:
        """Record an error that took queued work with it, so that nothing stale is read later."""
        lost = "device is lost" in str(error)
        what = "The device was lost" if lost else f"The device failed: {cause(error)}"
        self.failure = f"{what}. Its arrays are gone; restart the program to use it again."
        return DeviceError(self.failure)

    def _outside_pass(self) -> native.Recorder:
        self._pass = self._pipeline = None
        self._opened_early = False
        self._recorder.end_pass()
        return self._recorder

    def encoder(self) -> Any:
        """The open encoder as an object of wgpu-py, outside any pass. Use it at once."""
        return self._outside_pass().wrapped()

    def begin_pass(self, timestamps: tuple[Any, int] | None = None) -> None:
        """`timestamps` is a query set, and where in it the pass's start and end are to go."""
        self._pass = self._outside_pass().begin_pass(timestamps)

    def open_early(self) -> None:
        """Begin the next pass. Before a wait, that takes 7 microseconds off the call after it."""
        self.is_idle = True
        if self._pass is None:
            self.begin_pass()
            self._opened_early = True

    def dispatch(
        self,
        pipeline: Any,
        groups: Sequence[BindGroup],
        workgroups: Triple | Range,
        immediates: bytes = b"",
    ) -> None:
        """`pipeline` is a `native.handle`."""
        if self._pass is None:
            self.begin_pass()
        compute = self._pass
        if pipeline is not self._pipeline:
            set_pipeline(compute, pipeline)
            self._pipeline = pipeline
        for index, group, count, offsets, _ in groups:
            set_bind_group(compute, index, group, count, offsets)
        if immediates:
            self._recorder.set_immediates(immediates)
        if type(workgroups) is Range:
            self._recorder.dispatch_indirect(workgroups.buffer, workgroups.offset)
        else:
            x, y, z = workgroups
            dispatch_workgroups(compute, x, y, z)
        self._room -= 1
        if self._room <= 0 and not self.held:
            self._batch = min(2 * self._batch, _LARGEST_BATCH)
            self._send()

    def open_parameters(self) -> Any:
        if self.parameters is None:
            usage = Usage.UNIFORM | Usage.STORAGE | Usage.COPY_DST
            self.parameters = self.raw.create_buffer(size=_PARAMETER_BYTES, usage=usage)
        return self.parameters

    def place(self, data: bytes) -> int:
        """The offset in `parameters` at which the next dispatch will find `data`.

        Its length is a multiple of `parameter_alignment`. All that was placed since the last submit
        goes to the device in one write; a buffer for each value would cost ten dispatches' time.
        """
        offset = self._placed.get(data)
        if offset is None:
            offset = len(self._block)
            if offset > _PARAMETER_BYTES - _LARGEST_BLOCK:
                self._send()  # What has gathered still needs the old contents.
                self._placed, self._block, self._sent, offset = {}, bytearray(), 0, 0
            self._block += data
            self._placed[data] = offset
        return offset

    def copy(self, target: Range, source: Range) -> None:
        self._outside_pass().copy(*source[:2], *target[:2], source.size)

    def gather(self, target: Any, pieces: Sequence[tuple[Any, int, int, int]]) -> None:
        """Copy into one buffer. A piece is its buffer, its offsets there and here, and its size."""
        recorder = self._outside_pass()
        for source, start, offset, size in pieces:
            recorder.copy(source, start, target, offset, size)

    def clear(self, target: Range) -> None:
        self._outside_pass().clear(*target)

    def write(self, buffer: Any, offset: int, data: Any) -> None:
        """Upload a little, in order with the commands before and after."""
        self.submit()  # The queue's own write would overtake what is still unsent.
        self.write_fresh(buffer, offset, data)

    def write_fresh(self, buffer: Any, offset: int, data: Any) -> None:
        """Upload to a buffer that no unsent command uses, which needs no submit first."""
        self._opened_early = False
        self._recorder.write(buffer, offset, data)

    def submit(self, next_batch: int = _FIRST_BATCH) -> None:
        """Send what has gathered, without waiting. The next submit is due after so many more."""
        self._batch = next_batch
        self._send()

    def _send(self) -> None:
        self._room = self._batch
        if self._opened_early and self._pipeline is None:
            return
        self.is_idle = False
        recorder = self._outside_pass()
        if self._sent < len(self._block):
            recorder.write(self.parameters, self._sent, self._block[self._sent :])
            self._sent = len(self._block)
        recorder.submit()


_all_streams: weakref.WeakSet[Commands] = weakref.WeakSet()


def _refuse_in_child() -> None:
    for commands in _all_streams:
        commands.failure = (
            "The device was opened before this process was forked, and would hang here. "
            "Start workers with the `spawn` method."
        )


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_refuse_in_child)
