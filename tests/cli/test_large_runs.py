"""What the commands say about a run that is too large to trace in comfort."""

import numpy as np
import pytest

import matrixlog as ml
from matrixlog.cli import large_runs

SOURCE = """
import numpy as np

def first(a):
    return a[0] * 2

def count(n):
    total = np.zeros(1)
    for i in range(n):
        total[0] += i
    return total

def inputs_first(rng, size=8):
    return {"a": np.zeros(size, np.float32)}

def inputs_count(rng, size=8):
    return {"n": size}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "f.py").write_text(SOURCE)
    monkeypatch.chdir(tmp_path)


COMMANDS = [["explain"], ["show"], ["trace", "-o", "f.mlog"], ["check", "f.py:first"]]


@pytest.mark.parametrize("command", COMMANDS, ids=lambda each: each[0])
def test_large_arguments_are_announced_once_on_standard_error(cli, monkeypatch, command):
    monkeypatch.setattr(large_runs, "_MANY_CELLS", 1000)
    status, out, err = cli(command[0], "f.py:first", *command[1:], "--size", "1000")
    assert status == 0 and "large run" not in out
    assert err.count("large run") == 1 and "1,000 cells" in err and "--values-only" in err
    assert "large run" not in cli(command[0], "f.py:first", *command[1:], "--size", "999")[2]


def test_a_long_run_on_small_arguments_is_announced_while_it_goes_on(cli, monkeypatch):
    monkeypatch.setattr(large_runs, "_PATIENCE", 0.01)
    monkeypatch.setattr(large_runs, "_POLL", 0.01)
    monkeypatch.setattr(large_runs, "_MANY_ACCESSES", 1000)
    _, _, err = cli("explain", "f.py:count", "--size", "300000", "--max-accesses", "4e5")
    note, refusal = err.splitlines()
    assert "count is a large run: it needs at least" in note and "too large to trace" in refusal


@pytest.mark.parametrize("command", COMMANDS, ids=lambda each: each[0])
def test_arguments_that_cannot_fit_are_refused_at_once(cli, command):
    limits = ["--size", "5000", "--max-accesses", "4000"]
    status, _, err = cli(command[0], "f.py:first", *command[1:], *limits)
    assert status == 2 and "its arguments alone hold 5,000 cells" in err and "--values-only" in err


def test_views_of_one_array_count_once():
    def ends(a, b):
        return a[0] + b[-1]

    cells = np.ones(600)
    assert ml.trace(ends, cells, cells[::-1], max_accesses=1000).result == 2
