"""What a report has to say beside its findings: what was not checked, and what was assumed."""

from collections.abc import Iterator

import numpy as np

from matrixlog.analysis.tolerance import UNRULED_TOLERANCE
from matrixlog.check.accuracy import HALF_ULP
from matrixlog.check.logged import Logged
from matrixlog.check.search.trials import Trials
from matrixlog.render.phrases import count, note_text

_BY_CHANGES = "Dependencies and unwritten cells are tested by changing inputs instead."
_LOOSE = 0.01
"""A tolerance above this share of an output's largest value is worth a note."""


def skipped(logged: Logged) -> Iterator[str]:
    if not logged.sources:
        yield (
            "races, bounds, barriers, layouts and unset workgroup memory: the GPU function ran no "
            f"WGSL through ml.Kernel. {_BY_CHANGES}"
        )
    yield from logged.capture.gaps


def notes(trials: Trials, undecided: int, suspicions: int) -> Iterator[str]:
    reference = trials.first.reference
    yield from (note_text(reference.recording, note) for note in reference.recording.notes)
    if undecided:
        yield (
            f"A difference in {count(undecided, 'cell')} follows from a comparison or rounding "
            "that is too close to call in 32 bits. It is not counted as an error."
        )
    if suspicions and (kept := sorted(trials.variation.kept_sorted)):
        yield (
            f"Changed inputs kept {' and '.join(kept)} sorted, in case the kernel relies on that. "
            "If it must not, check it on unsorted data too."
        )
    if not reference.used_tolerance:
        return
    if reference.accuracy.ulp == HALF_ULP:
        yield "The GPU side uses 16-bit floats, so the tolerance is that of float16 throughout."
    if unruled := reference.tolerance.unruled:
        yield (
            f"There is no rounding rule for {', '.join(unruled)}: each result may be off by "
            f"{UNRULED_TOLERANCE:.0e} of the largest. Give rtol or atol if that does not suit."
        )
    for name, each in trials.first.arrays.items():
        sizes = np.abs(each.expected[np.isfinite(each.expected)].astype(complex))
        loose = (each.allowed > _LOOSE * sizes.max(initial=0) + 1e-30).any(axis=-1)
        if loose.any():
            yield (
                f"In {count(int(loose.sum()), 'cell')} of {name}, rounding alone can exceed "
                f"{_LOOSE:.0%} of the largest value, so matching values prove little there."
            )
