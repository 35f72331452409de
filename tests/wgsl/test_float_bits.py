import numpy as np
import pytest

import matrixlog as ml
from matrixlog.model.gpu_errors import LayoutError
from matrixlog.wgsl import types as t
from matrixlog.wgsl.entry import EntryPoint
from matrixlog.wgsl.shader import Shader

MODULE = """
struct Bin { count: atomic<u32>, total: atomic<u32> }
@group(0) @binding(0) var<storage, read_write> a: array<atomic<u32>>;
@group(0) @binding(1) var<storage, read_write> bins: array<Bin>;
var<workgroup> tile: array<atomic<u32>, 4>;
fn plus(bits: u32, x: f32) -> u32 { return bitcast<u32>(bitcast<f32>(bits) + x); }
@compute @workgroup_size(8) fn main(@builtin(local_invocation_index) i: u32) { BODY }"""
ADD = """let cell = &PLACE; var seen = atomicLoad(cell);
loop {
    let r = atomicCompareExchangeWeak(cell, seen, plus(seen, 0.5));
    if r.exchanged { break; }
    seen = r.old_value;
}"""


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (ADD.replace("PLACE", "a[i]"), True),
        ("atomicMax(&a[arrayLength(&a) - 1], bitcast<u32>(abs(f32(i))));", True),
        ("if atomicLoad(&a[0]) != 0u { atomicStore(&a[0], select(0u, plus(0, 1), i > 0)); }", True),
        ("atomicMin(&tile[0], bitcast<u32>(1f)); atomicMin(&a[0], atomicLoad(&tile[0]));", True),
        ("_ = bitcast<f32>(atomicCompareExchangeWeak(&a[0], 0u, 0u).old_value);", True),
        ("atomicStore(&a[0], 1u);", False),
        ("atomicAdd(&a[0], bitcast<u32>(f32(i)));", False),
        ("atomicStore(&a[0], u32(bitcast<f32>(atomicLoad(&a[0])) + 1.0));", False),
        ("atomicStore(&a[0], bitcast<u32>(f32(atomicLoad(&a[0])) + 1.0));", False),
        ("var x = atomicLoad(&a[0]); x += 1u; atomicStore(&a[0], plus(x, 1.0));", False),
        ("atomicMax(&a[0], bitcast<u32>(f32(i)) ^ 0x80000000u);", False),
        ("atomicMax(&a[0], bitcast<u32>(i32(i)));", False),
    ],
)
def test_which_atomics_hold_floats(body, expected):
    variable = EntryPoint(Shader(MODULE.replace("BODY", body)), None, {}).bindings[0]
    assert next(t.leaves(variable.type)).scalar.float_bits == expected


def test_floats_are_bound_in_every_form():
    kernel = ml.Kernel(MODULE.replace("BODY", ADD.replace("PLACE", "a[i % 2]")))
    words = np.float32([1, 2]).view(np.uint32)
    for a in (np.float32([1, 2]), np.float64([1, 2]), [1.0, 2.0], ml.DeviceArray([1.0, 2.0])):
        kernel(a=a, workgroups=1)
        assert np.asarray(a).tolist() == [3, 4]
    kernel(a=words, workgroups=1)
    assert words.view(np.float32).tolist() == [3, 4]


def test_an_entry_point_that_only_clears_them_takes_floats_too():
    clear = "@compute @workgroup_size(1) fn clear() { atomicStore(&a[0], 0u); }"
    a = np.float32([1, 2])
    ml.Kernel(MODULE.replace("BODY", ADD.replace("PLACE", "a[0]")) + clear, "clear")(
        a=a, workgroups=1
    )
    assert a.tolist() == [0, 2]


def test_each_field_is_judged_alone():
    body = ADD.replace("PLACE", "bins[0].total") + "atomicAdd(&bins[0].count, 1u);"
    kernel = ml.Kernel(MODULE.replace("BODY", body))
    bins = np.zeros(1, [("count", "u4"), ("total", "f4")])
    kernel(bins=bins, workgroups=1)
    assert bins.tolist() == [(8, 4.0)]
    with pytest.raises(LayoutError, match="`count` holds float32"):
        kernel(bins=np.zeros(1, [("count", "f4"), ("total", "f4")]), workgroups=1)
