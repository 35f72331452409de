"""A context in which every Kernel call is logged."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from matrixlog.analysis.accesses.merging import merged
from matrixlog.gpu.array import DeviceArray
from matrixlog.gpu.logging.dispatch import Dispatch
from matrixlog.gpu.logging.observer import Observer, observing
from matrixlog.gpu.logging.whole_run import Event, Transfer, join_events
from matrixlog.model.findings import Finding
from matrixlog.model.recording import Recording
from matrixlog.trace import Trace

__all__ = ["Capture", "Observer", "capture"]


class Capture(Observer):
    """The dispatches of a stretch of code, and what their logs show."""

    def __init__(self) -> None:
        self.dispatches: list[Dispatch] = []
        self._events: list[Event] = []

    def dispatched(self, dispatch: Dispatch) -> None:
        self.dispatches.append(dispatch)
        self._events.append(dispatch)

    def uploaded(self, array: DeviceArray, host: object) -> None:
        self._events.append(Transfer("outside", array))

    def filled(self, array: DeviceArray) -> None:
        self._events.append(Transfer("constant", array))

    def copied(self, target: DeviceArray, source: DeviceArray) -> None:
        self._events.append(Transfer("copy", target, source))

    @property
    def findings(self) -> list[Finding]:
        """One finding for each fault or gap, over all dispatches."""
        pairs = merged((each.source, found) for each in self.dispatches for found in each.findings)
        if len({each.source.path for each in self.dispatches}) < 2:
            return [finding for _, finding in pairs]
        return [replace(each, message=f"{source.path}: {each.message}") for source, each in pairs]

    @property
    def gaps(self) -> list[str]:
        """What could not be followed, and so was not checked."""
        return list(dict.fromkeys(gap for each in self.dispatches for gap in each.gaps))

    @property
    def accesses(self) -> int:
        """The number of reads and writes that were logged, over all dispatches."""
        return sum(each.accesses for each in self.dispatches)

    def recording(self) -> Recording:
        """The dependence graph of all dispatches and of the transfers between them."""
        return join_events(self._events)

    def trace(self) -> Trace:
        """The dependencies through all dispatches. Arrays are named after their bindings."""
        return Trace(self.recording(), None)


@contextmanager
def capture(observer: Observer | None = None) -> Iterator[Capture]:
    """Log every access of the kernels that this thread runs inside the block."""
    run = Capture()
    with observing(run, *([observer] if observer else [])):
        yield run
