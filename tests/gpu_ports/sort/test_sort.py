import numpy as np
import pytest
from numpy.testing import assert_array_equal

import matrixlog as ml
from gpu_ports.common import kernels, word_arrays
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


def test_numpys_defaults():
    assert_array_equal(sort([3, -(2**40), 2]), np.array([-(2**40), 2, 3]), strict=True)
    close = 1 + np.array([2, 0, 1]) * 2.0**-52  # All the same in float32.
    assert argsort(close).tolist() == [1, 2, 0]


@pytest.mark.parametrize("dtype", ["int64", "uint64", "float64", "int8", "uint16", "float16", "?"])
def test_numpys_other_types(dtype, random_numbers):
    for size in (0, 1, 3001):
        keys = random_numbers(size, dtype)
        assert_array_equal(argsort(keys), stable(keys), strict=True)
        assert_array_equal(sort(keys), keys[stable(keys)], strict=True)


@pytest.mark.parametrize(
    "dtype",
    [
        "float32",
        "int64",
        *(pytest.param(each, marks=pytest.mark.sweep) for each in ("uint32", "int32", "float64")),
    ],
)
def test_descending_is_stable_with_nans_last(dtype, random_numbers):
    keys = random_numbers(3001, dtype)
    expected = stable(-keys if keys.dtype.kind == "f" else ~keys)
    assert_array_equal(argsort(keys, descending=True), expected)


@pytest.mark.parametrize("bits", [0, 32, 41])
def test_bits_of_64_bit_keys(bits, random_numbers):
    keys = random_numbers(700, "uint64")
    assert_array_equal(argsort(keys, bits=bits), stable(keys & (1 << bits) - 1))


@pytest.mark.parametrize(("row", "dtype"), [((3,), "f4"), ((), "i8"), ((2, 2), "?"), ((1,), "u1")])
@pytest.mark.parametrize("key_type", ["uint32", "int64"])
def test_rows_as_payload(row, dtype, key_type, random_numbers, random_bits):
    keys, rows = random_numbers(700, key_type), (random_bits((700, *row)) % 5).astype(dtype)
    for got, source in zip(sort_pairs(keys, rows), (keys, rows), strict=True):
        assert_array_equal(got, source[stable(keys)], strict=True)


@pytest.mark.parametrize(
    ("dtype", "variant"),
    [
        ("uint32", "counted"),
        pytest.param("uint32", "look-back", marks=pytest.mark.sweep),
        ("int64", None),
    ],
)
def test_a_count_on_the_device_leaves_the_rest_in_place(dtype, variant, random_numbers):
    keys = random_numbers(13_000, dtype)
    for count in (0, 1, 256, 12_289, 13_000, 99_999):
        order = np.append(stable(keys[:count]), np.arange(count, keys.size))
        options = {"count": ml.DeviceArray([7, count], np.uint32)[1], "variant": variant}
        assert_array_equal(argsort(keys, **options), order)
        ordered, carried = sort_pairs(keys, -np.arange(keys.size, dtype=np.int32), **options)
        assert_array_equal(ordered, keys[order])
        assert_array_equal(carried, -order)
    assert sort([3, 1, 0], count=2).tolist() == [1, 3, 0]


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("spins >= MAX_SPINS", "spins >= MAX_SPINS"),
        ("spins >= MAX_SPINS", "true"),
        ("prefix_kind(this_turn()), start + count)", "aggregate_kind(this_turn()), count)"),
    ],
    ids=["as it is", "falling back", "only aggregates"],
)
def test_look_back_is_right_whatever_it_finds(old, new, random_bits):
    keys = random_bits(5000 if ml.device().software else 300_000)
    with kernels.edited("sort/look_back.wgsl", old, new):
        for bits in (0, 13) if "aggregate" in new else (0, 13, 32):
            got = argsort(keys, bits=bits, variant="look-back")
            assert_array_equal(got, stable(keys & (1 << bits) - 1))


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
        ({"keys": np.ones(3, complex)}, "`keys` has dtype complex128"),
        ({"payload": ["a", "b", "c"]}, "`payload` has dtype <U1"),
        ({"payload": 1}, "has no axis"),
        ({"count": 4}, "from 0 to 3"),
        ({"variant": "quick"}, "one of counted, look-back"),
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
