"""Logs the GPU function on a changed input, to find indices that stray only there.

Changed inputs are otherwise judged by their values. But a driver clamps a stray index, and so can
make up for the very clamp that the kernel got wrong.
"""

from collections.abc import Iterator
from dataclasses import replace

from matrixlog.analysis.accesses.merging import merged
from matrixlog.check.search.describe import given_text
from matrixlog.check.search.trials import Trials
from matrixlog.gpu.logging.capture import capture
from matrixlog.model.evidence import Changes, Evidence

_MOST_ACCESSES = 1_000_000
"""Logging more takes seconds, and so large an input has usually reached its clamps by itself."""


def stray_indices(trials: Trials, changes: Changes) -> Iterator[Evidence]:
    """The `out-of-bounds` errors on an input that the reference accepts, if it changes an index."""
    uses, logged = trials.variation.uses, trials.logged
    if not logged.sources or logged.capture.accesses > _MOST_ACCESSES:
        return
    if not any(uses[name].indexes or uses[name].is_searched for name in changes):
        return
    with capture() as log:
        if trials.run_gpu(changes, trials.first.reference) is None:
            return
    trials.runs -= 1  # This input has been counted.
    for source, found in merged((x.source, each) for x in log.dispatches for each in x.findings):
        if found.kind == "out-of-bounds":
            message = f"{given_text(changes)}an index strays. {found.message}"
            yield Evidence(
                **vars(replace(found, message=message)), source=source, counterexample=changes
            )
