// Moment matching. Pairs share no splat and each writes its own row of the next table, so each is
// an invocation. The rows of the unpaired splats come first there.
const WIDTH = 64u;
override FLAT = false; // 2D splats: a merged one keeps the two longest axes.

struct Plane {
    width: u32, // Cells in a row.
    first_merged: u32, // The row of pair 0 in the next table.
}

@group(0) @binding(0) var<uniform> plane: Plane;
@group(0) @binding(1) var<storage, read> i: array<u32>;
@group(0) @binding(2) var<storage, read> j: array<u32>;
@group(0) @binding(3) var<storage, read_write> single: array<u32>;
@group(0) @binding(4) var<storage, read_write> shares: array<vec2f>;
@group(0) @binding(5) var<storage, read_write> next_shapes: array<vec4f>;
@group(0) @binding(6) var<storage, read_write> next_rotations: array<vec4f>;
@group(0) @binding(7) var<storage, read> old: array<u32>;
@group(0) @binding(8) var<storage, read_write> next: array<u32>;
@group(0) @binding(9) var<storage, read_write> masses: array<f32>;

@compute @workgroup_size(WIDTH)
fn mark_paired(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= batch.count { return; }
    single[i[id.x]] = 0u;
    single[j[id.x]] = 0u;
}

// One invocation a cell, with `i` the unpaired rows.
@compute @workgroup_size(WIDTH)
fn copy_rows(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= batch.count { return; }
    let cell = batch.first + id.x;
    next[cell] = old[i[cell / plane.width] * plane.width + cell % plane.width];
}

// One invocation a cell, for centres and colours.
@compute @workgroup_size(WIDTH)
fn blend_rows(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= batch.count { return; }
    let cell = batch.first + id.x;
    let pair = cell / plane.width;
    let a = bitcast<f32>(old[i[pair] * plane.width + cell % plane.width]);
    let b = bitcast<f32>(old[j[pair] * plane.width + cell % plane.width]);
    // A step from the heavier splat, so that a far centre's size is not in the rounding.
    let share = shares[pair];
    let mean = select(a + share.y * (b - a), b + share.x * (a - b), share.y > share.x);
    next[plane.first_merged * plane.width + cell] = bitcast<u32>(mean);
}

// The row of the input that the other columns come from: the heavier splat's.
@compute @workgroup_size(WIDTH)
fn choose_heirs(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= batch.count { return; }
    let share = shares[id.x];
    next[plane.first_merged + batch.first + id.x] = old[select(i[id.x], j[id.x], share.y > share.x)];
}

// A symmetric matrix on its way to diagonal form, and the product of the rotations so far.
struct Jacobi {
    diagonal: vec3f,
    opposite: vec3f, // Entry c joins the two axes other than c.
    vectors: mat3x3f,
}

// Zeroes the entry of axes a < b.
fn rotate(state: ptr<function, Jacobi>, a: u32, b: u32) {
    let other = 3u - a - b;
    let entry = (*state).opposite[other];
    let tau = ((*state).diagonal[b] - (*state).diagonal[a]) / (2.0 * entry);
    let size = min(abs(tau), 1e18);
    let t = select(1.0, -1.0, tau < 0.0) / (size + sqrt(1.0 + size * size));
    let c = inverseSqrt(1.0 + t * t);
    let s = t * c;
    (*state).diagonal[a] -= t * entry;
    (*state).diagonal[b] += t * entry;
    let with_a = (*state).opposite[b];
    let with_b = (*state).opposite[a];
    (*state).opposite[b] = c * with_a - s * with_b;
    (*state).opposite[a] = s * with_a + c * with_b;
    (*state).opposite[other] = 0.0;
    let vector_a = (*state).vectors[a];
    let vector_b = (*state).vectors[b];
    (*state).vectors[a] = c * vector_a - s * vector_b;
    (*state).vectors[b] = s * vector_a + c * vector_b;
}

// Classical Jacobi, because the signs that it gives the vectors decide later rounds' costs.
fn eigenvectors(m: mat3x3f) -> mat3x3f {
    var state = Jacobi(
        vec3(m[0].x, m[1].y, m[2].z) + EPSILON,
        vec3(m[1].z, m[0].z, m[0].y),
        mat3x3f(vec3(1.0, 0.0, 0.0), vec3(0.0, 1.0, 0.0), vec3(0.0, 0.0, 1.0)),
    );
    for (var turn = 0u; turn < 24u; turn++) {
        let sizes = abs(state.opposite);
        let largest = max(sizes.x, max(sizes.y, sizes.z));
        if largest < 1e-12 { break; }
        if sizes.z == largest {
            rotate(&state, 0u, 1u);
        } else if sizes.y == largest {
            rotate(&state, 0u, 2u);
        } else {
            rotate(&state, 1u, 2u);
        }
    }
    return state.vectors;
}

// The unit (w, x, y, z) of the rotation with these columns.
fn quaternion(x: vec3f, y: vec3f, z: vec3f) -> vec4f {
    // These are the rows of 4 q q^T, all multiples of q. The longest has the least rounding.
    let by_w = vec4(1.0 + x.x + y.y + z.z, y.z - z.y, z.x - x.z, x.y - y.x);
    let by_x = vec4(by_w.y, 1.0 + x.x - y.y - z.z, x.y + y.x, z.x + x.z);
    let by_y = vec4(by_w.z, by_x.z, 1.0 - x.x + y.y - z.z, y.z + z.y);
    let by_z = vec4(by_w.w, by_x.w, by_y.w, 1.0 - x.x - y.y + z.z);
    let early = select(by_w, by_x, by_x.y > by_w.x);
    let late = select(by_y, by_z, by_z.w > by_y.z);
    return normalize(select(early, late, max(by_y.z, by_z.w) > max(by_w.x, by_x.y)));
}

// A matrix F with F F^T = share times the splat's covariance.
fn factor(splat: Splat, share: f32) -> mat3x3f {
    let reach = sqrt(share * splat.variances);
    return mat3x3f(reach.x * splat.axes[0], reach.y * splat.axes[1], reach.z * splat.axes[2]);
}

// A unit vector, and in w the merged variance along it. Taken from the factors, a small variance
// keeps its digits; in the matrix they are lost to the rounding of the largest.
fn with_variance(axis: vec3f, a: mat3x3f, b: mat3x3f, d: vec3f) -> vec4f {
    let along = vec3(dot(axis * a, axis * a), dot(axis * b, axis * b), dot(axis, d) * dot(axis, d));
    return vec4(axis, along.x + along.y + along.z + EPSILON);
}

fn sort_two(first: ptr<function, vec4f>, second: ptr<function, vec4f>) {
    if (*second).w > (*first).w {
        let smaller = *first;
        *first = *second;
        *second = smaller;
    }
}

@compute @workgroup_size(WIDTH)
fn merge_shapes(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= batch.count { return; }
    let first = splat_at(i[id.x]);
    let second = splat_at(j[id.x]);
    let weights = vec2(first.mass, second.mass) + 1e-30;
    let total = weights.x + weights.y;
    let share = weights / total;
    shares[id.x] = share;

    let a = factor(first, share.x);
    let b = factor(second, share.y);
    let d = sqrt(share.x * share.y) * (first.centre - second.centre);
    let between = mat3x3f(d.x * d, d.y * d, d.z * d);
    let vectors = eigenvectors(a * transpose(a) + b * transpose(b) + between);
    var x = with_variance(vectors[0], a, b, d);
    var y = with_variance(vectors[1], a, b, d);
    var z = with_variance(vectors[2], a, b, d);
    sort_two(&x, &y);
    sort_two(&y, &z);
    sort_two(&x, &y);

    var log_scales = 0.5 * log(vec3(x.w, y.w, z.w));
    if FLAT { log_scales.z = LEAST_LOG_SCALE; }
    let opacity = total / area(log_scales);
    // Each side is clamped apart, as float32 has no 1 - 1e-7.
    let logit = log(clamp(opacity, 1e-7, 1.0)) - log(max(1.0 - opacity, 1e-7));
    let row = plane.first_merged + batch.first + id.x;
    next_shapes[row] = vec4(log_scales, select(logit, opacity, LINEAR_OPACITY));
    next_rotations[row] = quaternion(x.xyz, y.xyz, cross(x.xyz, y.xyz));
}

// Invocation r of R sums the masses of rows r, r + R, and so on.
@compute @workgroup_size(WIDTH)
fn sum_masses(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= batch.count { return; }
    var total = 0.0;
    for (var row = id.x; row < arrayLength(&shapes); row += batch.count) {
        let splat = splat_at(row);
        if splat.sound { total += splat.mass; }
    }
    masses[id.x] = total;
}
