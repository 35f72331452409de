"""What `gpu-ports verify` runs, for every port."""

import subprocess
import sys
from pathlib import Path

import pytest

from gpu_ports import PORTS
from gpu_ports.common.selection import module_of
from gpu_ports.verify.coverage import shipped
from gpu_ports.verify.runner import run_case, run_fault, run_gpu_form

ROOT = Path(__file__).parents[3]


def declared(name, is_slow):
    return [
        pytest.param(each, id=f"{port}: {each.name}", marks=[pytest.mark.sweep] * is_slow(each))
        for port in PORTS
        for each in getattr(module_of(port, "checks"), name)
    ]


def assert_ok(outcome):
    assert outcome.ok, f"{outcome.name}: {outcome.details or outcome.remark}"


SLOW_TO_COMPILE = ("sort", "decimate", "window_attention")
"""Their logged kernels take the software driver two minutes. `make test` still runs their generated
tests, their planted faults and all their values."""


@pytest.mark.parametrize(
    "port", [pytest.param(p, marks=[pytest.mark.sweep] * (p in SLOW_TO_COMPILE)) for p in PORTS]
)
def test_every_shipped_entry_point_matches_its_loop(port):
    never_run = set(shipped(port))
    for case in module_of(port, "checks").CASES:
        if not case.slow:
            outcome = run_case(case)
            assert_ok(outcome)
            never_run -= set(outcome.entry_points)
    assert not never_run


@pytest.mark.parametrize("case", [p for p in declared("CASES", lambda c: c.slow) if p.marks])
def test_the_slow_cases(case):
    assert_ok(run_case(case))


@pytest.mark.parametrize("case", declared("CASES", lambda case: case.gpu_size is None))
def test_a_gpus_full_tiles_and_unrolled_loops_give_the_same_values(case):
    assert_ok(run_gpu_form(case))


@pytest.mark.parametrize("fault", declared("FAULTS", lambda fault: fault.slow))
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


def test_each_entry_point_in_the_files_belongs_to_a_port():
    files = [*ROOT.glob("gpu_ports/**/*.wgsl"), ROOT / "matrixlog/gpu/indexing.wgsl"]
    declarations = sum(path.read_text("utf-8").count("@compute") for path in files)
    assert sum(len(shipped(port)) for port in PORTS) == declarations
