// Window partition. The CPU loop compares every token with every other, only to learn which share
// a window. A sort by (batch, window, place in the window) makes each window one run instead.
const LANES = 128u; // A power of two.

struct Layout {
    least: vec4i, // The least coordinates.
    phase: vec4u, // Their place in their window.
    width: vec4u, // 1 along the batch axis.
}

// A sort key is one word of a number whose digits are the four windows and the place.
struct Key {
    window_weight: vec4u, // 0 for the digits of other words.
    place_weight: vec4u,
}

struct Cell {
    window: vec4u,
    place: vec4u,
}

struct Status {
    windows: u32,
    duplicate: atomic<u32>, // The last position that repeats the one before it, or 0.
}

@group(0) @binding(0) var<storage, read> coords: array<vec4i>;
@group(0) @binding(1) var<uniform> grid: Layout;
@group(0) @binding(2) var<uniform> key: Key;
@group(0) @binding(3) var<storage, read> order: array<u32>;
@group(0) @binding(4) var<storage, read> numbers: array<u32>; // Of each position's window, from 1.
@group(0) @binding(5) var<storage, read_write> boxes: array<vec4i>;
@group(0) @binding(6) var<storage, read_write> keys: array<u32>;
@group(0) @binding(7) var<storage, read_write> opens: array<u32>;
@group(0) @binding(8) var<storage, read_write> status: Status;
@group(0) @binding(9) var<storage, read_write> starts: array<u32>;
@group(0) @binding(10) var<storage, read_write> slots: array<vec4u>;
@group(0) @binding(11) var<storage, read_write> lengths: array<u32>;

var<workgroup> lows: array<vec4i, LANES>;
var<workgroup> highs: array<vec4i, LANES>;

// Unsigned throughout: differences of i32 overflow, and some drivers get a negative `%` wrong.
fn cell_of(token: u32) -> Cell {
    let distance = bitcast<vec4u>(coords[token]) - bitcast<vec4u>(grid.least);
    let rest = distance % grid.width + grid.phase;
    return Cell(distance / grid.width + rest / grid.width, rest % grid.width);
}

fn key_of(token: u32) -> u32 {
    let cell = cell_of(token);
    return dot(cell.window, key.window_weight) + dot(cell.place, key.place_weight);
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

@compute @workgroup_size(LANES)
fn first_keys(launch: Launch) {
    let token = invocation(launch);
    if token < arrayLength(&keys) {
        keys[token] = key_of(token);
    }
}

// A more significant word, in the order that the earlier words gave.
@compute @workgroup_size(LANES)
fn later_keys(launch: Launch) {
    let position = invocation(launch);
    if position < arrayLength(&keys) {
        keys[position] = key_of(order[position]);
    }
}

@compute @workgroup_size(LANES)
fn mark_windows(launch: Launch) {
    let position = invocation(launch);
    if position == 0u {
        opens[0] = 1u;
    } else if position < arrayLength(&order) {
        let cell = cell_of(order[position]);
        let previous = cell_of(order[position - 1u]);
        let same_window = all(cell.window == previous.window);
        opens[position] = u32(!same_window);
        if same_window && all(cell.place == previous.place) {
            atomicMax(&status.duplicate, position);
        }
    }
}

@compute @workgroup_size(LANES)
fn find_starts(launch: Launch) {
    let position = invocation(launch);
    let count = arrayLength(&numbers);
    if position == count {
        status.windows = numbers[count - 1u];
        starts[numbers[count - 1u]] = count;
    } else if position < count && (position == 0u || numbers[position] != numbers[position - 1u]) {
        starts[numbers[position] - 1u] = position;
    }
}

// All that attention needs of a position, in one load: its token, its place as a row of the bias
// table, and the positions at which its window starts and ends.
@compute @workgroup_size(LANES)
fn fill_slots(launch: Launch) {
    let position = invocation(launch);
    if position < arrayLength(&order) {
        let token = order[position];
        let place = cell_of(token).place;
        let side = 2u * grid.width - 1u;
        let code = (place.y * side.z + place.z) * side.w + place.w;
        let number = numbers[position];
        slots[position] = vec4u(token, code, starts[number - 1u], starts[number]);
    }
}

// For each position, the length of its row of the window's block.
@compute @workgroup_size(LANES)
fn row_lengths(launch: Launch) {
    let position = invocation(launch);
    if position < arrayLength(&slots) {
        let slot = slots[position];
        lengths[position] = slot.w - slot.z;
    }
}
