import numpy as np
import pytest

import matrixlog as ml
from matrixlog.model import gpu_errors as errors

IDS = """
struct Ids { @builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) lane: u32 }
@group(0) @binding(0) var<storage, read_write> out: array<vec4u>;
var<workgroup> lanes: atomic<u32>;
@compute @workgroup_size(2) fn main(
    ids: Ids, @builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) grid: vec3u
) {
    atomicAdd(&lanes, 1u);
    workgroupBarrier();
    if ids.lane == 1u {
        let number = (ids.group.z * grid.y + ids.group.y) * grid.x + ids.group.x;
        out[number] += vec4u(id, atomicLoad(&lanes));
    }
}"""


@pytest.mark.parametrize("invocations", [(5, 2, 3), (2 * 65_537 - 1, 1, 1), (1, 65_537, 2)])
def test_invocations_of_any_number_see_their_own_ids(invocations):
    x, y, z = invocations
    z, y, x = np.indices((z, y, (x + 1) // 2)).reshape(3, -1)
    out = np.zeros((len(x) + 9, 4), np.uint32)
    ml.Kernel(IDS)(out=out, invocations=invocations)
    assert np.array_equal(out[:-9], np.stack([2 * x + 1, y, z, np.full_like(x, 2)], axis=1))
    assert not out[-9:].any()


def test_no_invocations_do_nothing():
    out = np.zeros((1, 4), np.uint32)
    ml.Kernel(IDS)(out=out, invocations=(1 << 20, 0))
    assert not out.any()


def test_a_binding_called_invocations_keeps_the_keyword():
    kernel = ml.Kernel(
        """@group(0) @binding(0) var<storage, read_write> invocations: atomic<u32>;
        @compute @workgroup_size(4) fn main() { atomicAdd(&invocations, 1u); }"""
    )
    count = np.zeros(1, np.uint32)
    kernel(invocations=count, workgroups=2)
    kernel.dispatch({"invocations": count}, invocations=9)
    assert count[0] == 8 + 12


@pytest.mark.parametrize(
    ("size", "kind", "message"),
    [
        ({}, errors.BindingError, "either `workgroups` or `invocations`"),
        ({}, TypeError, "either `workgroups` or `invocations`"),
        ({"workgroups": 1, "invocations": 1}, errors.BindingError, "not both"),
        ({"invocations": 2.5}, errors.BindingError, "`invocations` must be one to three counts"),
        ({"invocations": 2**32 + 1}, errors.LimitError, "along an axis"),
        ({"invocations": (2**20, 2**20)}, errors.LimitError, "workgroups"),
    ],
)
def test_bad_sizes(size, kind, message):
    with pytest.raises(kind, match=message):
        ml.Kernel(IDS)(out=np.zeros((1, 4), np.uint32), **size)


def test_repeated_calls_past_the_limit_see_their_own_counts():
    kernel = ml.Kernel("""
        @group(0) @binding(0) var<storage, read_write> out: array<u32>;
        @group(0) @binding(1) var<uniform> amount: u32;
        @compute @workgroup_size(1) fn main(@builtin(global_invocation_id) id: vec3u) {
            out[id.x] += amount;
        }""")
    out, expected = ml.DeviceArray.zeros(70_000, np.uint32), np.zeros(70_000)
    for amount, count in enumerate([65_537, 65_538, 100, 65_537, 65_537, 65_538], 1):
        kernel(out=out, amount=amount, invocations=count)
        expected[:count] += amount
    assert np.array_equal(out.numpy(), expected)
