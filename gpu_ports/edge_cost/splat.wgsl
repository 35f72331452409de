// The geometry of a table of splats, as the columns of a PLY file give it.
const EPSILON = 1e-8;
const POWER = 1.6075;
const LEAST_LOG_SCALE = -27.6310211; // ln 1e-12
override LINEAR_OPACITY = false; // Whether `shapes` holds the opacity itself, and not its logit.

@group(2) @binding(0) var<storage, read> centres: array<f32>;
@group(2) @binding(1) var<storage, read> shapes: array<vec4f>; // ln of the scales; logit of opacity.
@group(2) @binding(2) var<storage, read> rotations: array<vec4f>; // w, x, y, z.

struct Splat {
    centre: vec3f,
    mass: f32,
    variances: vec3f,
    axes: mat3x3f,
    // False where a value is NaN or the splat has no finite size. WGSL's arithmetic need not
    // pass a NaN on, so this comes from the bits.
    sound: bool,
}

fn log_sum_exp(a: f32, b: f32) -> f32 {
    return max(a, b) + log(1.0 + exp(-abs(a - b)));
}

// Thomsen's approximation, in logarithms: the powers of small scales underflow.
fn area(log_scales: vec3f) -> f32 {
    let terms = POWER * (log_scales.xxy + log_scales.yzz);
    let largest = max(terms.x, max(terms.y, terms.z));
    let mean = dot(exp(terms - largest), vec3(1.0 / 3.0));
    return 12.5663706 * exp((largest + log(mean)) / POWER);
}

fn axes_of(quaternion: vec4f) -> mat3x3f {
    let unit = quaternion / max(length(quaternion), 1e-12);
    let w = unit.x;
    let x = unit.y;
    let y = unit.z;
    let z = unit.w;
    return mat3x3f(
        vec3(1.0 - 2.0 * (y * y + z * z), 2.0 * (x * y + w * z), 2.0 * (x * z - w * y)),
        vec3(2.0 * (x * y - w * z), 1.0 - 2.0 * (x * x + z * z), 2.0 * (y * z + w * x)),
        vec3(2.0 * (x * z + w * y), 2.0 * (y * z - w * x), 1.0 - 2.0 * (x * x + y * y)),
    );
}

fn magnitude_bits(values: vec4f) -> vec4u {
    return bitcast<vec4u>(values) & vec4(0x7fffffffu);
}

fn splat_at(row: u32) -> Splat {
    let centre = vec3(centres[3u * row], centres[3u * row + 1u], centres[3u * row + 2u]);
    let shape = shapes[row];
    let rotation = rotations[row];
    let infinity = vec4(0x7f800000u);
    // An infinite logit is an opacity of 0 or 1, but an opacity itself must be finite.
    let most = vec4(infinity.xyz, infinity.w - u32(LINEAR_OPACITY));
    let sound = all(magnitude_bits(shape) <= most) & all(shape.xyz < vec3(44.0))
        & all(magnitude_bits(rotation) < infinity)
        & all(magnitude_bits(vec4(centre, 0.0)) < infinity);
    let log_scales = max(shape.xyz, vec3(LEAST_LOG_SCALE));
    var mass = area(log_scales);
    if LINEAR_OPACITY {
        mass *= max(shape.w, 0.0);
    } else {
        mass /= 1.0 + exp(-clamp(shape.w, -80.0, 80.0));
    }
    return Splat(centre, mass, exp(2.0 * log_scales), axes_of(rotation), sound);
}
