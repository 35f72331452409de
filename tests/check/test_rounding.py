"""Tolerance, against real kernels: any rounding passes, and a small real error does not."""

import math

import numpy as np
import pytest

import matrixlog as ml

F = np.float32


def rng():
    return np.random.default_rng(1)


def total(a):
    acc = 0.0
    for x in a:
        acc += x
    return acc


def numpy_total(a):
    return a.sum()


def in_order(a):
    return np.cumsum(a.astype(F))[-1]


def backwards(a):
    return in_order(a[::-1])


def pairwise(a):
    return a.astype(F).sum()


def in_lanes(a):
    return in_order(np.cumsum(a.astype(F).reshape(-1, 4), axis=1)[:, -1])


def shuffled(a):
    return in_order(rng().permutation(a))


TERMS = {
    "uniform": lambda n: rng().random(n, F),
    "cancelling": lambda n: (rng().normal(size=n) * 10.0 ** rng().integers(-3, 4, n)).astype(F),
    "constant": lambda n: np.full(n, 0.1, F),
    "two values": lambda n: rng().choice(F([0.1, 0.7]), n),
    "absorbed": lambda n: np.append(F(1), np.full(n - 1, 5e-8, F)),
    "ramp": lambda n: np.linspace(1, 1.01, n, dtype=F),
    "float64": lambda n: rng().random(n) + 1,
}


@pytest.mark.parametrize("terms", TERMS)
@pytest.mark.parametrize("count", [8, 1000, 100_000])
def test_a_sum_may_be_in_any_order(terms, count):
    from matrixlog.analysis.tolerance import Accuracy, Tolerance

    a = TERMS[terms](count)
    for reference in (numpy_total, total)[: 1 if count > 1000 and terms != "constant" else 2]:
        trace = ml.trace(reference, a)
        allowed = Tolerance(trace.recording, Accuracy()).of(trace.graph.final_nodes("return"))
        for order in (in_order, backwards, pairwise, in_lanes, shuffled):
            assert abs(float(order(a)) - float(trace.result)) <= allowed[0], order.__name__
        if terms in ("uniform", "float64"):
            assert allowed[0] < 2e-4 * trace.result


TREE = """
var acc = 0.0;
for (var k = i; k < COUNT; k += 64u) { acc += a[k] * SCALE; }
part[i] = acc;
for (var s = 32u; s > 0u; s /= 2u) { workgroupBarrier(); if i < s { part[i] += part[i + s]; } }
if i == 0u { out[0] = part[0]; }
"""


def scaled_total(a):
    acc = 0.0
    for x in a:
        acc += x * 0.3333
    return acc


@pytest.mark.parametrize(
    ("count", "scale", "found"),
    [(1000, 0.3333, []), (999, 0.3333, ["value", "missing-dependency"]), (1000, 0.3334, ["value"])],
)
@pytest.mark.parametrize("dtype", [F, float])
def test_a_tree_passes_and_a_small_slip_does_not(launch, kinds, count, scale, found, dtype):
    head = f"var<workgroup> part: array<f32, 64>; const COUNT = {count}u; const SCALE = {scale};"
    a = rng().uniform(0.5, 1, 1000).astype(dtype)
    assert kinds(scaled_total, launch("a:f out:f!", TREE, head=head), a) == found


def test_atomic_float_adds(launch, kinds):
    body = """loop { let old = atomicLoad(&out[0]);
        if atomicCompareExchangeWeak(&out[0], old, bitcast<u32>(bitcast<f32>(old) + a[i])).exchanged
        { break; } }"""
    add = launch("a:f out:atomic<u32>!", body, groups=4).load()

    def gpu(a):
        out = np.zeros(1, np.uint32)
        add(a=a, out=out, workgroups=4)
        return out.view(F)[0]

    assert kinds(total, gpu, rng().normal(size=256).astype(F)) == []


FUNCTIONS = {
    "exp": (np.exp, -40, 40),
    "exp2": (np.exp2, -40, 40),
    "log": (np.log, 0.01, 3),
    "log2": (np.log2, 0.5, 1e6),
    "sqrt": (np.sqrt, 0, 100),
    "sin": (np.sin, -50, 50),
    "cos": (np.cos, -3, 3),
    "tan": (np.tan, -1.5, 1.5),
    "asin": (np.arcsin, -1, 1),
    "acos": (np.arccos, -1, 1),
    "atan": (np.arctan, -20, 20),
    "tanh": (np.tanh, -5, 5),
    "sinh": (np.sinh, -5, 5),
    "asinh": (np.arcsinh, -9, 9),
    "atanh": (np.arctanh, -0.99, 0.99),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_built_in_functions(launch, kinds, name):
    function, low, high = FUNCTIONS[name]

    def reference(a, scale):
        return function(a) * 1.0

    a = rng().uniform(low, high, 1024)
    head = "@group(1) @binding(0) var<uniform> scale: f32;"
    gpu = launch("a:f out:f!", f"out[i] = {name}(a[i]) * scale;", groups=16, head=head)
    assert kinds(reference, gpu, a, 1.0) == []
    assert kinds(reference, gpu, a, 1.003 if name in ("asin", "acos") else 1.0003) == ["value"]


def test_powers_and_division(launch, kinds):
    def reference(a, b):
        return a**b / (a + b) + a % b

    body = "out[i] = pow(a[i], b[i]) * (1.0 / (a[i] + b[i])) + a[i] % b[i];"
    a, b = rng().uniform(0.1, 9, (2, 512))
    assert kinds(reference, launch("a:f b:f out:f!", body, groups=8), a, b) == []


def test_flushed_denormals(kinds):
    def reference(a):
        return a * 1e-20 * 1e-20

    assert kinds(reference, np.zeros_like, rng().random(9, F)) == []


def diffuse(u, rate=0.24):
    for _ in range(200):
        u = u + rate * (np.roll(u, 1) + np.roll(u, -1) - 2 * u)
    return u


@pytest.mark.sweep
@pytest.mark.parametrize(("rate", "found"), [(0.24, []), (0.2403, ["value"])])
def test_the_tolerance_does_not_blow_up_over_many_steps(kinds, rate, found):
    def other_form(u):
        u = u.astype(F)
        for _ in range(200):
            u = F(1 - 2 * rate) * u + F(rate) * (np.roll(u, 1) + np.roll(u, -1))
        return u

    wave = np.sin(np.arange(64) * (2 * np.pi / 64))
    assert kinds(diffuse, other_form, wave + rng().random(64) / 9)[:1] == found


def test_a_summed_area_table(kinds):
    def reference(a):
        s = np.zeros((25, 25), F)
        for y in range(24):
            for x in range(24):
                s[y + 1, x + 1] = a[y, x] + s[y, x + 1] + s[y + 1, x] - s[y, x]
        return s[1:, 1:]

    a = rng().random((24, 24), F)
    assert kinds(reference, lambda a: a.cumsum(0).cumsum(1), a) == []
    assert kinds(reference, lambda a: a.cumsum(0).cumsum(1) * F(1.0005), a) == ["value"]


@pytest.mark.parametrize(("scale", "found"), [("1.0", []), ("1.0005", ["value"])])
def test_matrix_products(launch, kinds, scale, found):
    def reference(a, b):
        return np.tanh(a @ b / 8) @ b.T[:16, :16]

    body = f"""var out_i = 0.0;
    for (var j = 0u; j < 16u; j++) {{ var h = 0.0;
        for (var k = 0u; k < 64u; k++) {{ h = fma(a[i / 16u * 64u + k], b[k * 16u + j], h); }}
        out_i += tanh(h / 8.0) * b[i % 16u * 16u + j]; }}
    out[i] = out_i * {scale};"""
    a, b = rng().normal(size=(4, 64)), rng().normal(size=(64, 16))
    assert kinds(reference, launch("a:f b:f out:f!", body), a, b) == found


@pytest.mark.parametrize(("half", "found"), [("0.5", []), ("0.501", ["value"])])
def test_weights_that_the_kernel_computes_from_indices(launch, kinds, half, found):
    def cosine_transform(a):
        out = np.zeros(64)
        for k in range(64):
            for n in range(64):
                out[k] += a[n] * math.cos(math.pi / 64 * (n + 0.5) * k)
        return out

    body = f"""for (var n = 0u; n < 64u; n++) {{
        out[i] += a[n] * cos(3.14159265 / 64.0 * (f32(n) + {half}) * f32(i)); }}"""
    assert kinds(cosine_transform, launch("a:f out:f!", body), rng().random(64)) == found


def test_an_online_softmax(launch, kinds):
    def reference(a):
        e = np.exp(a - a.max(axis=1, keepdims=True))
        return e / e.sum(axis=1, keepdims=True)

    body = """var peak = -3e38; var sum = 0.0;
    for (var k = 0u; k < 32u; k++) { let x = a[i / 32u * 32u + k]; let top = max(peak, x);
        sum = sum * exp(peak - top) + exp(x - top); peak = top; }
    out[i] = exp(a[i] - peak) / sum;"""
    a = rng().normal(0, 20, (8, 32))
    assert kinds(reference, launch("a:f out:f!", body, groups=4), a) == []


def test_complex_numbers(launch, kinds):
    def reference(a, b):
        return a * b + a.conj()

    body = """let p = a[i]; let q = b[i];
    out[i] = vec2f(p.x * q.x - p.y * q.y + p.x, p.x * q.y + p.y * q.x SIGN p.y);"""
    a, b = rng().normal(size=(2, 64, 2)).view(complex)[..., 0]
    bindings = "a:vec2f b:vec2f out:vec2f!"
    assert kinds(reference, launch(bindings, body.replace("SIGN", "-")), a, b) == []
    assert kinds(reference, launch(bindings, body.replace("SIGN", "+")), a, b) == ["value"]


def test_an_operation_without_a_rule_gets_the_stated_fallback():
    def solve(a, b):
        return np.linalg.solve(a, b)

    a, b = np.eye(6) * 4 + rng().random((6, 6)), rng().random(6)
    report = ml.check(solve, lambda a, b: np.linalg.solve(a.astype(F), b.astype(F)), a, b)
    assert report.ok and "no rounding rule for linalg.solve" in report.notes[0]
    assert not ml.check(solve, lambda a, b: np.linalg.solve(a, b) * 1.001, a, b).ok


def test_a_tolerance_that_proves_little_is_said_to(launch):
    def chaos(x):
        for _ in range(60):
            x = 3.9 * x * (1 - x)
        return x

    body = "var v = x[i]; for (var k = 0; k < 60; k++) { v = 3.9 * v * (1.0 - v); } out[i] = v;"
    report = ml.check(chaos, launch("x:f out:f!", body), rng().uniform(0.1, 0.9, 64))
    assert report.ok and [each.kind for each in report.findings] == ["inconclusive"]
    assert "proves little" in report.findings[0].message


def double(a):
    return a * 2


@pytest.mark.parametrize(
    ("cpu", "gpu", "ok"),
    [
        (np.nan, np.nan, True),
        (np.inf, np.inf, True),
        (0.0, -0.0, True),
        (np.inf, -np.inf, False),
        (np.inf, 3e38, False),
        (np.nan, 0.0, False),
        (1.0, np.nan, False),
        (1.0, np.inf, False),
    ],
)
def test_nans_and_infinities(cpu, gpu, ok):
    assert ml.check(double, lambda a: np.where(a == 3, F(6), F(gpu)), F([cpu, 3])).ok == ok


def test_values_that_do_not_fit_32_bits_are_said_not_to(launch):
    def square(a):
        return a * a

    gpu = launch("a:i out:i!", "out[i] = a[i] * a[i];", size="2")
    assert ml.check(square, gpu, np.array([3, -40_000])).ok
    (finding,) = ml.check(square, gpu, np.array([3, 70_000])).findings
    assert finding.cell == (1,) and "does not fit in the kernel's 32-bit type" in finding.message
    (finding,) = ml.check(square, gpu, np.array([3, 2**40])).findings
    assert finding.kind == "layout" and "does not fit" in finding.message
    gpu = launch("a:f out:f!", "out[i] = a[i] * a[i];", size="2")
    assert "does not fit in float32" in str(ml.check(square, gpu, np.array([3, 1e30])))


def test_the_user_can_set_the_tolerance():
    def nearly(a):
        return a * 2.002

    a = rng().uniform(1, 2, 9)
    assert not ml.check(double, nearly, a).ok
    assert ml.Checker(rtol=2e-3).check(double, nearly, a).ok
    assert ml.Checker(atol=5e-3).check(double, nearly, a).ok
    assert not ml.Checker(rtol=5e-4).check(double, nearly, a).ok
    assert not ml.Checker(atol=5).check(double, lambda a: a * 2 + 1, np.arange(9)).ok
    with pytest.raises(ValueError, match="rtol must be"):
        ml.Checker(rtol=-1)


@pytest.mark.parametrize(
    ("reference", "expression"),
    [
        (lambda a, b, t: a * (1 - t) + b * t, "a[i] + (b[i] - a[i]) * t[i]"),
        (lambda a, b, t: a + (b - a) * t, "mix(a[i], b[i], t[i])"),
        (lambda a, b, t: t * t * t, "pow(t[i], 3.0)"),
        (lambda a, b, t: 1 / (1 + np.exp(-8 * a)), "0.5 + 0.5 * tanh(4.0 * a[i])"),
        (lambda a, b, t: a / np.hypot(a, b), "normalize(vec2f(a[i], b[i])).x"),
        (lambda a, b, t: a * a - b * b, "(a[i] - b[i]) * (a[i] + b[i])"),
        (lambda a, b, t: (a - b) * (a + b), "a[i] * a[i] - b[i] * b[i]"),
        (lambda a, b, t: np.full(4096, 1 / 7, F), "1.0 / f32(arrayLength(&t) / 585u)"),
    ],
)
def test_another_form_of_the_same_formula(launch, kinds, reference, expression):
    a, b = rng().uniform(-1, 1, (2, 4096)).astype(F)
    gpu = launch("a:f b:f t:f out:f!", f"out[i] = {expression};", groups=64)
    assert kinds(reference, gpu, a, b, rng().permutation(np.abs(a))) == []


def test_a_maximum_that_gives_the_integer_zero(launch):
    def rectify(a):
        return [max(0, x * 0.3 - x * 0.1 - x * 0.2) for x in a]

    body = "out[i] = max(0.0, a[i] * 0.3 - a[i] * 0.1 - a[i] * 0.2);"
    assert ml.check(rectify, launch("a:f out:f!", body), rng().random(64)).ok
    zeros = np.array([x for x in rng().random(256) if isinstance(rectify([x])[0], int)][:64])
    assert ml.check(rectify, launch("a:f out:f!", body), zeros).ok
