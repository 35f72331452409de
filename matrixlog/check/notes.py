"""What a report has to say beside its findings: what was not checked, and what was assumed."""

from collections.abc import Iterator

from matrixlog.check.logged import Logged
from matrixlog.check.search.excuses import tolerance_notes
from matrixlog.check.search.trials import Trials
from matrixlog.render.phrases import note_text

_BY_CHANGES = "Dependencies and unwritten cells are tested by changing inputs instead."


def skipped(logged: Logged) -> Iterator[str]:
    if not logged.sources:
        yield (
            "races, bounds, barriers, layouts and unset workgroup memory: the GPU function ran no "
            f"WGSL through ml.Kernel. {_BY_CHANGES}"
        )
    yield from logged.capture.gaps


def notes(trials: Trials, suspicions: int) -> Iterator[str]:
    reference = trials.first.reference
    yield from (note_text(reference.recording, note) for note in reference.recording.notes)
    if suspicions and (kept := sorted(trials.variation.kept_sorted)):
        yield (
            f"Changed inputs kept {' and '.join(kept)} sorted, in case the kernel relies on that. "
            "If it must not, check it on unsorted data too."
        )
    yield from tolerance_notes(reference)
