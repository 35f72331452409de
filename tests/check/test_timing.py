"""The times that a check of values reports."""

from dataclasses import replace

import numpy as np

import matrixlog as ml
from matrixlog.check.values.timing import Times
from matrixlog.gpu.array import array_observers
from matrixlog.gpu.kernel import runners


def test_the_words_give_a_ratio_only_for_a_real_gpu():
    times = Times(2.0, None, 0.0999, 0.5, 0.0012, "Card", software=False)
    assert times.describe("") == (
        "The CPU side took 2 s in Python. The GPU side took 0.0999 s with its transfers, after a "
        "first call of 0.5 s: 20 times as fast, on Card. In a further call, its kernels alone "
        "took 1.2 ms."
    )
    assert "2.5 times as slow" in replace(times, gpu=5.0).describe("")
    on_cpu = replace(times, software=True).describe("")
    assert "Card is a software driver" in on_cpu and "times as" not in on_cpu


def test_the_timed_call_is_not_observed_and_has_fresh_arguments():
    calls = []

    def add_one(a):
        a += 1

    def on_the_host(a):
        calls.append((bool(array_observers.get() or runners.get()), a[0]))
        a += 1

    report = ml.Checker(values_only=True).check(add_one, on_the_host, np.ones(5))
    assert (calls[0], calls[-1]) == ((True, 1), (False, 1))
    assert report.to_json()["times"]["adapter"] is None and "ran no kernel" in report.notes[0]
