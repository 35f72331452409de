// A linear layer. Every cell is independent, but a row of `x` feeds a whole row of `out` and a
// weight a whole column, so an invocation sums an 8 x 8 tile and uses each load eight times.
const LANES = 128u;

struct Sizes {
    rows: u32,
    gelu: u32,
    accumulate: u32,
}

@group(0) @binding(0) var<uniform> sizes: Sizes;
// The host pads the inputs to a multiple of 4, and the outputs to a multiple of 8.
@group(0) @binding(1) var<storage, read> x: array<vec4f>;
@group(0) @binding(2) var<storage, read> weight: array<vec4f>; // [input][output]
@group(0) @binding(3) var<storage, read> bias: array<vec4f>;
@group(0) @binding(4) var<storage, read_write> out: array<vec4f>;

// Four inputs of four rows. The last row stands in for those past it.
fn x_block(row: u32, quad: u32, pitch: u32) -> mat4x4f {
    let at = min(row + vec4u(0u, 1u, 2u, 3u), vec4u(sizes.rows - 1u)) * pitch + quad;
    return mat4x4f(x[at.x], x[at.y], x[at.z], x[at.w]);
}

fn weight_block(input: u32, quad: u32, pitch: u32) -> mat4x4f {
    let at = (input + vec4u(0u, 1u, 2u, 3u)) * pitch + quad;
    return mat4x4f(weight[at.x], weight[at.y], weight[at.z], weight[at.w]);
}

// `sum + w * row`, in an order that takes nothing but fused multiply-adds.
fn add_row(sum: vec4f, w: mat4x4f, row: vec4f) -> vec4f {
    return sum + w[0] * row.x + w[1] * row.y + w[2] * row.z + w[3] * row.w;
}

fn add_rows(sums: mat4x4f, w: mat4x4f, rows: mat4x4f) -> mat4x4f {
    return mat4x4f(
        add_row(sums[0], w, rows[0]),
        add_row(sums[1], w, rows[1]),
        add_row(sums[2], w, rows[2]),
        add_row(sums[3], w, rows[3]),
    );
}

// WGSL has no erf. This is formula 7.1.26 of Abramowitz and Stegun, good to 1.5e-7.
fn gelu(value: vec4f) -> vec4f {
    let z = abs(value) * sqrt(0.5);
    let t = 1.0 / (1.0 + 0.3275911 * z);
    let high = 1.421413741 + t * (-1.453152027 + t * 1.061405429);
    let tail = 0.5 * t * (0.254829592 + t * (-0.284496736 + t * high)) * exp(-z * z);
    return value * select(1.0 - tail, tail, value < vec4f());
}

fn store(row: u32, quad: u32, sum: vec4f) {
    if row < sizes.rows {
        let cell = row * arrayLength(&bias) + quad;
        var value = sum + bias[quad];
        if sizes.gelu != 0u {
            value = gelu(value);
        }
        if sizes.accumulate != 0u {
            value += out[cell];
        }
        out[cell] = value;
    }
}

fn store_rows(row: u32, quad: u32, sums: mat4x4f) {
    store(row, quad, sums[0]);
    store(row + 1u, quad, sums[1]);
    store(row + 2u, quad, sums[2]);
    store(row + 3u, quad, sums[3]);
}

@compute @workgroup_size(LANES)
fn linear(launch: Launch) {
    let out_quads = arrayLength(&bias);
    let in_quads = arrayLength(&weight) / out_quads / 4u;
    // The tile's two quads lie half a row apart, so that neighbours touch neighbouring cells.
    let half = out_quads / 2u;
    let row = invocation(launch) / half * 8u;
    let left = invocation(launch) % half;
    if row >= sizes.rows {
        return;
    }
    var sums: array<mat4x4f, 4>;
    for (var quad = 0u; quad < in_quads; quad++) {
        let upper = x_block(row, quad, in_quads);
        let lower = x_block(row + 4u, quad, in_quads);
        let first = weight_block(4u * quad, left, out_quads);
        let second = weight_block(4u * quad, left + half, out_quads);
        sums[0] = add_rows(sums[0], first, upper);
        sums[1] = add_rows(sums[1], first, lower);
        sums[2] = add_rows(sums[2], second, upper);
        sums[3] = add_rows(sums[3], second, lower);
    }
    store_rows(row, left, sums[0]);
    store_rows(row + 4u, left, sums[1]);
    store_rows(row, left + half, sums[2]);
    store_rows(row + 4u, left + half, sums[3]);
}
