import numpy as np
import pytest
from numpy.testing import assert_array_equal

import matrixlog as ml
from gpu_ports.common.build import building
from gpu_ports.compaction import compact_padded
from gpu_ports.histogram import bincount
from gpu_ports.scan import Operator, scan
from gpu_ports.segmented import segmented_reduce, segmented_scan
from gpu_ports.sort import sort_pairs


@pytest.mark.parametrize(("size", "count"), [(0, 2), (1, 3), (9, 0), (700, 900), (70_001, 5)])
def test_sums_of_long_short_and_empty_segments(size, count, random_bits):
    a = random_bits(size, np.int32)
    starts = np.sort(random_bits(count) % (size + 1))
    parts = np.split(a, starts)
    through = np.concatenate([np.cumsum(part, dtype=np.int32) for part in parts])
    assert_array_equal(segmented_scan(a, starts, True), through, strict=True)
    assert_array_equal(segmented_scan(a, starts), through - a, strict=True)
    totals = np.array([part.sum() for part in parts[1:]], np.int64)
    assert_array_equal(segmented_reduce(a, starts), totals, strict=True)


def test_a_nan_stays_in_its_segment():
    a = np.float32([1, np.nan, 2, 3, -1])
    assert_array_equal(segmented_reduce(a, [0, 2, 2, 4], "max"), [np.nan, -np.inf, 3, -1])


def test_a_mask_of_heads_and_an_operator():
    a, heads = np.int32([2, 3, 4, 5]), np.array([True, False, True, False])
    assert segmented_scan(a, heads, op=Operator("a * b", 1)).tolist() == [1, 2, 1, 4]


def test_float64_adds_are_those_of_ieee_754(random_numbers):
    rng = np.random.default_rng(0)
    any_bits = random_numbers(40_000, "float64")
    near = rng.standard_normal(80_000) * 2.0 ** rng.integers(-60, 1, 80_000)
    few_bits = rng.integers(-9, 9, 40_000) * 2.0 ** rng.choice([0, -51, -52, -53, -54], 40_000)
    cancelling = np.stack([near, -near * (1 + rng.integers(-3, 4, near.size) * 2.0**-52)], 1)
    huge = rng.uniform(-1, 1, 2000) * np.finfo(float).max
    a = np.concatenate([any_bits, near, near * 2.0**-1010, few_bits, cancelling.ravel(), huge])
    with np.errstate(all="ignore"):
        assert_array_equal(segmented_reduce(a, np.arange(0, a.size, 2)), a[::2] + a[1::2])


@pytest.mark.sweep
def test_sums_by_key_without_leaving_the_device(random_bits):
    keys, values = random_bits(3000) % 50, random_bits(3000) % 7
    on_keys = ml.DeviceArray(keys)
    _, grouped = sort_pairs(on_keys, ml.DeviceArray(values), bits=6)
    sums = segmented_reduce(grouped, scan(bincount(on_keys, 60)), wrap=True)
    assert_array_equal(sums.numpy(), np.bincount(keys, values, 60))
    kept, count = compact_padded(sums)
    assert (kept.dtype, count.numpy()[0]) == (np.uint32, 50)


@pytest.mark.parametrize("side", [np.asarray, ml.DeviceArray])
@pytest.mark.parametrize(
    ("starts", "message"),
    [
        ([0, 3, 2], r"starts\[2\].* less than the (3|one) before it"),
        ([0, 6], r"starts\[1\].* from 0 to 5"),
        ([-1, 2], r"starts\[0\].* from 0 to 5"),
        ([0.0], "integers|uint32 or int32"),
        ([[0]], "one axis"),
    ],
)
def test_bad_starts(side, starts, message):
    for function in (segmented_scan, segmented_reduce):
        with pytest.raises(ml.MatrixlogError, match=message):
            function(np.ones(5, np.int32), side(starts))


def test_more_than_a_binding_is_refused():
    with building(binding_words=4096), pytest.raises(ml.MatrixlogError, match="holds 2,048"):
        segmented_scan(np.arange(3000), [0])
