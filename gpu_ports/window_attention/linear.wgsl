// A linear layer. A row of `x` feeds a whole row of `out` and a row of weights a whole column, so a
// workgroup keeps a slice of both in its memory and each invocation sums 8 rows of 4 columns.
const LANES = 128u;
const ROWS = 128u; // Of a workgroup's tile.
const QUADS = 8u; // Its columns, in fours.
const STEP = 16u; // The inputs of a slice.
const PITCH = ROWS / 4u + 1u; // The odd length spreads the stores over the banks.

override GELU = false;
override ACCUMULATE = false;

struct Sizes {
    rows: u32,
    inputs: u32,
    outputs: u32,
}

@group(0) @binding(0) var<uniform> sizes: Sizes;
@group(0) @binding(1) var<storage, read> x: array<f32>;
// [input][output], and both padded with zeros to whole tiles and slices.
@group(0) @binding(2) var<storage, read> weight: array<vec4f>;
@group(0) @binding(3) var<storage, read> bias: array<vec4f>;
@group(0) @binding(4) var<storage, read_write> out: array<f32>;

var<workgroup> x_slice: array<vec4f, STEP * PITCH>; // [input][four rows]
var<workgroup> weight_slice: array<vec4f, STEP * QUADS>; // One for each lane.

fn x_at(row: u32, input: u32) -> f32 {
    if row < sizes.rows && input < sizes.inputs {
        return x[row * sizes.inputs + input];
    }
    return 0.0;
}

fn outer(w: vec4f, rows: vec4f) -> mat4x4f {
    return mat4x4f(w * rows.x, w * rows.y, w * rows.z, w * rows.w);
}

// WGSL has no erf. This is formula 7.1.26 of Abramowitz and Stegun, good to 1.5e-7.
fn gelu(value: vec4f) -> vec4f {
    let z = abs(value) * sqrt(0.5);
    let t = 1.0 / (1.0 + 0.3275911 * z);
    let high = 1.421413741 + t * (-1.453152027 + t * 1.061405429);
    let tail = 0.5 * t * (0.254829592 + t * (-0.284496736 + t * high)) * exp(-z * z);
    return value * select(1.0 - tail, tail, value < vec4f());
}

fn store(row: u32, column: u32, value: f32) {
    if row < sizes.rows && column < sizes.outputs {
        let cell = row * sizes.outputs + column;
        if ACCUMULATE {
            out[cell] += value;
        } else {
            out[cell] = value;
        }
    }
}

fn store_rows(first: u32, quad: u32, sums: mat4x4f) {
    var rest = sums;
    for (var row = first; row < first + 4u; row++) {
        var value = rest[0] + bias[quad];
        if GELU {
            value = gelu(value);
        }
        store(row, 4u * quad, value.x);
        store(row, 4u * quad + 1u, value.y);
        store(row, 4u * quad + 2u, value.z);
        store(row, 4u * quad + 3u, value.w);
        // Shifting keeps the sums in registers, which an index that varies would not.
        rest = mat4x4f(rest[1], rest[2], rest[3], rest[0]);
    }
}

@compute @workgroup_size(LANES)
fn linear(launch: Launch) {
    let lane = launch.lane;
    let quads = arrayLength(&bias);
    let first_row = workgroup_number(launch) / (quads / QUADS) * ROWS;
    let quad = workgroup_number(launch) % (quads / QUADS) * QUADS + lane % QUADS;
    let band = lane / QUADS * 2u; // This lane's rows in the tile, in fours.

    var upper = mat4x4f();
    var lower = mat4x4f();
    for (var first = 0u; first < sizes.inputs; first += STEP) {
        workgroupBarrier(); // The previous slice has been read.
        weight_slice[lane] = weight[(first + lane / QUADS) * quads + quad];
        let input = first + lane % STEP;
        for (var turn = 0u; turn < ROWS / 4u; turn += LANES / STEP) {
            let four = turn + lane / STEP;
            let row = first_row + 4u * four;
            x_slice[lane % STEP * PITCH + four] = vec4f(
                x_at(row, input), x_at(row + 1u, input), x_at(row + 2u, input), x_at(row + 3u, input)
            );
        }
        workgroupBarrier(); // Publishes this slice.
        for (var step = 0u; step < STEP; step++) {
            let w = weight_slice[step * QUADS + lane % QUADS];
            upper += outer(w, x_slice[step * PITCH + band]);
            lower += outer(w, x_slice[step * PITCH + band + 1u]);
        }
    }
    store_rows(first_row + 4u * band, quad, upper);
    store_rows(first_row + 4u * band + 4u, quad, lower);
}
