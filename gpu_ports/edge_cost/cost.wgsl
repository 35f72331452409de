// The cost of merging two splats. An edge reads its two ends and writes its own cell, so each is
// an invocation. Geometry takes 6 storage buffers; each plane of colours is a dispatch with 4.
const WIDTH = 64u;
const SAMPLE = vec3(1.6264323081902676, 0.003369734033261985, 1.050995844218513);

@group(0) @binding(0) var<storage, read> i: array<u32>;
@group(0) @binding(1) var<storage, read> j: array<u32>;
@group(0) @binding(2) var<storage, read_write> cost: array<f32>;
@group(0) @binding(3) var<storage, read> colours: array<vec4f>;
@group(0) @binding(4) var<uniform> colour_vectors: u32; // In a row of `colours`.
@group(0) @binding(5) var<uniform> splat_count: u32;
@group(0) @binding(6) var<storage, read_write> first_bad_edge: atomic<u32>;

fn squares(v: vec3f) -> vec3f {
    return v * v;
}

// The determinant of diag(a) + the sum of u u^T over u = b, c, d, e. By the Cauchy-Binet formula
// it is a sum of squares. Thin splats cancel most of the digits of a cofactor expansion.
fn determinant_of_sum(a: vec3f, b: vec3f, c: vec3f, d: vec3f, e: vec3f) -> f32 {
    let bc = cross(b, c);
    let de = cross(d, e);
    let lengths = squares(b) + squares(c) + squares(d) + squares(e);
    let areas = squares(bc) + squares(de) + squares(cross(b, d)) + squares(cross(b, e))
        + squares(cross(c, d)) + squares(cross(c, e));
    let volumes = vec4(dot(bc, d), dot(bc, e), dot(de, b), dot(de, c));
    return a.x * a.y * a.z + dot(a.yzx * a.zxy, lengths) + dot(a, areas) + dot(volumes, volumes);
}

// Of a share of a Gaussian at its centre, less the constant that cancels against the entropy's.
fn log_peak(share: f32, variances: vec3f) -> f32 {
    return log(share) - 0.5 * dot(log(variances), vec3(1.0));
}

fn divergence(a: Splat, b: Splat) -> f32 {
    let masses = vec2(a.mass, b.mass) + 1e-12;
    // Both by division: 1 - p would round a light splat's share to zero.
    let shares = max(masses / (masses.x + masses.y), vec2(1e-12));
    let p = shares.x;
    let q = shares.y;
    let v_a = a.variances + EPSILON;
    let v_b = b.variances + EPSILON;

    // Everything is measured along a's axes.
    let d = (a.centre - b.centre) * a.axes;
    let turn = transpose(a.axes) * b.axes;
    let reach = sqrt(q * v_b);
    let spread = determinant_of_sum(
        p * v_a + EPSILON, reach.x * turn[0], reach.y * turn[1], reach.z * turn[2], sqrt(p * q) * d,
    );
    let entropy = 0.5 * (log(max(spread, 1e-30)) + 3.0);

    // Each splat's sample, seen from the other in units of its deviations.
    let a_from_b = ((sqrt(v_a) * SAMPLE + d) * turn) / sqrt(v_b);
    let b_from_a = (turn * (sqrt(v_b) * SAMPLE) - d) / sqrt(v_a);
    let peak_a = log_peak(p, v_a);
    let peak_b = log_peak(q, v_b);
    let own = 0.5 * dot(SAMPLE, SAMPLE);
    return entropy + p * log_sum_exp(peak_a - own, peak_b - 0.5 * dot(a_from_b, a_from_b))
        + q * log_sum_exp(peak_b - own, peak_a - 0.5 * dot(b_from_a, b_from_a));
}

@compute @workgroup_size(WIDTH)
fn cost_geometry(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= batch.count { return; }
    let a = splat_at(i[id.x]);
    let b = splat_at(j[id.x]);
    let bits = select(0x7fc00000u, bitcast<u32>(divergence(a, b)), a.sound & b.sound);
    cost[id.x] = bitcast<f32>(bits);
}

@compute @workgroup_size(WIDTH)
fn cost_colours(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= batch.count { return; }
    let a = i[id.x] * colour_vectors;
    let b = j[id.x] * colour_vectors;
    var total = 0.0;
    for (var four = 0u; four < colour_vectors; four++) {
        let difference = colours[a + four] - colours[b + four];
        total += dot(difference, difference);
    }
    cost[id.x] += total;
}

@compute @workgroup_size(WIDTH)
fn find_bad_edge(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= batch.count { return; }
    if i[id.x] >= splat_count { atomicMin(&first_bad_edge, batch.first + id.x); }
}
