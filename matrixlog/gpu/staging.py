"""A buffer that the host maps, and the wait until the device lets go of it.

wgpu-py waits in a thread of its own, and the driver sleeps in that one. Waking both adds 0.2 to
0.4 ms to every read-back on an H200, which is more than most kernels take. So on a GPU a short wait
polls in the caller's thread, and only a long one is handed over.
"""

import itertools
import threading
import time
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

import numpy as np
from wgpu.backends.wgpu_native._api import ffi, from_c_string_view, lib, libf

from matrixlog.gpu.commands import Commands, Usage
from matrixlog.wgsl.packing import Bytes

_POLL_SECONDS = 0.005
_tickets = itertools.count(1)
_waiting: dict[int, Callable[[str], None]] = {}
"""By ticket, whom to tell why a mapping failed, or the empty string."""
_interrupts: dict[int, BaseException] = {}
"""By thread, what was raised within `_mapped`, such as Ctrl-C. It cannot pass through C."""


def _keep_interrupt(kind: object, error: BaseException, traceback: object) -> None:
    _interrupts[threading.get_ident()] = error


@ffi.callback("void(WGPUMapAsyncStatus, WGPUStringView, void *, void *)", onerror=_keep_interrupt)  # type: ignore[untyped-decorator]
def _mapped(status: int, message: Any, ticket: Any, _: Any) -> None:
    if tell := _waiting.get(int(ffi.cast("uintptr_t", ticket))):
        failed = status != lib.WGPUMapAsyncStatus_Success
        tell(f"could not map a buffer: {from_c_string_view(message)}" if failed else "")


def _poll_seconds(raw: Any) -> float:
    # Polling would take a core from a software driver.
    return 0.0 if raw.adapter.info["adapter_type"] == "CPU" else _POLL_SECONDS


class Staging:
    """`buffer` is made for MAP_READ or for MAP_WRITE."""

    def __init__(self, commands: Commands, buffer: Any) -> None:
        self.buffer = buffer
        self.in_use = False
        """From the start of `map` to the end of `unmap`."""
        self._commands = commands
        self._patience = _poll_seconds(commands.raw)
        self._mode = (
            lib.WGPUMapMode_Read if buffer.usage & Usage.MAP_READ else lib.WGPUMapMode_Write
        )
        self._request = ffi.new(
            "WGPUBufferMapCallbackInfo *",
            {"mode": lib.WGPUCallbackMode_AllowProcessEvents, "callback": _mapped},
        )

    def map(self, size: int) -> Bytes:
        """Its first `size` bytes, once the submitted commands are done with them."""
        self.in_use = True
        if failure := self._wait_for_mapping(size):
            raise self._commands.failed(RuntimeError(failure))
        address = libf.wgpuBufferGetMappedRange(self.buffer._internal, 0, size)
        return np.frombuffer(ffi.buffer(address, size), np.uint8)

    def unmap(self) -> None:
        """What `map` returned must not be touched afterwards."""
        libf.wgpuBufferUnmap(self.buffer._internal)
        self.in_use = False

    def _wait_for_mapping(self, size: int) -> str:
        raw, ticket = self._commands.raw, next(_tickets)
        answer: SimpleQueue[str] = SimpleQueue()
        tokens: list[Any] = []  # wgpu-py's thread polls for as long as a token lives.

        def tell(failure: str) -> None:
            tokens.clear()
            answer.put(failure)

        try:
            _waiting[ticket] = tell
            self._request.userdata1 = ffi.cast("void *", ticket)
            libf.wgpuBufferMapAsync(self.buffer._internal, self._mode, 0, size, self._request[0])
            deadline = time.perf_counter() + self._patience
            while answer.empty():
                raw._poll()
                if interrupt := _interrupts.pop(threading.get_ident(), None):
                    raise interrupt
                if time.perf_counter() > deadline:
                    break
            if answer.empty():
                tokens.append(raw._poller.get_token())
            return answer.get()
        finally:
            tokens.clear()
            _waiting.pop(ticket, None)
