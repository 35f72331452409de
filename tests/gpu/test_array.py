import time

import numpy as np
import pytest

import matrixlog as ml
from matrixlog.gpu import chunks, transfers
from matrixlog.model.gpu_errors import BindingError, LayoutError, LimitError
from matrixlog.wgsl.layout import casting


@pytest.mark.parametrize(
    ("given", "held"),
    [("f8", "f4"), ("i8", "i4"), ("u8", "u4"), ("?", "u4"), ("u1", "u1"), (">i2", "i2")],
)
def test_round_trip(given, held):
    host = np.arange(15).reshape(3, 5).astype(given).T
    back = ml.DeviceArray(host).numpy()
    assert back.dtype == held
    assert np.array_equal(back, host)


def test_transfers_in_several_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "_MOST_BYTES", 1 << 14)
    host = np.random.default_rng(0).random(100_003, np.float32)
    wide = np.zeros(100_003)
    assert ml.DeviceArray(host).numpy(wide) is wide
    assert np.array_equal(wide, host)


@pytest.mark.parametrize("dtype", ["u1", "f2", "i4", "f8"])
def test_views_write_and_fill_like_numpy(dtype):
    host = (np.arange(300) % 100).astype(dtype)
    array = ml.DeviceArray(host, dtype)
    array[67:201].fill(7)
    host[67:201] = 7
    array[1:4].fill(0)
    host[1:4] = 0
    array[10:110].write(array[5:105])
    host[10:110] = host[5:105].copy()
    array.reshape(-1, 3)[-1].write([1, 2, 3])
    host[-3:] = 1, 2, 3
    assert np.array_equal(array.copy(), host)
    assert np.array_equal(array[4:].view("u4"), host[4:].view("u4"))


def test_repeated_work_gets_the_same_buffers():
    def work():
        arrays = [ml.DeviceArray.empty(4321) for _ in range(3)]
        buffers = [array.memory.buffer for array in arrays]
        del arrays[1]
        return buffers

    work()
    assert work() == work()


def test_reused_buffers_are_zeroed_and_live_ones_are_not_reused():
    array = ml.DeviceArray(np.ones(7777))
    buffer, view = array.memory.buffer, array[:2]
    del array
    assert ml.DeviceArray.zeros(7777).memory.buffer is not buffer
    assert view.numpy().tolist() == [1, 1]
    del view
    again = ml.DeviceArray.zeros(7770)
    assert again.memory.buffer is buffer
    assert not again.numpy().any()


def test_freeing_a_buffer_that_queued_work_uses(monkeypatch):
    monkeypatch.setattr(ml.device().pool, "_spare_bytes", 0)
    kept = ml.DeviceArray([1, 2, 3]).copy()
    ml.DeviceArray.empty(123_457)
    assert kept.numpy().tolist() == [1, 2, 3]


def test_the_meter_counts_what_is_alive_at_once():
    before = ml.DeviceArray.empty(1 << 16)
    with ml.device().memory_meter() as meter:
        for _ in range(3):
            before.copy().copy()
    assert meter.peak_bytes == 2 * before.nbytes


def test_host_memory_is_reused_only_once_every_view_is_gone(monkeypatch):
    monkeypatch.setattr(transfers, "LEAST_KEPT", 1 << 16)
    view = ml.DeviceArray(np.ones((200, 200))).numpy()[5].view("f4")
    address = view.ctypes.data - 5 * 800
    other = ml.DeviceArray.zeros((200, 200)).numpy()
    assert (view.all(), other.any()) == (True, False)
    del view
    assert ml.DeviceArray.zeros(200 * 200).numpy().ctypes.data == address


@pytest.mark.parametrize(
    ("wide", "unfit"), [("f8", 1e39), ("c16", 1e39j), ("i8", -(2**31) - 1), ("u8", 2**32)]
)
def test_wide_arrays_convert_in_transit_or_change_nothing(monkeypatch, wide, unfit):
    monkeypatch.setattr(chunks, "_MOST_BYTES", 1 << 14)
    monkeypatch.setattr(casting, "_PART_BYTES", 1 << 12)
    monkeypatch.setattr(casting, "_BLOCK_CELLS", 1000)
    host = np.arange(50_000).astype(wide).reshape(-1, 10)
    array = ml.DeviceArray(host)
    assert np.array_equal(array.numpy(np.empty_like(host)), host)
    array.write(host + 1)
    changed = host + 2
    changed[4999, 3] = unfit
    for upload in (array.write, ml.DeviceArray):
        with pytest.raises(BindingError, match=r"at \[4999, 3\], which does not fit"):
            upload(changed)
    back = np.asarray(array, wide)
    assert back.dtype == wide
    assert np.array_equal(back, host + 1)


def test_infinities_and_nans_survive_narrowing():
    host = np.tile([np.inf, -np.inf, np.nan, 1e-60], 10_000)
    assert np.array_equal(ml.DeviceArray(host), host.astype("f4"), equal_nan=True)


def test_one_cell_is_a_number():
    array = ml.DeviceArray([0.0, 2.5])
    assert (int(array[-1]), float(array[1:]), array[1].item()) == (2, 2.5, 2.5)
    assert [bool(each) for each in (array[0], array[1], array, array[:0])] == [0, 1, 1, 0]
    assert array[:1], "an array with axes is true if it has rows, whatever they hold"
    with pytest.raises(TypeError, match="one cell"):
        int(array)


def test_a_deferred_check_runs_once_at_the_next_wait():
    def check(words):
        seen.append(words.tolist())
        raise IndexError

    seen, gpu = [], ml.device()
    words, large = ml.DeviceArray([[7, 8]]), ml.DeviceArray.zeros(1 << 16)
    for wait in (gpu.synchronize, words.numpy, large.numpy, lambda: np.asarray(large, "f8")):
        gpu.defer(words, lambda words: pytest.fail("replaced"))
        gpu.defer(words, check)
        assert not seen
        with pytest.raises(IndexError):
            wait()
        wait()
        assert seen.pop() == [[7, 8]]


def test_many_deferred_checks_raise_the_earliest_fault():
    def check(words):
        if words[0] >= 5:
            raise IndexError(int(words[0]))

    for number in range(300):
        ml.device().defer(ml.DeviceArray([number]), check)
    with pytest.raises(IndexError, match=r"^5$"):
        ml.device().synchronize()
    assert ml.DeviceArray([1]).item() == 1


def test_an_empty_array_exists():
    assert ml.DeviceArray(np.zeros((0, 3))).copy().numpy().shape == (0, 3)


def test_records_must_already_have_the_shaders_layout():
    kernel = ml.Kernel(
        """struct Body { id: u32, at: vec2f }
        @group(0) @binding(0) var<storage, read_write> bodies: array<Body>;
        @compute @workgroup_size(1) fn main() { bodies[1].at.y = 5.0; }"""
    )
    fields = {"names": ["id", "at"], "formats": ["u4", "2f4"]}
    bodies = ml.DeviceArray.zeros(2, fields | {"offsets": [0, 8]})
    kernel(bodies=bodies, workgroups=1)
    assert bodies.numpy()["at"].tolist() == [[0, 0], [0, 5]]
    with pytest.raises(LayoutError, match="`at` at byte 8"):
        kernel(bodies=ml.DeviceArray.zeros(2, fields), workgroups=1)


@pytest.mark.parametrize(
    ("act", "kind", "message"),
    [
        (lambda: ml.DeviceArray([2**40]), BindingError, "does not fit in int32"),
        (lambda: ml.DeviceArray(["a"]), BindingError, "numbers or records"),
        (lambda: ml.DeviceArray.empty(-1), BindingError, "shape"),
        (lambda: ml.DeviceArray.empty(1 << 60), LimitError, "max-buffer-size"),
        (lambda: ml.DeviceArray.empty(4)[::2], BindingError, "without a step"),
        (lambda: ml.DeviceArray.empty(4).reshape(3, -1), BindingError, "reshape"),
        (lambda: ml.DeviceArray.empty(3).view("f8"), BindingError, "view"),
        (lambda: ml.DeviceArray.empty(3).write([1]), BindingError, "Cannot write"),
        (lambda: ml.DeviceArray.empty(3, "u4").fill(-1), BindingError, "does not fit"),
    ],
)
def test_misuse(act, kind, message):
    with pytest.raises(kind, match=message):
        act()


@pytest.mark.parametrize("start", [0, 1, 3, 4])
def test_large_ranges_that_split_words_leave_their_neighbours_alone(start):
    host = np.random.default_rng(0).integers(0, 256, 200_003, np.uint8)
    array, part = ml.DeviceArray(host), slice(start, start + 150_002)
    host[part] = host[part][::-1]
    array[part].write(host[part])
    assert np.array_equal(array[part], host[part])
    assert np.array_equal(array.copy(), host)


def test_no_thread_touches_the_result_of_an_interrupted_read(monkeypatch):
    monkeypatch.setattr(chunks, "_MOST_BYTES", 1 << 14)
    host, stored = np.arange(100_000, dtype=np.uint32), []

    def store(target, source):
        if source[0] == 0:
            raise KeyboardInterrupt
        time.sleep(0.01)
        stored.append(source[0])
        return True

    array, gpu = ml.DeviceArray(host), ml.device()
    with pytest.raises(KeyboardInterrupt), gpu.commands:
        gpu.read_cells(array.range, array.dtype, host.copy(), store)
    count = len(stored)
    time.sleep(0.05)
    assert len(stored) == count > 0
    assert np.array_equal(array.numpy(), host)
