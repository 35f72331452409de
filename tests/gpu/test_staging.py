import numpy as np
import pytest

import matrixlog as ml
from matrixlog.gpu import native, staging
from matrixlog.gpu.commands import Range

COUNT = """
@group(0) @binding(0) var<storage, read_write> words: array<u32>;
@compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {
    for (var turn = 0u; turn < 2000u; turn++) { words[id.x] += turn % 2u; }
}"""
ONCE = COUNT.replace("for (var turn = 0u; turn < 2000u; turn++)", "").replace("turn % 2u", "1u")


def wait_by_polling_for(seconds, monkeypatch):
    monkeypatch.setattr(staging, "_poll_seconds", lambda raw: seconds)


@pytest.mark.parametrize("seconds", [0.0, 1e-4, 60.0])
def test_every_way_of_waiting_sees_the_finished_work(monkeypatch, seconds):
    wait_by_polling_for(seconds, monkeypatch)
    start = np.arange(64 * 400, dtype=np.uint32)
    words = ml.DeviceArray(start)
    for turn in range(1, 6):
        ml.Kernel(COUNT)(words=words, workgroups=400)
        assert np.array_equal(words.numpy(), start + 1000 * turn)
    assert not native.waiting


@pytest.mark.parametrize("seconds", [0.0, 60.0])
def test_nothing_is_left_running_after_synchronize(monkeypatch, seconds):
    wait_by_polling_for(seconds, monkeypatch)
    gpu, words = ml.device(), ml.DeviceArray.zeros(1 << 20, np.uint32)
    probe = gpu.raw.create_buffer(size=4, usage="MAP_READ|COPY_DST")
    for _ in range(3):
        ml.Kernel(ONCE)(words=words, invocations=words.size)
    gpu.commands.copy(Range(probe, 0, 4), words[0].range)
    gpu.synchronize()
    # A buffer that the device is done with is mapped by the very next poll.
    answers, mapper = [], native.Mapper(probe, for_reading=True)
    monkeypatch.setitem(native.waiting, 0, answers.append)
    mapper.request(0, 4)
    native.poll(gpu.raw)
    assert answers == [""]
    assert np.frombuffer(mapper.memory(4), np.uint32)[0] == 3


def test_ctrl_c_inside_the_callback_reaches_the_caller(monkeypatch, capfd):
    class Interrupted(dict):
        def get(self, ticket):
            raise KeyboardInterrupt

    wait_by_polling_for(60.0, monkeypatch)
    words = ml.DeviceArray([1, 2, 3])
    words.numpy()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(native, "waiting", Interrupted())
        words.numpy()
    assert words.numpy().tolist() == [1, 2, 3]
    assert capfd.readouterr().err == ""


def test_an_abandoned_wait_does_not_answer_the_next(monkeypatch):
    def interrupt(raw):
        raise KeyboardInterrupt

    words = ml.DeviceArray.zeros(64 * 400, np.uint32)
    words.numpy()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(native, "poll", interrupt)
        ml.Kernel(COUNT)(words=words, workgroups=400)
        words.numpy()
    ml.Kernel(COUNT)(words=words, workgroups=400)
    assert (words.numpy() == 2000).all()
