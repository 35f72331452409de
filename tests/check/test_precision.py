"""Narrow formats widen the tolerance of the values that pass through them, and of no others."""

import numpy as np
import pytest

import matrixlog as ml

F, H = np.float32, np.float16


def rng():
    return np.random.default_rng(4)


@pytest.fixture
def module():
    """Makes the text of a kernel from `"a:f16 out:f32!"`, with f16 enabled."""
    if "shader-f16" not in ml.device().features:
        pytest.skip("the adapter has no f16")

    def make(bindings, body, head=""):
        lines = [
            f"@group(0) @binding({n}) var<storage, {'read_write' if '!' in each else 'read'}> "
            + "{}: array<{}>;".format(*each.rstrip("!").split(":"))
            for n, each in enumerate(bindings.split())
        ]
        main = "@compute @workgroup_size(64) fn main(@builtin(local_invocation_index) i: u32)"
        return "\n".join(["enable subgroups, f16;", *lines, head, f"{main} {{", body, "}"])

    return make


def verdict(cpu, gpu, *args):
    report = ml.check(cpu, ml.Launch(gpu, 1) if isinstance(gpu, str) else gpu, *args)
    print(report)
    return "clean" if not report.findings else "warning" if report.ok else "error"


def affine(a):
    return a.astype(float) * 1.7 + 0.3


@pytest.mark.parametrize(
    ("head", "more"),
    [
        ("/* TODO: pack2x16float, quantizeToF16 */", ""),
        ("fn unused(x: f32) -> f32 { return f32(f16(x) * 2h); }", ""),
        ("fn pack2x16float(x: f32) -> f32 { return x; }", "x = pack2x16float(x);"),
        ("override HALF = false;", "if HALF { x = quantizeToF16(x); }"),
        ("", "let unused = f16(x) * 2h;"),
        ("@compute @workgroup_size(1) fn other() { out[0] = quantizeToF16(a[0]); }", ""),
    ],
)
def test_half_precision_that_no_value_passes_through(module, head, more):
    text = module("a:f32 out:f32!", f"var x = a[i]; {more} out[i] = x * 1.7001 + 0.3;", head)
    assert verdict(affine, ml.Launch(text, 1, entry="main"), rng().random(64, F)) == "error"


@pytest.mark.parametrize(
    ("bindings", "body", "slip"),
    [
        ("a:f32 out:f32!", "out[i] = f32(f16(a[i]) * K + 0.3);", 1.72),
        ("a:f32 out:f32!", "out[i] = f32(0.3 + K * vec2(f16(a[i])).x);", 1.72),
        ("a:f32 out:f32!", "out[i] = quantizeToF16(a[i]) * K + 0.3;", 1.705),
        ("a:f32 out:f32!", "out[i] = quantizeToF16(a[i] * K) + 0.3;", 1.705),
        (
            "a:f32 out:f32!",
            "out[i] = unpack2x16float(pack2x16float(vec2(a[i] * K + 0.3))).y;",
            1.705,
        ),
        ("a:f32 out:f16!", "out[i] = f16(a[i] * K + 0.3);", 1.705),
        ("a:f16 out:f32!", "out[i] = f32(a[i]) * K + 0.3;", 1.7001),
        ("a:f32 out:f32!", "var x = a[i] * K; narrow(&x); out[i] = x + 0.3;", 1.705),
        ("a:f32 out:f32!", "tile[i] = f16(a[i]); out[i] = f32(tile[i]) * K + 0.3;", 1.705),
    ],
)
def test_each_conversion_costs_one_rounding(module, bindings, body, slip):
    head = """var<workgroup> tile: array<f16, 64>; const K = FACTOR;
    fn narrow(p: ptr<function, f32>) { *p = quantizeToF16(*p); }"""
    a = rng().random(64).astype(H if "a:f16" in bindings else F)
    for factor, expected in ((1.7, "clean"), (slip, "error")):
        text = module(bindings, body, head.replace("FACTOR", str(factor)))
        assert verdict(affine, text, a) == expected


def row_sums(a):
    return a.astype(float).sum(axis=1)


SUM = "var s = TYPE(); for (var k = 0u; k < 64u; k++) { s += TYPE(a[i * 64u + k]); }"


@pytest.mark.parametrize(
    ("kind", "scale", "expected"),
    [("f32", 1, "clean"), ("f32", 1.0001, "error"), ("f16", 1, "warning"), ("f16", 1.2, "error")],
)
def test_a_sum_of_halves(module, kind, scale, expected):
    text = module("a:f16 out:f32!", f"{SUM.replace('TYPE', kind)} out[i] = f32(s) * {scale};")
    assert verdict(row_sums, text, rng().random((64, 64)).astype(H)) == expected


@pytest.mark.parametrize(("factor", "expected"), [(1.7, "clean"), (1.703, "error")])
def test_halves_changed_in_place_by_a_loop(module, factor, expected):
    def scale(a):
        a[:] = affine(a)

    body = f"for (var k = i; k < 256u; k += 64u) {{ a[k] = f16(f32(a[k]) * {factor} + 0.3); }}"
    assert verdict(scale, module("a:f16!", body), rng().random(256).astype(H)) == expected


@pytest.mark.parametrize(("scale", "expected"), [(1, "clean"), (1.005, "error")])
def test_half_products_with_a_float32_sum(module, scale, expected):
    body = f"for (var k = 64u * i; k < 64u * i + 64u; k++) {{ s += f32(a[k] * a[k]) * {scale}; }}"
    text = module("a:f16 out:f32!", f"var s = 0.0; {body} out[i] = s;")
    a = rng().random((64, 64)).astype(H)
    assert verdict(lambda a: (a.astype(F) ** 2).sum(axis=1), text, a) == expected


@pytest.mark.parametrize(
    "function", [lambda a: a.sum(axis=0), lambda a: np.median(a, axis=0), lambda a: a.T @ a[:, 0]]
)
def test_numpy_calls_on_halves_against_float32(function):
    a = rng().normal(size=(16, 64)).astype(H)
    assert verdict(function, lambda a: function(a.astype(F)), a) == "clean"
    assert verdict(function, lambda a: function(a.astype(F)) * 1.01, a) == "error"


def test_half_weights_do_not_loosen_the_other_input(module):
    def product(a, w):
        return a * w.astype(F)

    a, w = rng().random(64, F), rng().random(64).astype(H)
    for scale, expected in ((1, "clean"), (1.0001, "error")):
        text = module("a:f32 w:f16 out:f32!", f"out[i] = a[i] * f32(w[i]) * {scale};")
        assert verdict(product, text, a, w) == expected


def test_only_the_cells_that_were_narrowed_are_loosened(module):
    def pairs(a):
        return np.stack([affine(a), affine(a)], axis=1)

    body = "out[2u * i] = quantizeToF16(a[i] * 1.7 + 0.3);\nout[2u * i + 1u] = a[i] * K + 0.3;"
    for factor, expected in (("1.7", "clean"), ("1.7001", "error")):
        text = module("a:f32 out:f32!", body.replace("K", factor))
        assert verdict(pairs, text, rng().random(64, F)) == expected


@pytest.mark.parametrize(("slip", "expected"), [(1, "clean"), (1.01, "error")])
def test_halves_between_two_dispatches_and_on_the_host(module, slip, expected):
    first = ml.Kernel(
        module("x:u32 y:f16!", "y[i] = f16(unpack2x16float(x[i / 2u])[i % 2u] * 1.7);")
    )
    second = ml.Kernel(module("y:f16 out:f32!", f"out[i] = f32(y[i] - y[63u - i]) * {slip};"))

    def gpu(a):
        y, out = ml.DeviceArray.zeros(64, H), np.zeros(64, F)
        first(x=a.astype(H).view(np.uint32), y=y, workgroups=1)
        second(y=y, out=out, workgroups=1)
        return out

    assert verdict(lambda a: a * 1.7 - a[::-1] * 1.7, gpu, rng().random(64, F)) == expected


@pytest.mark.parametrize(("factor", "expected"), [("1.7", "clean"), ("1.72", "error")])
def test_a_reference_that_computes_in_float16(module, factor, expected):
    def in_halves(a, out):
        for i in range(64):
            out[i] = a[i] * 1.7 + a[63 - i]

    text = module("a:f16 out:f32!", f"out[i] = f32(a[i]) * {factor} + f32(a[63u - i]);")
    assert verdict(in_halves, text, rng().random(64).astype(H), np.zeros(64, F)) == expected


def test_a_comparison_of_halves_is_a_close_call(module):
    text = module("a:f32 out:u32!", "out[i] = u32(f16(a[i]) > 0.5h);")
    a = np.append(rng().random(63, F), F(0.50001))
    assert verdict(lambda a: (a > 0.5).astype(np.uint32), text, a) == "warning"


def test_half_results_of_code_that_is_not_wgsl():
    a = rng().random(64, F)
    assert verdict(affine, lambda a: a.astype(H) * H(1.7) + H(0.3), a) != "error"
    assert verdict(affine, lambda a: a.astype(H) * H(1.8) + H(0.3), a) == "error"
