"""A call whose form is known takes a short path, which must behave as the full one does."""

import os

import numpy as np
import pytest

import matrixlog as ml
from matrixlog.gpu import binding
from matrixlog.model import gpu_errors as errors

RECORD = """
struct Job { at: u32, gain: f32, shift: vec3f, sign: i32, _pad: u32 }
@group(0) @binding(5) var<uniform> job: Job;
@group(0) @binding(1) var<storage, read_write> rows: array<vec4f>;
@group(0) @binding(0) var<storage> extra: f32;
@group(1) @binding(0) var<uniform> pair: vec2u;
@group(1) @binding(1) var<uniform> unused: u32;
@compute @workgroup_size(1) fn main() {
    rows[job.at] += vec4(job.gain * f32(job.sign), job.shift.z, extra, f32(pair.y));
}"""


def call(rows, n=0, /, **changes):
    job = {"sign": -1, "shift": (0, 0, n + 0.5), "at": n, "gain": np.float32(n)}
    job |= {key: changes.pop(key) for key in list(changes) if key in job}
    values = {"job": job, "rows": rows, "extra": 2.0 * n, "pair": (0, n), "workgroups": 1}
    ml.Kernel(RECORD)(**values | changes)


def test_each_call_keeps_its_numbers_and_only_the_first_is_checked_in_full(monkeypatch):
    count = 6000  # Their numbers fill the parameter buffer more than once.
    rows = ml.DeviceArray.zeros((count, 4))
    call(rows)
    monkeypatch.setattr(binding.Binder, "bind", None)
    for n in range(1, count):
        call(rows, n)
    n = np.arange(count)
    assert np.array_equal(rows, np.stack([-n, n + 0.5, 2 * n, n], axis=1))


def test_the_same_binding_may_be_numbers_or_on_the_device():
    rows, extra = ml.DeviceArray.zeros((2, 4)), ml.DeviceArray([100.0])
    for given in (1.0, extra, 1, np.float32([1]), extra, 1.0, True):
        call(rows, 1, extra=given, unused=0)
    call(rows, 1, at=1.0)
    assert rows.numpy()[1, 2] == 207


@pytest.mark.parametrize(
    ("changes", "kind", "message"),
    [
        ({"at": -1}, errors.LayoutError, "does not fit in uint32"),
        ({"sign": 2**31}, errors.LayoutError, "does not fit in int32"),
        ({"at": 0.5}, errors.LayoutError, "does not fit in uint32"),
        ({"extra": 1e39}, errors.LayoutError, "does not fit in float32"),
        ({"shift": (0, 0)}, errors.LayoutError, "has shape"),
        ({"shift": (0, 0, "0")}, errors.LayoutError, "no numbers"),
        ({"gain": np.array(1)}, errors.LayoutError, "holds int64"),
        ({"job": {"at": 0}}, errors.LayoutError, "no field"),
        ({"surplus": 0}, errors.BindingError, "no binding named"),
        ({"workgroups": 1.0}, errors.BindingError, "one to three counts"),
        ({"workgroups": (1, [1])}, errors.BindingError, "one to three counts"),
        ({"workgroups": None}, errors.BindingError, "either"),
        ({"invocations": 1}, errors.BindingError, "not both"),
        ({"workgroups": 1 << 31}, errors.LimitError, "per-dimension"),
    ],
)
def test_a_known_form_is_refused_as_a_new_one_is(changes, kind, message):
    rows = ml.DeviceArray.zeros((1, 4))
    call(rows)
    with pytest.raises(kind, match=message):
        call(rows, **changes)
    assert rows.numpy()[0, 1] == 0.5


def test_another_view_of_a_known_buffer_is_checked():
    rows = ml.DeviceArray.zeros((3, 4))
    call(rows)
    for view, message in ((rows.view("u4"), "holds uint32"), (rows.reshape(4, 3), "16 bytes")):
        with pytest.raises(errors.LayoutError, match=message):
            call(view)


def test_counts_on_the_device_are_read_when_the_dispatch_runs():
    rows, counts = ml.DeviceArray.zeros((1, 4)), ml.DeviceArray.empty(3, "u4")
    for count in (1, 0, 1):
        counts.fill(count)
        call(rows, workgroups=counts)
    assert rows.numpy()[0, 1] == 1


def test_a_known_form_is_still_logged():
    rows = ml.DeviceArray.zeros((1, 4))
    call(rows)
    with ml.capture() as run:
        call(rows)
    assert len(run.dispatches) == 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_known_form_is_refused_after_a_fork():
    rows = ml.DeviceArray.zeros((1, 4))
    call(rows)
    if (child := os.fork()) == 0:
        try:
            call(rows)
        except errors.DeviceError as error:
            os._exit(7 if "forked" in str(error) else 1)
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
