"""Runs the cases and the planted faults."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

import matrixlog as ml
from gpu_ports.common.build import building
from gpu_ports.common.kernels import edited
from gpu_ports.verify.cases import Case, Fault, Size
from gpu_ports.verify.coverage import EntryPoint, dispatched_by

Status = Literal["passed", "failed", "skipped", "caught", "missed"]


@dataclass
class Outcome:
    """A case at all its sizes, or a fault. `details` says in full what went wrong."""

    name: str
    sizes: list[Size]
    status: Status
    cells: int = 0
    dispatches: int = 0
    accesses: int = 0
    findings: list[dict[str, Any]] = field(default_factory=list)
    waived: int = 0
    remark: str = ""
    details: str = ""
    entry_points: list[EntryPoint] = field(default_factory=list)
    """Those that the case dispatched under the access log."""
    seconds: float = 0.0

    @property
    def ok(self) -> bool:
        return self.status in ("passed", "caught")

    def count(self, report: "ml.Report") -> None:
        self.cells += report.cells
        self.dispatches += report.dispatches
        self.accesses += report.accesses
        self.waived += len(report.waived)
        self.findings += [finding.to_json() for finding in report.findings]

    def judge(self, report: "ml.Report", size: Size) -> None:
        """Counts `report`, and fails if it has a finding, even a warning."""
        self.count(report)
        if report.findings:
            self.status, self.details = "failed", f"At size {size}:\n{report}"
            self.remark = ", ".join(sorted({finding.kind for finding in report.findings}))


def _lacking(case: Case) -> str:
    lacks = [feature for feature in case.features if feature not in ml.device().features]
    return f"the adapter has no {', '.join(lacks)}" if lacks else ""


def _check(case: Case, size: Size, seed: int, **options: Any) -> "ml.Report":
    checker = ml.Checker(**{"seed": seed, **case.options, **options})
    return checker.check(case.reference, case.port, **case.arguments(size, seed))


def run_case(case: Case, seed: int = 0) -> Outcome:
    """Passes if kernels did run, every check applied, and no size has a finding.

    The loops are left rolled: that makes the same accesses, and a driver takes many times as long
    to compile the logged copy of an unrolled kernel. `run_gpu_form` covers the unrolled text.
    """
    if lacking := _lacking(case):
        return Outcome(case.name, list(case.sizes), "skipped", remark=lacking)
    outcome, entry_points = Outcome(case.name, list(case.sizes), "passed"), set()
    skipped: list[str] = []
    with building(unrolled=False):
        for size in case.sizes:
            report = _check(case, size, seed)
            outcome.judge(report, size)
            skipped += report.skipped
            entry_points |= dispatched_by(partial(case.port, **case.arguments(size, seed)))
            outcome.entry_points = sorted(entry_points)
            if not outcome.ok:
                return outcome
    if not (outcome.dispatches and outcome.cells):
        outcome.status, outcome.remark = "failed", "no kernel's result was compared"
    elif skipped:
        outcome.status, outcome.remark = "skipped", " ".join(dict.fromkeys(skipped))
    elif outcome.waived:
        outcome.remark = f"{outcome.waived} waived"
    return outcome


def run_gpu_form(case: Case, seed: int = 0) -> Outcome:
    """Compares values, with the kernels as a GPU gets them: full tiles, unrolled, and no log."""
    size, name = case.gpu_size or case.sizes[-1], f"{case.name}, as on a GPU"
    if lacking := _lacking(case):
        return Outcome(name, [size], "skipped", remark=lacking)
    outcome = Outcome(name, [size], "passed")
    with building(full_tiles=True, unrolled=True):
        outcome.judge(_check(case, size, seed, values_only=True), size)
    if outcome.ok and not outcome.cells:
        outcome.status, outcome.remark = "failed", "no kernel's result was compared"
    return outcome


def run_fault(fault: Fault, seed: int = 0) -> Outcome:
    if lacking := _lacking(fault.case):
        return Outcome(fault.name, [fault.size], "skipped", remark=lacking)
    outcome = Outcome(fault.name, [fault.size], "caught")
    with building(unrolled=False), edited(fault.file, fault.old, fault.new):
        report = _check(fault.case, fault.size, seed)
    outcome.count(report)
    kinds = {finding.kind for finding in report.findings if finding.severity == "error"}
    outcome.remark = ", ".join(sorted(kinds))
    if not kinds & set(fault.kinds):
        outcome.status = "missed"
        outcome.details = f"Expected {' or '.join(fault.kinds)}:\n{report}"
    return outcome
