"""Drafts in doubles, and what a 32-bit draft does with values that only doubles hold."""

import math
import runpy
import weakref

import numpy as np
import pytest

import matrixlog as ml
from matrixlog.draft.compose import compose
from matrixlog.draft.errors import Declined
from matrixlog.gpu import DeviceArray, device
from matrixlog.program import describe

INF, NAN = np.inf, np.nan


def each_cell(define, formula):
    return define(f"""
        import cmath
        def f(x, y):
            out = np.zeros(len(x), {"complex" if "j" in formula else "float"})
            for i in range(len(x)):
                a, b = x[i], y[i]
                out[i] = {formula}
            return out
        """)


def arrays(*lists):
    return lambda: [np.array(each, float) for each in lists]


WIDE = arrays([0.3, 1.7, 1e-9, 41.5, 1e12 + 0.25], [1.1, -0.3, 7.0, 1e-50, 0.7])


@pytest.mark.parametrize(
    "formula",
    [
        "(a + 0.1) - a + 1e-300 / b + np.radians(a) * math.pi if a < 2 else 1e200 * b",
        "math.exp(-a) + np.log(a) * math.sin(b) + np.tanh(b) + math.erfc(b) + a % b",
        pytest.param(
            "a**b + a**-1.5 + math.hypot(a, 1e200 * b) * 1e-200 + math.atan2(a, b)",
            marks=pytest.mark.sweep,
        ),
        "int(a) % 1000 + round(a * 1e3) // 7 + math.floor(-a) + min(a, 0.1) + (i + 1) / 3",
        "cmath.exp(-2j * a / 1e13) * complex(b, 0.1) / (a + 1j) + abs(b * 1j + 0.1)",
        "np.float32(b) * 0.1 + a",
    ],
)
def test_doubles_keep_their_digits_and_their_range(formula, define, drafted, outcome):
    f = each_cell(define, formula)
    assert outcome(f, drafted(f, *WIDE(), float64=True), WIDE, rtol=1e-14) == "right"


def test_doubles_round_to_whole_numbers_as_pythons_do(define, drafted, outcome):
    f = define("""
        def f(x):
            whole = np.zeros((len(x), 3), np.int64)
            for i in range(len(x)):
                whole[i, 0], whole[i, 1], whole[i, 2] = round(x[i]), int(x[i]), math.ceil(x[i])
            return whole, np.rint(x), np.trunc(x), x // 0.3, x * 49 / 49
        """)
    some = np.array([0.49999999999999994, 0.5, 1.5, 2.5, 0.7, 2**31 + 0.5, 2**40 + 1.5, 2**49 + 1])
    make = arrays([*some, *-some])
    fast = drafted(f, *make(), float64=True)
    assert outcome(f, fast, make, rtol=0) == "right"
    assert outcome(f, fast, arrays([2.0**60])) == "guarded"


def test_folds_and_atomics_are_in_doubles(define, drafted, outcome):
    f = define("""
        def f(times, keys, start):
            sums, total, least, at = np.zeros(3), 0.0, np.inf, -1
            for i in range(len(times)):
                sums[keys[i]] += times[i] - start
                total += times[i]
                if times[i] < least:
                    least, at = times[i], i
            return sums, total, least, at
        """)

    def make():
        rng = np.random.default_rng(0)
        return 1.7e9 + rng.random(700), rng.integers(0, 3, 700), 1.7e9 + 0.1

    assert outcome(f, drafted(f, *make(), float64=True), make, rtol=1e-13) == "right"


def test_float32_stays_float32_beside_doubles(define, drafted):
    f = define("""
        def f(single, double):
            scaled, mixed, same = np.empty_like(single), np.empty_like(double), single > 9
            for i in range(len(single)):
                scaled[i] = single[i] * 0.1
                mixed[i] = single[i] * 0.1 + double[i]
                same[i] = single[i] == 0.1
            return scaled, mixed, same
        """)
    given = np.array([0.1, 0.7, 3.3], np.float32), np.array([1e-12, 0.1, 5.0])
    for want, got in zip(f(*given), drafted(f, *given, float64=True)(*given), strict=True):
        assert got.dtype == want.dtype and (got == want).all()


@pytest.mark.parametrize(
    ("formula", "a"),
    [("float(a) ** 2", 1e200), ("math.pow(a, b)", 1e200), ("math.cosh(a)", -711.0)],
)
def test_pythons_doubles_raise_where_they_overflow(formula, a, define, drafted, outcome):
    f = each_cell(define, formula)
    fast = drafted(f, *WIDE(), float64=True)
    assert outcome(f, fast, arrays([a], [2.5])) == "OverflowError"
    assert outcome(f, fast, arrays([INF, NAN, 2.0], [2.5] * 3)) == "right"


def test_pythons_complex_numbers_do_not_overflow_in_silence(define, drafted, outcome):
    f = each_cell(define, "cmath.exp(complex(a, 1)) + complex(b, 1) ** 2 + 1j")
    fast = drafted(f, *WIDE(), float64=True)
    assert outcome(f, fast, arrays([-800, 700], [1e150, 1]), rtol=1e-14) == "right"
    for a, b in ((720, 1), (1, -1e160)):
        assert outcome(f, fast, arrays([a], [b])) == "DraftError"


def intervals(times):
    gaps = np.zeros(len(times) - 1)
    for i in range(len(gaps)):
        gaps[i] = (times[i + 1] - times[i]) * 0.1
    return gaps


TIMES = 1.7e9 + np.cumsum(np.random.default_rng(0).random(20))


def test_lost_digits_lead_to_float64():
    with pytest.raises(ml.DraftError, match="--float64"):
        ml.draft(intervals, TIMES)
    assert "--float64" in str(ml.draft(intervals, TIMES - TIMES[0]))
    fast = ml.Drafter(float64=True).draft(intervals, TIMES)
    assert fast.report.ok and fast.report.accesses and "--float64" not in str(fast)
    assert (fast(DeviceArray(TIMES, np.float64)).numpy() == intervals(TIMES)).all()


def midpoints(times):
    return (times[1:] + times[:-1]) * 0.1


@pytest.mark.parametrize("spelled", ["0.1", "0.1000000000001", "f64(f32(0.1))"])
def test_a_check_holds_doubles_to_their_own_rounding(spelled, tmp_path):
    draft = compose(describe(midpoints, (TIMES,)), float64=True)
    (tmp_path / "midpoints.wgsl").write_text(draft.wgsl.replace("* 0.1", f"* {spelled}"))
    (tmp_path / "host.py").write_text(draft.python)
    edited = runpy.run_path(str(tmp_path / "host.py"))["midpoints"]
    for values_only in (False, True):
        report = ml.Checker(values_only=values_only).check(midpoints, edited, TIMES)
        assert report.ok == (spelled == "0.1"), report


@pytest.mark.sweep
def test_a_check_allows_float32_its_own_rounding_beside_doubles(define):
    f = define("""
        def f(single, double):
            return np.sum(np.exp(single) * single), np.sin(single) + double, np.sin(double)
        """)
    rng = np.random.default_rng(0)
    fast = ml.Drafter(float64=True).draft(f, rng.random(20, np.float32), rng.random(20))
    given = rng.random(900, np.float32), rng.random(900)
    for checker in (ml.Checker(), ml.Checker(values_only=True)):

        def slightly_off(*args):
            *others, last = fast(*args)
            return *others, last * (1 + 1e-12)

        assert checker.check(f, fast.function, *given).ok
        assert not checker.check(f, slightly_off, *given).ok


def test_an_adapter_without_doubles_is_refused(monkeypatch):
    monkeypatch.setattr(device(), "features", device().features - {"shader-f64"})
    with pytest.raises(Declined, match="no shader-f64"):
        ml.Drafter(float64=True).draft(intervals, TIMES)


OVERFLOWS = {
    "math.exp(a) / math.exp(b)": ([100, 1], [99, 2]),
    "np.exp(a) / np.exp(b)": ([88, 1], [89, 2]),
    "np.log(np.exp(a) * b)": ([-200, 1], [1, 2]),
    "np.log(2**a + np.cosh(b))": ([200, NAN], [1, 2]),
    "a * b / 1e30": ([1e25, 1], [1e25, 0]),
    "a / np.sqrt(a * a + b * b)": ([3e25, 1], [4e25, 2]),
    "a + b": ([3e38, 1], [3e38, 2]),
    "1e300 if a > b else a": ([2, 1], [1, 2]),
    "math.exp(a) > 2 * math.exp(b)": ([110, 1], [100, 2]),
    "min(np.inf if b else 9, a * a) / 1e20": ([1e25, 1], [1, 2]),
    "math.log(math.exp(a) + math.exp(b))": ([-200, 1], [-200, 2]),
    "(a + 1j) * (b + 1j)": ([1e25, 1], [1e25, 2]),
}


@pytest.mark.parametrize("formula", OVERFLOWS)
def test_an_overflow_that_spoils_a_result_is_a_fault(formula, define, drafted, outcome):
    f, tame = each_cell(define, formula), arrays([0.5, 1], [1, 2])
    fast = drafted(f, *tame())
    assert outcome(f, fast, tame) == "right"
    given = arrays(*OVERFLOWS[formula])()
    with pytest.raises(ml.DraftError, match=r"line 7.*--float64"):
        fast(*given)
    with pytest.raises(ml.DraftError, match="--float64"):
        fast(*map(DeviceArray, given)).numpy()


INFINITIES = {
    "1 / (1 + np.exp(-a)) + b / (1 + math.exp(b))": ([-100, -800, NAN, INF, 0], [100, 0, 0, 0, 1]),
    "a * b + 1": ([INF, NAN, 1], [0, 1, -INF]),
    "a / b + 1": ([1, 0, 1], [0, 0, 1]),
    "np.log(a) + 1": ([0, -1, 1], [0, 0, 0]),
    "np.sqrt(a) * 2 + np.arcsin(b)": ([-1, 4], [0, 0.5]),
    "np.exp(a) * 2 + np.power(b, -1.5)": ([800, 1], [4, 4]),
    "2 * a**b": ([0, -2, 10], [-1, 0.5, 400]),
    "a * b if a > 0 else np.inf": ([-1, 2], [1, 2]),
    "np.tanh(a * b)": ([1e25, 1], [1e25, 2]),
}


@pytest.mark.parametrize("formula", INFINITIES)
def test_the_functions_own_infinities_are_no_fault(formula, define, drafted, outcome):
    f, make = each_cell(define, formula), arrays(*INFINITIES[formula])
    assert outcome(f, drafted(f, *make()), make) == "right"


def test_calls_that_are_not_read_back_keep_only_the_last_arguments(define, drafted):
    f = each_cell(define, "a * b")
    fast, given = drafted(f, *WIDE()), []
    for _ in range(3):
        x = DeviceArray(np.array([NAN, 2.0]))
        out = fast(x, x)
        given.append(weakref.ref(x))
    del x
    assert [each() is not None for each in given] == [False, False, True]
    assert out.numpy()[1] == 4 and given[-1]() is None


def test_an_overflow_is_followed_through_loops_and_arrays(define, drafted, outcome):
    f = define("""
        def f(x, out):
            products = np.ones(len(x))
            for i in range(len(x)):
                for j in range(x.shape[1]):
                    products[i] *= x[i, j]
            for i in range(len(x)):
                out[i] = math.log(products[-1 - i])
        """)

    def make(size):
        return lambda: (np.full((3, 9), size), np.zeros(3))

    fast = drafted(f, *make(2.0)())
    outcomes = [outcome(f, fast, make(size)) for size in (1e4, 1e5, INF, NAN)]
    assert outcomes == ["right", "guarded", "right", "right"]


@pytest.mark.parametrize("float64", [False, True])
def test_dividing_by_a_zero_that_a_compiler_can_see(float64, define, drafted, outcome):
    f = define("""
        def ratio(a, b):
            return a / b
        def f(x):
            out = np.zeros((len(x), 5))
            for i in range(len(x)):
                zero = 0.0
                out[i, 0] = x[i] / zero
                out[i, 1] = ratio(x[i], zero * 2)
                out[i, 2] = ((x[i] + 1j) / zero).real
                for k in range(2):
                    out[i, 3 + k] = x[i] / k
            return out
        """)
    make = arrays([1.5, -2, 0, 7])
    assert outcome(f, drafted(f, *make(), float64=float64), make) == "right"


SPECIAL = [-INF, -2.0, -0.0, 0.0, 0.25, 2.0, INF, NAN]


@pytest.mark.sweep
@pytest.mark.parametrize(
    "formula",
    [
        *(f"np.power(a, {exponent})" for exponent in (-1.5, -0.5, 1.5, -1.0, -3.0)),
        "(a * a + b**2 + 0.5) ** -1.5 + math.sqrt(a * a) + np.exp(-0.5 * b * b)",
        "(abs(complex(a, b)) <= 2) + 2 * (abs(complex(a, b)) > 2.0)",
        "min(a, b)",
        "max(a, 0.25) + max(0.25, b)",
    ],
)
def test_cheap_spellings_keep_special_values(formula, define, drafted, outcome):
    f, make = (
        each_cell(define, formula),
        arrays(*np.reshape(np.meshgrid(SPECIAL, SPECIAL), (2, -1))),
    )
    fast = drafted(f, *make())
    assert outcome(f, fast, make) == "right"
    assert "power(" not in fast.source.partition("@compute")[2].replace("np.power(", "")


def test_the_math_module_raises_outside_a_domain_unless_that_cannot_be(define, drafted, outcome):
    f = each_cell(define, "math.sqrt(a * a + 1) + math.log(abs(b) + 0.5) + math.sqrt(a * b)")
    fast = drafted(f, *WIDE())
    assert fast.source.count("at_least_zero(") == 1 and "above(" not in fast.source
    assert outcome(f, fast, arrays([-1], [math.pi])) == "ValueError"


@pytest.mark.parametrize(
    ("body", "is_guarded"),
    [
        ("v = 2.5 if v > 2.5 else v", True),
        ("v = v if not v <= -1 else -1", True),
        ("if v >= 2: v = 2.0", True),
        ("if x[0] < v: v = x[0]", True),
        ("v = np.float64(v if 2 > v else 2)", False),
        ("v = v if v > 0 else 0.0", False),
        ("if v > 2: v = v / 2", False),
    ],
)
def test_a_clamp_keeps_a_nan(body, is_guarded, define, drafted, outcome):
    """Only a GPU's compiler makes `min` of a plain comparison, so the spelling is tested too."""
    f = define(f"""
        def f(x):
            out = np.zeros(len(x))
            for i in range(len(x)):
                v = x[i]
                {body}
                out[i] = v
            return out
        """)
    fast = drafted(f, np.ones(9))
    assert ("is_less(" in fast.source or "is_at_most(" in fast.source) == is_guarded
    for cells in ([1, np.nan, 2, 3, -1, -4, -0.0, 2.5], [np.nan, 1, 3]):
        assert outcome(f, fast, lambda cells=cells: [np.array(cells)]) == "right"
