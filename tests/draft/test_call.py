"""How a draft's arguments and results cross the bus."""

from concurrent import futures

import numpy as np
import pytest

import matrixlog as ml
from matrixlog.gpu import driver
from matrixlog.gpu.array import ArrayObserver, array_observers

NARROW = [np.bool_, np.uint8, np.int8, np.uint16, np.int16]


class Traffic(ArrayObserver):
    up = down = 0

    def uploaded(self, array, host):
        self.up += array.nbytes

    def downloaded(self, array, host):
        self.down += array.nbytes


def any_values(dtype, shape):
    values = np.random.default_rng(0).integers(-(2**15), 2**16, shape)
    return values > 0 if dtype is np.bool_ else values.astype(dtype)


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize("shape", [(256, 256), (257, 259)])
def test_narrow_cells_cross_the_bus_packed(dtype, shape):
    host, call, traffic = any_values(dtype, shape), ml.DraftCall("f.py"), Traffic()
    with array_observers.attach(traffic):
        array = call.upload("a", host, dtype, ndim=2)
        back = call.result(call.copy(array))
    assert traffic.up == traffic.down == host.nbytes
    np.testing.assert_array_equal(array.numpy(), host.astype(np.int32))
    np.testing.assert_array_equal(back, host, strict=True)


@pytest.mark.parametrize("dtype", [np.bool_, ">i2"])
def test_packed_changes_reach_a_strided_argument(dtype):
    whole = any_values(dtype, (301, 602))
    expected, call = whole.copy(), ml.DraftCall("f.py")
    expected[5:, ::2] = 1
    call.upload("a", whole[:, ::2], dtype, ndim=2, writes=True)[5:].fill(1)
    call.finish()
    np.testing.assert_array_equal(whole, expected)


@pytest.mark.parametrize("place", [np.asarray, ml.DeviceArray])
@pytest.mark.parametrize("cells", [0, 1, 7, 8])
def test_a_packed_argument_is_bound_as_words(place, cells):
    kernel = ml.Kernel("""
        @group(0) @binding(0) var<storage, read> a: array<u32>;
        @group(0) @binding(1) var<storage, read_write> out: array<i32>;
        @group(0) @binding(2) var<uniform> p: Sizes;
        struct Sizes { n: u32 }
        @compute @workgroup_size(8) fn main(@builtin(global_invocation_id) id: vec3u) {
            if id.x < p.n { out[id.x] = i32(extractBits(a[id.x / 4], id.x % 4 * 8, 8)); }
        }""")
    host, call = any_values(np.uint8, cells), ml.DraftCall("f.py")
    with ml.capture() as run:
        a = call.upload("a", place(host), np.uint8, ndim=1, packed=True)
        out = call.empty(a.shape, np.uint8)
        call.launch(kernel, (8,), a=a, out=out, p={"n": cells})
        call.finish()
        np.testing.assert_array_equal(np.asarray(call.result(out)), host, strict=True)
    assert not run.findings
    np.testing.assert_array_equal(call.copy(a).numpy(), host.astype(np.int32), strict=True)


@pytest.mark.parametrize("dtype", [np.float64, np.complex128, ">f8"])
@pytest.mark.parametrize("cut", [np.s_[:], np.s_[::-2], np.s_[:3], np.s_[:0]])
def test_doubles_that_are_not_written_keep_their_digits(dtype, cut):
    whole = (np.random.default_rng(0).random(150_001) / 3).astype(dtype)
    whole[[0, -1]] = 0.0
    whole[2], whole[4] = 1e-60, np.nan
    expected, call = whole.copy(), ml.DraftCall("f.py")
    array = call.upload("a", whole[cut], dtype, ndim=1, writes=True)
    array[:1].fill(-0.0), array[10:70_000].fill(0.5)
    expected[cut][:1], expected[cut][10:70_000] = -0.0, 0.5
    call.finish()
    assert whole.tobytes() == expected.tobytes()


def test_large_results_that_are_alive_share_no_memory():
    def result(value):
        call = ml.DraftCall("f.py")
        return call.result(call.full((1 << 20,), value, np.float64))

    result(0), result(0)
    first, tail, last = result(1), result(2)[5:], result(3)
    assert [set(np.unique(each)) for each in (first, tail, last)] == [{1}, {2}, {3}]


def test_the_partial_results_of_a_dispatch_are_current():
    kernel = ml.Kernel("""
        @group(0) @binding(0) var<storage, read_write> sums: array<f32>;
        @group(0) @binding(1) var<storage, read_write> flags: array<u32>;
        @group(0) @binding(2) var<uniform> p: Step;
        struct Step { n: u32 }
        @compute @workgroup_size(1) fn main(@builtin(workgroup_id) id: vec3u) {
            sums[id.x] = f32(p.n + id.x);
            flags[id.x] = p.n % 2;
        }""")
    call = ml.DraftCall("f.py")
    sums, flags = (call.partials(kernel, (2,), dtype) for dtype in (np.float64, np.bool_))
    for n in range(3):
        call.launch(kernel, (2,), sums=sums, flags=flags, p={"n": n})
        np.testing.assert_array_equal(call.read(sums), [n + 0.0, n + 1.0], strict=True)
        np.testing.assert_array_equal(call.read(flags), [n == 1] * 2, strict=True)


def sent(fast, *args):
    with array_observers.attach(traffic := Traffic()):
        fast(*args)
    return traffic.up


def test_an_argument_that_is_wholly_overwritten_is_not_sent(define, drafted, outcome):
    f = define("""
        def f(out, a):
            rows, cols = a.shape
            for x in range(cols):
                for y in range(rows):
                    out[x, y] = 2 * a[y, x]
    """)
    a = np.arange(12.0).reshape(3, 4)
    fast = drafted(f, np.ones((4, 3)), a)
    assert sent(fast, np.full((4, 3), 1e300), a) == 4 * a.size
    for shape, result in [((4, 3), "right"), ((5, 3), "right"), ((3, 3), "IndexError")]:
        assert outcome(f, fast, lambda shape=shape: (np.full(shape, 0.1), a)) == result


@pytest.mark.parametrize(
    "body",
    [
        "for i in range(len(out)):\n        out[i] += a[i]",
        "for i in range(1, len(out)):\n        out[i] = a[i]",
        "for i in range(len(out)):\n        if a[i] > 1: continue\n        out[i] = a[i]",
        "for i in range(len(out)):\n        for j in range(n):\n            out[i] = a[i] + j",
        "if n == 0: return\n    for i in range(len(out)):\n        out[i] = a[i]",
        "first = out[0]\n    for i in range(len(out)):\n        out[i] = a[i] + first",
        "m = len(out)\n    if n == 0: m = 2\n    for i in range(m):\n        out[i] = a[i]",
        "n = n + 2\n    for i in range(n):\n        out[i] = a[i]",
    ],
)
def test_cells_that_may_be_read_or_skipped_are_sent(define, drafted, outcome, body):
    f, a = define(f"def f(out, a, n):\n    {body}"), np.arange(5)
    fast = drafted(f, np.full(5, 7), a, 3)
    assert sent(fast, np.full(5, 7), a, 0) == 2 * a.nbytes
    assert outcome(f, fast, lambda: (np.full(5, 7), a, 0)) == "right"


@pytest.mark.parametrize("dtype", NARROW[1:])
def test_narrow_arguments_that_are_only_read_stay_packed(define, drafted, outcome, dtype):
    f = define("""
        def f(a, b):
            out, copy = np.zeros(a.shape, np.int32), a.copy()
            for y in range(a.shape[0]):
                for x in range(a.shape[1]):
                    out[y, x] = int(a[y, x - 1]) + int(b[y, x])
                    b[y, x] = a[-1, -1]
            return out, copy, a[0, 0]
    """)
    fast = drafted(f, any_values(dtype, (3, 4)), any_values(dtype, (3, 4)))
    assert fast.source.count("packed=True") == 1
    for shape in [(1, 1), (3, 5), (9, 34)]:
        a, b = any_values(dtype, shape), any_values(dtype, shape)[::-1]
        assert outcome(f, fast, lambda a=a, b=b: (a, b.copy())) == "right"
        on_device = ml.DeviceArray(a), ml.DeviceArray(b)
        for got, want in zip((*fast(*on_device), on_device[1]), (*f(a, b), b), strict=True):
            np.testing.assert_array_equal(np.asarray(got), want, strict=True)


def test_a_fault_reaches_only_its_own_call(define, drafted, monkeypatch):
    fast = drafted(define("def f(a, at): return a[at]"), np.ones(4), np.arange(3))
    a, defer, others = np.arange(5.0), driver.Device.defer, []

    def defer_and_let_another_thread_read(*args):
        defer(*args)
        others.append(pool.submit(ml.DeviceArray([7]).item))
        futures.wait(others, timeout=0.05)

    with futures.ThreadPoolExecutor(1) as pool, monkeypatch.context() as patch:
        patch.setattr(driver.Device, "defer", defer_and_let_another_thread_read)
        with pytest.raises(IndexError):
            fast(a, np.array([9]))
    assert [each.result() for each in others] == [7]
    for _ in range(2):  # The second call takes over the first one's word.
        assert fast(a, np.array([1, 3])).tolist() == [1, 3]
