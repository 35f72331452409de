"""Marks where each iteration of a loop begins."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from matrixlog.model.recording import NO_ADDRESS, Ints, Loop
from matrixlog.tracer.tape import Tagged, Tape, packed

BATCH = 1 << 13
END = -1
"""Follows an execution's last mark, which is where it ended."""


class LoopLog:
    """The executions of one loop. A recursive execution goes to a log of its own, `inner`."""

    def __init__(self, tape: Tape, site: int, may_leave: bool) -> None:
        self._tape, self.site, self._may_leave = tape, site, may_leave
        self.marked: list[int] = []
        self.spans: list[range | None] = []
        """For each execution whose marks have not been sorted yet, its range."""
        self._starts, self._ends = bytearray(), bytearray()
        self._counts: list[tuple[int, Ints]] = []
        self._ranges: list[tuple[int, NDArray[np.int64]]] = []
        """Like `_counts`, in batches: a number of executions, and one row if all have the same."""
        self._unfinished = 0
        """The sorted iterations of the execution under way."""
        self.busy = False
        self.inner: LoopLog | None = None
        self.control = 0
        self.extent: Callable[[], int] | None = None
        """Gives the tag of the number of items, where that is only known at the end."""
        self.on_leaving: Callable[[int], None] | None = None
        """Is told the branch on which the loop was left early, with items still to come."""
        self.items: Iterable[Any] = ()
        self.tag = 0
        """The tag of the latest of `items`."""
        self.is_plain = False
        """Whether the items have no tags and cost nothing to get. Then the loop makes the marks."""

    def open(self, span: range | None, items: Iterable[Any], is_plain: bool, control: int) -> None:
        if len(self.marked) > BATCH:
            self._check()
        self.busy = True
        self.items = items
        self.is_plain = is_plain
        self.control = control
        self.spans.append(span)

    def batched(self, items: Sequence[Any]) -> Iterable[Any]:
        """Plain items, with a check of the budget now and then."""
        return itertools.chain.from_iterable(self._batches(items))

    def _batches(self, items: Sequence[Any]) -> Iterator[Sequence[Any]]:
        if not self._may_leave:
            self._tape.require(len(items[: 2**62]))
        for first in itertools.count(0, BATCH):
            if not (batch := items[first : first + BATCH]):
                return
            yield batch
            self._check()

    def marking(self, pairs: Iterator[Tagged]) -> Iterator[Any]:
        """The items, marked before each is got: a generator's work is part of the iteration."""
        marked, tape = self.marked, self._tape
        marked.append(tape.size)
        for item, self.tag in pairs:
            yield item
            if len(marked) > BATCH:
                self._check()
            marked.append(tape.size)

    def _check(self) -> None:
        self._tape.spend_iterations(len(self.marked))
        self._sort_marks()

    def _sort_marks(self) -> None:
        marks = np.frombuffer(packed("i", self.marked), np.int32)
        self.marked.clear()
        closes = np.flatnonzero(marks == END)
        is_start = marks != END
        is_start[closes - 1] = False
        self._starts.extend(marks[is_start].data)
        if not len(closes):
            self._unfinished += len(marks)
            return
        counts = np.diff(closes, prepend=-1 - self._unfinished).astype(np.int32) - 2
        self._unfinished = len(marks) - 1 - int(closes[-1])
        ran = counts > 0
        self._ends.extend(marks[closes[ran] - 1].data)
        spans = (
            self.spans[: len(closes)] if ran.all() else list(itertools.compress(self.spans, ran))
        )
        del self.spans[: len(closes)]
        if spans:
            counts = counts[ran]
            distinct = spans[:1] if spans.count(spans[0]) == len(spans) else spans
            self._ranges.append((len(spans), np.array(list(map(_start_and_step, distinct)))))
            self._counts.append((len(spans), counts if np.ptp(counts) else counts[:1].copy()))

    def free(self) -> "LoopLog":
        """The first log for this loop that is not busy."""
        log = self
        while log.busy:
            log.inner = log.inner or LoopLog(self._tape, self.site, self._may_leave)
            log = log.inner
        return log

    def close(self, finished: bool, control: int) -> int:
        """End an execution, and give the branch on which it depends that it ended here.

        If `marking` has `finished`, it has made the last mark, for an iteration that did not come.
        Rewritten code ends a plain execution itself.
        """
        if not finished:
            self.marked.append(self._tape.size)
        self.marked.append(END)
        self.busy = False
        on_leaving, self.on_leaving = self.on_leaving, None
        if on_leaving and control and not finished:
            on_leaving(control)
        if self.extent:
            extent, self.extent, self.items = self.extent(), None, ()
            if extent:
                return self._tape.node(self.site, extent, 0, control, NO_ADDRESS, None)
        return control

    def finish(self, column: int, variable: str) -> Loop | None:
        if self.busy:  # In a generator that was not run to its end.
            self.extent = None
            self.close(False, 0)
        self._sort_marks()
        if not self._ends:
            return None
        starts, ends = np.frombuffer(self._starts, np.int32), np.frombuffer(self._ends, np.int32)
        self._starts, self._ends = bytearray(), bytearray()
        counts, ranges = _unbatched(self._counts), _unbatched(self._ranges)
        site = self._tape.sites[self.site]
        return Loop(site.source, site.line, column, variable, starts, counts, ends, ranges)


def _unbatched(batches: list[tuple[int, NDArray[Any]]]) -> NDArray[Any]:
    """One row for each execution. If all are the same, they take the memory of one."""
    first = batches[0][1]
    if all(len(rows) == 1 and (rows == first).all() for _, rows in batches):
        batches = [(sum(count for count, _ in batches), first)]
    parts = [np.broadcast_to(rows, (count, *rows.shape[1:])) for count, rows in batches]
    return np.concatenate(parts) if len(parts) > 1 else parts[0]


def _start_and_step(span: range | None) -> tuple[int, int]:
    if span is None or max(abs(span.start), abs(span.step)) >= 2**63:
        return 0, 0
    return span.start, span.step
