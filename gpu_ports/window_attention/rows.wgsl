// Operations in which each row of `out` comes from one row of `x`.
const LANES = 128u;
const TEAM = 8u; // The lanes that share a row of the layer norm.
const NO_ROW = 0xffffffffu;

struct Sizes {
    rows: u32,
    width: u32,
    source_width: u32,
}

@group(0) @binding(0) var<uniform> sizes: Sizes;
@group(0) @binding(1) var<storage, read> x: array<f32>;
@group(0) @binding(2) var<storage, read> weight: array<f32>;
@group(0) @binding(3) var<storage, read> bias: array<f32>;
@group(0) @binding(4) var<storage, read> sources: array<u32>;
@group(0) @binding(5) var<storage, read_write> out: array<f32>;

var<workgroup> shares: array<f32, LANES>;

fn team_mean(lane: u32, share: f32) -> f32 {
    workgroupBarrier(); // The previous shares have been read.
    shares[lane] = share;
    workgroupBarrier(); // Publishes these.
    var total = 0.0;
    for (var member = 0u; member < TEAM; member++) {
        total += shares[lane / TEAM * TEAM + member];
    }
    return total / f32(sizes.width);
}

// The variance comes from a second pass: the mean of squares would cancel where the mean is large.
@compute @workgroup_size(LANES)
fn layer_norm(launch: Launch) {
    let row = invocation(launch) / TEAM;
    let first = launch.lane % TEAM;
    // Lanes past the last row have nothing to do, and still reach every barrier.
    let width = select(0u, sizes.width, row < sizes.rows);
    var total = 0.0;
    for (var column = first; column < width; column += TEAM) {
        total += x[row * width + column];
    }
    let mean = team_mean(launch.lane, total);
    var squares = 0.0;
    for (var column = first; column < width; column += TEAM) {
        let centred = x[row * width + column] - mean;
        squares += centred * centred;
    }
    let scale = inverseSqrt(team_mean(launch.lane, squares) + 1e-5);
    for (var column = first; column < width; column += TEAM) {
        let cell = row * width + column;
        out[cell] = (x[cell] - mean) * scale * weight[column] + bias[column];
    }
}

fn copy_cell(cell: u32, source: u32) {
    let column = cell % sizes.width;
    var value = 0.0;
    if source != NO_ROW && column < sizes.source_width {
        value = x[source * sizes.source_width + column];
    }
    out[cell] = value;
}

// Row r is row sources[r] of `x`, or zeros.
@compute @workgroup_size(LANES)
fn gather(launch: Launch) {
    let cell = invocation(launch);
    if cell < arrayLength(&out) {
        copy_cell(cell, sources[cell / sizes.width]);
    }
}

// The same rows, cut short or padded with zeros.
@compute @workgroup_size(LANES)
fn resize(launch: Launch) {
    let cell = invocation(launch);
    if cell < arrayLength(&out) {
        copy_cell(cell, cell / sizes.width);
    }
}
