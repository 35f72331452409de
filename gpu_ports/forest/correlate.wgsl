// One pass of a separable filter, along the rows or the columns of every plane. Along z, each
// slice of a volume counts as one long row.
// No output of the CPU loop depends on another, and neighbours along the axis read nearly the same
// pixels. So an invocation makes four neighbours, and each tap costs it two loads instead of eight.
override ALONG_ROWS: bool;
override WIDE = select(32u, 16u, ALONG_ROWS);
override HIGH = 256u / WIDE;

struct Pass {
    width: u32,
    height: u32,
    radius: i32,
    parity: f32, // 1 for an even kernel, -1 for an odd one.
    first: u32,  // Channel c of `source` becomes channel `first + c * step` of `filtered`.
    step: u32,
    slices: u32, // The planes of one channel.
}

@group(0) @binding(0) var<storage, read> source: array<f32>;
@group(0) @binding(1) var<storage, read> weights: array<f32>; // For offsets 0 to `radius`.
@group(0) @binding(2) var<storage, read_write> filtered: array<f32>;
@group(0) @binding(3) var<uniform> job: Pass;

struct Line { start: u32, stride: u32, last: u32 }

// Mirrors at both ends without repeating them, as often as a wide kernel needs.
fn pixel(line: Line, position: i32) -> f32 {
    var at = u32(abs(position));
    if at > line.last {
        let period = max(2u * line.last, 1u);
        at %= period;
        at = min(at, period - at);
    }
    return source[line.start + at * line.stride];
}

@compute @workgroup_size(WIDE, HIGH)
fn correlate(@builtin(global_invocation_id) id: vec3u) {
    let corner = id.xy * select(vec2u(1u, 4u), vec2u(4u, 1u), ALONG_ROWS);
    if corner.x >= job.width || corner.y >= job.height {
        return;
    }
    let area = job.width * job.height;
    var start = corner.x;
    var line = Line(id.z * area + start, job.width, job.height - 1u);
    var centre = i32(corner.y);
    if ALONG_ROWS {
        start = corner.y * job.width;
        line = Line(id.z * area + start, 1u, job.width - 1u);
        centre = i32(corner.x);
    }

    var ahead = vec4f(
        pixel(line, centre),
        pixel(line, centre + 1),
        pixel(line, centre + 2),
        pixel(line, centre + 3),
    );
    var behind = ahead;
    var total = weights[0] * ahead;
    for (var offset = 1; offset <= job.radius; offset++) {
        ahead = vec4f(ahead.yzw, pixel(line, centre + 3 + offset));
        behind = vec4f(pixel(line, centre - offset), behind.xyz);
        total += weights[offset] * (ahead + job.parity * behind);
    }

    let channel = job.first + id.z / job.slices * job.step;
    start += (channel * job.slices + id.z % job.slices) * area;
    for (var next = 0u; next < 4u; next++) {
        let at = u32(centre) + next;
        if at <= line.last {
            filtered[start + at * line.stride] = total[next];
        }
    }
}
