import json
from dataclasses import replace
from functools import partial

import pytest

from gpu_ports.scan import checks, reference, scan
from gpu_ports.verify import Case, Fault

RIGHT = Case("right", reference.exclusive_sum, partial(scan, variant="naive"), (3, 5))
FAULT = Fault("no shift", RIGHT, "scan/ladder.wgsl", "u32(!INCLUSIVE)", "0u", ("value",), size=5)


@pytest.fixture
def verify(gpu_ports, monkeypatch):
    def run(cases, faults, *flags):
        monkeypatch.setattr(checks, "CASES", cases)
        monkeypatch.setattr(checks, "FAULTS", faults)
        return gpu_ports("verify", "scan", *flags)

    return run


def test_the_table_has_a_row_for_each_case_and_fault(verify):
    exotic = replace(RIGHT, name="exotic", features=("time-travel",))
    status, out, _ = verify([RIGHT, exotic], [FAULT])
    rows = [[cell.strip() for cell in line.split("|")] for line in out.splitlines()]
    passed, skipped, caught = (row for row in rows if row[0] == "scan")
    assert status == 0
    assert (passed[1:4], passed[-1]) == (["right", "3 5", "8"], "passed")
    assert skipped[-1] == "skipped: the adapter has no time-travel"
    assert caught[1] == "planted: no shift"
    assert "value" in caught[-1]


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
