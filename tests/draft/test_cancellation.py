"""The lines that a draft's summary names for losing digits at larger sizes."""

import numpy as np
import pytest

from matrixlog.draft.cancellation import cancelling_lines
from matrixlog.program import describe
from matrixlog.program.lower import lower

WINDOW = """
def f(a):
    totals = np.cumsum(a)
    return totals[3:] - totals[:-3]
"""
IN_CELLS = """
def f(a):
    c, out = np.zeros(len(a) + 1), np.zeros(len(a))
    for i in range(len(a)):
        c[i + 1] = c[i] + a[i]
    for i in range(len(a)):
        out[i] = c[i + 1] - c[max(i - 3, 0)]
    return out
"""
VARIANCE = """
def f(a):
    s = squares = 0.0
    for x in a:
        s += x
        squares += x * x
    mean = s / len(a)
    return squares / len(a) - mean**2
"""
CENTRED = """
def f(a):
    return ((a - a.mean()) ** 2).mean(), a[1:] - a[:-1]
"""
SHORT_SUMS = """
def f(a):
    out = np.zeros(len(a))
    for i in range(2, len(a) - 2):
        left = right = 0.0
        for k in range(3):
            left += a[i - k]
            right += a[i + k]
        out[i] = right - left
    return out
"""


@pytest.mark.parametrize(
    ("source", "dtype", "lines"),
    [
        (WINDOW, np.float64, [4]),
        (IN_CELLS, np.float64, [7]),
        (VARIANCE, np.float64, [8]),
        (WINDOW, np.float32, []),
        (WINDOW, np.int64, []),
        (CENTRED, np.float64, []),
        (SHORT_SUMS, np.float64, []),
    ],
)
def test_differences_of_long_sums_are_named(define, source, dtype, lines):
    program = lower(describe(define(source), (np.ones(9, dtype),)), set())
    assert cancelling_lines(program) == lines


def test_the_summary_covers_every_size_that_was_tried(cli, tmp_path):
    inputs = "def inputs(rng, size=8):\n    return {'a': 1 + rng.random(size)}\n"
    (tmp_path / "window.py").write_text(f"import numpy as np{WINDOW}{inputs}")
    status, out, _ = cli("draft", tmp_path / "window.py:f")
    assert status == 0 and "Line 4 subtracts one long sum" in out
    assert float(out.partition("largest error seen is ")[2].split()[0]) > 2e-6
