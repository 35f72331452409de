"""A threshold that is slightly off is met, although no value of the input lies in between."""

import numpy as np
import pytest

import matrixlog as ml

CASES = {
    "comparison": (lambda a: (a > 0.7) * 1.0, "f32(a[i] > K)", 0.7, (0.699, 0.701)),
    "through a root": (
        lambda a: (np.sqrt(a * a + 1) < 1.5) * 1.0,
        "f32(a[i] * a[i] + 1.0 < K)",
        2.25,
        (2.245, 2.255),
    ),
    "bins": (lambda a: np.floor(a / 0.3), "floor(a[i] * K)", 1 / 0.3, (3.33, 3.336)),
    "rounding": (lambda a: np.rint(a * 3), "floor(a[i] * 3.0 + K)", 0.5, (0.498, 0.502)),
    "unreached clamp": (lambda a: np.minimum(a * 2, 4.4), "min(a[i] * 2.0, K)", 4.4, (4.39, 9.0)),
}


def values():
    return np.append(np.random.default_rng(6).uniform(-2, 2, 14), [-2, 2]).astype(np.float32)


@pytest.mark.parametrize("name", CASES)
def test_a_slip_in_a_threshold(launch, name):
    reference, expression, right, slips = CASES[name]

    def checked(constant):
        body = f"out[i] = {expression.replace('K', str(constant))};"
        return ml.check(reference, launch("a:f out:f!", body, size="16"), values())

    assert not checked(right).findings
    for slip in slips:
        (finding,) = checked(slip).findings
        assert finding.severity == "error" and finding.counterexample


def test_fractions_stay_fractions(launch):
    gpu = launch("a:f out:f!", "out[i] = a[i];", size="16")
    assert not ml.check(lambda a: np.clip(a, 0, 1), gpu, (values() + 2) / 4).findings
