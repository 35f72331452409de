"""What a pass is worth: headlines, strict checks, and runs that prove little or nothing."""

import itertools
import random
import sys

import numpy as np
import pytest

import matrixlog as ml
from matrixlog.gpu.kernel import runners

F = np.float32
A = np.random.default_rng(0).random(64, F)


def twice(a):
    return a * 2


def found(report):
    print(report)
    return [(each.severity, each.kind) for each in report.findings]


def test_a_clean_pass_says_nothing_more(launch):
    report = ml.Checker(strict=True).check(twice, launch("a:f out:f!", "out[i] = 2 * a[i];"), A)
    assert report.ok and str(report).splitlines() == [
        "PASSED <wgsl> against twice",
        "64 cells compared, 128 accesses logged in 1 dispatch.",
    ]


def test_zeros_hide_a_wrong_factor_so_they_warn_and_fail_a_strict_check(launch):
    gpu = launch("a:f out:f!", "out[i] = -7 * a[i];")
    report = ml.check(twice, gpu, np.zeros(64, F))
    assert found(report) == [("warning", "inconclusive")] and report.ok
    assert report.headline == "PASSED with 1 warning: <wgsl> against twice"
    with pytest.raises(AssertionError, match="In a strict check, that fails"):
        ml.Checker(strict=True).assert_equivalent(twice, gpu, np.zeros(64, F))


def test_what_the_user_chose_is_in_the_headline_and_passes_a_strict_check():
    waiver = ml.Waiver("inconclusive", reason="silence is the input")
    report = ml.Checker(strict=True, rtol=0.5, waive=waiver).check(twice, twice, np.zeros(64))
    assert report.ok and report.to_json()["headline"] == (
        "PASSED twice against twice (not WGSL: no access log; rtol=0.5, atol=0; 1 finding waived)"
    )


def test_nothing_but_nans(launch):
    gpu = launch("a:f out:f!", "out[i] = -7 * a[i];")
    assert found(ml.check(twice, gpu, A * F("nan"))) == [("error", "inconclusive")]

    def both(a, b):
        return a * 2, b * 2

    assert found(ml.check(both, both, A, A * F("nan"))) == [("warning", "inconclusive")]
    assert found(ml.check(twice, twice, A * F("inf"))) == [("warning", "inconclusive")]
    assert found(ml.check(twice, twice, np.where(A > 0.5, A, np.nan))) == []


def interior(a, out):
    for i in range(1, len(a) - 1):
        out[i] = a[i]


@pytest.mark.parametrize(
    ("cpu", "args"),
    [(twice, [A[:0]]), (interior, [A[:2], A[2:4]]), (lambda a: a[a > 9], [A])],
)
def test_no_cell_compared(cpu, args):
    report = ml.check(cpu, cpu, *args)
    assert found(report) == [("error", "inconclusive")]
    report.allow_no_output()
    assert report.ok


def test_a_write_where_the_reference_makes_none_is_never_allowed():
    report = ml.check(interior, lambda a, out: out.fill(3), A[:2], A[2:4])
    report.allow_no_output()
    assert found(report) == [("error", "value")]


def test_a_returned_view_is_an_output():
    assert found(ml.check(lambda a: a[::2], lambda a: a[::2].copy(), A)) == []


def test_both_sides_draw_the_same_random_numbers():
    def noisy(a, old, own):
        return a + np.random.rand() + random.random() + old.rand() + own.random()

    before = random.getstate(), np.random.get_state()[2]
    assert found(ml.check(noisy, noisy, A, np.random.RandomState(1), random.Random(2))) == []
    assert (random.getstate(), np.random.get_state()[2]) == before


@pytest.mark.parametrize("draw", [itertools.count().__next__, np.random.default_rng(0).random])
def test_a_reference_that_is_not_repeatable_accuses_no_kernel(draw):
    def drifting(a):
        return a + draw()

    report = ml.check(drifting, twice, A)
    assert found(report) == [("error", "inconclusive")]
    assert "not repeatable" in report.findings[0].message


def weigh(a, w):
    return a * w


def test_a_suspicion_that_cannot_be_tried(launch):
    ones = np.ones(64, F)
    report = ml.check(weigh, launch("a:f w:f out:f!", "out[i] = a[i] * w[0];"), A, ones)
    assert found(report) == [("warning", "inconclusive")]
    assert report.findings[0].count == 63 and "single value" in report.findings[0].message
    assert found(ml.check(weigh, launch("a:f w:f out:f!", "out[i] = a[i] * w[i];"), A, ones)) == []


def test_tried_suspicions_are_only_in_the_json(launch):
    gpu = launch("a:f out:f!", "let b = a[63u - i]; out[i] = select(2.0 * a[i], b, i > 99u);")
    report = ml.Checker(strict=True).check(twice, gpu, A)
    assert report.ok and report.to_json()["suspicions"] == 64 and "suspicion" not in str(report)


@pytest.mark.parametrize(("skipped", "kinds"), [(9000, ["missing-dependency"]), (20000, [])])
def test_one_cell_left_out_of_a_long_reduction(launch, skipped, kinds):
    body = f"""var top = 0.0;
    for (var k = 0u; k < 20000u; k++) {{ if k != {skipped}u {{ top = max(top, a[k]); }} }}
    out[0] = top;"""
    a = np.random.default_rng(0).random(20000, F)
    report = ml.check(lambda a: a.max(), launch("a:f out:f!", body, size="1"), a)
    assert [each.kind for each in report.findings] == kinds
    assert all((skipped,) in each.counterexample["a"] for each in report.findings)


def test_lines_that_never_ran_are_a_note():
    def clip(a, out):
        if len(a) != len(out):
            message = "unequal lengths"
            raise ValueError(message)
        for i, x in enumerate(a):
            if x > 2:
                x = 2
                x += 0
            out[i] = x

    hook, first = sys.gettrace(), clip.__code__.co_firstlineno
    report = ml.Checker(strict=True).check(clip, clip, A, A)
    assert report.ok and sys.gettrace() is hook
    assert [each.split(": ")[0] for each in report.notes] == [
        f"test_inconclusive.py:{first + 6}-{first + 7}"
    ]
    assert not ml.check(clip, clip, A * 4, A).notes


def test_the_plain_kernel_is_compared_too(kernel):
    """Stands in for a driver that miscompiles only the plain kernel."""
    right, wrong = (kernel("a:f out:f!", f"out[i] = {x} * a[i];") for x in (2, 3))

    def gpu(a):
        out = np.zeros_like(a)
        (right if runners.get() else wrong)(a=a, out=out, workgroups=1)
        return out

    report = ml.check(twice, gpu, A)
    assert found(report) == [("error", "value")] and "wrong without it" in str(report)


def test_a_gpu_function_that_keeps_state(kernel):
    add, kept = kernel("a:f out:f!", "out[i] += 2 * a[i];"), ml.DeviceArray.zeros(64)

    def gpu(a):
        add(a=a, out=kept, workgroups=1)
        return kept.numpy()

    report = ml.check(twice, gpu, A)
    assert found(report) == [("warning", "inconclusive")] and "keeps state" in str(report)


@pytest.mark.parametrize(
    ("cpu", "is_blamed"),
    [
        (lambda a: np.array([np.argmin((np.inf, np.inf, a[0]))]), False),
        (lambda a: (a * 2654435761) & 0xFFFF, False),
        (lambda a: a * 2654435761 % 1000, True),
    ],
)
def test_wide_integers_are_blamed_only_where_their_high_bits_matter(cpu, is_blamed):
    report = ml.check(cpu, lambda a: cpu(a) + 1, np.arange(5, 9))
    assert ("32 bits" in report.findings[0].message) == is_blamed


def test_a_nan_that_spreads_to_nearly_every_cell():
    a = A.copy()
    a[2] = np.nan
    report = ml.check(lambda a: np.cumsum(a), lambda a: np.cumsum(a), a)
    assert found(report) == [("warning", "inconclusive")] and report.findings[0].count == 62


def test_a_result_outside_the_arguments_is_not_compared_and_scratch_space_need_not_be():
    spare = np.zeros(64)

    def with_result(a):
        spare[:] = a + 1
        return a * 2

    def with_scratch(a):
        spare[:] = a
        return spare * 2

    assert found(ml.check(with_result, twice, A)) == [("warning", "inconclusive")]
    assert found(ml.check(with_scratch, twice, A)) == []


@pytest.mark.parametrize(
    "cpu", [lambda a: np.where(a > 5, 5, a), lambda a: [5 if x > 5 else x for x in a]]
)
def test_a_choice_that_always_falls_one_way_is_a_note(cpu):
    (note,) = ml.check(cpu, cpu, A).notes
    assert "> 5`) was never true" in note and not ml.check(cpu, cpu, A * 9).notes
