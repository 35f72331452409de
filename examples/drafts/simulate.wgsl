// Drafted by matrixlog from heat.py:simulate. Yours to edit.
// Floats are 32-bit. Booleans and narrow integers take a word each, unless noted.

// `call.grid` sets these for each launch, to suit its sizes.
override LANES_X = 32; // The sides of a workgroup, which has 256 invocations.
override LANES_Y = 256 / LANES_X;
override ROWS = 1; // How many cells of a stencil each invocation works out.

struct WriteSpare {
    plate_rows: i32,
    plate_cols: i32,
    rate: f32,
}

@group(0) @binding(0) var<storage, read> plate: array<f32>;
@group(0) @binding(1) var<storage, read_write> spare: array<f32>;
@group(0) @binding(2) var<uniform> p: WriteSpare;

// Lines 7 and 8: at every size, no iteration touches a cell that another writes.
// Invocations cover (y, x), with x varying fastest. Each takes a few y in a row, since those read
// some of the same cells.
@compute @workgroup_size(LANES_X, LANES_Y)
fn write_spare(@builtin(global_invocation_id) id: vec3u) {
    for (var nth = 0; nth < ROWS; nth++) {
        let y = 1 + (i32(id.y) * ROWS + nth);
        let x = 1 + i32(id.x);
        if y >= p.plate_rows - 1 || x >= p.plate_cols - 1 {
            return;
        }
        let around = plate[(y - 1) * p.plate_cols + x] + plate[(y + 1) * p.plate_cols + x]
            + plate[y * p.plate_cols + x - 1] + plate[y * p.plate_cols + x + 1];
        // 10: new[y, x] = old[y, x] + rate * (around - 4 * old[y, x])
        spare[y * p.plate_cols + x] = plate[y * p.plate_cols + x]
            + p.rate * (around - 4.0 * plate[y * p.plate_cols + x]);
    }
}
