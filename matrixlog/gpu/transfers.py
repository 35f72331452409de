"""Moving bytes between the host and the device, through reused staging buffers."""

import os
import weakref
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np

from matrixlog.gpu.commands import Commands, Range, Usage
from matrixlog.gpu.memory import Pool
from matrixlog.gpu.staging import Staging
from matrixlog.wgsl.packing import Bytes
from matrixlog.wgsl.types import round_up

_CHUNK = 32 << 20
_SMALL = 64 << 10
_SLICE = 2 << 20  # The least that is worth a thread.
_THREADS = min(8, os.cpu_count() or 1)
_LARGEST_KEPT = 512 << 20
_spare_block: deque[Bytes] = deque(maxlen=1)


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
        self._staging: dict[tuple[int, int], Staging] = {}

    def _chunks(self, where: Range, usage: int) -> Iterator[tuple[Range, Staging, slice]]:
        for turn, start in enumerate(range(0, where.size, _CHUNK)):
            size = min(_CHUNK, where.size - start)
            staging = self._staging.get((usage, turn % 2))
            # An interrupted transfer leaves its buffer in use.
            if staging is None or staging.buffer.size < size or staging.in_use:
                buffer = self._pool.create(max(_SMALL, 1 << (size - 1).bit_length()), usage)
                staging = self._staging[usage, turn % 2] = Staging(self._commands, buffer)
            part = Range(where.buffer, where.offset + start, size)
            yield part, staging, slice(start, start + size)

    def read(self, source: Range, out: Bytes | None = None) -> Bytes:
        """Wait for all queued commands, and return the bytes of `source`."""
        out = np.empty(source.size, np.uint8) if out is None else out
        cover, inside = _cover(source)
        if cover != source:
            out[:] = self.read(cover)[inside]
            return out
        chunks = self._chunks(source, Usage.MAP_READ | Usage.COPY_DST)

        def request() -> tuple[Staging, slice] | None:
            for part, staging, span in chunks:
                self._commands.copy(Range(staging.buffer, 0, part.size), part)
                self._commands.submit()
                return staging, span
            return None

        coming = request()
        while coming:
            staging, span = coming
            mapped = staging.map(span.stop - span.start)
            coming = request()
            _copy(out[span], mapped)
            staging.unmap()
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
            mapped = staging.map(part.size)
            self._commands.submit()
            _copy(mapped, data[span])
            staging.unmap()
            self._commands.copy(part, Range(staging.buffer, 0, part.size))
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
