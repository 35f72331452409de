"""Runs the GPU function again on the given input, in the other ways in which it may really run."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from matrixlog.check.cells import as_array, find, parts_of
from matrixlog.check.compare import apart
from matrixlog.check.inconclusive import inconclusive
from matrixlog.check.logged import run_plainly
from matrixlog.check.search import describe
from matrixlog.check.search.close_calls import settled
from matrixlog.check.search.trials import Trial, Trials
from matrixlog.gpu.logging.capture import capture
from matrixlog.model.evidence import Evidence


class Reruns:
    """Each method makes some runs, and yields findings if the results change."""

    def __init__(self, trials: Trials) -> None:
        self._trials, self._logged = trials, trials.logged
        self.is_repeatable = True
        """False once the GPU function is known to give other results when it is called again."""

    def _run(self) -> dict[str, Any]:
        trials = self._trials
        with warnings.catch_warnings(action="ignore"):  # The first run has shown them.
            return run_plainly(trials.given.copy(), trials.first.reference.expected)

    def _failure(self, roots: Mapping[str, Any]) -> Trial | None:
        """The comparison of a run with the reference, if it fails where the logged run did not."""
        names = self._trials.first.arrays
        if all(_same(find(roots, name), find(self._logged.roots, name)) for name in names):
            return None
        trial = settled(self._trials, self._trials.compared(roots))
        return trial if trial.fails else None

    def without_log(self) -> Iterator[Evidence]:
        """Compare the kernels as they will be used. The log changes how a driver compiles them."""
        if not self._logged.sources or (trial := self._failure(self._run())) is None:
            return
        with capture():
            again = self._failure(self._run())
        self.is_repeatable = again is None
        for name, compared in trial.arrays.items():
            if not compared.fails:
                continue
            finding = describe.wrong_values(self._logged, trial, name, compared.wrong)
            if self.is_repeatable:
                message = (
                    "The kernel is right with the access log and wrong without it, as it will be "
                    f"used. {finding.message} Look for a result that depends on timing, or on how "
                    "the driver optimises."
                )
                yield replace(finding, message=message)
            else:
                yield inconclusive(
                    "The GPU function is right only when it is first called, so it keeps state "
                    "outside its arguments, and no further run could be checked. In the second "
                    f"call: {finding.message}",
                    name,
                    compared.wrong,
                )
                return


def _same(a: Any, b: Any) -> bool:
    """Whether two results hold exactly the same numbers."""
    a, b = as_array(a), as_array(b)
    if a is None or b is None:
        return a is b
    return a.shape == b.shape and a.dtype == b.dtype and not apart(parts_of(a), parts_of(b)).any()
