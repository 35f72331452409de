"""Fills each `DeviceArray.empty` with a poison, and follows what kernels make of it.

Reading a cell that nothing wrote is no fault by itself: a padded tile does it, and drops the value.
So a dispatch that reads one is repeated with other contents there. The cells that then come out
differently are *tainted*, and are followed through later dispatches in the same way.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from matrixlog.analysis.accesses.merging import merged
from matrixlog.gpu.array import ArrayObserver, DeviceArray, array_observers
from matrixlog.gpu.commands import Range
from matrixlog.gpu.driver import device
from matrixlog.gpu.hooks import Hook
from matrixlog.gpu.kernel import Call
from matrixlog.gpu.logging.dispatch import Dispatch
from matrixlog.gpu.logging.shadows import SET, UNSET, Shadow, Suspect, words_of
from matrixlog.gpu.logging.unset_reads import Changes, Rerun, unset_reads, written_words
from matrixlog.gpu.memory import Memory
from matrixlog.model.findings import Finding
from matrixlog.model.gpu_errors import BindingError
from matrixlog.model.recording import Source
from matrixlog.wgsl.types import round_up

_NAN = 0x7FFF7FFF  # In f16, f32 and f64 alike.
_ODD_INTEGER = 0xBAD  # Small, since it may become the bound of a loop.
_OTHER_WORDS = (0, 0x71497149, 0xF149F149)
"""Zero; then a huge and a hugely negative number in any type, which `max` and `min` do not hide."""
POISONS = 1 + len(_OTHER_WORDS)

Report = Callable[[Source, Finding], None]


class UnsetMemory(ArrayObserver):
    """Poisons new arrays with poison number `poison`. `report` is told of what reaches the host."""

    def __init__(self, poison: int = 0, report: Report | None = None) -> None:
        self._poison, self._report = poison, report
        self._shadows: WeakKeyDictionary[Memory, Shadow] = WeakKeyDictionary()
        self._unfollowed: WeakKeyDictionary[Memory, int] = WeakKeyDictionary()
        """The arrays that a cause may have tainted through a dispatch that ran without the log."""
        self._causes: list[tuple[Source, Finding]] = []

    @property
    def findings(self) -> list[tuple[Source, Finding]]:
        """The reads of unset cells that changed what a logged kernel stored."""
        return merged(self._causes)

    def follows_any(self) -> bool:
        return bool(self._shadows or self._unfollowed)

    def left_empty(self, array: DeviceArray) -> None:
        if poisonings.get()[-1] is not self or not array.nbytes:
            return
        first = _NAN if array.dtype.kind in "fc" else _ODD_INTEGER
        word, gpu = (first, *_OTHER_WORDS)[self._poison], device()
        with gpu.commands:
            whole = Range(array.memory.buffer, 0, round_up(array.memory.nbytes, 4))
            gpu.fill(whole, word.to_bytes(4, "little"))
        self._shadows[array.memory] = Shadow(array.memory.nbytes)

    def filled(self, array: DeviceArray) -> None:
        self._set(array)

    def uploaded(self, array: DeviceArray, host: object) -> None:
        self._set(array)

    def _set(self, array: DeviceArray) -> None:
        """Take every cell of `array` for set."""
        if array.nbytes == array.memory.nbytes:
            self._shadows.pop(array.memory, None)
            self._unfollowed.pop(array.memory, None)
        elif shadow := self._shadows.get(array.memory):
            shadow.state[words_of(array)] = SET

    def passed_over(self, bound: Iterable[object], written: Iterable[object]) -> None:
        """A dispatch runs without the log. It may set any of `written`, or taint it."""
        arrays = [each for each in bound if isinstance(each, DeviceArray)]
        shadows = (self._shadows.get(each.memory) for each in arrays)
        causes = [int(each.state.max()) for each in shadows if each and each.other is not None]
        cause = max([0, *causes, *(self._unfollowed.get(each.memory, 0) for each in arrays)])
        for array in written:
            if isinstance(array, DeviceArray):
                self._set(array)
                if cause > 0:
                    self._unfollowed[array.memory] = cause

    def _carry(self, sources: Iterable[object], targets: Iterable[object]) -> None:
        """Let `targets` inherit the doubt about any of `sources` that was not followed."""
        causes = [self._unfollowed.get(s.memory, 0) for s in sources if isinstance(s, DeviceArray)]
        for array in targets if any(causes) else ():
            if isinstance(array, DeviceArray):
                self._unfollowed[array.memory] = max(causes)

    def copied(self, target: DeviceArray, source: DeviceArray) -> None:
        if not (old := self._shadows.get(source.memory)) or (target.offset - source.offset) % 4:
            self._set(target)
            self._carry([source], [target])
            return
        if not (new := self._shadows.get(target.memory)):
            new = self._shadows[target.memory] = Shadow(target.memory.nbytes)
            new.state[:] = SET
        new.state[words_of(target)] = old.state[words_of(source)]
        new.writer = old.writer
        if old.other is not None:
            new.others[words_of(target)] = old.other[words_of(source)]

    def downloaded(self, array: DeviceArray, host: object) -> None:
        if self._report and (cause := self._unfollowed.get(array.memory)):
            # The poison of floats shows by itself. That of integers leaves only a doubt.
            source, finding = self._causes[cause - 1]
            if array.dtype.kind not in "fc":
                doubt = " It was not followed through the repeats that were not checked."
                self._report(
                    source, replace(finding, severity="warning", message=finding.message + doubt)
                )
            elif np.isnan(np.asarray(host)).any():
                self._report(source, finding)
        if not (self._report and (shadow := self._shadows.get(array.memory))):
            return
        state = shadow.state[words_of(array)]
        self._reached_host(state[state > 0])
        if shadow.writer and (unset := np.flatnonzero(state == UNSET)).size:
            source, warning = shadow.writer
            cells = np.unique(np.minimum(4 * unset // array.dtype.itemsize, array.size - 1))
            cell = tuple(map(int, np.unravel_index(cells[0], array.shape)))
            told = f"{len(cells):,} cells that reach the host, the first at {list(cell)}"
            message = warning.message.replace("{cells}", told)
            self._report(source, replace(warning, cell=cell, count=len(cells), message=message))

    def _reached_host(self, causes: Iterable[int]) -> None:
        for cause in np.unique(np.array(causes)).tolist() if self._report else ():
            assert self._report
            self._report(*self._causes[cause - 1])

    def follow(self, call: Call, run: Callable[[Call], Dispatch]) -> Dispatch:
        """Have `run` make the logged dispatch, and work out which words it sets and taints."""
        self._refuse_unset_counts(call)
        written = (each.value for each in call.arguments if each.variable.written)
        self._carry((each.value for each in call.arguments), written)
        shadowed = {
            each.variable.name: (each.value, shadow)
            for each in call.arguments
            if isinstance(each.value, DeviceArray)
            and (shadow := self._shadows.get(each.value.memory))
        }
        if not shadowed:
            return run(call)
        rerun = Rerun(call, also=shadowed)
        dispatch = run(call)
        suspects = {}
        for name, (array, shadow) in shadowed.items():
            state = shadow.state[words_of(array)]
            if reads := unset_reads(dispatch, name, state != SET):
                suspects[name] = Suspect(reads, state.copy(), shadow.others[words_of(array)].copy())
            if dispatch.bound[name].writable:
                state[written_words(dispatch, name)] = SET
                shadow.writer = _unwritten_warning(dispatch, name)
        if suspects:
            with rerun.keeping_results():
                self._try_other_contents(call, dispatch, rerun, suspects)
        for array, shadow in shadowed.values():
            if not shadow.state.any():
                self._shadows.pop(array.memory, None)
        return dispatch

    def _try_other_contents(
        self, call: Call, dispatch: Dispatch, rerun: Rerun, suspects: dict[str, Suspect]
    ) -> None:
        """Taint what other contents change. All change at once, since one NaN can hide another."""
        reads_unset = any(each.cause == UNSET for each in suspects.values())
        for word in _OTHER_WORDS if reads_unset else _OTHER_WORDS[:1]:
            planted = {name: each.planted(word) for name, each in suspects.items()}
            if not (changes := rerun.changes(dispatch, planted)):
                continue
            *others, last = suspects
            culprit = suspects[
                next((n for n in others if rerun.changes(dispatch, planted, n)), last)
            ]
            if (cause := culprit.cause) == UNSET:
                self._causes.append((dispatch.source, culprit.reads.finding))
                cause = len(self._causes)
            self._taint(call, changes, cause)
            return

    def _taint(self, call: Call, changes: Changes, cause: int) -> None:
        """Mark the words in `changes`. Those of a host value have reached the host."""
        for each in call.arguments:
            if each.variable.name not in changes:
                continue
            if not isinstance(array := each.value, DeviceArray):
                self._reached_host([cause])
                continue
            if not (shadow := self._shadows.get(array.memory)):
                shadow = self._shadows[array.memory] = Shadow(array.memory.nbytes)
                shadow.state[:] = SET
            words, values = changes[each.variable.name]
            shadow.state[words_of(array)][words], shadow.others[words_of(array)][words] = (
                cause,
                values,
            )

    def _refuse_unset_counts(self, call: Call) -> None:
        """Raise BindingError for an indirect dispatch of billions of workgroups of poison."""
        if not isinstance(counts := call.workgroups, Range):
            return
        for memory, shadow in self._shadows.items():
            if (
                memory.buffer is counts.buffer
                and (shadow.state[counts.offset // 4 :][:3] == UNSET).any()
            ):
                raise BindingError(
                    f"The `workgroups` of {call.entry.point.label} come from DeviceArray.empty, "
                    "and nothing has written all three counts."
                )


def _unwritten_warning(dispatch: Dispatch, name: str) -> tuple[Source, Finding] | None:
    """None where the data decides which cells are written, so that the rest is spare room."""
    if name in dispatch.facts.scattered:
        return None
    message = (
        f"`{name}` comes from DeviceArray.empty, and `{dispatch.entry}` never writes {{cells}}. "
        "They hold whatever was in that memory. Write them, start from DeviceArray.zeros, or read "
        "back only the rows that are written."
    )
    lines = dispatch.store_lines(name) or (dispatch.bound[name].line,)
    return dispatch.source, Finding(
        kind="uninitialized",
        severity="warning",
        array=name,
        cell=(),
        lines=lines,
        count=0,
        message=message,
    )


poisonings: Hook[UnsetMemory] = Hook("poisonings")
"""The latest of these poisons new arrays, and follows logged dispatches."""


@contextmanager
def poisoning(poison: int = 0) -> Iterator[UnsetMemory]:
    """Poison the arrays that this thread leaves empty in the block, with one of POISONS fillings.

    Number 0 is NaN for floats and 0xBAD for integers. The others are zeros, huge numbers and hugely
    negative ones. Try them in that order: a huge one that becomes a loop's bound runs long.
    """
    unset = UnsetMemory(poison)
    with poisonings.attach(unset), array_observers.attach(unset):
        yield unset


def poison_everywhere(report: Report) -> None:
    """Poison in all threads from now on, and `report` each use that reaches the host."""
    unset = UnsetMemory(0, report)
    poisonings.everywhere.append(unset)
    array_observers.everywhere.append(unset)
