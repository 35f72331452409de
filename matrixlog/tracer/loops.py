"""Marks where each iteration of a loop begins."""

import itertools
from array import array
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from matrixlog.model.recording import NO_ADDRESS, Loop
from matrixlog.tracer.tape import Tape

_ITERATIONS_A_CHECK = 1 << 12


class LoopLog:
    """The executions of one loop. A recursive execution goes to a log of its own, `inner`."""

    __slots__ = (
        *("_ends", "_first", "_may_leave", "_runs", "_starts", "_tape"),
        *("busy", "control", "extent", "inner", "marks", "site", "span", "steps"),
    )

    def __init__(self, tape: Tape, site: int, may_leave: bool) -> None:
        self._tape, self.site, self._may_leave = tape, site, may_leave
        self._starts = array("i")
        self._ends = array("i")
        """For each execution, its number of iterations and its end."""
        self._runs: list[tuple[int, int, int]] = [(0, 0, 0)]
        """From which execution on the range had which start and step. These seldom change."""
        self._first = 0
        self.busy = False
        self.inner: LoopLog | None = None
        self.control = 0
        self.span: range | None = None
        self.extent: Callable[[], int] | None = None
        """Gives the tag of the number of items, where that is only known at the end."""
        self.steps: Iterator[Any] | None = None
        # Drawing from `marks` notes the tape's size. It is all C: 70 ns against 190 for a call.
        tapes = itertools.chain.from_iterable(self._batches())
        self.marks = map(self._starts.append, map(getattr, tapes, itertools.repeat("size")))

    def _batches(self) -> Iterator[Iterator[Tape]]:
        yield itertools.repeat(self._tape, _ITERATIONS_A_CHECK)
        while True:
            self._tape.spend_iterations(_ITERATIONS_A_CHECK)
            if self.span is not None and not self._may_leave:
                self._tape.require(len(self.span[: 2**62]) - (len(self._starts) - self._first))
            yield itertools.repeat(self._tape, _ITERATIONS_A_CHECK)

    def deeper(self) -> "LoopLog":
        self.inner = self.inner or LoopLog(self._tape, self.site, self._may_leave)
        return self.inner

    def close(self, finished: bool, control: int) -> int:
        """End an execution, and give the branch on which it depends that it ended here.

        A loop that `finished` has made one mark too many, for the iteration that did not come.
        """
        starts, tape = self._starts, self._tape
        end = starts.pop() if finished and len(starts) > self._first else tape.size
        count = len(starts) - self._first
        if count:
            span, last = self.span, self._runs[-1]
            start, step = (span.start, span.step) if span is not None else (0, 0)
            if start != last[1] or step != last[2]:
                self._runs.append((len(self._ends) // 2, start, step))
            self._ends.extend((count, end))
            self._first += count
        self.busy, self.span, self.steps = False, None, None
        if self.extent:
            extent, self.extent = self.extent(), None
            if extent:
                return tape.node(self.site, extent, 0, control, NO_ADDRESS, None)
        return control

    def finish(self, column: int, variable: str) -> Loop | None:
        if self.busy:  # In a generator that was not run to its end.
            self.extent = None
            self.close(False, 0)
        if not self._ends:
            return None
        counts, ends = np.array(self._ends, np.int32).reshape(-1, 2).T.copy()
        fits = [run if max(map(abs, run)) < 2**63 else (run[0], 0, 0) for run in self._runs]
        runs = np.array(fits, np.int64)
        ranges = np.repeat(runs[:, 1:], np.diff(runs[:, 0], append=len(ends)), axis=0)
        site = self._tape.sites[self.site]
        starts = np.array(self._starts, np.int32)
        del self._starts[:], self._ends[:]
        return Loop(site.source, site.line, column, variable, starts, counts, ends, ranges)
