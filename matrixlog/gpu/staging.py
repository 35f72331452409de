"""A buffer that the host maps, and the wait until the device lets go of it.

wgpu-py waits in a thread of its own, and the driver sleeps in that one. Waking both adds 0.2 to
0.4 ms to every read-back on an H200, which is more than most kernels take. So on a GPU a short wait
polls in the caller's thread, and only a long one is handed over.
"""

import time
from functools import cache
from queue import SimpleQueue
from typing import Any

import numpy as np

from matrixlog.gpu import native
from matrixlog.gpu.commands import Commands, Usage
from matrixlog.wgsl.packing import Bytes

_POLL_SECONDS = 0.005


@cache
def _poll_seconds(raw: Any) -> float:
    # Polling would take a core from a software driver.
    return 0.0 if raw.adapter.info["adapter_type"] == "CPU" else _POLL_SECONDS


def is_soon_idle(raw: Any) -> bool:
    """Poll until all submitted work is done, but return False if that takes too long."""
    deadline = time.perf_counter() + _poll_seconds(raw)
    while not native.poll(raw):
        if time.perf_counter() > deadline:
            return False
    return True


class Staging:
    """`buffer` is made for MAP_READ or for MAP_WRITE."""

    def __init__(self, commands: Commands, buffer: Any) -> None:
        self.buffer = buffer
        self.in_use = False
        """From the start of `map` to the end of `unmap`."""
        self._commands = commands
        self._patience = _poll_seconds(commands.raw)
        self._mapper = native.Mapper(buffer, for_reading=bool(buffer.usage & Usage.MAP_READ))

    def map(self, size: int) -> Bytes:
        """Its first `size` bytes, once the submitted commands are done with them."""
        self.in_use = True
        if failure := self._wait_for_mapping(size):
            raise self._commands.failed(RuntimeError(failure))
        return np.frombuffer(self._mapper.memory(size), np.uint8)

    def unmap(self) -> None:
        """What `map` returned must not be touched afterwards."""
        self._mapper.unmap()
        self.in_use = False

    def _wait_for_mapping(self, size: int) -> str:
        raw = self._commands.raw
        answer: SimpleQueue[str] = SimpleQueue()
        tokens: list[Any] = []  # wgpu-py's thread polls for as long as a token lives.

        def tell(failure: str) -> None:
            tokens.clear()
            answer.put(failure)

        try:
            self._mapper.request(size, tell)
            deadline = time.perf_counter() + self._patience
            while answer.empty():
                native.poll(raw)
                if time.perf_counter() > deadline:
                    break
            if answer.empty():
                tokens.append(native.polling_token(raw))
            return answer.get()
        finally:
            self._mapper.forget()
            tokens.clear()
