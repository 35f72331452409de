"""`show` and `why` find a result that stays on the device, wherever it is in the returned value."""

import pytest

PROGRAM = """
import numpy as np
import matrixlog as ml

KERNEL = ml.Kernel('''
@group(0) @binding(0) var<storage, read> a: array<f32>;
@group(0) @binding(1) var<storage, read_write> out: array<f32>;
@compute @workgroup_size(4) fn main(@builtin(global_invocation_id) id: vec3u) {{
    out[id.x] = a[3u - id.x];
}}''')

def inputs(rng):
    return {{"a": rng.random(4, np.float32)}}

def reverse(a):
    out = ml.DeviceArray.empty(4)
    KERNEL(a=a, out=out, workgroups=1)
    return {result}
"""


@pytest.mark.parametrize(
    ("result", "name"),
    [
        ("out", "return"),
        ("1, out", "return[1]"),
        ("[out, a]", "return[0]"),
        ("{'flipped': out}", "return['flipped']"),
        ("{'all': [(out,)]}", "return['all'][0][0]"),
    ],
)
def test_a_device_array_is_found_in_the_result(cli, tmp_path, result, name):
    path = tmp_path / "program.py"
    path.write_text(PROGRAM.format(result=result))
    status, out, _ = cli("why", f"{path}:reverse", "--of", name, "--at", "0")
    assert status == 0
    assert "a[3]" in out.partition("depends on:")[2]
    status, out, _ = cli("show", f"{path}:reverse")
    assert status == 0
    assert name in out
