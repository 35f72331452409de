"""The mutation benchmark: its judge can tell kernels apart, and `check` passes it."""

import importlib
from collections import Counter
from pathlib import Path

import pytest


@pytest.fixture
def benchmark_module(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    return importlib.import_module("mutations")


def test_the_judge_sees_a_small_slip_and_no_equivalent_edit(benchmark_module):
    case, differences = benchmark_module.CASES["slope"], benchmark_module.differences
    assert differences(case, case.right.replace("0.3", "0.30001"), 0)[0] == 20
    assert differences(case, case.right.replace("] = abs", "] += abs"), 0) == (0, 0)


@pytest.mark.sweep
def test_a_sample_of_the_mutants(benchmark_module):
    tasks = benchmark_module.tasks(list(benchmark_module.CASES), 2, 0)
    total = sum((benchmark_module.run(task)[1] for task in tasks), Counter())
    assert total["caught"] > 40
    assert (total["MISSED"], total["error"]) == (0, 0) and total["warning"] <= 2
