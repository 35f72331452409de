"""Inputs moved onto the borders of comparisons, where `>` and `>=` part."""

import numpy as np
import pytest

import matrixlog as ml

F = np.float32
A, B = np.random.default_rng(1).random((2, 64), F)
WIDE = np.random.default_rng(1).integers(0, 10**6, (2, 64)).astype(np.int32)


def in_a_loop(a, b):
    out = np.zeros(64, F)
    for i in range(64):
        if a[i] > 0.3:
            out[i] = 1
    return out


@pytest.mark.parametrize(
    ("cpu", "test", "a", "b"),
    [
        (in_a_loop, "a[i] > 0.3", A, B),
        (in_a_loop, "a[i] > 0.3", A.astype(float), B),
        (in_a_loop, "a[i] > 0.3", np.sort(A), B),
        (lambda a, b: (a > 0).astype(F), "a[i] > 0.0", A, B),
        (lambda a, b: (a > b).astype(F), "a[i] > b[i]", A, B),
        (lambda a, b: (abs(a - b) > 0.25).astype(F), "abs(a[i] - b[i]) > 0.25", A, B),
        (lambda a, b: (a * a + b * b > 0.25).astype(F), "a[i] * a[i] + b[i] * b[i] > .25", A, B),
        (lambda a, b: (a + b > 1000001).astype(F), "a[i] + b[i] > 1000001", *WIDE),
    ],
)
def test_greater_for_greater_or_equal(launch, cpu, test, a, b):
    bindings = "a:f b:f out:f!" if a.dtype.kind == "f" else "a:i b:i out:f!"
    right, wrong = (
        launch(bindings, f"out[i] = f32({x});") for x in (test, test.replace(">", ">="))
    )
    assert not ml.check(cpu, right, a, b).findings
    (finding,) = ml.check(cpu, wrong, a, b).findings
    assert finding.kind == "value" and "exact tie at test_borders.py" in finding.message
    assert sum(map(len, finding.counterexample.values())) <= 2


def first_largest(a):
    out = np.zeros(8, np.uint32)
    for y in range(8):
        for x in range(8):
            if a[y, x] > a[y, out[y]]:
                out[y] = x
    return out


@pytest.mark.parametrize("cpu", [first_largest, lambda a: a.argmax(axis=1)])
@pytest.mark.parametrize(("test", "found"), [(">", []), (">=", ["value"])])
def test_the_first_of_equal_maxima(launch, kinds, cpu, test, found):
    body = f"""var at = 0u;
    for (var x = 0u; x < 8u; x++) {{ if a[i * 8u + x] {test} a[i * 8u + at] {{ at = x; }} }}
    out[i] = at;"""
    assert kinds(cpu, launch("a:f out:u!", body, size="8"), A.reshape(8, 8)) == found


@pytest.mark.parametrize(("test", "found"), [("<", []), ("<=", ["value"])])
def test_the_side_of_a_search(launch, kinds, test, found):
    body = f"for (var k = 0u; k < 16u; k++) {{ out[i] += u32(edges[k] {test} a[i]); }}"
    gpu = launch("edges:f a:f out:u!", body)
    assert kinds(lambda edges, a: np.searchsorted(edges, a), gpu, np.sort(B[:16]), A) == found


@pytest.mark.parametrize(("code", "found"), [("round(x)", []), ("floor(x + 0.5)", ["value"])])
def test_halves_round_to_even(launch, kinds, code, found):
    gpu = launch("a:f out:f!", f"let x = a[i] * 16.0; out[i] = {code};")
    assert kinds(lambda a: np.rint(a * 16), gpu, A) == found


@pytest.mark.parametrize(("test", "found"), [("<", []), ("<=", ["value"])])
def test_a_field_of_a_record(launch, kinds, test, found):
    sparks = np.zeros(64, [("age", F), ("life", F)])
    sparks["age"], sparks["life"] = A, B
    body, head = f"out[i] = u32(s[i].age {test} s[i].life);", "struct S { age: f32, life: f32 }"
    gpu = launch("s:S out:u!", body, head=head)
    assert kinds(lambda s: s["age"] < s["life"], gpu, sparks) == found


@pytest.mark.parametrize(
    ("cpu", "code", "b"),
    [
        (lambda a, b: np.where(b > 0.5, a, 0), "a[i] * b[i]", np.rint(B)),
        (lambda a, b: 1.0 * (np.sqrt(a * a + b * b) < 0.7), "f32(a[i]*a[i] + b[i]*b[i] < .49)", B),
        (lambda a, b: 1.0 * (a / 3 > 0.125), "f32(a[i] * (1.0 / 3.0) > 0.125)", B),
        (lambda a, b: np.where(a > b, a, b), "select(b[i], a[i], a[i] >= b[i])", B),
    ],
)
def test_a_right_kernel_in_another_form_stays_clean(launch, kinds, cpu, code, b):
    assert kinds(cpu, launch("a:f b:f out:f!", f"out[i] = {code};"), A, b) == []


@pytest.mark.parametrize(
    ("cpu", "code"),
    [
        (lambda a: np.sign(a - 0.5), "select(-1.0, 1.0, a[i] >= 0.5)"),
        (lambda a: np.ceil(a * 8), "floor(a[i] * 8.0) + 1.0"),
        (lambda a: [2.0 if x else 0.0 for x in a - 0.5], "2.0 + 0.0 * a[i]"),
    ],
)
def test_functions_that_jump(launch, kinds, cpu, code):
    assert kinds(cpu, launch("a:f out:f!", f"out[i] = {code};"), A) == ["value"]


def test_a_border_that_the_reference_refuses_hides_no_other(launch, kinds):
    def reference(a, b):
        if (b <= 0).any():
            raise ValueError("b must be positive")
        return 1.0 * (a > 0.5)

    assert kinds(reference, launch("a:f out:f!", "out[i] = f32(a[i] >= 0.5);"), A, B) == ["value"]
