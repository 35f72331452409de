"""`check`: one traced run of each side, compared in values, writes, accesses and dependencies."""

import math
import os
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import Any

import numpy as np

from matrixlog.check.arguments import Arguments, Function
from matrixlog.check.compare import Margin
from matrixlog.check.errors import CheckError
from matrixlog.check.launch import Launch
from matrixlog.check.logged import Logged
from matrixlog.check.notes import notes, skipped
from matrixlog.check.reference import Reference
from matrixlog.check.report import Report, Waiver
from matrixlog.check.search import describe
from matrixlog.check.search.close_calls import settle
from matrixlog.check.search.counterexamples import Search
from matrixlog.check.search.dependency_diff import Suspicions
from matrixlog.check.search.trials import Trials
from matrixlog.check.search.unwritten import unwritten
from matrixlog.gpu import Kernel
from matrixlog.model.evidence import Evidence
from matrixlog.model.gpu_errors import LayoutError
from matrixlog.render.phrases import count

_UNDECIDED_SHARE = 0.05
"""With more of an output than this both different and undecided, the user gets a warning."""


class Checker:
    """`check` with options, which are kept apart from the checked functions' own keywords.

    Giving `rtol` or `atol` replaces the tolerance of floats by `atol + rtol * abs(cpu)`. `seed`
    picks the changed inputs that are tried. `max_accesses` is the limit of each side's trace.
    With `strict`, warnings fail. `values_only` compares results at any size, with no trace or log.
    """

    def __init__(
        self,
        *,
        rtol: float | None = None,
        atol: float | None = None,
        waive: Iterable[Waiver] = (),
        seed: int = 0,
        max_accesses: int | None = None,
        strict: bool = False,
        values_only: bool = False,
    ) -> None:
        for name, value in (("rtol", rtol), ("atol", atol)):
            if value is not None and not 0 <= value < math.inf:
                raise CheckError(f"{name} must be a finite number, 0 or more, not {value}.")
        self._margin = None if rtol is None and atol is None else Margin(rtol or 0, atol or 0)
        self._waivers: list[Waiver] = [waive] if isinstance(waive, Waiver) else list(waive)
        if not all(isinstance(each, Waiver) for each in self._waivers):
            raise CheckError(
                '`waive` takes a list such as [ml.Waiver("race", "tile", reason=...)].'
            )
        self._seed, self._max_accesses = seed, max_accesses
        self._strict, self._values_only = strict, values_only

    def check(self, cpu: Function, gpu: Function, /, *args: Any, **kwargs: Any) -> Report:
        """Run both functions on copies of the arguments, and report where they differ.

        `gpu` takes what `cpu` takes, or is a `Launch`. The outputs are the arguments that `cpu`
        writes to and what it returns. What either function raises is passed on.
        """
        return self.check_call(Arguments(cpu, gpu, args, kwargs))

    def check_call(self, given: Arguments, resize: Any = None) -> Report:
        """`check` for a `Pair`, which can make its inputs at other sizes. Not public."""
        gpu = given.gpu
        if isinstance(gpu, Kernel | str | os.PathLike):
            raise CheckError("A kernel needs its dispatch size: ml.Launch(kernel, workgroups=...).")
        if not callable(gpu):
            raise CheckError(f"The GPU side must be a function, not {type(gpu).__name__}.")
        report = self._compare_values(given, resize) if self._values_only else self._examine(given)
        report.strict = self._strict
        if margin := self._margin:
            report.choices.append(f"rtol={margin.rtol:g}, atol={margin.atol:g}")
        report.notes += [
            f"The waiver of {each.kind} ({each.reason}) matches no finding."
            for each in self._waivers
            if not any(each.covers(finding) for finding, _ in report.waived)
        ]
        return report

    def _compare_values(self, given: Arguments, resize: Any) -> Report:
        raise CheckError("This version cannot compare values only.")

    def _examine(self, given: Arguments) -> Report:
        reference = Reference(given.copy(), self._max_accesses)
        report = Report(title=f"{_name(given.gpu)} against {reference.recording.name}")
        report.cells = sum(
            reference.values[name].size
            for name in reference.outputs
            if not reference.argument_behind(name)
        )
        try:
            logged = Logged(given, reference, self._max_accesses)
        except LayoutError as error:
            # Not open to a waiver: nothing has run.
            report.findings = [
                Evidence(**vars(each), source=error.source) for each in error.findings
            ]
            report.cells, report.graphs = 0, (reference.graph, None)
            report.skipped.append(
                "everything else: the kernel cannot run on data that does not fit."
            )
            return report
        _Examination(report, Trials(given, reference, logged, self._margin), self._waivers).run(
            self._seed
        )
        return report

    def assert_equivalent(
        self, cpu: Function, gpu: Function, /, *args: Any, **kwargs: Any
    ) -> Report:
        """`check`, raising an AssertionError with the report and its maps unless it is ok."""
        __tracebackhide__ = True
        report = self.check(cpu, gpu, *args, **kwargs)
        report.raise_errors()
        return report


_DEFAULT = Checker()
check = _DEFAULT.check
assert_equivalent = _DEFAULT.assert_equivalent


def _name(gpu: Function) -> str:
    if isinstance(gpu, Launch):
        return PurePath(gpu.load().path).name
    return str(getattr(gpu, "__name__", type(gpu).__name__))


class _Examination:
    """Fills in a report by making each comparison in turn."""

    def __init__(self, report: Report, trials: Trials, waivers: list[Waiver]) -> None:
        self._report, self._trials, self._waivers = report, trials, waivers

    def _add(self, findings: Iterable[Evidence]) -> None:
        self._report.add(findings, self._waivers)

    def _has(self, *kinds: str) -> bool:
        found = self._report.findings
        return any(each.kind in kinds and each.severity == "error" for each in found)

    def run(self, seed: int) -> None:
        report, trials = self._report, self._trials
        logged, reference = trials.logged, trials.first.reference
        report.graphs = reference.graph, logged.graph
        report.dispatches, report.accesses = len(logged.capture.dispatches), logged.capture.accesses
        sizes = (each.log.workgroup_size for each in logged.capture.dispatches)
        report.workgroup_sizes = list(dict.fromkeys(sizes))
        report.skipped += skipped(logged, reference)
        if not logged.sources:
            report.choices.append("not WGSL: no access log")
        self._add(logged.findings)
        self._add(self._cells())
        if self._has("race", "barrier", "out-of-bounds", "unwritten"):
            report.skipped.append(
                "dependencies: they mean little until the errors above are fixed."
            )
        else:
            self._add(self._dependencies(seed))
        report.reruns = trials.runs
        report.notes += notes(trials, report.undecided, report.suspicions)

    def _cells(self) -> Iterator[Evidence]:
        trials, logged, first = self._trials, self._trials.logged, self._trials.first
        # What a racing kernel computes is up to the driver, so it makes no finding of its own.
        is_racing = self._has("race", "barrier")
        if is_racing and first.fails:
            differing = count(first.wrong_cells, "cell")
            self._report.notes.append(f"In this run the GPU's values were wrong in {differing}.")
        trial, keeps_differing = (first.only({}), False) if is_racing else settle(trials, first)
        self._report.undecided = 0 if is_racing else trial.undecided
        for name, compared in trial.arrays.items():
            left_out = np.zeros(compared.wrong.shape, bool)
            if not trial.changes and not is_racing and name in first.reference.outputs:
                left_out = unwritten(trials, compared)
            if left_out.any():
                yield describe.never_written(logged, trial, name, left_out)
            if compared.misfit or (compared.wrong & ~left_out).any():
                yield describe.wrong_values(logged, trial, name, compared.wrong & ~left_out)
            differs = first.arrays[name].wrong
            if keeps_differing and differs.sum() > _UNDECIDED_SHARE * differs.size:
                yield describe.undecidable(logged, first, name)

    def _dependencies(self, seed: int) -> Iterator[Evidence]:
        trials = self._trials
        suspicions = Suspicions(trials)
        known = [*self._report.findings, *(finding for finding, _ in self._report.waived)]
        known_wrong = any(each.kind in ("value", "unwritten") for each in known)
        found = Search(trials, suspicions, seed).run(known_wrong)
        for each in found:
            yield describe.dependency(trials.logged, trials.first.reference, suspicions, each)
        unconfirmed = suspicions.gpu.keys() - {each.name for each in found}
        self._report.suspicions = sum(len(suspicions.differing(name)) for name in unconfirmed)
