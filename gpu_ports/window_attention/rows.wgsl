// Operations in which each row of `out` comes from one row of `x`.
const LANES = 128u;
const ROW_LANES = 8u; // The lanes that share a row of the layer norm.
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

// Adds up the `share` of each lane of a row, and divides by the row's width.
fn row_mean(lane: u32, share: f32) -> f32 {
    workgroupBarrier(); // The previous shares have been read.
    shares[lane] = share;
    workgroupBarrier(); // Publishes these.
    var total = 0.0;
    for (var other = 0u; other < ROW_LANES; other++) {
        total += shares[lane / ROW_LANES * ROW_LANES + other];
    }
    return total / f32(sizes.width);
}

// The variance comes from a second pass: the mean of squares would cancel where the mean is large.
@compute @workgroup_size(LANES)
fn layer_norm(launch: Launch) {
    let row = invocation(launch) / ROW_LANES;
    let first = launch.lane % ROW_LANES;
    // Lanes past the last row have nothing to do, and still reach every barrier.
    let width = select(0u, sizes.width, row < sizes.rows);
    var total = 0.0;
    for (var column = first; column < width; column += ROW_LANES) {
        total += x[row * width + column];
    }
    let mean = row_mean(launch.lane, total);
    var squares = 0.0;
    for (var column = first; column < width; column += ROW_LANES) {
        let centred = x[row * width + column] - mean;
        squares += centred * centred;
    }
    let scale = inverseSqrt(row_mean(launch.lane, squares) + 1e-5);
    for (var column = first; column < width; column += ROW_LANES) {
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
