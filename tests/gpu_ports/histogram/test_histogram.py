import numpy as np
import pytest
from numpy.testing import assert_array_equal

import matrixlog as ml
from gpu_ports.common.build import building
from gpu_ports.histogram import bincount, histogram


def assert_as_numpy(a, *arguments):
    (counts, edges), expected = histogram(a, *arguments), np.histogram(a, *arguments)
    assert_array_equal(np.asarray(counts), expected[0].astype(np.uint32), strict=True)
    assert_array_equal(edges, expected[1], strict=True)


@pytest.mark.parametrize("bins", [1, 256, 513, 4096, 4097])
def test_counts_in_workgroup_memory_and_past_it(bins, random_bits):
    keys = random_bits(20_001) % bins
    assert_array_equal(bincount(keys, bins), np.bincount(keys, minlength=bins))


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_keys_outside_the_length_are_not_counted(dtype):
    keys = np.array([1, -1, 3, 1, np.iinfo(dtype).min + 1, np.iinfo(dtype).max // 2 + 2], dtype)
    assert bincount(keys, 3).tolist() == [0, 2, 0]


@pytest.mark.parametrize("keys", [[3, 0, 3], [], [True, True], np.uint8([[255, 0]])])
def test_without_a_length_it_is_numpys_bincount(keys):
    assert_array_equal(bincount(keys), np.bincount(np.ravel(keys).astype(int)))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "uint8"])
def test_values_on_the_edges_fall_as_in_numpy(dtype):
    rng = np.random.default_rng(0)
    a = (np.round(rng.uniform(0, 99, 5000), 1) / (100 if "float" in dtype else 1)).astype(dtype)
    for arguments in [
        (),
        (99,),
        (70, (0.1, 0.8)),
        (7, (-300, 400)),
        ([-np.inf, 0.1, 0.3, 0.3, 0.7, 50.5, 1e300],),
        ([1e10, 1e11],),
        ([-9, -1],),
        ([0.25, 0.26],),
    ]:
        assert_as_numpy(a, *arguments)


@pytest.mark.parametrize("a", [[], [5, 5], [-(2**62) - 1, 2**62 + 1, 7]])
def test_degenerate_ranges(a):
    assert_as_numpy(np.array(a))


def test_special_floats():
    a = np.float32([np.nan, -np.nan, np.inf, -np.inf, -0.0, 0.0, 1])
    assert_as_numpy(a, 2, (0, 1))
    assert histogram(a, [-np.inf, 0, np.inf])[0].tolist() == [1, 4]


def test_device_arrays_in_parts(random_bits):
    a = ml.DeviceArray(random_bits(20_001, np.int32) % 999)[1:]
    with building(binding_words=8192):
        assert isinstance(bincount(a), ml.DeviceArray)
        assert_array_equal(bincount(a), np.bincount(a.numpy()))
        assert_as_numpy(a)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bincount([1, -2]), "holds -2"),
        (lambda: bincount([1.0]), "`histogram` counts floats"),
        (lambda: bincount([1], -1), "whole number"),
        (lambda: bincount([2**40]), "bins are too many"),
        (lambda: histogram([1.0], 2**40), "bins are too many"),
        (lambda: histogram([1.0, np.nan]), "not finite"),
        (lambda: histogram([1.0], 0), "positive"),
        (lambda: histogram([1.0], [2, 1]), "increase"),
        (lambda: histogram([1.0], [1]), "two or more"),
        (lambda: histogram([1.0], "auto"), "count or the edges"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ml.MatrixlogError, match=message):
        call()
