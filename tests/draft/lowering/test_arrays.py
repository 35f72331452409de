"""Whole-array NumPy: each line of array_cases.txt against NumPy itself."""

import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest

LINES = Path(__file__).with_name("array_cases.txt").read_text().splitlines()
CASES = [line for line in LINES if line and not line.startswith("#")]
EXAMPLE = 5, 4


def values(n, m):
    rng = np.random.default_rng(n * 100 + m)
    a, b = rng.random((2, n, m))
    return {
        **{"n": n, "m": m, "k": 2, "s": 0.25, "a": a.copy(), "b": b.copy()},
        **{"g": rng.random((n, m), np.float32), "h": np.where(b < 0.3, np.nan, a)},
        **{"t": rng.random((3, n, m)), "z": a + 1j * b, "p": rng.random((n, 3))},
        **{"x": rng.random(n), "y": rng.random(n), "w": rng.random(m), "ok": rng.random(n) < 0.6},
        "px": rng.integers(0, 256, (n, m), np.uint8),
        "keys": rng.integers(-n, max(n, 1), n),
        "bins": rng.integers(0, 5, n, np.int32),
        "knots": np.array([0, 0.125, 0.5, 0.625, 1]),
    }


def program(define, case):
    """The case as a function, and what makes its arguments at a size."""
    *steps, result = case.split("; ")
    words = re.findall(r"(?<![.\w\"])\w+", re.sub(r'"[^"]*"', "", case))
    names = [name for name in values(1, 1) if name in words]
    body = "".join(f"    {step}\n" for step in (*steps, f"return {result}"))
    function = define(f"def f({', '.join(names)}):\n{body}")
    return function, lambda *size: [values(*size)[name] for name in names]


@pytest.mark.parametrize("case", CASES)
def test_the_loops_mean_what_numpy_does(define, interpreted, outcome, case):
    function, make = program(define, case)
    loops = interpreted(function, *make(*EXAMPLE))
    assert outcome(function, loops, partial(make, *EXAMPLE), 1e-5) != "guarded"
    assert outcome(function, loops, partial(make, 7, 6), 1e-5) != "guarded"
    for size in ((1, 1), (2, 1), (1, 3), (2, 5), (0, 3), (3, 0)):
        outcome(function, loops, partial(make, *size), 1e-5)


@pytest.mark.parametrize(
    "case", [pytest.param(c, marks=[pytest.mark.sweep] * bool(k % 40)) for k, c in enumerate(CASES)]
)
def test_the_draft_gives_what_numpy_does(define, drafted, outcome, case):
    function, make = program(define, case)
    fast = drafted(function, *make(*EXAMPLE))
    assert outcome(function, fast, partial(make, 19, 13), 1e-3) != "guarded"
    for size in ((1, 1), (2, 5), (0, 3)):
        outcome(function, fast, partial(make, *size), 1e-3)
