"""Buffers on the device: a pool of them, and transfers through reused staging buffers."""

import itertools
import os
import weakref
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any

import numpy as np
import wgpu

from matrixlog.gpu.commands import Commands, Range, Usage, cause
from matrixlog.model.gpu_errors import DeviceError, LimitError
from matrixlog.wgsl.packing import Bytes
from matrixlog.wgsl.types import round_up

_USAGE = Usage.STORAGE | Usage.UNIFORM | Usage.INDIRECT | Usage.COPY_SRC | Usage.COPY_DST
_CHUNK = 32 << 20
_SMALL = 64 << 10
_SLICE = 2 << 20  # The least that is worth a thread.
_THREADS = min(8, os.cpu_count() or 1)
_LARGEST_KEPT = 512 << 20
_spare_block: deque[Bytes] = deque(maxlen=1)


class Memory:
    """One allocation. Its buffer goes back to the pool when the last reference is dropped."""

    def __init__(self, buffer: Any, nbytes: int, dropped: deque[Any]) -> None:
        self.buffer = buffer
        self.nbytes = nbytes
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


class Pool:
    """Hands out buffers and keeps up to `spare_bytes` of dropped ones.

    Reuse needs no wait: commands run in the order in which they were queued.
    """

    def __init__(self, commands: Commands, spare_bytes: int) -> None:
        self._commands = commands
        self._spare_bytes = spare_bytes
        self._largest: int = commands.raw.limits["max-buffer-size"]
        self._dropped: deque[Any] = deque()
        self._spare: list[Any] = []
        self._live_bytes = 0
        self._meters: dict[Meter, int] = {}
        # The collector would release a buffer that only a dying cycle still refers to.
        self._owned: dict[Any, int] = {}
        self._numbers = itertools.count()
        self.constant = lru_cache(maxsize=2048)(self._constant)

    def allocate(self, nbytes: int) -> Memory:
        """Memory with arbitrary contents."""
        if round_up(nbytes, 4) > self._largest:
            raise LimitError(
                f"An array of {nbytes:,} bytes exceeds the adapter's limit of {self._largest:,} "
                "(max-buffer-size). Process the data in parts."
            )
        # Sixteen sizes to each power of two: nearly equal requests share buffers.
        size = round_up(max(nbytes, 1), 1 << max(8, nbytes.bit_length() - 5))
        size = min(size, self._largest // 4 * 4)
        self._collect()
        buffer = self._take(size)
        self._live_bytes += size
        for meter, start in self._meters.items():
            meter.peak_bytes = max(meter.peak_bytes, self._live_bytes - start)
        return Memory(buffer, nbytes, self._dropped)

    def _collect(self) -> None:
        while self._dropped:
            self._spare.append(self._dropped.popleft())
            self._live_bytes -= self._spare[-1].size

    def _take(self, size: int) -> Any:
        if fitting := [buffer for buffer in self._spare if buffer.size == size]:
            # Taking the oldest gives repeated work the same buffers, and so cached bind groups.
            buffer = min(fitting, key=self._owned.__getitem__)
            self._spare.remove(buffer)
            return buffer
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
        total = sum(buffer.size for buffer in self._spare)
        while total > keep_bytes or len(self._spare) > 512:
            self._commands.submit()  # Submitting a destroyed buffer aborts the process.
            buffer = self._spare.pop(0)
            total -= buffer.size
            del self._owned[buffer]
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
            raw._poll_wait()

    def _constant(self, data: bytes) -> Range:
        """A buffer that holds `data` and is never written again."""
        buffer = self.create(len(data), _USAGE)
        self._commands.raw.queue.write_buffer(buffer, 0, data)
        return Range(buffer, 0, len(data))


@cache
def _workers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_THREADS, "matrixlog-copy")


def _copy(target: Bytes, source: Bytes) -> None:
    """One core cannot fault in fresh pages as fast as the bus fills them."""
    parts = min(_THREADS, len(source) // _SLICE)
    if parts < 2:
        target[:] = source
    else:
        list(
            _workers().map(np.copyto, np.array_split(target, parts), np.array_split(source, parts))
        )


def host_bytes(size: int) -> Bytes:
    """As `np.empty`, but a large block is kept for the next result once its array is dropped.

    Faulting in fresh pages takes as long as the transfer: 6 GB/s against 11 on an H200.
    """
    if not _CHUNK <= size <= _LARGEST_KEPT:
        return np.empty(size, np.uint8)
    try:
        block = _spare_block.pop()
    except IndexError:
        block = np.empty(0, np.uint8)
    if not size <= len(block) <= 2 * size:
        block = np.empty(size, np.uint8)
    # Views of this array refer to it and not to the block, so it dies with the last of them.
    array = np.frombuffer(block.data, np.uint8, size)
    weakref.finalize(array, _spare_block.append, block)
    return array


class Transfers:
    """Moves bytes in chunks. The bus works on one staging buffer while the host has the other."""

    def __init__(self, commands: Commands, pool: Pool) -> None:
        self._commands = commands
        self._pool = pool
        self._staging: dict[tuple[int, int], Any] = {}

    def _chunks(self, where: Range, usage: int) -> Iterator[tuple[Range, Range, slice]]:
        for turn, start in enumerate(range(0, where.size, _CHUNK)):
            size = min(_CHUNK, where.size - start)
            staging = self._staging.get((usage, turn % 2))
            # An interrupted transfer leaves its buffer mapped.
            if staging is None or staging.size < size or staging.map_state != "unmapped":
                staging = self._pool.create(max(_SMALL, 1 << (size - 1).bit_length()), usage)
                self._staging[usage, turn % 2] = staging
            part = Range(where.buffer, where.offset + start, size)
            yield part, Range(staging, 0, size), slice(start, start + size)

    def _map(self, staging: Range, mode: str) -> Bytes:
        try:
            staging.buffer.map_async(mode, 0, staging.size).sync_wait()
        except RuntimeError as error:
            raise self._commands.failed(error) from None
        return np.frombuffer(staging.buffer._experimental_get_mapped_range(), np.uint8)

    def read(self, source: Range, out: Bytes | None = None) -> Bytes:
        """Wait for all queued commands, and return the bytes of `source`."""
        out = np.empty(source.size, np.uint8) if out is None else out
        cover, inside = _cover(source)
        if cover != source:
            out[:] = self.read(cover)[inside]
            return out
        chunks = self._chunks(source, Usage.MAP_READ | Usage.COPY_DST)

        def request() -> tuple[Range, slice] | None:
            for part, staging, span in chunks:
                self._commands.copy(staging, part)
                self._commands.submit()
                return staging, span
            return None

        coming = request()
        while coming:
            staging, span = coming
            mapped = self._map(staging, "READ_NOSYNC")
            coming = request()
            _copy(out[span], mapped)
            staging.buffer.unmap()
        return out

    def write(self, target: Range, data: Bytes) -> None:
        cover, inside = _cover(target)
        if cover != target:
            whole = self.read(cover)
            whole[inside] = data
            target, data = cover, whole
        if 0 < target.size <= _SMALL:
            self._commands.submit()  # `write_buffer` would overtake what is still unsent.
            self._commands.raw.queue.write_buffer(target.buffer, target.offset, data)
            return
        for part, staging, span in self._chunks(target, Usage.MAP_WRITE | Usage.COPY_SRC):
            mapped = self._map(staging, "WRITE")
            self._commands.submit()
            _copy(mapped, data[span])
            staging.buffer.unmap()
            self._commands.copy(part, staging)
        self._commands.submit()

    def copy(self, target: Range, source: Range) -> None:
        """Copy on the device. The ranges may overlap."""
        if (target.offset | source.offset | source.size) % 4:
            self.write(target, self.read(source))
        elif source.size and target.buffer is source.buffer:
            between = self._pool.allocate(source.size)
            self._commands.copy(between.range, source)
            self._commands.copy(target, between.range)
        elif source.size:
            self._commands.copy(target, source)


def _cover(where: Range) -> tuple[Range, slice]:
    """The whole words around `where`, and its place among them."""
    lead = where.offset % 4
    cover = Range(where.buffer, where.offset - lead, round_up(lead + where.size, 4))
    return cover, slice(lead, lead + where.size)
