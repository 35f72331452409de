"""Takes what is found in a program's dispatches, and decides which of them are checked."""

from collections.abc import Hashable, Mapping

from matrixlog.gpu.commands import Range
from matrixlog.gpu.compiled import CompiledEntry
from matrixlog.gpu.logging.dispatch import Dispatch
from matrixlog.gpu.logging.observer import Observer
from matrixlog.gpu.sanitize.sampling import Sampling, Series
from matrixlog.model.accesses import Triple
from matrixlog.model.findings import Finding
from matrixlog.model.recording import Source


class Listener(Observer):
    """With `sparse`, most repeats of a dispatch run without the log, and are only counted."""

    def __init__(self, sparse: bool) -> None:
        self.passed_over = 0
        self._sampling = Sampling() if sparse else None
        self._called: Series | None = None  # That of the Kernel call that is under way.

    def checked(self, dispatch: Dispatch) -> None:
        """A dispatch ran with the log."""

    def found(self, source: Source, finding: Finding) -> None:
        """There is a fault that belongs to no single dispatch."""

    def skipped(self, reason: str) -> None:
        """A dispatch could not be logged, and ran as it is."""

    def series(self, entry: Hashable, form: Hashable) -> Series:
        return self._sampling.series(entry, form) if self._sampling else Series()

    def wants(
        self, entry: CompiledEntry, values: Mapping[str, object], counts: Triple | Range
    ) -> bool:
        sizes = [getattr(each, "shape", None) for each in values.values()]
        series = self.series(entry, (None if isinstance(counts, Range) else counts, *sizes))
        if series.add() or series.is_young:
            self._called = series
            return True
        self.passed_over += 1
        return False

    def dispatched(self, dispatch: Dispatch) -> None:
        if series := self._called:
            series.charge(len(dispatch.log.records))
        self.checked(dispatch)
