"""Runs the cases and the planted faults."""

from dataclasses import dataclass, field
from typing import Any, Literal

import matrixlog as ml
from gpu_ports.common.kernels import edited
from gpu_ports.verify.cases import Case, Fault, Size


@dataclass
class Outcome:
    """A case at all its sizes, or a fault. `details` says in full what went wrong."""

    name: str
    sizes: list[Size]
    status: Literal["passed", "failed", "skipped", "caught", "missed"]
    cells: int = 0
    dispatches: int = 0
    accesses: int = 0
    findings: list[dict[str, Any]] = field(default_factory=list)
    waived: int = 0
    remark: str = ""
    details: str = ""

    @property
    def ok(self) -> bool:
        return self.status not in ("failed", "missed")


def _lacking(case: Case) -> str:
    lacks = [feature for feature in case.features if feature not in ml.device().features]
    return f"the adapter has no {', '.join(lacks)}" if lacks else ""


def _check(case: Case, size: Size, seed: int, outcome: Outcome) -> "ml.Report":
    checker = ml.Checker(**{"seed": seed, **case.options})
    report = checker.check(case.reference, case.port, **case.arguments(size, seed))
    outcome.cells += report.cells
    outcome.dispatches += report.dispatches
    outcome.accesses += report.accesses
    outcome.waived += len(report.waived)
    outcome.findings += [finding.to_json() for finding in report.findings]
    return report


def run_case(case: Case, seed: int = 0) -> Outcome:
    """Passes if no size has a finding, not even a warning, and kernels did run."""
    if lacking := _lacking(case):
        return Outcome(case.name, list(case.sizes), "skipped", remark=lacking)
    outcome = Outcome(case.name, list(case.sizes), "passed")
    for size in case.sizes:
        report = _check(case, size, seed, outcome)
        if report.findings:
            outcome.status, outcome.details = "failed", f"At size {size}:\n{report}"
            outcome.remark = ", ".join(sorted({finding.kind for finding in report.findings}))
            return outcome
    if not (outcome.dispatches and outcome.cells):
        outcome.status, outcome.remark = "failed", "no kernel's result was compared"
    elif outcome.waived:
        outcome.remark = f"{outcome.waived} waived"
    return outcome


def run_fault(fault: Fault, seed: int = 0) -> Outcome:
    if lacking := _lacking(fault.case):
        return Outcome(fault.name, [fault.size], "skipped", remark=lacking)
    outcome = Outcome(fault.name, [fault.size], "caught")
    with edited(fault.file, fault.old, fault.new):
        report = _check(fault.case, fault.size, seed, outcome)
    kinds = {finding.kind for finding in report.findings if finding.severity == "error"}
    outcome.remark = ", ".join(sorted(kinds))
    if not kinds & set(fault.kinds):
        outcome.status = "missed"
        outcome.details = f"Expected {' or '.join(fault.kinds)}:\n{report}"
    return outcome
