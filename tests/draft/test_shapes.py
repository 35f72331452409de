"""Teams, tiles, blocks, bins and strides keep the promise at every shape that a launch can get."""

import inspect
import re
from pathlib import Path

import numpy as np
import pytest

import matrixlog as ml
from matrixlog.draft.runtime import grid

PROGRAMS = Path(__file__).with_name("shaped_programs.txt").read_text().strip().split("\n\n")
MARKS = {
    "teams x": 'teams="x"',
    "teams y": 'teams="y"',
    "pieces": "pieces=True",
    "tile": "Publishes the tile",
    "blocks": "blocks=",
    "bins": "_bins",
    "strides": "strides over",
    "rows": "rows=True",
    "fixed": "FIXED_",
}


def arguments(function, n, m):
    """Arrays by the parameters' names, with about n outputs and m terms. Many values tie."""
    rng = np.random.default_rng(n + m)
    ties = rng.integers(0, 4, (n, m)).astype(float)
    ties[rng.random((n, m)) < 0.1] = ties[1:2] = np.nan
    makers = {
        "ties": lambda: ties,
        "a": lambda: rng.random((n, m)),
        "b": lambda: rng.random((m, min(n, 37) + 2)),
        "w": lambda: rng.integers(0, 64, m) / 64,
        "cube": lambda: rng.random((n, 5, m)),
        "whole": lambda: rng.integers(0, 9, (n, m), np.int32),
        "keys": lambda: rng.integers(0, 9, n),
        "points": lambda: rng.integers(0, 64, (min(n, 300), 3)) / 16,
        "others": lambda: rng.integers(0, 64, (m, 3)) / 16,
        "starts": lambda: np.sort(rng.integers(0, n * m + 1, n + 1)),
        "columns": lambda: rng.integers(0, max(m, 1), n * m),
    }
    return [makers[name]() for name in inspect.signature(function).parameters]


@pytest.fixture
def small_gpu(monkeypatch):
    """Makes sizes of a few thousand get the shapes that sizes of millions get."""
    monkeypatch.setattr(grid, "_SMALL", 64)
    monkeypatch.setattr(grid, "_FULL", 1024)
    monkeypatch.setattr(grid, "_LEAST_TERMS", 2)
    monkeypatch.setattr(grid, "_LEAST_TERMS_OF_A_PIECE", 2)
    monkeypatch.setattr(grid, "_LEAST_TERMS_OF_A_BLOCK", 4)
    grid.fitted.cache_clear()
    yield
    grid.fitted.cache_clear()


def cases(everyday, few_sizes, all_sizes):
    """Some programs at a few sizes for every run, and all at all sizes for the sweep."""
    quick = [pytest.param(PROGRAMS[k], few_sizes, id=str(k)) for k in everyday]
    return quick + [
        pytest.param(source, all_sizes, id=f"{k}-all", marks=pytest.mark.sweep)
        for k, source in enumerate(PROGRAMS)
    ]


SIZES = [(0, 3), (3, 0), (2, 5), (3, 1100), (1100, 3), (70, 37), (290, 40)]


@pytest.mark.parametrize(("source", "sizes"), cases([1, 2, 4, 5], [(3, 1100), (37, 33)], SIZES))
def test_a_shaped_kernel_does_what_python_does(source, sizes, define, drafted, outcome, small_gpu):
    f = define(source)
    fast = drafted(f, *arguments(f, 9, 11))
    wanted = re.search(r"# (.*) \|", source)[1]
    for name, mark in MARKS.items():
        if name in wanted or (wanted == "plain" and "teams" in name):
            assert (mark in fast.source) == (name in wanted), fast.source
    for size in sizes:
        found = outcome(f, fast, lambda size=size: arguments(f, *size), 1e-3)
        assert found == "right" or (found == "ValueError" and 0 in size), size


@pytest.mark.parametrize(("source", "sizes"), cases([2], [(3, 1100)], [(9, 11), (3, 1100)]))
def test_the_access_log_shows_nothing_wrong(source, sizes, define, drafted, small_gpu):
    f = define(source)
    fast = drafted(f, *arguments(f, 9, 11))
    for size in sizes:
        with ml.capture() as captured:
            fast(*arguments(f, *size))
        assert captured.accesses and not captured.findings + captured.gaps, size
