// Drafted by matrixlog from blur.py:blur. Yours to edit.
// Floats are 32-bit. Booleans and narrow integers take a word each.

const TABLE = array<i32, 3>(-1, 0, 1);

struct WriteDst {
    height: i32,
    width: i32,
}

@group(0) @binding(0) var<storage, read> src: array<f32>;
@group(0) @binding(1) var<storage, read_write> dst: array<f32>;
@group(0) @binding(2) var<uniform> p: WriteDst;

// Lines 15 and 16: at every size, no iteration touches a cell that another writes.
// One invocation for each (y, x), with x varying fastest.
@compute @workgroup_size(32, 8)
fn write_dst(@builtin(global_invocation_id) id: vec3u) {
    let y = i32(id.y);
    let x = i32(id.x);
    if y >= p.height || x >= p.width {
        return;
    }
    var total = 0.0;
    for (var dy_index = 0; dy_index < 3; dy_index++) {
        let dy = TABLE[dy_index];
        for (var dx_index = 0; dx_index < 3; dx_index++) {
            let dx = TABLE[dx_index];
            total += src[min(max(y + dy, 0), p.height - 1) * p.width
                + min(max(x + dx, 0), p.width - 1)];
        }
    }
    // 21: dst[y, x] = total / 9
    dst[y * p.width + x] = total / 9.0;
}
