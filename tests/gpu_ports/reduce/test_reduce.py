import numpy as np
import pytest
from numpy.testing import assert_array_equal

import matrixlog as ml
from gpu_ports.common.build import building
from gpu_ports.reduce import reduce
from gpu_ports.scan import Operator

SIZES = (1, 2, 255, 257, 2049, 70_001)


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint8", "bool"])
def test_integer_sums_are_exact(dtype, random_numbers):
    for size in (0, *SIZES):
        a = random_numbers(size, dtype)
        assert_array_equal(reduce(a), a.sum(), strict=True)


def test_wrapped_sums_keep_their_type(random_bits):
    a = random_bits((30, 40), np.int32)
    assert_array_equal(reduce(a, wrap=True), a.sum(dtype=np.int32), strict=True)


@pytest.mark.parametrize(("dtype", "error"), [("float32", 3e-7), ("float64", 1e-15)])
def test_float_sums_are_as_accurate_as_pairwise_ones(dtype, error):
    a = np.random.default_rng(0).random(300_000, dtype)
    total = reduce(a)
    assert total.dtype == dtype
    assert abs(total / a.sum(dtype=np.longdouble) - 1) < error


@pytest.mark.parametrize(
    ("dtype", "op"),
    [
        ("float32", "min"),
        ("float32", "argmax"),
        ("float64", "argmin"),
        ("int32", "argmin"),
        ("uint64", "max"),
        ("bool", "argmax"),
    ],
)
def test_extremes_and_their_first_positions(dtype, op, random_numbers):
    for size in SIZES:
        a = random_numbers(size, dtype)
        finite = np.where(np.isfinite(a), a, np.zeros_like(a))
        for cells in (a, finite, np.full(size, a[0])):
            assert_array_equal(reduce(cells, op), getattr(np, op)(cells))


def test_zeros_are_equal_and_infinities_are_found():
    assert reduce(np.float32([-1, -0.0, 0.0]), "argmax") == 1
    assert reduce(np.full(300, -np.inf, np.float32), "argmax") == 0


def test_an_operator_folds_rows_in_order(random_bits):
    a = random_bits((3000, 2)) | 1
    ends = Operator("vec2u(select(a.x, b.x, a.x == 0u), select(b.y, a.y, b.y == 0u))", (0, 0))
    assert reduce(a, ends).tolist() == [a[0, 0], a[-1, 1]]
    assert reduce(a[:0], ends).tolist() == [0, 0]


def test_the_result_of_a_device_array_stays_there_and_can_be_bound():
    a = ml.DeviceArray(np.float32([9, 1, 4, 2]))[1:]
    peak, none = reduce(a, "max"), reduce(a[:0])
    assert (type(peak), peak.shape, none.shape, none.numpy()) == (ml.DeviceArray, (), (), 0)
    out = np.zeros(1, np.float32)
    ml.Kernel("""
    @group(0) @binding(0) var<uniform> peak: f32;
    @group(0) @binding(1) var<storage, read_write> out: array<f32>;
    @compute @workgroup_size(1) fn main() { out[0] = 1.0 / peak; }
    """)(peak=peak, out=out, workgroups=1)
    assert out[0] == 0.25


def test_positions_count_across_parts():
    a = np.zeros(30_000, np.float32)
    a[[20_001, 29_000]] = 1
    with building(binding_words=8192):
        assert reduce(a, "argmax") == 20_001


@pytest.mark.parametrize(
    ("a", "op", "message"),
    [
        ([], "argmin", "empty, so it has no argmin"),
        ([1], "mean", "one of sum, min, max, argmin, argmax"),
        (["a"], "sum", "hold numbers"),
    ],
)
def test_bad_arguments(a, op, message):
    with pytest.raises(ml.MatrixlogError, match=message):
        reduce(a, op)
