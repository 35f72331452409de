"""Every use of wgpu-py's private names, apart from the patches of `sanitize/`.

These reach what wgpu-native can do and wgpu-py does not offer, or offers too slowly. They are why
the dependency is pinned to one minor version: read this file again when the pin moves.
"""

import itertools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from wgpu.backends.wgpu_native import _api
from wgpu.backends.wgpu_native._api import ffi, lib, libf

_tickets = itertools.count(1)
_waiting: dict[int, Callable[[str], None]] = {}
"""By ticket, whom to tell why a mapping failed, or the empty string."""
_interrupts: dict[int, BaseException] = {}
"""By thread, what was raised within `_mapped`, such as Ctrl-C. It cannot pass through C."""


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
    device._poll()
    if interrupt := _interrupts.pop(threading.get_ident(), None):
        raise interrupt


def polling_token(device: Any) -> object:
    """wgpu-py's own thread polls the device for as long as this object lives."""
    return device._poller.get_token()


def _keep_interrupt(kind: object, error: BaseException, traceback: object) -> None:
    _interrupts[threading.get_ident()] = error


@ffi.callback("void(WGPUMapAsyncStatus, WGPUStringView, void *, void *)", onerror=_keep_interrupt)  # type: ignore[untyped-decorator]
def _mapped(status: int, message: Any, ticket: Any, _: Any) -> None:
    if tell := _waiting.get(int(ffi.cast("uintptr_t", ticket))):
        failed = status != lib.WGPUMapAsyncStatus_Success
        tell(f"could not map a buffer: {_api.from_c_string_view(message)}" if failed else "")


class Mapper:
    """Maps one buffer into the host's memory, with none of wgpu-py's waiting and copying."""

    def __init__(self, buffer: Any, for_reading: bool) -> None:
        self._buffer = buffer
        self._mode = lib.WGPUMapMode_Read if for_reading else lib.WGPUMapMode_Write
        self._request = ffi.new(
            "WGPUBufferMapCallbackInfo *",
            {"mode": lib.WGPUCallbackMode_AllowProcessEvents, "callback": _mapped},
        )

    @contextmanager
    def requested(self, size: int, tell: Callable[[str], None]) -> Iterator[None]:
        """Ask for the first `size` bytes. A poll within the block calls `tell` with the answer.

        That is the empty string once they are mapped, or else the cause of the failure.
        """
        ticket = next(_tickets)
        try:
            _waiting[ticket] = tell
            self._request.userdata1 = ffi.cast("void *", ticket)
            libf.wgpuBufferMapAsync(self._buffer._internal, self._mode, 0, size, self._request[0])
            yield
        finally:
            _waiting.pop(ticket, None)

    def memory(self, size: int) -> Any:
        """The mapped bytes, as a Python buffer that is valid until `unmap`."""
        return ffi.buffer(libf.wgpuBufferGetMappedRange(self._buffer._internal, 0, size), size)

    def unmap(self) -> None:
        libf.wgpuBufferUnmap(self._buffer._internal)
