"""Finds data of `queue.write_buffer` that is overwritten before any dispatch can read it.

A write takes effect at the next submit, before all of that submit's commands. So a loop that writes
a uniform and records a dispatch, and submits only at the end, gives every dispatch the last value.
"""

from bisect import bisect_left, insort
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from matrixlog.model.findings import Finding
from matrixlog.model.recording import Source

_COMPARED = 1 << 16  # Bytes kept of each write, to tell whether a later one brings other data.

Reader = Callable[[], tuple[Source, str, tuple[int, ...]]]
"""Gives the module, the name and the line of the binding through which a dispatch has a buffer."""


@dataclass
class _Write:
    size: int
    start: bytes
    place: str
    recorded: int
    """How many dispatches with this buffer had been recorded by then."""


@dataclass
class _Unsubmitted:
    """What has happened to one buffer since the last submit."""

    writes: dict[int, _Write] = field(default_factory=dict)
    """The latest at each offset."""
    offsets: list[int] = field(default_factory=list)
    """Those offsets, in order."""
    lost: list[tuple[int, _Write, _Write]] = field(default_factory=list)
    """An offset, a write there, and the write that replaced it."""
    recorded: int = 0


class Writes:
    def __init__(self) -> None:
        self._pending: dict[Any, _Unsubmitted] = {}
        self._readers: WeakKeyDictionary[Any, Reader] = WeakKeyDictionary()

    def written(self, buffer: Any, offset: int, data: memoryview, place: str) -> None:
        """The program wrote the bytes `data` at `offset`, from the line that `place` names."""
        pending = self._pending.setdefault(buffer, _Unsubmitted())
        new = _Write(len(data), bytes(data[:_COMPARED]), place, pending.recorded)
        first, end = (bisect_left(pending.offsets, each) for each in (offset, offset + new.size))
        for start in pending.offsets[max(first - 1, 0) : end]:
            if _is_lost(pending.writes[start], new, offset - start):
                pending.lost.append((start, pending.writes[start], new))
        if offset not in pending.writes:
            insort(pending.offsets, offset)
        pending.writes[offset] = new

    def recorded(self, buffer: Any, reader: Reader) -> None:
        """A dispatch that has `buffer` was recorded."""
        self._readers[buffer] = reader
        if pending := self._pending.get(buffer):
            pending.recorded += 1

    def submitted(self) -> Iterator[tuple[Source, Finding]]:
        """Forget the writes, now that commands may read them; and warn of those that were lost."""
        pending, self._pending = self._pending, {}
        for buffer, each in pending.items():
            if each.lost and buffer in self._readers:
                source, name, lines = self._readers[buffer]()
                yield source, _finding(name, lines, each.lost)


def _is_lost(old: _Write, new: _Write, distance: int) -> bool:
    """Whether `new`, which begins `distance` bytes after `old`, replaces data that was needed."""
    before, after = old.start[max(distance, 0) :], new.start[max(-distance, 0) :]
    if before[: len(after)] == after[: len(before)]:
        return False
    # Clearing a buffer, or setting a struct and then one of its fields, loses nothing.
    covered = distance <= 0 and distance + new.size >= old.size
    return old.recorded < new.recorded or (covered and bool(old.start.strip(b"\0")))


def _finding(name: str, lines: tuple[int, ...], lost: list[tuple[int, _Write, _Write]]) -> Finding:
    offset, old, new = lost[0]
    by = "the same line" if new.place == old.place else f"the one at {new.place}"
    return Finding(
        kind="race",
        severity="warning",
        array=name,
        cell=(),
        lines=lines,
        count=len(lost),
        message=(
            f"The write_buffer at {old.place}, to byte {offset:,} of `{name}`, is overwritten by "
            f"{by} before any dispatch reads it. Writes take effect at the next submit, so all of "
            "its dispatches see only the last value. Submit after each dispatch, or give each its "
            "own buffer or offset."
        ),
    )
