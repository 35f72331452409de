"""The model-labelled porting faults of tests/cases."""

import json
from pathlib import Path

import pytest

import matrixlog as ml

CASES = sorted((Path(__file__).parent.parent / "cases").glob("*/case.json"))


def reports(path, kernel):
    case = json.loads(path.read_text())
    pair = ml.Pair("cpu.py:reference", ml.Launch(kernel, case["workgroups"]), root=path.parent)
    return case, [pair.check(seed) for seed in range(3)]


def test_all_cases_are_there():
    assert len(CASES) == 20


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.parent.name)
def test_a_right_kernel_gets_no_finding(path):
    for report in reports(path, "good.wgsl")[1]:
        assert not report.findings, str(report)
        assert report.cells and report.accesses and not report.skipped


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.parent.name)
def test_a_fault_gets_only_its_own_kinds_of_error(path):
    case, found = reports(path, "bad.wgsl")
    for report in found:
        assert not report.ok
        errors = {finding.kind for finding in report.findings if finding.severity == "error"}
        assert errors <= set(case["kinds"]), str(report)
        assert any(
            finding.array == case["array"] and set(finding.lines) & set(case["lines"])
            for finding in report.findings
        )
