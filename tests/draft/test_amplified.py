"""A draft whose library call magnifies the rounding of what the kernels give it."""

import numpy as np
import pytest

import matrixlog as ml

SOURCE = """
    def f(x):
        m = np.empty((len(x), len(x)))
        for i in range(len(x)):
            for j in range(len(x)):
                m[i, j] = np.exp(-((x[i] - x[j]) ** 2)) + 1e-5 * (i == j)
        return np.linalg.solve(m, np.cos(40 * x))
    """
X = np.linspace(0.05, 1, 7)


@pytest.mark.sweep
def test_the_check_allows_what_noise_explains_if_that_is_little(define):
    with pytest.raises(ml.DraftError, match=r"(?s)line 7.*amplifies.*--float64"):
        ml.draft(define(SOURCE), X)
    fast = ml.Drafter(float64=True).draft(define(SOURCE), X)
    # Some GPUs round so nearly as the CPU does that the check needs no margin.
    assert fast.report.ok and 0 < fast.verified.largest_error < 1e-9
    assert fast.verified.margin is None or 0 < fast.verified.margin.rtol < 1e-8
