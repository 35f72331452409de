// Window partition. The CPU loop compares every token with every other, only to learn which share
// a window. A sort by batch and window makes each window one run instead, and then a token has
// only its own run to look through.
const LANES = 128u; // A power of two.
const OPENS = 0x80000000u; // Marks the first position of a window.

struct Layout {
    least: vec4i, // The least coordinates.
    phase: vec4u, // Their place in their window.
    width: vec4u, // 1 along the batch axis.
}

struct Cell {
    window: vec4u,
    place: vec4u,
}

@group(0) @binding(0) var<storage, read> coords: array<vec4i>;
@group(0) @binding(1) var<uniform> grid: Layout;
// A sort key is one word of a number whose digits are the batch and the window along each axis.
@group(0) @binding(2) var<uniform> weights: vec4u; // 0 for the digits of other words.
@group(0) @binding(3) var<storage, read> sorted: array<u32>; // Tokens.
@group(0) @binding(4) var<storage, read> marks: array<u32>;
@group(0) @binding(5) var<storage, read_write> boxes: array<vec4i>;
@group(0) @binding(6) var<storage, read_write> out: array<u32>;
@group(0) @binding(7) var<storage, read_write> duplicates: atomic<u32>;
@group(0) @binding(8) var<storage, read_write> slots: array<vec4u>;
@group(0) @binding(9) var<storage, read_write> sizes: array<atomic<u32>>; // By key.
@group(0) @binding(10) var<storage, read> starts: array<u32>; // Their exclusive scan.
@group(0) @binding(11) var<storage, read> arrivals: array<u32>;

var<workgroup> lows: array<vec4i, LANES>;
var<workgroup> highs: array<vec4i, LANES>;

// Unsigned throughout: differences of i32 overflow, and some drivers get a negative `%` wrong.
fn cell_of(token: u32) -> Cell {
    let distance = bitcast<vec4u>(coords[token]) - bitcast<vec4u>(grid.least);
    let rest = distance % grid.width + grid.phase;
    return Cell(distance / grid.width + rest / grid.width, rest % grid.width);
}

// The least and the greatest coordinates that each workgroup sees.
@compute @workgroup_size(LANES)
fn bound(launch: Launch) {
    let lane = launch.lane;
    var low = coords[0];
    var high = low;
    let stride = launch.groups.x * LANES;
    for (var token = invocation(launch); token < arrayLength(&coords); token += stride) {
        let voxel = coords[token];
        low = min(low, voxel);
        high = max(high, voxel);
    }
    lows[lane] = low;
    highs[lane] = high;
    for (var half = LANES / 2u; half > 0u; half /= 2u) {
        workgroupBarrier(); // Publishes the previous round's writes.
        if lane < half {
            lows[lane] = min(lows[lane], lows[lane + half]);
            highs[lane] = max(highs[lane], highs[lane + half]);
        }
    }
    if lane == 0u {
        boxes[2u * launch.group.x] = lows[0];
        boxes[2u * launch.group.x + 1u] = highs[0];
    }
}

fn key_of(token: u32) -> u32 {
    return dot(cell_of(token).window, weights);
}

// A counting sort. Tokens arrive at their window in any order, which `fill_slots` puts right.
@compute @workgroup_size(LANES)
fn count_tokens(launch: Launch) {
    let token = invocation(launch);
    if token < arrayLength(&out) {
        out[token] = atomicAdd(&sizes[key_of(token)], 1u);
    }
}

@compute @workgroup_size(LANES)
fn place_tokens(launch: Launch) {
    let token = invocation(launch);
    if token < arrayLength(&out) {
        out[starts[key_of(token)] + arrivals[token]] = token;
    }
}

// The keys for a radix sort, where the bounding box has too many windows to count in.
@compute @workgroup_size(LANES)
fn first_keys(launch: Launch) {
    let token = invocation(launch);
    if token < arrayLength(&out) {
        out[token] = key_of(token);
    }
}

// A more significant word, in the order that the earlier words gave.
@compute @workgroup_size(LANES)
fn later_keys(launch: Launch) {
    let position = invocation(launch);
    if position < arrayLength(&out) {
        out[position] = key_of(sorted[position]);
    }
}

// A position's mark is its code, and OPENS. The code numbers the places of a window so that the
// difference of two codes gives their row of the bias table.
@compute @workgroup_size(LANES)
fn mark_windows(launch: Launch) {
    let position = invocation(launch);
    if position >= arrayLength(&out) {
        return;
    }
    if position == 0u {
        atomicStore(&duplicates, 0u); // For `fill_slots`.
    }
    let cell = cell_of(sorted[position]);
    let side = 2u * grid.width - 1u;
    let code = (cell.place.y * side.z + cell.place.z) * side.w + cell.place.w;
    let opens = position == 0u || any(cell.window != cell_of(sorted[position - 1u]).window);
    out[position] = code | select(0u, OPENS, opens);
}

// Orders each window by code, in `out`. A slot is all that attention needs of a position, in one
// load: its token, its code, and the positions at which its window starts and ends.
@compute @workgroup_size(LANES)
fn fill_slots(launch: Launch) {
    let position = invocation(launch);
    let count = arrayLength(&marks);
    if position >= count {
        return;
    }
    // Only duplicates make a run longer than this, and such a run could be all of the input.
    let volume = grid.width.y * grid.width.z * grid.width.w;
    var start = position;
    while marks[start] < OPENS && position - start < volume {
        start--;
    }
    let code = marks[position] & ~OPENS;
    var end = start;
    var lower = 0u;
    var equal = 0u;
    loop {
        let other = marks[end] & ~OPENS;
        lower += u32(other < code);
        equal += u32(other == code);
        end++;
        if end == count || marks[end] >= OPENS || end - start > volume {
            break;
        }
    }
    if equal > 1u || end - start > volume {
        atomicOr(&duplicates, 1u);
    } else {
        out[start + lower] = sorted[position];
        slots[start + lower] = vec4u(sorted[position], code, start, end);
    }
}

// Flags the first position of each window, and the one past the last.
@compute @workgroup_size(LANES)
fn flag_starts(launch: Launch) {
    let position = invocation(launch);
    if position < arrayLength(&out) {
        out[position] = u32(position == arrayLength(&slots) || slots[position].z == position);
    }
}

// For each position, the length of its row of the window's block.
@compute @workgroup_size(LANES)
fn row_lengths(launch: Launch) {
    let position = invocation(launch);
    if position < arrayLength(&out) {
        let slot = slots[position];
        out[position] = slot.w - slot.z;
    }
}
