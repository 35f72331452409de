// 3x3 box blur. No iteration of the two outer CPU loops affects another,
// so each pixel gets one invocation.
struct Size {
    width: i32,
    height: i32,
}

@group(0) @binding(0) var<storage, read> src: array<f32>;
@group(0) @binding(1) var<storage, read_write> dst: array<f32>;
@group(0) @binding(2) var<uniform> size: Size;

@compute @workgroup_size(8, 8)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let x = i32(id.x);
    let y = i32(id.y);
    if x >= size.width || y >= size.height {
        return;
    }
    var total = 0.0;
    for (var dy = -1; dy <= 1; dy++) {
        for (var dx = -1; dx <= 1; dx++) {
            let row = clamp(y + dy, 0, size.height - 1);
            let column = clamp(x + dx, 0, size.width - 1);
            total += src[row * size.width + column];
        }
    }
    dst[y * size.width + x] = total / 9.0;
}
