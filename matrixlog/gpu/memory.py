"""A pool of buffers on the device."""

import heapq
import itertools
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import wgpu

from matrixlog.gpu import native
from matrixlog.gpu.commands import Commands, Range, Usage, cause
from matrixlog.model.gpu_errors import DeviceError, LimitError
from matrixlog.wgsl.types import round_up

_USAGE = Usage.STORAGE | Usage.UNIFORM | Usage.INDIRECT | Usage.COPY_SRC | Usage.COPY_DST


class Memory:
    """One allocation. Its buffer goes back to the pool when the last reference is dropped."""

    __slots__ = ("__weakref__", "_dropped", "buffer", "is_mask", "nbytes")

    def __init__(self, buffer: Any, nbytes: int, dropped: deque[Any]) -> None:
        self.buffer = buffer
        self.nbytes = nbytes
        self.is_mask = False
        """Whether it was made from bools, which as indices would be taken for rows 0 and 1."""
        self._dropped = dropped

    @property
    def range(self) -> Range:
        return Range(self.buffer, 0, self.nbytes)

    def __del__(self) -> None:
        # This can run in any thread and in the middle of anything, so it only leaves a note.
        self._dropped.append(self.buffer)


class Meter:
    peak_bytes = 0
    """The most that arrays held at once, above what they held at the start."""


@lru_cache(maxsize=1024)
def _size_class(nbytes: int, largest: int) -> int:
    """One of sixteen sizes to each power of two, so that nearly equal requests share buffers."""
    return min(round_up(max(nbytes, 1), 1 << max(8, nbytes.bit_length() - 5)), largest)


class Pool:
    """Hands out buffers and keeps up to `spare_bytes` of dropped ones.

    Reuse needs no wait: commands run in the order in which they were queued.
    """

    def __init__(self, commands: Commands, spare_bytes: int) -> None:
        self._commands = commands
        self._spare_bytes = spare_bytes
        self._largest: int = commands.raw.limits["max-buffer-size"] // 4 * 4
        self._dropped: deque[Any] = deque()
        self._spare: dict[Any, int] = {}  # With their sizes, in the order of dropping.
        # Heaps, by age. Taking the oldest gives repeated work the same buffers, and so the same
        # bind groups.
        self._spare_by_size: defaultdict[int, list[tuple[int, Any]]] = defaultdict(list)
        self._live_bytes = 0
        self._meters: dict[Meter, int] = {}
        # The collector would release a buffer that only a dying cycle still refers to.
        self._owned: dict[Any, int] = {}
        self._numbers = itertools.count()
        self.constant = lru_cache(maxsize=2048)(self._constant)

    def allocate(self, nbytes: int) -> Memory:
        """Memory with arbitrary contents."""
        if nbytes > self._largest:
            raise LimitError(
                f"An array of {nbytes:,} bytes exceeds the adapter's limit of {self._largest:,} "
                "(max-buffer-size). Process the data in parts."
            )
        size, commands = _size_class(nbytes, self._largest), self._commands
        with commands.lock:  # `with commands` would add a tenth to the time.
            if self._dropped:
                self._collect()
            if (fitting := self._spare_by_size.get(size)) and not commands.failure:
                _, buffer = heapq.heappop(fitting)
                del self._spare[buffer]
            else:
                buffer = self._new(size)
            self._live_bytes += size
            if self._meters:
                for meter, start in self._meters.items():
                    meter.peak_bytes = max(meter.peak_bytes, self._live_bytes - start)
        return Memory(buffer, nbytes, self._dropped)

    def _collect(self) -> None:
        while self._dropped:
            buffer = self._dropped.popleft()
            size = self._spare[buffer] = buffer.size
            heapq.heappush(self._spare_by_size[size], (self._owned[buffer], buffer))
            self._live_bytes -= size

    def _new(self, size: int) -> Any:
        with self._commands:
            self.trim(self._spare_bytes)
            buffer = self.create(size, _USAGE)
        self._owned[buffer] = next(self._numbers)
        return buffer

    @contextmanager
    def meter(self) -> Iterator[Meter]:
        meter = Meter()
        with self._commands:
            self._collect()
            self._meters[meter] = self._live_bytes
        try:
            yield meter
        finally:
            del self._meters[meter]

    def trim(self, keep_bytes: int) -> None:
        """Free the spare buffers that were dropped first."""
        total = sum(self._spare.values())
        while total > keep_bytes or len(self._spare) > 512:
            self._commands.submit()  # Submitting a destroyed buffer aborts the process.
            buffer = next(iter(self._spare))
            total -= self._spare.pop(buffer)
            heap = self._spare_by_size[buffer.size]
            heap.remove((self._owned.pop(buffer), buffer))
            heapq.heapify(heap)
            buffer.destroy()

    def create(self, size: int, usage: int) -> Any:
        raw = self._commands.raw
        for last_try in (False, True):
            try:
                return raw.create_buffer(size=size, usage=usage)
            except wgpu.GPUError as error:
                if "device is lost" in str(error):
                    raise
                if last_try:
                    raise DeviceError(
                        f"The device could not allocate {size:,} bytes: {cause(error)}"
                    ) from None
            self.trim(0)
            native.wait_until_idle(raw)

    def _constant(self, data: bytes) -> Range:
        """A buffer that holds `data` and is never written again."""
        buffer = self.create(len(data), _USAGE)
        self._commands.write_fresh(buffer, 0, data)
        return Range(buffer, 0, len(data))
