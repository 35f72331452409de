import json
from dataclasses import replace
from functools import partial

import pytest

from gpu_ports.common.kernels import edited
from gpu_ports.scan import checks, reference, scan
from gpu_ports.verify import Case, Fault, command, runner
from gpu_ports.verify.coverage import shipped
from gpu_ports.verify.runner import run_gpu_form

RIGHT = Case("right", reference.exclusive_sum, partial(scan, variant="naive"), (3, 5))
FAULT = Fault("no shift", RIGHT, "scan/ladder.wgsl", "u32(!INCLUSIVE)", "0u", ("value",), size=5)


@pytest.fixture
def verify(gpu_ports, monkeypatch):
    def run(cases, faults, *flags, entry_points=()):
        wanted = [each for each in shipped("scan") if each.name in entry_points]
        monkeypatch.setattr(command, "shipped", lambda folder: wanted)
        monkeypatch.setattr(checks, "CASES", cases)
        monkeypatch.setattr(checks, "FAULTS", faults)
        return gpu_ports("verify", "scan", *flags)

    return run


def test_the_table_has_a_row_for_each_case_and_fault(verify):
    status, out, _ = verify([RIGHT], [FAULT], entry_points=["start", "double_runs"])
    rows = [[cell.strip() for cell in line.split("|")] for line in out.splitlines()]
    passed, gpu_form, caught = (row for row in rows if row[0] == "scan")
    assert status == 0
    assert (passed[1:4], passed[-1]) == (["right", "3 5", "8"], "passed")
    assert (gpu_form[1:4], gpu_form[-1]) == (["right, as on a GPU", "5", "5"], "passed")
    assert caught[1] == "planted: no shift"
    assert "value" in caught[-1]


def test_an_entry_point_that_is_never_dispatched_fails(verify):
    status, out, _ = verify([RIGHT], [], entry_points=["start", "sweep_all"])
    assert status == 1
    assert "scan/ladder.wgsl: sweep_all" in out and "ladder.wgsl: start" not in out


def test_a_case_that_the_adapter_cannot_run_fails(verify):
    status, out, _ = verify([replace(RIGHT, features=("time-travel",))], [])
    assert status == 1
    assert "skipped: the adapter has no time-travel" in out


def test_a_check_that_did_not_apply_fails(verify, monkeypatch):
    check = runner._check
    monkeypatch.setattr(
        runner, "_check", lambda *a, **k: replace(check(*a, **k), skipped=["races."])
    )
    status, out, _ = verify([RIGHT], [])
    assert status == 1
    assert "skipped: races." in out


def test_a_fault_that_only_full_tiles_show_fails_the_gpu_form():
    case = Case("sum", reference.exclusive_sum, scan, (3,), gpu_size=9000)
    with edited("scan/tiles.wgsl", "(subgroup * ROWS + row)", "(subgroup * 4u + row)"):
        assert run_gpu_form(case).status == "failed"


@pytest.mark.sweep
def test_several_processes_give_the_rows_of_one(gpu_ports):
    def rows(jobs):
        status, out, _ = gpu_ports("verify", "histogram", "gather", "--json", "--jobs", jobs)
        return status, [(each["name"], each["status"]) for each in json.loads(out)["checks"]]

    assert rows(2) == (0, rows(1)[1])


def test_a_wrong_port_fails_with_its_report(verify):
    status, out, _ = verify([replace(RIGHT, port=partial(RIGHT.port, inclusive=True))], [])
    assert status == 1
    assert "At size 3:" in out


def test_a_port_that_runs_no_kernel_fails(verify):
    status, out, _ = verify([replace(RIGHT, port=reference.exclusive_sum)], [])
    assert status == 1
    assert "no kernel's result was compared" in out


def test_a_fault_that_goes_unnoticed_fails(verify):
    status, out, _ = verify([], [replace(FAULT, new="u32(!INCLUSIVE) + 0u")], "--json")
    document = json.loads(out)
    assert (status, document["ok"]) == (1, False)
    assert [each["status"] for each in document["checks"]] == ["missed"]
