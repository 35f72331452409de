"""Waiting for the device, and the buffers that the host maps once it lets go of them.

wgpu-py waits in a thread of its own, and the driver sleeps in that one. Waking both adds 0.2 to
0.4 ms to every read-back on an H200, which is more than most kernels take. So on a GPU a short wait
polls in the caller's thread, and only a long one is handed over.
"""

import itertools
import time
from collections.abc import Callable
from functools import cache
from queue import SimpleQueue
from typing import Any

import numpy as np

from matrixlog.gpu import native
from matrixlog.gpu.commands import Commands, Usage
from matrixlog.wgsl.layout.packing import Bytes

_POLL_SECONDS = 0.005
_tickets = itertools.count(1)


@cache
def _poll_seconds(raw: Any) -> float:
    # Polling would take a core from a software driver.
    return 0.0 if raw.adapter.info["adapter_type"] == "CPU" else _POLL_SECONDS


def wait(commands: Commands, request: Callable[..., None], *arguments: int) -> None:
    """Call a `request` of `native` with a new ticket, and wait for its answer."""
    raw, ticket = commands.raw, next(_tickets)
    answer: SimpleQueue[str] = SimpleQueue()
    tokens: list[Any] = []  # wgpu-py's thread polls for as long as a token lives.

    def tell(failure: str) -> None:
        tokens.clear()
        answer.put(failure)

    try:
        native.waiting[ticket] = tell
        request(ticket, *arguments)
        deadline = time.perf_counter() + _poll_seconds(raw)
        while answer.empty():
            native.poll(raw)
            if time.perf_counter() > deadline and answer.empty():
                tokens.append(native.polling_token(raw))
                break
        failure = answer.get()
    finally:
        native.waiting.pop(ticket, None)
        tokens.clear()
    if failure:
        raise commands.failed(RuntimeError(failure))


class Staging:
    """`buffer` is made for MAP_READ or for MAP_WRITE."""

    def __init__(self, commands: Commands, buffer: Any) -> None:
        self.buffer = buffer
        self.in_use = False
        """From the start of `map` to the end of `unmap`."""
        self._commands = commands
        self._mapper = native.Mapper(buffer, for_reading=bool(buffer.usage & Usage.MAP_READ))

    def map(self, size: int) -> Bytes:
        """Its first `size` bytes, once the submitted commands are done with them."""
        self.in_use = True
        wait(self._commands, self._mapper.request, size)
        return np.frombuffer(self._mapper.memory(size), np.uint8)

    def unmap(self) -> None:
        """What `map` returned must not be touched afterwards."""
        self._mapper.unmap()
        self.in_use = False
