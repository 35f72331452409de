// Drafted by matrixlog from blur.py:blur. Yours to edit.
// Floats are 32-bit. Booleans and narrow integers take a word each, unless noted.

// `call.grid` sets these for each launch, to suit its sizes.
override LANES_X = 32; // The sides of a workgroup, which has 256 invocations.
override LANES_Y = 256 / LANES_X;
override ROWS = 1; // How many cells of a stencil each invocation works out.

struct WriteDst {
    height: i32,
    width: i32,
}

@group(0) @binding(0) var<storage, read> src: array<f32>;
@group(0) @binding(1) var<storage, read_write> dst: array<f32>;
@group(0) @binding(2) var<uniform> p: WriteDst;

// Lines 15 and 16: at every size, no iteration touches a cell that another writes.
// Invocations cover (y, x), with x varying fastest. Each takes a few y in a row, since those read
// some of the same cells.
@compute @workgroup_size(LANES_X, LANES_Y)
fn write_dst(@builtin(global_invocation_id) id: vec3u) {
    for (var nth = 0; nth < ROWS; nth++) {
        let y = i32(id.y) * ROWS + nth;
        let x = i32(id.x);
        if y >= p.height || x >= p.width {
            return;
        }
        var total = 0.0;
        total += src[min(max(y - 1, 0), p.height - 1) * p.width + min(max(x - 1, 0), p.width - 1)];
        total += src[min(max(y - 1, 0), p.height - 1) * p.width + min(max(x, 0), p.width - 1)];
        total += src[min(max(y - 1, 0), p.height - 1) * p.width + min(max(x + 1, 0), p.width - 1)];
        total += src[min(max(y, 0), p.height - 1) * p.width + min(max(x - 1, 0), p.width - 1)];
        total += src[min(max(y, 0), p.height - 1) * p.width + min(max(x, 0), p.width - 1)];
        total += src[min(max(y, 0), p.height - 1) * p.width + min(max(x + 1, 0), p.width - 1)];
        total += src[min(max(y + 1, 0), p.height - 1) * p.width + min(max(x - 1, 0), p.width - 1)];
        total += src[min(max(y + 1, 0), p.height - 1) * p.width + min(max(x, 0), p.width - 1)];
        total += src[min(max(y + 1, 0), p.height - 1) * p.width + min(max(x + 1, 0), p.width - 1)];
        // 21: dst[y, x] = total / 9
        dst[y * p.width + x] = total / 9.0;
    }
}
