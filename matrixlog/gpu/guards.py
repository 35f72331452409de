"""Faults that kernels leave on the device, to be raised at the next read-back.

A kernel cannot raise, and waiting for its verdict would stall the queue. So it writes to a few
words, which come back together with whatever the host reads next.
"""

import threading
from collections.abc import Callable
from typing import NamedTuple

from matrixlog.gpu.commands import Range
from matrixlog.gpu.transfers import Transfers
from matrixlog.wgsl.layout.packing import Bytes

_MOST_PENDING = 256  # Each holds a buffer. Past this many, one wait settles them all.


class _Guard(NamedTuple):
    check: Callable[[Bytes], None]
    threads: set[int]
    """Those that queued work which it watches."""


class Guards:
    """Use it inside `device.commands`."""

    def __init__(self, transfers: Transfers) -> None:
        self._transfers = transfers
        self._pending: dict[Range, _Guard] = {}
        self._untold: dict[int, Exception] = {}

    @property
    def waiting(self) -> bool:
        """Whether the next read of this thread may raise."""
        return bool(self._pending) or threading.get_ident() in self._untold

    def defer(self, words: Range, check: Callable[[Bytes], None]) -> None:
        """Call `check` with the bytes of `words` at the next read, in place of an earlier one."""
        threads = self._pending[words].threads if words in self._pending else set()
        threads.add(threading.get_ident())
        self._pending[words] = _Guard(check, threads)
        if len(self._pending) > _MOST_PENDING:
            self._run_checks([])

    def settle(self, along: list[Range]) -> list[Bytes]:
        """Run the pending checks before a read, and raise what they have found.

        The reader and each thread that deferred the check are told once, at their next read.
        Returns the bytes of the small ranges `along`, which share the wait.
        """
        found = self._run_checks(along) if self._pending or along else []
        if error := self._untold.pop(threading.get_ident(), None):
            raise error
        return found

    def _run_checks(self, along: list[Range]) -> list[Bytes]:
        """Run the pending checks. Returns the bytes of `along`, which share their one wait."""
        found = self._transfers.read_together([*along, *self._pending])
        pending, self._pending = self._pending, {}
        errors: dict[int, Exception] = {}
        for guard, words in zip(pending.values(), found[len(along) :], strict=True):
            try:
                guard.check(words)
            except Exception as error:
                errors = dict.fromkeys({threading.get_ident(), *guard.threads}, error) | errors
        self._untold = errors | self._untold  # The earliest fault is the cause of later ones.
        return found[: len(along)]
