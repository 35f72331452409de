"""Scans of NumPy's other types, and with an Operator."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import matrixlog as ml
from gpu_ports.common import kernels
from gpu_ports.common.build import building
from gpu_ports.scan import Operator, scan

AFFINE = Operator("vec2u(a.x * b.x, a.y * b.x + b.y)", identity=(1, 0))


def recurrence(steps):
    """`y = m * y + c` from y = 0, beside the product of the m."""
    product, y, out = 1, 0, []
    for m, c in steps.tolist():
        product, y = product * m % 2**32, (m * y + c) % 2**32
        out.append((product, y))
    return np.array(out, np.uint32).reshape(-1, 2)


def test_numpys_defaults():
    assert_array_equal(scan([1, 2, 3]), np.array([0, 1, 3]), strict=True)
    assert_array_equal(scan([True, False, True], True), np.array([1, 1, 2]), strict=True)
    assert_array_equal(scan([0.1, 0.2], True), np.cumsum([0.1, 0.2]), strict=True)
    assert scan([]).shape == (0,)


@pytest.mark.parametrize("dtype", ["int64", "uint64", "int8", "uint16", "bool"])
def test_integer_sums_are_numpys(dtype, random_numbers):
    for size in (0, 1, 255, 257, 2049, 70_001):
        a = random_numbers(size, dtype)
        assert_array_equal(scan(a, True), np.cumsum(a), strict=True)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("dtype", "op", "identity"),
    [
        ("int64", "min", 2**63 - 1),
        ("float64", "max", -np.inf),
        ("int8", "max", -128),
        ("float16", "min", np.inf),
        ("bool", "min", True),
    ],
)
def test_extremes_keep_their_type(dtype, op, identity, random_numbers):
    a = np.sort(random_numbers(3000, dtype))
    a = np.roll(a[::-1], -1500) if op == "min" else a
    through = (np.minimum if op == "min" else np.maximum).accumulate(a)
    assert_array_equal(scan(a, op=op), np.insert(through[:-1], 0, identity), strict=True)


def test_float64_sums_keep_their_precision():
    a = np.random.default_rng(0).random(5000) * 1e200
    np.testing.assert_allclose(scan(a, True), np.cumsum(a), rtol=1e-13)


def test_an_operator_need_not_commute(random_bits):
    for size in (0, 1, 5, 256, 257, 2049, 66_000):
        steps = random_bits((size, 2)) | 1
        assert_array_equal(scan(steps, True, op=AFFINE), recurrence(steps), strict=True)
    assert_array_equal(scan(steps[:300], op=AFFINE), [(1, 0), *recurrence(steps[:299])])


def test_operators_with_statements_and_infinite_identities():
    a = np.float32([[3, 1, 0], [2, 5, 1], [4, 0, 2]])
    lowest = Operator("// By x.\nif b.x < a.x { return b; } return a; // Done.", (np.inf, 0, -1))
    assert scan(a, op=lowest).tolist() == [[np.inf, 0, -1], [3, 1, 0], [2, 5, 1]]
    products = scan(np.int32([[2, -3], [4, 5]]), True, op=Operator("a * b // No return.", 1))
    assert products.tolist() == [2, -6, -24, -120]


def test_wide_rows_are_arrays():
    wgsl = "var c = a; for (var i = 0; i < 5; i++) { c[i] ^= b[i]; } return c;"
    a = np.arange(1500, dtype=np.int32).reshape(300, 5) ** 2
    assert_array_equal(scan(a, True, op=Operator(wgsl, [0] * 5)), np.bitwise_xor.accumulate(a))


@pytest.mark.parametrize("side", [np.asarray, lambda a: ml.DeviceArray(a, a.dtype)[1:]])
def test_parts_and_two_axes(side, random_numbers, monkeypatch):
    monkeypatch.setattr(kernels, "_MAX_WORKGROUPS", 3)
    a = side(random_numbers(30_001, "int64"))
    with building(binding_words=16_384):
        got = scan(a, True)
    assert type(got) is type(a)
    assert_array_equal(np.asarray(got), np.cumsum(np.asarray(a)), strict=True)


@pytest.mark.parametrize(
    ("a", "options", "message"),
    [
        (np.ones(3), {"op": Operator("a * b", 1)}, "dtype float64, and an Operator works in"),
        (np.ones(3, "u4"), {"op": Operator("a * c", 1)}, "(?s)not valid for `a` and `b` of u32.*c"),
        (np.ones(3, "u4"), {"op": Operator("a * b", -1)}, "identity -1 does not fit in uint32"),
        (np.ones(3, "i4"), {"op": Operator("a * b", 0.5)}, "does not fit in int32"),
        (np.ones(4, "u4"), {"op": AFFINE}, r"shape \(n, 2\), not \(4,\)"),
        (np.ones(3), {"variant": "naive"}, "takes only uint32"),
        (np.ones(3, complex), {}, "dtype complex128"),
        ([2**70], {}, "dtype object"),
        ([[1], [2, 3]], {}, "is not an array"),
    ],
)
def test_bad_arguments(a, options, message):
    with pytest.raises(ml.MatrixlogError, match=message):
        scan(a, **options)


@pytest.mark.parametrize("arguments", [(max, 0), ("a", "zero"), ("a", []), ("a", [[1]])])
def test_bad_operators(arguments):
    with pytest.raises(ml.MatrixlogError, match=r"WGSL as a string|`identity`"):
        Operator(*arguments)
