"""The logged copy of a kernel whose types have aliases."""

import numpy as np
import pytest

import matrixlog as ml


@pytest.mark.parametrize("row", ["Row", "array<Real, 2>"])
def test_whole_arrays_of_an_alias_are_logged(row):
    kernel = ml.Kernel(f"""
        alias Real = f32;
        alias Row = array<Real, 2>;
        var<workgroup> rows: array<{row}, 4>;
        @group(0) @binding(0) var<storage, read_write> a: array<Real>;
        @compute @workgroup_size(4) fn main(@builtin(local_invocation_index) i: u32) {{
            let mine: Row= Row(Real(i), a[i]);
            rows[i] = mine;
            workgroupBarrier();
            let other: {row} = rows[3 - i];
            a[i] = other[0] + other[1];
        }}""")
    a = np.arange(4, dtype=np.float32)
    with ml.capture() as run:
        kernel(a=a, workgroups=1)
    assert a.tolist() == [6, 4, 2, 0] and run.accesses >= 16 and not run.findings
