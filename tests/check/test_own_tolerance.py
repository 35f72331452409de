"""A cell's tolerance comes from its own operands and operations, and from no other cell."""

import cmath
import math
import statistics

import numpy as np
import pytest
from scipy import ndimage

import matrixlog as ml

F = np.float32


def rng():
    return np.random.default_rng(3)


def survey():
    """Rows of easting, northing and speed."""
    return rng().uniform((4e5, 5e6, 0.1), (6e5, 6e6, 1), (64, 3))


def pressures(count=66):
    return rng().normal(101325, 1, count).astype(F)


def verdict(cpu, gpu, *args):
    report = ml.check(cpu, gpu, *args)
    print(report)
    return "clean" if not report.findings else "warning" if report.ok else "error"


MIX = np.array([[0.8, 0.6, 0], [-0.6, 0.8, 0], [0.1, 0.1, 0.9]])
BY_COLUMN = {
    "elementwise": lambda a: a * 0.9 + 0.1,
    "matrix product": lambda a: a @ MIX.astype(a.dtype),
    "einsum": lambda a: np.einsum("ik,kj->ij", a, MIX.astype(a.dtype)),
    "cumulative sum": lambda a: a.cumsum(axis=0),
    "transform": lambda a: np.fft.rfft(a, axis=0).real,
    "percentile": lambda a: np.percentile(a, [10, 35, 80], axis=0),
    "mean of numbers": lambda a: np.nanmean(a.reshape(8, 8, 3), axis=1),
    "gradient": lambda a: np.gradient(a, axis=0),
    "no rule": lambda a: ndimage.gaussian_filter1d(a, 1.5, axis=0),
}


@pytest.mark.parametrize("name", BY_COLUMN)
def test_a_small_column_beside_large_ones(name):
    function, a = BY_COLUMN[name], survey().astype(F).astype(float)
    assert verdict(function, lambda a: function(a.astype(F)), a) == "clean"
    assert verdict(function, lambda a: function(a.astype(F)) * [1, 1, 1.001], a) == "error"


def test_one_small_cell_among_large_ones():
    a = np.append(rng().uniform(1e6, 2e6, 30), 0.5)
    assert verdict(lambda a: a * 0.9, lambda a: a * np.where(a < 1, 0.9001, 0.9), a) == "error"


def test_differences_of_large_numbers_are_held_to_their_own_digits(launch):
    def slope(a):
        return (a[1:65] - a[:64]) * 0.3

    for factor, expected in (("0.3", "clean"), ("0.3003", "error")):
        gpu = launch("a:f out:f!", f"out[i] = (a[i + 1u] - a[i]) * {factor};")
        assert verdict(slope, gpu, pressures()) == expected


def test_a_folded_normalization_is_only_regrouped(launch):
    gpu = launch("a:f out:f!", "out[i] = fma(a[i], 1.0 / 15.0, -100.0 / 15.0);", groups=8)
    a = rng().normal(100, 15, 512).astype(F)
    assert verdict(lambda a: (a - 100) / 15, gpu, a) == "clean"
    assert verdict(lambda a: (a - 100) / 15, gpu, np.rint(a)) == "clean"


def test_distances_by_a_matrix_product_are_only_regrouped():
    def expanded(a):
        return (a * a).sum(axis=1)[:, None] + (a * a).sum(axis=1) - 2 * a @ a.T

    for a in rng().random((4, 9, 12), F):
        assert verdict(lambda a: ((a[:, None] - a) ** 2).sum(-1), expanded, a) == "clean"


def test_true_zeros_are_no_weakness():
    tone = np.sin(np.arange(32) * np.pi / 4).astype(F)
    assert verdict(lambda a: np.fft.rfft(a.astype(float)), np.fft.rfft, tone) == "clean"
    assert verdict(np.sinc, lambda a: np.sinc(a.astype(F)), np.arange(1, 33) / 4) == "clean"


def test_a_small_column_of_chaos_gets_its_warning():
    def iterated(a):
        x = a[:, 2]
        for _ in range(30):
            x = 3.9 * x * (1 - x)
        return np.stack([a[:, 0], x], axis=1)

    assert verdict(iterated, lambda a: iterated(a.astype(F)), survey()) == "warning"


def test_a_call_with_no_rule_excuses_no_gross_fault():
    def curvature(a):
        return ndimage.laplace(a, mode="wrap")

    a = rng().random((8, 8)) + 1e4
    assert verdict(curvature, lambda a: curvature(a.astype(F)), a) != "error"
    assert verdict(curvature, lambda a: curvature(a.astype(F))[::-1], a) == "error"


def windows(a):
    return np.lib.stride_tricks.sliding_window_view(a, 3)


PICKS = {
    "median": lambda a: np.median(windows(a), axis=1),
    "median in a loop": lambda a: np.array([np.median(a[i : i + 3]) for i in range(64)]),
    "statistics.median": lambda a: np.array([statistics.median(a[i : i + 3]) for i in range(64)]),
    "nanmedian": lambda a: np.nanmedian(windows(a), axis=1),
    "percentile's end": lambda a: np.percentile(windows(a), 100, axis=1).astype(F),
    "sort": lambda a: np.sort(windows(a))[:, 1],
    "maximum": lambda a: np.maximum(-a[1:], -a[:-1]),
    "clip": lambda a: np.clip(a, 101324.5, 101326),
    "median filter": lambda a: ndimage.median_filter(a, 3),
}


@pytest.mark.parametrize("name", PICKS)
def test_picking_and_moving_adds_no_error(name):
    function = PICKS[name]
    assert (
        verdict(function, lambda a: function(a.astype(F)), pressures() + 1e-3 * np.ones(66))
        == "clean"
    )
    assert verdict(function, lambda a: np.nextafter(function(a), F(0)), pressures()) == "error"


STATISTICS = {
    "median of four": lambda a: np.median(a.reshape(-1, 4), axis=1),
    "percentile": lambda a: np.percentile(a.reshape(-1, 8), 30, axis=1),
    "nanmean": lambda a: np.nanmean(a.reshape(-1, 4), axis=1),
    "nanstd": lambda a: np.nanstd(a.reshape(-1, 8), axis=1),
    "ptp": lambda a: np.ptp(a.reshape(-1, 4), axis=1),
    "interp": lambda a: np.interp(np.arange(40) * 1.3, np.arange(64.0), a),
    "no rule": lambda a: ndimage.uniform_filter1d(a, 3),
}


@pytest.mark.parametrize("name", STATISTICS)
def test_statistics_of_values_far_from_zero(name):
    function, a = STATISTICS[name], pressures(64).astype(float)
    assert verdict(function, lambda a: function(a.astype(F)).astype(F), a) == "clean"
    assert verdict(function, lambda a: function(a) + 0.6, a) == "error"


def in_a_loop(a):
    out = np.zeros((len(a), 2))
    for k in range(len(a)):
        for n in range(len(a)):
            angle = -2 * math.pi * (k * n % len(a)) / len(a)
            out[k, 0] += a[n] * math.cos(angle)
            out[k, 1] += a[n] * math.sin(angle)
    return out


def with_complex_numbers(a):
    size = len(a)
    turn = -2j * cmath.pi / size
    return np.array(
        [sum(a[n] * cmath.exp(turn * (k * n % size)) for n in range(size)) for k in range(size)]
    )


def by_a_matrix(a):
    n = np.arange(len(a))
    return np.exp(-2j * np.pi * (np.outer(n, n) % len(a)) / len(a)) @ a


def by_numpy(a):
    return np.fft.fft(a)


DIRECT = """for (var n = 0u; n < 32u; n++) { let angle = -TAU * f32(TURNS) / 32.0;
    out[i] += a[n] * vec2f(cos(angle), sin(angle)); }"""
BUTTERFLIES = """part[reverseBits(i) >> 27u] = vec2f(a[i], 0.0);
for (var half = 1u; half < 32u; half *= 2u) { workgroupBarrier();
    let angle = -TAU * f32((i & (half - 1u)) * (16u / half)) / 32.0;
    let q = part[i | half]; let w = vec2f(cos(angle), sin(angle));
    let turned = vec2f(q.x * w.x - q.y * w.y, q.x * w.y + q.y * w.x);
    let sum = part[i & ~half] + select(turned, -turned, (i & half) != 0u);
    workgroupBarrier(); part[i] = sum; }
out[i] = part[i];"""
TRANSFORMS = {
    "reduced": DIRECT.replace("TURNS", "i * n % 32u"),
    "not reduced": DIRECT.replace("TURNS", "i * n"),
    "butterflies": BUTTERFLIES,
}


@pytest.mark.parametrize("kernel", TRANSFORMS)
@pytest.mark.parametrize(
    "reference",
    [by_numpy]
    + [
        pytest.param(x, marks=pytest.mark.sweep)
        for x in (in_a_loop, with_complex_numbers, by_a_matrix)
    ],
)
def test_a_transform_with_too_few_digits_of_pi(launch, reference, kernel):
    for tau, expected in (("6.283185307", "clean"), ("6.283", "error")):
        head = f"const TAU = {tau}; var<workgroup> part: array<vec2f, 32>;"
        gpu = launch("a:f out:vec2f!", TRANSFORMS[kernel], size="32", head=head)
        assert verdict(reference, gpu, rng().random(32, F)) == expected
