"""Calls of libraries that stay on the host."""

import numpy as np
import pytest

import matrixlog as ml
from matrixlog.program import describe, prove
from matrixlog.program.text import program_text

scipy = pytest.importorskip("scipy")


def between_loops(define, call, imports=""):
    """A function in which `call` makes the vector `v` from the matrix `m` and the vector `x`."""
    steps = "".join(f"    {step}\n" for step in call.split("; "))
    return define(
        "import scipy.linalg, scipy.stats, scipy.interpolate, scipy.spatial, scipy.sparse\n"
        f"{imports}\n"
        "def f(x):\n"
        "    n = len(x)\n"
        "    m = np.empty((n, n))\n"
        "    for i in range(n):\n"
        "        for j in range(n):\n"
        "            m[i, j] = np.exp(-abs(x[i] - x[j])) + (i == j) * (1 + i)\n"
        f"{steps}"
        "    out = np.empty(len(v))\n"
        "    for i in range(len(v)):\n"
        "        out[i] = 2 * v[i] + i\n"
        "    return out\n"
    )


def vector(n):
    return lambda: [np.sort(np.random.default_rng(n).random(n))]


STAYING = [
    "v = scipy.linalg.solve(m, x, assume_a='pos')",
    "v = x - np.median(m) + np.percentile(x, 30)",
    "w, q = np.linalg.eigh(m); v = w * np.linalg.slogdet(m).logabsdet",
    "v = np.fft.irfft(np.fft.rfft(x) * 2, n)",
    "v = np.unique(x > 0.5, return_counts=True)[1]",
    "v = scipy.linalg.cho_solve(scipy.linalg.cho_factor(m), x)",
    "v = scipy.stats.norm.pdf(m[0], scale=2) * scipy.stats.linregress(x, m[0]).slope",
    "spline = scipy.interpolate.CubicSpline(x, m[0]); v = spline(x[1:] - 0.01) + spline.c[3]",
    "far, which = scipy.spatial.cKDTree(m).query(m + 0.1, k=2); v = far[:, 1] + which[:, 0]",
    "v = scipy.sparse.csr_array(m) @ x",
    "from scipy.ndimage import gaussian_filter1d as blur; v = blur(m, 1.5, axis=0)[0]",
    "v = m[np.triu_indices(n, 1)] * math.comb(n, 2) + np.sort(m, axis=None)[-1]",
    "v = x[np.argsort(-x)]",
    "v = x * 1; if n > 6: v = np.linalg.cholesky(m)[0] * 1",
]


@pytest.mark.parametrize("call", STAYING)
def test_the_loops_make_the_call_as_the_function_does(define, interpreted, outcome, call):
    f = between_loops(define, call)
    loops = interpreted(f, *vector(5)())
    assert outcome(f, loops, vector(5)) == outcome(f, loops, vector(8)) == "right"


@pytest.mark.sweep
@pytest.mark.parametrize("call", STAYING)
def test_a_draft_with_a_call_passes_its_check(define, outcome, call):
    f = between_loops(define, call)
    assert outcome(f, ml.draft(f, *vector(5)()), vector(12), 2e-3) == "right"


def test_the_draft_imports_the_library_and_the_summary_names_the_line(define, outcome):
    f = between_loops(define, "v = solve(m, x)", "from scipy.linalg import solve")
    fast = ml.draft(f, *vector(4)())
    assert "\nimport scipy.linalg\n" in fast.python
    assert any("solve(m, x)" in line and "on the host" in line for line in str(fast).splitlines())
    assert outcome(f, fast, vector(40)) == "right"
    result = fast(ml.DeviceArray(*vector(9)()))
    np.testing.assert_allclose(result.numpy(), f(*vector(9)()), rtol=1e-4)


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        ("v = scipy.linalg.lu_factor(m, overwrite_a=True)[0][0]", "changes an argument"),
        ("v = x * 1; v = np.nan_to_num(v, copy=False)", "not understood"),
        ("v = np.asfortranarray(m)[0]", "shares memory"),
        ("v = np.trim_zeros(x)", "shares memory"),
        ("v = x * 1; np.put(v, 0, 1)", "for its effect"),
        ("v = scipy.stats.norm.rvs(size=n)", "another result each time"),
        ("v = np.random.permutation(x)", "Draw the random numbers"),
        ("v = scipy.linalg.funm(m, lambda t: t)[0]", "a function, which a draft cannot hold"),
        ("v = x * len(np.array2string(x))", "gives str"),
        ("tree = scipy.spatial.cKDTree(m); m[0] = 0; v = tree.query(m)[0]", "changed later"),
        ("v = scipy.spatial.cKDTree(m).data; v[0] = 0; v = m[0]", "changed later"),
    ],
)
def test_a_call_that_does_more_than_compute_is_declined(define, call, reason):
    with pytest.raises(ml.DraftError, match=reason):
        ml.draft(between_loops(define, call), *vector(5)())


def test_a_result_of_another_type_than_in_the_example_is_refused(define, drafted):
    f = define("""
        def f(m, x):
            roots = np.emath.sqrt(m[0])
            for i in range(len(x)):
                x[i] *= abs(roots[0])
        """)
    fast, x = drafted(f, np.eye(2), np.ones(9)), np.ones(3)
    with pytest.raises(ml.DraftError, match=r"makes a new float64\[:\].*gives complex128\[:\]"):
        fast(-np.eye(2), x)
    assert (x == 1).all()


def test_a_call_that_changes_its_argument_only_for_some_data_is_caught():
    def clamp(a):
        a[a < 0] = 0
        return a.sum()

    call, given = ml.DraftCall("f.py"), np.array([-1.0, 2.0])
    assert call.on_host(clamp, abs(given), gives="np.float64") == 3
    with pytest.raises(ml.DraftError, match="changes an argument"):
        call.on_host(clamp, given, gives="np.float64")
    assert given[0] == -1


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("a[:] = np.linalg.inv(a) + a.T", "calls np.linalg.inv, .* most of the work"),
        ("return np.sort(a * 2)", "calls np.sort, .* most of the work"),
        ("for i in range(len(a)): a[i] = np.fft.fft(a[i]).real", "np.fft.fft, .* most of the work"),
        ("for i in range(len(a)): a[i, 0] = np.i0([a[i, 1]])[0]", "np.i0 in each iteration"),
    ],
)
def test_work_that_would_stay_on_the_host_is_declined(define, drafted, body, reason):
    with pytest.raises(ml.DraftError, match=reason):
        drafted(define(f"def f(a):\n    {body}"), np.eye(3))


def test_the_median_of_a_whole_array_in_each_step_is_left_to_the_host(define, interpreted):
    f = define("""
        def f(u, steps):
            for _ in range(steps):
                u -= np.median(u)
        """)
    assert "on_host(np.median" in program_text(interpreted(f, np.eye(3), 2).program)


def test_a_proof_does_not_take_a_library_on_trust(define):
    f = define("""
        def f(a, out):
            for i in range(len(a)):
                out[i] = np.percentile(a, 50, overwrite_input=i > 9)
        """)
    proofs = prove(describe(f, (np.ones(3), np.ones(3))))
    assert proofs.loop(f.__code__.co_filename, 3, 4).verdict is None
