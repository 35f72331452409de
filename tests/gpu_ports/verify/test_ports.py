"""What `gpu-ports verify` runs, for every port."""

import subprocess
import sys
from pathlib import Path

import pytest

from gpu_ports import PORTS
from gpu_ports.common.selection import module_of
from gpu_ports.verify.runner import run_case, run_fault

ROOT = Path(__file__).parents[3]


def declared(name):
    return [
        pytest.param(each, id=f"{port}: {each.name}")
        for port in PORTS
        for each in getattr(module_of(port, "checks"), name)
    ]


def assert_ok(outcome):
    if outcome.status == "skipped":
        pytest.skip(outcome.remark)
    assert outcome.ok, outcome.details or outcome.remark


@pytest.mark.parametrize("case", declared("CASES"))
def test_the_shipped_kernels_match_their_loop(case):
    assert_ok(run_case(case))


@pytest.mark.parametrize("fault", declared("FAULTS"))
def test_a_planted_fault_is_caught(fault):
    assert_ok(run_fault(fault))


@pytest.mark.parametrize("port", PORTS)
def test_each_port_has_a_fault_and_a_generated_test(port):
    checks = module_of(port, "checks")
    assert checks.FAULTS
    assert any(case.generate is not None for case in checks.CASES)


def test_every_port_is_listed():
    assert {path.parent.name for path in ROOT.glob("gpu_ports/*/reference.py")} == set(PORTS)


def test_the_generated_tests_are_not_stale():
    script = "scripts/generate_port_tests.py"
    done = subprocess.run(
        [sys.executable, ROOT / script, "--check"], capture_output=True, text=True
    )
    assert done.returncode == 0, f"{done.stdout}{done.stderr}Run `python {script}`."
