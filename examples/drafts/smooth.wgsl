// Drafted by matrixlog from smooth.py:smooth. Yours to edit.
// Floats are 32-bit. Booleans and narrow integers take a word each, unless noted.

struct WriteOut {
    a_len: i32,
}

@group(0) @binding(0) var<storage, read_write> out: array<f32>;
@group(0) @binding(1) var<storage, read> a: array<f32>;
@group(0) @binding(2) var<uniform> p: WriteOut;

// Line 7: at every size, no iteration touches a cell that another writes.
// One invocation for each i.
@compute @workgroup_size(256)
fn write_out(@builtin(global_invocation_id) id: vec3u) {
    let i = 1 + i32(id.x);
    if i >= p.a_len - 1 {
        return;
    }
    // 8: out[i] = (a[i - 1] + a[i] + a[i + 1]) / 3
    out[i] = (a[i - 1] + a[i] + a[i + 1]) / 3.0;
}
