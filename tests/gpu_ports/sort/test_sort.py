import numpy as np
import pytest
from numpy.testing import assert_array_equal

import matrixlog as ml
from gpu_ports.common import kernels, word_arrays
from gpu_ports.common.unroll import unrolled
from gpu_ports.scan import tiling
from gpu_ports.sort import argsort, reference, sort, sort_pairs

both_rankings = pytest.mark.parametrize("subgroups", [True, False])


def stable(keys):
    return np.argsort(keys, kind="stable").astype(np.uint32)


@both_rankings
@pytest.mark.parametrize("dtype", word_arrays.TYPES)
def test_pairs_at_any_length_keep_their_bits(dtype, subgroups, random_bits):
    for size in (0, 1, 2, 33, 255, 256, 257, 3072, 6144, 6145, 12_288, 12_289, 30_001):
        keys = random_bits(size // 2 + 1, dtype)[random_bits(size) % (size // 2 + 1)]
        payload = random_bits(size, np.float32)
        results = sort_pairs(keys, payload, subgroups=subgroups)
        for got, source in zip(results, (keys, payload), strict=True):
            assert got.dtype == source.dtype
            assert_array_equal(got.view(np.uint32), source.view(np.uint32)[stable(keys)])


@pytest.mark.parametrize("dtype", word_arrays.TYPES)
def test_extreme_keys_order_as_in_numpy_and_the_reference(dtype, random_bits):
    # As floats: both zeros, subnormals, the greatest numbers, infinities and several NaNs.
    positive = np.uint32([0, 1, 0x7F7FFFFF, 0x7F800000, 0x7F800001, 0x7FC00000, 0x7FFFFFFF])
    keys = np.append(positive, positive | 1 << 31).view(dtype)[random_bits(500) % 14]
    assert_array_equal(argsort(keys), stable(keys), strict=True)
    assert_array_equal(reference.argsort(keys), stable(keys))
    assert sort(keys).tobytes() == keys[stable(keys)].tobytes()


@both_rankings
def test_equal_sorted_and_reversed_keys(subgroups):
    rising = np.arange(9000, dtype=np.uint32)
    for keys in (rising * 0, ~(rising * 0), rising, rising[::-1], rising % 2 << 31):
        assert_array_equal(argsort(keys, subgroups=subgroups), stable(keys))


@pytest.mark.parametrize("bits", [0, 1, 8, 9, 20, 31])
def test_higher_bits_are_carried_but_ignored(bits, random_bits):
    keys = random_bits(5000)
    order = stable(keys & (1 << bits) - 1)
    assert_array_equal(argsort(keys, bits=bits), order)
    assert_array_equal(sort(keys, bits=bits), keys[order])


def test_dispatches_spread_over_two_axes(random_bits, monkeypatch):
    monkeypatch.setattr(kernels, "_MAX_WORKGROUPS", 3)
    keys = random_bits(20_000 if ml.device().software else 200_000)
    assert_array_equal(argsort(keys), stable(keys))


def test_the_unrolled_kernels_of_a_gpu_work_on_any_adapter(random_bits, monkeypatch):
    def shader(*files, **options):
        return ml.Kernel(unrolled(kernels.shader(*files, **options).source))

    monkeypatch.setattr(tiling, "shader", shader)
    keys = random_bits(1000)
    assert_array_equal(argsort(keys), stable(keys))


def test_awkward_host_arrays(random_bits):
    table = random_bits((300, 2), np.int32)
    table.flags.writeable = False
    keys, payload = sort_pairs(table[::-1, 0], table[::-1, 1].astype(">i4"))
    assert_array_equal(np.stack([keys, payload], 1), table[stable(table[:, 0])])


def test_device_arrays_stay_on_the_device_and_unchanged(random_bits):
    keys = random_bits(1000, np.int32)
    resident = ml.DeviceArray(keys)
    results = argsort(resident[3:]), *sort_pairs(resident, resident), sort(resident[:0])
    expected = stable(keys[3:]), np.sort(keys), np.sort(keys), keys[:0]
    for got, right in zip(results, expected, strict=True):
        assert isinstance(got, ml.DeviceArray)
        assert_array_equal(got.numpy(), right, strict=True)
    assert_array_equal(resident.numpy(), keys)


@both_rankings
def test_large_sorts_are_stable_every_time(subgroups, on_hardware, random_bits):
    for mask in (0xFFFFFFFF, 0x03010F01):
        keys = random_bits((1 << 22) + 12_345) & mask
        resident, right = ml.DeviceArray(keys), stable(keys)
        for _ in range(10):
            assert np.array_equal(argsort(resident, subgroups=subgroups), right)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"keys": np.ones(3)}, "`keys` has dtype float64.*uint32, int32, float32"),
        ({"payload": np.arange(3)}, "`payload` has dtype int64"),
        ({"payload": np.ones(4, np.int32)}, "3 cells, and `payload` has 4"),
        ({"keys": np.ones((3, 1), np.int32)}, "one axis"),
        ({"bits": 33}, "from 0 to 32"),
        ({"bits": 8.0}, "whole number"),
        ({"keys": np.ones(3, np.int32), "bits": 8}, "applies to uint32"),
        ({"keys": np.broadcast_to(np.uint32(1), 2**31)}, "sorts at most"),
    ],
)
def test_bad_arguments(arguments, message):
    ones = np.ones(3, np.uint32)
    with pytest.raises(ml.MatrixlogError, match=message):
        sort_pairs(**{"keys": ones, "payload": ones, **arguments})
