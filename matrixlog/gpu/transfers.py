"""Moving bytes between the host and the device, through reused staging buffers."""

import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from matrixlog.gpu import chunks
from matrixlog.gpu.commands import Commands, Range, Usage
from matrixlog.gpu.memory import Pool
from matrixlog.gpu.staging import Staging
from matrixlog.wgsl.layout.casting import cast_here
from matrixlog.wgsl.layout.packing import Bytes
from matrixlog.wgsl.types import round_up

_SMALL = 64 << 10
_ALIGNED = 16  # Ranges that are read together begin at such multiples, which suit any dtype.
LEAST_KEPT = 4 << 20  # A smaller block is quick to fault in, and `malloc` often keeps it.
_MOST_KEPT = 512 << 20  # In all blocks together.
_READ, _WRITE = Usage.MAP_READ | Usage.COPY_DST, Usage.MAP_WRITE | Usage.COPY_SRC
_spare_blocks: deque[Bytes] = deque()


def host_bytes(size: int) -> Bytes:
    """As `np.empty`, but a large block is kept for the next result once its array is dropped.

    Faulting in fresh pages takes as long as the transfer: 6 GB/s against 11 on an H200.
    """
    if not LEAST_KEPT <= size <= _MOST_KEPT:
        return np.empty(size, np.uint8)
    block = _take_block(size)
    # Views of this array refer to it and not to the block, so it dies with the last of them.
    array = np.frombuffer(block.data, np.uint8, size)
    weakref.finalize(array, _keep_block, block)
    return array


def _take_block(size: int) -> Bytes:
    # Other threads and the collector may add and take blocks meanwhile; each step here is atomic.
    with suppress(IndexError):
        for _ in range(len(_spare_blocks)):
            block = _spare_blocks.popleft()
            if size <= len(block) <= 2 * size:
                return block
            _spare_blocks.append(block)
    return np.empty(size, np.uint8)


def _keep_block(block: Bytes) -> None:
    _spare_blocks.append(block)
    with suppress(IndexError):
        while sum(map(len, list(_spare_blocks))) > _MOST_KEPT:
            _spare_blocks.popleft()


class Transfers:
    """Moves bytes in chunks. The bus works on some staging buffers while the host has others."""

    def __init__(self, commands: Commands, pool: Pool) -> None:
        self._commands = commands
        self._pool = pool
        self._staging: dict[tuple[int, int], Staging] = {}
        # wgpu takes staging memory from blocks of 64 MiB, which chunks would fill exactly. Each
        # small write would then allocate and free a further block, in 4 ms on an H100. This buffer
        # keeps the chunks apart, and so room in the first block.
        self._spacer = pool.create(_SMALL, _WRITE)

    def _buffer(self, usage: int, turn: int, size: int) -> Staging:
        staging = self._staging.get((usage, turn))
        # An interrupted transfer leaves its buffer in use.
        if staging is None or staging.buffer.size < size or staging.in_use:
            buffer = self._pool.create(max(_SMALL, 1 << (size - 1).bit_length()), usage)
            staging = self._staging[usage, turn] = Staging(self._commands, buffer)
        return staging

    @staticmethod
    def is_small(where: Range) -> bool:
        """Whether the wait for a transfer takes longer than its bytes do."""
        return where.size <= _SMALL

    def read_together(self, sources: Sequence[Range]) -> list[Bytes]:
        """The bytes of several small ranges, for one wait."""
        total, copies, spans = 0, [], []
        for buffer, offset, size in sources:  # As `_cover` does, which takes three times as long.
            lead = offset % 4
            copies.append((buffer, offset - lead, total, whole := (lead + size + 3) // 4 * 4))
            spans.append(slice(total + lead, total + lead + size))
            total += whole + -whole % _ALIGNED
        staging = self._buffer(_READ, 0, total)
        self._commands.gather(staging.buffer, copies)
        self._commands.submit()
        self._commands.open_early()
        found = staging.map(max(total, 4)).copy()
        staging.unmap()
        return [found[span] for span in spans]

    def read(self, source: Range, out: Bytes | None = None) -> Bytes:
        """Wait for all queued commands, and return the bytes of `source`."""
        out = np.empty(source.size, np.uint8) if out is None else out
        if source.size <= _SMALL:
            out[:] = self.read_together([source])[0]
        elif (source.offset | source.size) % 4:
            for part, span in _split_at_words(source):
                self.read(part, out[span])
        else:
            self.read_cells(source, out.dtype, out)
        return out

    def read_cells(
        self,
        source: Range,
        dtype: np.dtype[Any],
        out: NDArray[Any],
        store: chunks.Store = cast_here,
    ) -> None:
        """Read whole words that hold `dtype` into the flat `out`, whose type may be wider."""
        parts = chunks.split(source, out)
        requested: deque[Staging] = deque()
        with chunks.Copies(store, len(parts)) as copies:
            for turn in range(len(parts) + chunks.AHEAD):
                if turn >= chunks.AHEAD:
                    (part, cells), staging = parts[turn - chunks.AHEAD], requested.popleft()
                    copies.start(staging, cells, staging.map(part.size).view(dtype))
                if turn < len(parts):
                    if turn >= chunks.RING:
                        copies.finish_oldest()
                    part = parts[turn][0]
                    requested.append(self._buffer(_READ, turn % chunks.RING, part.size))
                    self._commands.copy(Range(requested[-1].buffer, 0, part.size), part)
                    self._commands.submit()
            while copies:
                copies.finish_oldest()

    def write(self, target: Range, data: Bytes) -> None:
        cover, inside = _cover(target)
        if cover != target and target.size > _SMALL:
            for part, span in _split_at_words(target):
                self.write(part, data[span])
            return
        if cover != target:
            whole = self.read(cover)
            whole[inside] = data
            target, data = cover, whole
        if 0 < target.size <= _SMALL:
            self._commands.write(target.buffer, target.offset, data)
        else:
            self.write_cells(target, data.dtype, data)

    def write_cells(self, target: Range, dtype: np.dtype[Any], cells: NDArray[Any]) -> bool:
        """Fill whole words with the flat `cells`, converted to `dtype` on their way.

        Returns False, with `target` spoilt, if a value does not fit.
        """
        parts, all_fit = chunks.split(target, cells), True
        self._commands.submit()  # The device can work on what has gathered meanwhile.
        with chunks.Copies(cast_here, len(parts)) as copies:
            for turn in range(len(parts) + (lag := min(len(parts), chunks.RING))):
                if turn >= lag:
                    (fits, staging), part = copies.finish_oldest(), parts[turn - lag][0]
                    all_fit &= fits
                    self._commands.copy(part, Range(staging.buffer, 0, part.size))
                    self._commands.submit()
                if turn < len(parts):
                    part, own = parts[turn]
                    staging = self._buffer(_WRITE, turn % chunks.RING, part.size)
                    copies.start(staging, staging.map(part.size).view(dtype), own)
        return all_fit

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


def _split_at_words(where: Range) -> Iterator[tuple[Range, slice]]:
    """The bytes before the first whole word, the whole words, and the rest, each with its place."""
    head = -where.offset % 4
    for start, stop in pairwise([0, head, where.size - (where.size - head) % 4, where.size]):
        if start < stop:
            yield Range(where.buffer, where.offset + start, stop - start), slice(start, stop)


def _cover(where: Range) -> tuple[Range, slice]:
    """The whole words around `where`, and its place among them."""
    lead = where.offset % 4
    cover = Range(where.buffer, where.offset - lead, round_up(lead + where.size, 4))
    return cover, slice(lead, lead + where.size)
