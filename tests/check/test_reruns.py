"""Results that depend on what empty memory holds, or on the order of atomic operations."""

import numpy as np
import pytest

import matrixlog as ml

F = np.float32
A = np.random.default_rng(4).random(128, F)
KEYS = np.random.default_rng(4).integers(0, 8, 128).astype(np.uint32)


def histogram(keys):
    return np.bincount(keys, minlength=8)


@pytest.mark.parametrize(
    ("make", "found"),
    [(ml.DeviceArray.zeros, []), (ml.DeviceArray.empty, ["uninitialized"])],
)
def test_counting_into_empty_memory(kernel, kinds, make, found):
    count = kernel("keys:u bins:atomic<u32>!", "atomicAdd(&bins[keys[i]], 1u);")

    def gpu(keys):
        bins = make(8, np.uint32)
        count(keys=keys, bins=bins, workgroups=2)
        return bins.numpy()

    assert kinds(histogram, gpu, KEYS) == found


@pytest.mark.parametrize("on_host", [False, True])
@pytest.mark.parametrize(
    ("code", "found"),
    [
        ("out[i] + a[i]", ["uninitialized"]),
        ("max(out[i], a[i])", ["uninitialized"]),
        ("select(a[i], out[i], out[i] < -1.0)", ["uninitialized"]),
        ("select(a[i], out[i], i > 999u)", []),
    ],
)
def test_only_a_read_that_matters_is_reported(kernel, kinds, on_host, code, found):
    copy = kernel("a:f out:f!", f"out[i] = {code};")

    def gpu(a):
        out = np.empty(128, F) if on_host else ml.DeviceArray.empty(128)
        copy(a=a, out=out, workgroups=2)
        return out

    assert kinds(lambda a: a + 0, gpu, A) == found


@pytest.mark.parametrize(("used", "found"), [(2, []), (3, ["uninitialized"])])
def test_the_host_adds_up_a_partial_sum_that_nothing_wrote(kernel, kinds, used, found):
    body = "var s = 0.0; for (var k = 0u; k < 64u; k++) { s += a[i * 64u + k]; } parts[i] = s;"
    add = kernel("a:f parts:f!", body, size="2")

    def gpu(a):
        parts = ml.DeviceArray.empty(3)
        add(a=a, parts=parts, workgroups=1)
        return parts.numpy()[:used].sum()

    assert kinds(lambda a: a.sum(), gpu, A) == found


@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize(("tidy", "found"), [(np.sort, []), (np.array, ["race"])])
def test_an_append_counter_is_clean_unless_its_order_is_compared(
    kernel, kinds, groups, tidy, found
):
    append = kernel(
        "a:f n:atomic<u32>! out:f!", "if a[i] > 0.5 { out[atomicAdd(&n[0], 1u)] = a[i]; }"
    )

    def gpu(a):
        n, out = np.zeros(1, np.uint32), np.zeros(len(a), F)
        append(a=a, n=n, out=out, workgroups=groups)
        return tidy(out[: n[0]])

    assert kinds(lambda a: tidy(a[a > 0.5]), gpu, A[: 64 * groups]) == found


def test_updates_that_do_not_commute(launch, kinds):
    body = "if i < 64u { atomicAdd(&out[0], keys[i]); } else { atomicMax(&out[0], 700u); }"
    gpu = launch("keys:u out:atomic<u32>!", body, groups=2)
    assert kinds(lambda keys: max(keys[:64].sum(), 700), gpu, KEYS) == ["race"]


def deposit(keys, a, sums):
    for key, x in zip(keys, a, strict=True):
        sums[key] += x


@pytest.mark.parametrize(
    ("done", "factor", "found"),
    [("r.exchanged", 1, []), ("r.old_value == seen", 1, ["race"]), ("r.exchanged", 999, ["value"])],
)
def test_a_float_sum_by_compare_exchange(launch, kinds, done, factor, found):
    body = f"""var seen = atomicLoad(&sums[keys[i]]);
    loop {{
        let sum = bitcast<u32>(bitcast<f32>(seen) + {factor} * a[i]);
        let r = atomicCompareExchangeWeak(&sums[keys[i]], seen, sum);
        if {done} {{ break; }}
        seen = r.old_value;
    }}"""
    gpu = launch("keys:u a:f sums:atomic<u32>!", body, groups=2)
    assert kinds(deposit, gpu, KEYS, A, np.zeros(8, F)) == found
