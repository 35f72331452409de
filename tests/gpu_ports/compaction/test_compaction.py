import numpy as np
import pytest
from numpy.testing import assert_array_equal

import matrixlog as ml
from gpu_ports.common import kernels
from gpu_ports.compaction import compact, compact_padded

FORMS = [{}, {"subgroups": False}, {"variant": "flag-scan-scatter"}]
forms = pytest.mark.parametrize("form", FORMS, ids=["fused", "no subgroups", "three steps"])


def assert_same_bits(got, expected):
    assert got.dtype == expected.dtype
    assert_array_equal(np.asarray(got).view(np.uint32), expected.view(np.uint32), strict=True)


@forms
@pytest.mark.parametrize("share", [0, 0.02, 0.5, 1])
def test_values_and_indices_at_any_length(form, share, random_bits):
    for size in (0, 1, 3, 4, 5, 257, 1023, 1024, 4096, 8192, 8193, 30_001):
        a, keep = random_bits(size) | 1, random_bits(size) < share * 2**32
        assert_same_bits(compact(a * keep, **form), a[keep])
        assert_same_bits(compact(a, keep, **form), a[keep])
        where = np.flatnonzero(keep).astype(np.uint32)
        assert_same_bits(compact(a, keep, indices=True, **form), where)


@forms
def test_zero_means_what_it_does_to_numpy(form):
    a = np.array([0.0, -0.0, np.nan, 1e-45, -np.inf, 0.0, 2.0], np.float32)
    assert_same_bits(compact(a, **form), a[a != 0])
    assert_array_equal(compact(a.view(np.int32), indices=True, **form), [1, 2, 3, 4, 6])


@pytest.mark.parametrize(
    "keep",
    [[True, False, True], [2**32, 0, -1], [1e-300, -0.0, np.nan], np.float32([1, -0.0, 2])],
)
def test_masks_of_any_numbers_keep_zeros_too(keep):
    assert_array_equal(compact(np.int32([0, 5, -7]), keep), [0, -7])


@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "int64", "float64"])
def test_numpys_other_types(dtype, random_numbers):
    a = random_numbers(3000, dtype)
    assert_array_equal(compact(a), a[a.astype(bool)], strict=True)
    assert_array_equal(compact(a, indices=True), np.flatnonzero(a))


@pytest.mark.parametrize(
    ("row", "dtype"),
    [((3,), "f4"), ((1,), "i4"), ((2, 2), "f8"), ((3,), "u1"), ((0,), "f4"), ((), "f8,i4")],
)
def test_rows(row, dtype, random_bits):
    for size in (0, 1, 1500):
        a, keep = (random_bits((size, *row)) % 200).astype(dtype), random_bits(size) % 3 == 1
        assert_array_equal(compact(a, keep), a[keep], strict=True)


def test_a_mask_over_two_axes_keeps_pixels_on_the_device(random_bits):
    image, keep = random_bits((20, 30)).view(np.uint8).reshape(20, 30, 4), random_bits((20, 30)) % 2
    resident = ml.DeviceArray(image), ml.DeviceArray(keep)
    assert_array_equal(compact(*resident).numpy(), image[keep == 1], strict=True)
    padded, count = compact_padded(*resident)
    assert padded.shape == (600, 4)
    assert_array_equal(padded[: count.numpy()[0]], image[keep == 1])


def test_the_fallback_counts_a_tile_that_has_not_published(random_bits):
    a = random_bits(20_000) % 3
    with kernels.edited("scan/look_back.wgsl", "spins < MAX_SPINS", "false"):
        assert_same_bits(compact(a), a[a != 0])


@forms
def test_dispatches_spread_over_two_axes(form, random_bits, monkeypatch):
    monkeypatch.setattr(kernels, "_MAX_WORKGROUPS", 3)
    a = random_bits(47_000) % 3
    assert_same_bits(compact(a, **form), a[a != 0])


@pytest.mark.parametrize("side", [np.asarray, ml.DeviceArray])
def test_past_one_binding(side, small_bindings, random_bits):
    a = random_bits(3 * small_bindings + 5) % 3
    a[small_bindings : 2 * small_bindings] = 0
    assert_same_bits(compact(side(a)), a[a != 0])
    assert_array_equal(compact(side(a), a == 1, indices=True), np.flatnonzero(a == 1))
    rows = np.stack([a, ~a, a + 5], 1)
    assert_array_equal(compact(side(rows), a == 1), rows[a == 1])
    with pytest.raises(ml.MatrixlogError, match="`compact` takes longer"):
        compact_padded(side(a))


def test_awkward_host_arrays(random_bits):
    a = random_bits((30, 40), np.int32) % 3
    a.flags.writeable = False
    for view in (a[::-2, 5], a.T, a[0].astype(">i4")):
        assert_array_equal(compact(view), view[view != 0])
        assert_array_equal(compact(view, view == 2, indices=True), np.flatnonzero(view == 2))


def test_device_arrays_stay_on_the_device(random_bits):
    a, keep = random_bits(999, np.float32), random_bits(999) % 2
    arguments = ml.DeviceArray(a)[3:], ml.DeviceArray(keep)[3:]
    got, (padded, count) = compact(*arguments), compact_padded(*arguments)
    assert isinstance(got, ml.DeviceArray)
    assert_same_bits(got, a[3:][keep[3:] == 1])
    assert (len(padded), count.numpy().tolist()) == (996, [len(got)])
    assert_same_bits(padded[: len(got)], got.numpy())


@forms
def test_large_compactions_repeat_exactly(form, on_hardware, random_bits):
    a = random_bits((1 << 24) + 12_345)
    a *= a >> 7 & 1
    resident, right = ml.DeviceArray(a), a[a != 0]
    for _ in range(5):
        assert np.array_equal(compact(resident, **form), right)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"a": np.ones(3, complex)}, "dtype complex128"),
        ({"a": ["a", "b"], "keep": [1, 0]}, "ask for the indices"),
        ({"a": np.zeros(2, "u1,u2"), "keep": [1, 0]}, "takes 3 bytes"),
        ({"a": np.ones((2, 3)), "keep": [1, 0, 1]}, "or of its first axes"),
        ({"keep": [True, False]}, r"shape \(2,\), and `a` has \(3,\)"),
        ({"keep": ["a", "b", "c"]}, "must be bool or hold numbers"),
        ({"variant": "quick"}, "one of flag-scan-scatter, fused"),
        ({"a": np.broadcast_to(np.int32(1), 2**32 + 1), "indices": True}, "do not fit in uint32"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ml.MatrixlogError, match=message):
        compact(**{"a": np.ones(3, np.int32), **arguments})
