"""Finds data of `queue.write_buffer` that is overwritten before any dispatch can read it.

A write takes effect at the next submit, before all of that submit's commands. So a loop that writes
a uniform and records a dispatch, and submits only at the end, gives every dispatch the last value.
"""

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
        old = pending.writes.get(offset)
        new = pending.writes[offset] = _Write(
            len(data), bytes(data[:_COMPARED]), place, pending.recorded
        )
        if not old or old.start[: new.size] == new.start[: old.size]:
            return
        # Clearing a buffer, or setting a struct and then its first field, loses nothing.
        if old.recorded < new.recorded or (new.size >= old.size and old.start.strip(b"\0")):
            pending.lost.append((offset, old, new))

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
