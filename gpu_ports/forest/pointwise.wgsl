// The steps between the filter passes. Each pixel depends on that pixel alone: one invocation each.
// The x and y of the dispatch run over the pixels of a plane, and z over the planes. In a volume,
// "plane" stands for all the voxels of one channel.
override BITS = 32u; // Of a cell of the image: 8 or 16 for unsigned integers, 32 for floats.

struct Planes {
    area: u32,
    first: u32, // The result for plane p goes to plane `first + p * step` of `results`.
    step: u32,
}

@group(0) @binding(0) var<storage, read> a: array<f32>;
@group(0) @binding(1) var<storage, read> b: array<f32>;
@group(0) @binding(2) var<storage, read> c: array<f32>;
@group(0) @binding(3) var<storage, read> image: array<u32>;
@group(0) @binding(4) var<storage, read_write> results: array<f32>;
@group(0) @binding(5) var<uniform> job: Planes;
@group(0) @binding(6) var<storage, read> d: array<f32>;
@group(0) @binding(7) var<storage, read> e: array<f32>;
@group(0) @binding(8) var<storage, read> f: array<f32>;
@group(0) @binding(9) var<uniform> part: Box;

// A box of `size` at `corner` within a volume of size `whole`, each as (x, y, z).
struct Box { whole: vec3u, corner: vec3u, size: vec3u }

struct Place { inside: bool, pixel: u32, source: u32, result: u32 }

fn locate(here: Cell) -> Place {
    let pixel = number(here);
    let plane = job.first + here.id.z * job.step;
    return Place(pixel < job.area, pixel, here.id.z * job.area + pixel, plane * job.area + pixel);
}

// From interleaved channels to a plane of floats for each.
@compute @workgroup_size(WORKGROUP)
fn split_channels(here: Cell) {
    let cell = locate(here);
    if cell.inside {
        let index = cell.pixel * here.workgroups.z + here.id.z;
        let to_a_word = 32u / BITS;
        let bits = extractBits(image[index / to_a_word], index % to_a_word * BITS, BITS);
        results[cell.result] = select(f32(bits), bitcast<f32>(bits), BITS == 32u);
    }
}

@compute @workgroup_size(WORKGROUP)
fn add(here: Cell) {
    let cell = locate(here);
    if cell.inside {
        results[cell.result] = a[cell.source] + b[cell.source];
    }
}

@compute @workgroup_size(WORKGROUP)
fn subtract(here: Cell) {
    let cell = locate(here);
    if cell.inside {
        results[cell.result] = a[cell.source] - b[cell.source];
    }
}

@compute @workgroup_size(WORKGROUP)
fn multiply(here: Cell) {
    let cell = locate(here);
    if cell.inside {
        results[cell.result] = a[cell.source] * b[cell.source];
    }
}

// Scaled first: the structure tensor holds squares already, and their squares leave f32's range.
fn hypot(x: f32, y: f32) -> f32 {
    let scale = max(abs(x) + abs(y), 1e-37);
    return scale * length(vec2f(x, y) / scale);
}

@compute @workgroup_size(WORKGROUP)
fn magnitude(here: Cell) {
    let cell = locate(here);
    if cell.inside {
        results[cell.result] = hypot(a[cell.source], b[cell.source]);
    }
}

// Of [[a, b], [b, c]], into two planes, the larger first.
@compute @workgroup_size(WORKGROUP)
fn eigenvalues(here: Cell) {
    let cell = locate(here);
    if cell.inside {
        let xx = a[cell.source];
        let yy = c[cell.source];
        let spread = hypot(0.5 * (xx - yy), b[cell.source]);
        results[cell.result] = 0.5 * (xx + yy) + spread;
        results[cell.result + job.area] = 0.5 * (xx + yy) - spread;
    }
}

// Of [[a, b, c], [b, d, e], [c, e, f]], into three planes, the largest first. Jacobi's rotations
// keep nearly equal eigenvalues accurate, where the cubic's closed form loses half their digits.
@compute @workgroup_size(WORKGROUP)
fn eigenvalues_3d(here: Cell) {
    let cell = locate(here);
    if !cell.inside {
        return;
    }
    var diagonal = vec3f(a[cell.source], d[cell.source], f[cell.source]);
    var across = vec3f(e[cell.source], c[cell.source], b[cell.source]); // yz, xz and xy.
    let scale = max(dot(abs(diagonal) + abs(across), vec3f(1.0)), 1e-37);
    diagonal /= scale;
    across /= scale;
    // Each turn zeroes xy and then renames the axes. Four sweeps of three reach f32's precision.
    for (var turn = 0u; turn < 12u; turn++) {
        let gap = 0.5 * (diagonal.y - diagonal.x);
        let reach = max(abs(gap) + length(vec2f(gap, across.z)), 1e-15);
        let tangent = across.z / select(reach, -reach, gap < 0.0);
        let cosine = inverseSqrt(1.0 + tangent * tangent);
        let shift = tangent * across.z;
        diagonal = vec3f(diagonal.y + shift, diagonal.z, diagonal.x - shift);
        across = cosine * vec3f(across.y - tangent * across.x, 0.0, across.x + tangent * across.y);
    }
    diagonal *= scale;
    let low = min(diagonal.x, diagonal.y);
    let high = max(diagonal.x, diagonal.y);
    results[cell.result] = max(high, diagonal.z);
    results[cell.result + job.area] = max(low, min(high, diagonal.z));
    results[cell.result + 2u * job.area] = min(low, diagonal.z);
}

// Copies a box out of each channel of the volume `a`.
@compute @workgroup_size(WORKGROUP)
fn crop(here: Cell) {
    let cell = locate(here);
    if cell.inside {
        let row = cell.pixel / part.size.x;
        let at = part.corner + vec3u(cell.pixel % part.size.x, row % part.size.y, row / part.size.y);
        let slice = here.id.z * part.whole.z + at.z;
        results[cell.result] = a[(slice * part.whole.y + at.y) * part.whole.x + at.x];
    }
}
