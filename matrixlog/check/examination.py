"""The comparisons of one check, in order. An error skips those that it would make meaningless."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from matrixlog.check.coverage import Coverage
from matrixlog.check.inconclusive import (
    all_zeros,
    inconclusive,
    nothing_shown,
    outside_results,
    untraced,
)
from matrixlog.check.logged import Logged
from matrixlog.check.notes import notes
from matrixlog.check.repeat import unrepeatable
from matrixlog.check.report import Report, Waiver
from matrixlog.check.search import describe
from matrixlog.check.search.borders import Borders
from matrixlog.check.search.close_calls import settled
from matrixlog.check.search.counterexamples import Search
from matrixlog.check.search.dependency_diff import Suspicions
from matrixlog.check.search.excuses import excuses
from matrixlog.check.search.reruns import Reruns
from matrixlog.check.search.signs import with_one_sign
from matrixlog.check.search.sort_ties import with_equal_keys
from matrixlog.check.search.strays import stray_indices
from matrixlog.check.search.thresholds import Thresholds
from matrixlog.check.search.trials import Trial, Trials
from matrixlog.check.search.uniform import Uniform
from matrixlog.check.search.untried import untried
from matrixlog.check.search.unwritten import unwritten
from matrixlog.check.steps.blame import Blame
from matrixlog.model.evidence import Evidence
from matrixlog.render.phrases import count

_UNSTABLE = ("race", "barrier", "uninitialized")
"""After one of these errors the values are up to the driver, and so make no finding."""
_WRONG = ("value", "unwritten", "missing-dependency", "extra-dependency")


class Examination:
    """Fills in a report. `seed` picks the changed inputs."""

    def __init__(self, report: Report, trials: Trials, waivers: list[Waiver], seed: int) -> None:
        self._report, self._trials, self._waivers, self._seed = report, trials, waivers, seed
        self._logged, self._reference = trials.logged, trials.first.reference
        self._blames: dict[Trial, Blame] = {}

    def _add(self, findings: Iterable[Evidence]) -> None:
        self._report.add(findings, self._waivers)

    def _has(self, *kinds: str) -> bool:
        """Whether there is an error of one of these kinds that is not waived."""
        found = self._report.findings
        return any(each.kind in kinds and each.severity == "error" for each in found)

    def _is_wrong(self) -> bool:
        """Whether some result is known to be wrong, even if that is waived."""
        known = [*self._report.findings, *(finding for finding, _ in self._report.waived)]
        return any(each.kind in _WRONG and each.severity == "error" for each in known)

    def run(self) -> None:
        report, logged, reference = self._report, self._logged, self._reference
        report.graphs = reference.graph, logged.graph
        report.dispatches, report.accesses = len(logged.capture.dispatches), logged.capture.accesses
        sizes = (each.log.workgroup_size for each in logged.capture.dispatches)
        report.workgroup_sizes = list(dict.fromkeys(sizes))
        report.entries = list(
            {id(x.entry_point): x.entry_point for x in logged.capture.dispatches}.values()
        )
        found = logged.findings
        if logged.uses_wgpu or not logged.sources:
            found = [*found, *self._without_kernel()]
        self._add(each for each in found if not reference.computes(each.produces))

        coverage = Coverage(reference.recording.sources)
        if found := list(unrepeatable(self._trials.given, reference, coverage)):
            self._add(found)
            report.skipped.append("values and dependencies: the reference is not repeatable.")
        else:
            self._compare()
        report.reruns = self._trials.runs
        report.notes += [
            *notes(self._trials, report.suspicions),
            *coverage.notes(),
        ]

    def _without_kernel(self) -> list[Evidence]:
        """Say what is left out for GPU code that is not a `Kernel`, and log any plain wgpu."""
        report, watched = self._report, Reruns(self._trials).watching_wgpu()
        by_changes = "Dependencies and unwritten cells are tested by changing inputs instead."
        if not watched.dispatches and not watched.unchecked and not self._logged.sources:
            report.choices.append("not WGSL: no access log")
            report.skipped.append(
                "races, bounds, barriers, layouts and unset memory: the GPU function ran no WGSL. "
                + by_changes
            )
        else:
            report.choices.append("plain wgpu-py: dependencies sampled")
            report.skipped.append(f"the path from arguments to outputs. {by_changes}")
        return [
            *(Evidence(**vars(each), source=source) for source, each in watched.findings),
            *(inconclusive(f"A dispatch was not logged: {why}") for why in watched.unchecked),
        ]

    def _compare(self) -> None:
        reruns = Reruns(self._trials)
        if not self._has(*_UNSTABLE, "out-of-bounds"):
            self._add(reruns.in_other_orders())
        if not self._has(*_UNSTABLE):
            # These go first: a stray index can be only a symptom of the poison.
            earlier, self._report.findings = self._report.findings, []
            self._add(reruns.with_other_poisons())
            self._report.findings += earlier
        self._add(self._cells())
        if not self._is_wrong() and not self._has(*_UNSTABLE, "out-of-bounds"):
            self._add(reruns.without_log())
        if self._has(*_UNSTABLE, "out-of-bounds", "unwritten"):
            self._report.skipped.append(
                "dependencies: they mean little until the errors above are fixed."
            )
        elif reruns.is_repeatable and not any(each.is_host for each in self._blames.values()):
            self._add(self._changed_inputs())
        if not self._is_wrong():
            self._add(self._weaknesses())

    def _cells(self) -> Iterator[Evidence]:
        """Compare the logged run's values, and which cells it wrote."""
        trials, logged, first = self._trials, self._logged, self._trials.first
        is_unstable = self._has(*_UNSTABLE)
        if is_unstable and first.fails:
            differing = count(first.wrong_cells, "cell")
            self._report.notes.append(f"In this run the GPU's values were wrong in {differing}.")
            self._report.differing = {n: x.wrong for n, x in first.arrays.items() if x.wrong.any()}
        trial = first.only({}) if is_unstable else settled(trials, first)
        self._report.undecided = 0 if is_unstable else trial.undecided
        for name, compared in trial.arrays.items():
            left_out = np.zeros(compared.wrong.shape, bool)
            if not trial.changes and not is_unstable and name in first.reference.outputs:
                left_out = unwritten(trials, compared)
            if left_out.any():
                yield self._explained(describe.never_written(logged, trial, name, left_out), trial)
            if compared.misfit or (compared.wrong & ~left_out).any():
                wrong = compared.wrong & ~left_out
                yield self._explained(describe.wrong_values(logged, trial, name, wrong), trial)
        for each in () if is_unstable else excuses(first, trial):
            yield inconclusive(each.message, each.name, each.cells)

    def _changed_inputs(self) -> Iterator[Evidence]:
        """Try the suspicions about dependencies, and then the inputs that random ones miss."""
        trials, is_wrong = self._trials, self._is_wrong()
        suspicions = Suspicions(trials)
        found = Search(trials, suspicions, self._seed).run(is_wrong)
        for each in found:
            finding = describe.dependency(self._logged, self._reference, suspicions, each)
            # An earlier finding on this output has said which step went wrong.
            told = [x for x in self._report.findings if x.array == each.name and x.kind == "value"]
            if told and len(self._logged.steps) > 1:
                yield replace(finding, source=told[0].source, lines=told[0].lines)
            else:
                yield self._explained(finding, each.trial)
        unconfirmed = set(suspicions.followed) - {each.name for each in found}
        self._report.suspicions = sum(len(suspicions.differing(name)) for name in unconfirmed)
        if is_wrong or found:
            return
        thresholds = Thresholds(trials, self._seed)
        if failure := Borders(trials, self._seed).run() or with_equal_keys(trials):
            for finding in describe.on_border(self._logged, self._reference, *failure):
                yield self._explained(finding, failure[0])
        elif failure := thresholds.run():
            for finding in describe.on_border(self._logged, self._reference, *failure, tie=False):
                yield self._explained(finding, failure[0])
        elif thresholds.agreed and (strays := list(stray_indices(trials, thresholds.agreed))):
            yield from strays
        elif extreme := with_one_sign(trials):
            for finding in describe.of_one_sign(self._logged, self._reference, *extreme):
                yield self._explained(finding, extreme[0])
        else:
            yield from untried(trials, suspicions)
            uniform = Uniform(trials, suspicions)
            yield from uniform.findings()
            self._report.notes += uniform.notes

    def _explained(self, finding: Evidence, trial: Trial) -> Evidence:
        """The finding, with the step or the host's line that caused it, where that can be shown."""
        if trial not in self._blames:
            logged = self._logged
            if trial.changes and len(logged.steps) < 2:
                return finding
            if trial.changes:
                logged = Logged(self._trials.given.copy(trial.changes), trial.reference, None)
            self._blames[trial] = Blame(trial, logged)
        return self._blames[trial].explained(finding)

    def _weaknesses(self) -> Iterator[Evidence]:
        """What keeps agreement from proving much."""
        reference, logged = self._reference, self._logged
        yield from nothing_shown(reference.recording.name, reference.results())
        yield from all_zeros(reference)
        yield from outside_results(reference)
        if logged.sources and logged.graph is None:
            yield untraced(logged.untraced)
