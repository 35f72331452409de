from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import matrixlog as ml
from gpu_ports.common import kernels, word_arrays
from gpu_ports.common.build import building
from gpu_ports.scan import scan
from gpu_ports.scan.variants import VARIANTS

SIZES = (0, 1, 2, 3, 4, 5, 255, 257, 4096, 8191, 8192, 8193, 16384, 50_001)
UFUNCS = {"sum": np.add, "min": np.minimum, "max": np.maximum}
TILED = [(name, subgroups) for name in list(VARIANTS)[3:] for subgroups in (True, False)]
EVERY = [(name, True) for name in list(VARIANTS)[:3]] + TILED


def expected(a, inclusive=False, op="sum"):
    with np.errstate(invalid="ignore"):
        through = UFUNCS[op].accumulate(a, dtype=a.dtype)
    if inclusive or not a.size:
        return through
    limits = (
        (-np.inf, np.inf) if a.dtype.kind == "f" else (np.iinfo(a.dtype).min, np.iinfo(a.dtype).max)
    )
    identity = {"sum": 0, "min": limits[1], "max": limits[0]}[op]
    return np.insert(through[:-1], 0, identity)


def assert_scans(a, inclusive=False, op="sum", **options):
    got = scan(a, inclusive, op=op, **options)
    assert_array_equal(got, expected(a, inclusive, op), strict=True)


@pytest.mark.parametrize(("variant", "subgroups"), EVERY)
def test_sums_wrap_over_the_full_range_at_any_length(variant, subgroups, random_bits):
    for size in SIZES:
        for inclusive in (False, True):
            assert_scans(random_bits(size), inclusive, variant=variant, subgroups=subgroups)


@pytest.mark.parametrize("op", UFUNCS)
@pytest.mark.parametrize("dtype", word_arrays.TYPES)
def test_each_type_and_operator(dtype, op):
    rng = np.random.default_rng(0)
    drift = np.arange(-10_000, 10_000) // 32 * (-1 if op == "min" else 1)
    # Small whole numbers, so that float sums are exact in any order.
    a = (drift + rng.integers(-9, 9, drift.size)).astype(dtype)
    assert_scans(a, op=op)
    assert_scans(a, True, op, variant="reduce-then-scan", subgroups=False)
    assert_scans(a[:300], op=op, variant="sweep-needed")


@pytest.mark.parametrize("op", ["min", "max"])
@pytest.mark.parametrize("special", [np.nan, -np.nan, np.inf, -np.inf])
def test_special_floats_in_minima_and_maxima(op, special):
    a = np.random.default_rng(1).standard_normal(20_000, np.float32)
    a[9000] = special
    assert_scans(a, op=op)


def test_an_infinity_spoils_no_earlier_sum():
    a = np.ones(20_000, np.float32)
    a[[9001, 15_000]] = np.inf, -np.inf
    assert_scans(a)


def test_float_sums_are_more_accurate_than_the_plain_loop():
    a = np.random.default_rng(2).random(1 << 20, np.float32)
    exact = np.cumsum(a, dtype=np.float64)
    assert np.abs(scan(a, True) - exact).max() < np.abs(np.cumsum(a) - exact).max()


@pytest.mark.parametrize("subgroups", [True, False])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("publish(tile, PREFIX, combine(state.y, total));", ""),
        ("fn publish(tile: u32, kind: u32, value: u32) {", "$ if tile % 5u < 2u { return; }"),
        ("(kind << 16u) | (value >> 16u)", "select($, 0u, tile % 3u == 1u)"),
    ],
    ids=["only own totals", "tiles that never publish", "half-written statuses"],
)
def test_look_back_is_right_whatever_it_finds(old, new, subgroups, random_bits):
    with kernels.edited("scan/look_back.wgsl", old, new.replace("$", old)):
        assert_scans(
            random_bits(30_000 if ml.device().software else 330_000),
            variant="single-pass",
            subgroups=subgroups,
        )


@pytest.mark.parametrize(("variant", "subgroups"), EVERY)
def test_dispatches_spread_over_two_axes(variant, subgroups, random_bits, monkeypatch):
    monkeypatch.setattr(kernels, "_MAX_WORKGROUPS", 3)
    assert_scans(random_bits(53_000), variant=variant, subgroups=subgroups)


@pytest.mark.parametrize("side", [np.asarray, ml.DeviceArray])
@pytest.mark.parametrize(("inclusive", "op"), [(False, "sum"), (True, "sum"), (False, "min")])
def test_parts_carry_over(side, inclusive, op, small_bindings, random_bits):
    for size in (small_bindings + 1, 3 * small_bindings, 3 * small_bindings + 7):
        a = random_bits(size, np.int32)
        got = scan(side(a), inclusive, op=op)
        assert type(got) is type(side(a))
        assert_array_equal(np.asarray(got), expected(a, inclusive, op), strict=True)


def test_past_the_adapters_own_binding():
    size = word_arrays.binding_words() + 1001
    got = scan(np.broadcast_to(np.uint32(1), size))
    assert_array_equal(got[::997], np.arange(0, size, 997))
    assert_array_equal(got[-2000:], np.arange(size - 2000, size))


@pytest.mark.parametrize(("variant", "subgroups"), EVERY)
def test_large_scans_repeat_exactly(variant, subgroups, on_hardware, random_bits):
    a = random_bits((1 << 24) + 12_345)
    resident, right = ml.DeviceArray(a), expected(a)
    for _ in range(5):
        assert np.array_equal(scan(resident, variant=variant, subgroups=subgroups), right)


@pytest.mark.parametrize("subgroups", [True, False])
def test_the_totals_of_many_tiles_are_scanned_in_turn(subgroups, random_bits):
    with building(full_tiles=False):
        assert_scans(random_bits(140_001), variant="reduce-then-scan", subgroups=subgroups)


def test_awkward_host_arrays(random_bits):
    a = random_bits((30, 40))
    a.flags.writeable = False
    for view in (a[3], a[::-2, 5], a.T, a[0].astype(">u4"), np.broadcast_to(a[0, 0], 9), a[0, 0]):
        assert_array_equal(scan(view, True), np.cumsum(view, dtype=np.uint32), strict=True)


def test_device_views_stay_on_the_device_and_unchanged(random_bits):
    a = random_bits(1000, np.int32)
    resident = ml.DeviceArray(a)
    for part in (slice(None), slice(3, 700), slice(64, 67), slice(5, 5)):
        got = scan(resident[part])
        assert isinstance(got, ml.DeviceArray)
        assert_array_equal(got.numpy(), expected(a[part]), strict=True)
    assert_array_equal(resident.numpy(), a)


def test_small_numbers_on_the_device_are_refused():
    with pytest.raises(TypeError, match=r"DeviceArray of uint8.*as uint32"):
        scan(ml.DeviceArray(np.ones(4, np.uint8)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (partial(scan, op="product"), "one of sum, min, max"),
        (partial(scan, variant="quick"), "one of naive, "),
        (lambda a: scan(np.ma.masked_equal(a, 1)), "masked array"),
    ],
)
def test_bad_arguments_name_the_choices(call, message):
    with pytest.raises(ml.MatrixlogError, match=message):
        call(np.ones(3, np.uint32))
