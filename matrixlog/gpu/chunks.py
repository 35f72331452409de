"""The host's side of a large transfer: a chunk for each thread, in a ring of staging buffers.

One core can neither convert cells nor fault in fresh pages as fast as the bus moves them. Handing a
task to a thread takes 0.1 ms in a virtual machine, so each gets a whole chunk, and none waits for
the others between chunks.
"""

import os
from collections import deque
from collections.abc import Callable
from concurrent import futures
from functools import cache
from typing import Any

from numpy.typing import NDArray

from matrixlog.gpu.commands import Range
from matrixlog.gpu.staging import Staging

THREADS = min(14, os.cpu_count() or 1)
"""An H100's bus is full with this many narrowing doubles, and with 4 that only copy."""
AHEAD = 2
"""Chunks that are on the bus while the threads have theirs."""
RING = THREADS + AHEAD
_LEAST_BYTES, _MOST_BYTES = 2 << 20, 8 << 20
"""Of a chunk: what is worth a thread, and what keeps the ring of buffers to 128 MiB."""

Store = Callable[[NDArray[Any], NDArray[Any]], bool]
"""Copies its second argument into its first, and says whether every value fitted."""


@cache
def _workers() -> futures.ThreadPoolExecutor:
    return futures.ThreadPoolExecutor(THREADS, "matrixlog-transfer")


def split(where: Range, cells: NDArray[Any]) -> list[tuple[Range, NDArray[Any]]]:
    """Each chunk of `where`, with those of the host's flat `cells` that belong to it."""
    step = min(_MOST_BYTES, max(_LEAST_BYTES, 1 << (where.size // THREADS).bit_length()))
    cell_bytes = where.size // max(1, len(cells))
    return [
        (
            Range(where.buffer, where.offset + start, min(step, where.size - start)),
            cells[start // cell_bytes : (start + step) // cell_bytes],
        )
        for start in range(0, where.size, step)
    ]


class Copies:
    """A context for the copies between mapped buffers and the host's array, in order.

    None outlives it. With only one chunk, the copy is made in the caller's thread.
    """

    def __init__(self, store: Store, chunks: int) -> None:
        self._store, self._is_alone = store, chunks == 1
        self._running: deque[tuple[Callable[[], bool], Staging]] = deque()
        self._futures: list[futures.Future[bool]] = []

    def __enter__(self) -> "Copies":
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind or self._running:
            futures.wait(self._futures)

    def __len__(self) -> int:
        return len(self._running)

    def start(self, staging: Staging, target: NDArray[Any], source: NDArray[Any]) -> None:
        def copy(mapped: Staging = staging) -> bool:  # It keeps the buffer alive, come what may.
            return self._store(target, source)

        if not self._is_alone:
            self._futures.append(_workers().submit(copy))
        self._running.append((copy if self._is_alone else self._futures[-1].result, staging))

    def finish_oldest(self) -> tuple[bool, Staging]:
        """Wait for it, and unmap its buffer. Returns whether every value fitted, and the buffer."""
        result, staging = self._running.popleft()
        fits = result()
        staging.unmap()
        return fits, staging
