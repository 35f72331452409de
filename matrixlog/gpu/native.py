"""Every use of wgpu-py's private names, apart from the patches of `sanitize/`.

These reach what wgpu-native can do and wgpu-py does not offer, or offers too slowly. They are why
the dependency is pinned to one minor version: read this file again when the pin moves.
"""

import threading
from collections.abc import Callable
from typing import Any

from wgpu.backends.wgpu_native import _api
from wgpu.backends.wgpu_native._api import ffi, lib, libf

# These skip wgpu-py's capture of errors, which takes longer than they do. Nothing is lost: wgpu
# reports the faults of a pass when its encoder is finished.
set_pipeline = lib.wgpuComputePassEncoderSetPipeline
set_bind_group = lib.wgpuComputePassEncoderSetBindGroup
dispatch_workgroups = lib.wgpuComputePassEncoderDispatchWorkgroups

waiting: dict[int, Callable[[str], None]] = {}
"""By ticket, whom a poll tells that a request is answered: with the cause of a failure, or ""."""
_interrupts: dict[int, BaseException] = {}
"""By thread, what was raised within a callback, such as Ctrl-C. It cannot pass through C."""


def handle(thing: Any) -> Any:
    """wgpu-native's pointer for an object of wgpu-py. It is valid while that object lives."""
    return thing._internal


BindGroup = tuple[int, Any, int, Any, Any]
"""The arguments of `set_bind_group` after the pass, and the object that they refer to.

The fourth is a C array of the dynamic offsets, which starts as zeros and may be assigned to. It is
a plain tuple because those unpack three times as fast as named ones.
"""


def bind_group(number: int, group: Any, dynamic_count: int) -> BindGroup:
    return number, group._internal, dynamic_count, ffi.new("uint32_t[]", dynamic_count), group


class Recorder:
    """One command encoder after another, with at most one compute pass open.

    wgpu-py's objects for an encoder, a pass and a command buffer take 25 microseconds to make and
    drop, which is as long as the device needs to answer.
    """

    def __init__(self, device: Any, label: str) -> None:
        self._device, self._label = device, label
        self._queue = device.queue._internal
        self._encoder: Any = None
        self._pass: Any = None

    def _open(self) -> Any:
        if self._encoder is None:
            self._encoder = libf.wgpuDeviceCreateCommandEncoder(self._device._internal, ffi.NULL)
        return self._encoder

    def wrapped(self) -> Any:
        """The open encoder as an object of wgpu-py."""
        encoder = self._open()
        lib.wgpuCommandEncoderAddRef(encoder)
        return _api.GPUCommandEncoder(self._label, encoder, self._device)

    def begin_pass(self, timestamps: tuple[Any, int] | None) -> Any:
        descriptor = ffi.NULL
        if timestamps:
            writes = ffi.new("WGPUPassTimestampWrites *", {"querySet": timestamps[0]._internal})
            writes.beginningOfPassWriteIndex = timestamps[1]
            writes.endOfPassWriteIndex = timestamps[1] + 1
            descriptor = ffi.new("WGPUComputePassDescriptor *", {"timestampWrites": writes})
        self._pass = lib.wgpuCommandEncoderBeginComputePass(self._open(), descriptor)
        return self._pass

    def set_immediates(self, data: bytes) -> None:
        libf.wgpuComputePassEncoderSetImmediates(self._pass, 0, data, len(data))

    def dispatch_indirect(self, buffer: Any, offset: int) -> None:
        lib.wgpuComputePassEncoderDispatchWorkgroupsIndirect(self._pass, buffer._internal, offset)

    def end_pass(self) -> None:
        if self._pass is not None:
            ended, self._pass = self._pass, None
            lib.wgpuComputePassEncoderEnd(ended)
            lib.wgpuComputePassEncoderRelease(ended)

    def copy(self, source: Any, start: int, target: Any, offset: int, size: int) -> None:
        lib.wgpuCommandEncoderCopyBufferToBuffer(
            self._open(), source._internal, start, target._internal, offset, size
        )

    def clear(self, buffer: Any, offset: int, size: int) -> None:
        lib.wgpuCommandEncoderClearBuffer(self._open(), buffer._internal, offset, size)

    def write(self, buffer: Any, offset: int, data: Any) -> None:
        """Upload `data` at the next submit, ahead of all that is in the encoder."""
        self._open()
        pointer = ffi.from_buffer(data)
        libf.wgpuQueueWriteBuffer(self._queue, buffer._internal, offset, pointer, len(pointer))

    def submit(self) -> None:
        """Call it outside a pass."""
        if self._encoder is not None:
            encoder, self._encoder = self._encoder, None
            # Finishing raises on a lost device, where submitting would abort the process.
            finished = libf.wgpuCommandEncoderFinish(encoder, ffi.NULL)
            libf.wgpuQueueSubmit(self._queue, 1, [finished])
            lib.wgpuCommandBufferRelease(finished)
            lib.wgpuCommandEncoderRelease(encoder)


def subgroup_sizes(adapter: Any) -> tuple[int, int]:
    """The least and the greatest size of a subgroup, or zeros where wgpu does not know them."""
    info = ffi.new("WGPUAdapterInfo *")
    libf.wgpuAdapterGetInfo(adapter._internal, info)
    sizes = int(info.subgroupMinSize), int(info.subgroupMaxSize)
    libf.wgpuAdapterInfoFreeMembers(info[0])
    return sizes


def timestamp_seconds(device: Any) -> float:
    """The length of one tick of the device's timestamps."""
    return 1e-9 * float(libf.wgpuQueueGetTimestampPeriod(device.queue._internal))


def module_without_loop_counters(device: Any, code: str) -> Any:
    """A shader module that keeps its bounds checks, but not wgpu's guard against endless loops."""
    source = _api.new_struct_p("WGPUShaderSourceWGSL *", code=_api.to_c_string_view(code))
    source.chain.sType = lib.WGPUSType_ShaderSourceWGSL
    descriptor = _api.new_struct_p(
        "WGPUShaderModuleDescriptor *",
        nextInChain=ffi.cast("WGPUChainedStruct *", source),
        label=_api.to_c_string_view(""),
    )
    checks = lib.WGPUShaderRuntimeChecks_BoundsChecks
    made = libf.wgpuDeviceCreateShaderModuleTrusted(device._internal, descriptor, checks)
    return _api.GPUShaderModule("", made, device)


def wait_until_idle(device: Any) -> None:
    """Block until all submitted work is done, which also frees destroyed buffers."""
    device._poll_wait()


def poll(device: Any) -> None:
    """Run the callbacks that are due, in this thread, and raise whatever interrupted them."""
    # Its result is of no use: without waiting, it is true while work is still running.
    lib.wgpuDevicePoll(device._internal, False, ffi.NULL)
    if _interrupts and (interrupt := _interrupts.pop(threading.get_ident(), None)):
        raise interrupt


def polling_token(device: Any) -> object:
    """wgpu-py's own thread polls the device for as long as this object lives."""
    return device._poller.get_token()


def _keep_interrupt(kind: object, error: BaseException, traceback: object) -> None:
    _interrupts[threading.get_ident()] = error


def _answered(status: int, message: Any, ticket: Any, _: Any) -> None:
    if tell := waiting.get(int(ffi.cast("uintptr_t", ticket))):
        failed = status != lib.WGPUMapAsyncStatus_Success  # Both kinds of status share its value.
        tell(f"a wait ended in failure: {_api.from_c_string_view(message)}" if failed else "")


_mapped, _done = (
    ffi.callback(
        f"void({status}, WGPUStringView, void *, void *)", _answered, onerror=_keep_interrupt
    )
    for status in ("WGPUMapAsyncStatus", "WGPUQueueWorkDoneStatus")
)


class WorkDone:
    """Asks for word that all the work submitted so far is done."""

    def __init__(self, device: Any) -> None:
        self._queue = device.queue._internal
        self._request = ffi.new(
            "WGPUQueueWorkDoneCallbackInfo *",
            {"mode": lib.WGPUCallbackMode_AllowProcessEvents, "callback": _done},
        )

    def request(self, ticket: int) -> None:
        self._request.userdata1 = ffi.cast("void *", ticket)
        lib.wgpuQueueOnSubmittedWorkDone(self._queue, self._request[0])


class Mapper:
    """Maps one buffer into the host's memory, with none of wgpu-py's waiting and copying."""

    def __init__(self, buffer: Any, for_reading: bool) -> None:
        self._buffer = buffer
        self._mode = lib.WGPUMapMode_Read if for_reading else lib.WGPUMapMode_Write
        self._request = ffi.new(
            "WGPUBufferMapCallbackInfo *",
            {"mode": lib.WGPUCallbackMode_AllowProcessEvents, "callback": _mapped},
        )

    def request(self, ticket: int, size: int) -> None:
        """Ask for the first `size` bytes. The answer comes once they are mapped."""
        self._request.userdata1 = ffi.cast("void *", ticket)
        libf.wgpuBufferMapAsync(self._buffer._internal, self._mode, 0, size, self._request[0])

    def memory(self, size: int) -> Any:
        """The mapped bytes, as a Python buffer that is valid until `unmap`."""
        return ffi.buffer(libf.wgpuBufferGetMappedRange(self._buffer._internal, 0, size), size)

    def unmap(self) -> None:
        libf.wgpuBufferUnmap(self._buffer._internal)
