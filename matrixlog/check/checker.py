"""`check`: one traced run of each side, compared in values, writes, accesses and dependencies."""

import math
import os
from collections.abc import Iterable
from pathlib import PurePath
from typing import Any

from matrixlog.check.arguments import Arguments, Function
from matrixlog.check.compare import Margin
from matrixlog.check.errors import CheckError
from matrixlog.check.examination import Examination
from matrixlog.check.launch import Launch
from matrixlog.check.logged import Logged
from matrixlog.check.reference import Reference
from matrixlog.check.report import Report, Waiver
from matrixlog.check.search.trials import Trials
from matrixlog.check.values import Resize, compare_values
from matrixlog.gpu import Kernel
from matrixlog.model.evidence import Evidence
from matrixlog.model.gpu_errors import LayoutError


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

    def check_call(
        self, given: Arguments, resize: Resize | None = None, values_only: bool = False
    ) -> Report:
        """`check` for a `Pair`, which can make its inputs at other sizes. Not public."""
        gpu = given.gpu
        if isinstance(gpu, Kernel | str | os.PathLike):
            raise CheckError("A kernel needs its dispatch size: ml.Launch(kernel, workgroups=...).")
        if not callable(gpu):
            raise CheckError(f"The GPU side must be a function, not {type(gpu).__name__}.")
        values_only = values_only or self._values_only
        report = self._compare_values(given, resize) if values_only else self._examine(given)
        report.strict = self._strict
        if margin := self._margin:
            report.choices.append(f"rtol={margin.rtol:g}, atol={margin.atol:g}")
        report.notes += [
            f"The waiver of {each.kind} ({each.reason}) matches no finding."
            for each in self._waivers
            if not any(each.covers(finding) for finding, _ in report.waived)
        ]
        return report

    def _compare_values(self, given: Arguments, resize: Resize | None) -> Report:
        title = f"{_name(given.gpu)} against {_name(given.cpu)}"
        report = compare_values(given, title, self._margin, resize)
        if all(each.kind != "layout" for each in report.findings):  # Or else nothing has run.
            found, report.findings = report.findings, []
            report.add(found, self._waivers)
        return report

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
        trials = Trials(given, reference, logged, self._margin)
        Examination(report, trials, self._waivers, self._seed).run()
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
