"""What a report has to say beside its findings: what was assumed, and what was never reached."""

from collections.abc import Iterator

import numpy as np

from matrixlog.check.reference import Reference
from matrixlog.check.search.borders import COMPARISONS
from matrixlog.check.search.excuses import tolerance_notes
from matrixlog.check.search.trials import Trials
from matrixlog.check.search.variation import FEW
from matrixlog.render.phrases import note_text
from matrixlog.render.report import site_text


def notes(trials: Trials, suspicions: int) -> Iterator[str]:
    reference = trials.first.reference
    yield from (note_text(reference.recording, note) for note in reference.recording.notes)
    yield from _one_sided(reference)
    if suspicions and (kept := sorted(trials.variation.kept_sorted)):
        yield (
            f"Changed inputs kept {' and '.join(kept)} sorted, in case the kernel relies on that. "
            "If it must not, check it on unsorted data too."
        )
    yield from tolerance_notes(reference)


def _one_sided(reference: Reference) -> Iterator[str]:
    """Name each `np.where` or `x if c else y` that always chose one side, as a line would be."""
    recording = reference.recording
    tests = np.unique(recording.control[recording.nodes_with(["select"])])
    tests = np.where(recording.nodes_with(["branch"])[tests], recording.left[tests], tests)
    compares = recording.nodes_with([*COMPARISONS, "logical_and", "logical_or"])
    tests = tests[reference.graph.from_data[tests] & compares[tests]]
    for site in np.unique(recording.site[tests]).tolist():
        outcomes = recording.value[recording.site == site]
        if len(outcomes) > FEW and (outcomes == outcomes[0]).all():
            yield (
                f"{site_text(recording, recording.sites[site])} was never "
                f"{'false' if outcomes[0] else 'true'} on the given input. Add inputs for which it "
                "is, to check that part of the kernel."
            )
