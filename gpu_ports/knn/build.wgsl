// Builds a KD-tree, one level at a time. The nodes of a level do not depend on each other.
//
// `lists` holds the points' indices three times, sorted by x, by y and by z within each node.
// The ends of a node's lists give its extent, and the first half of its widest list its left
// child. A stable partition then divides all three lists and leaves them sorted.
const WIDTH = 256u;
const NONE = 0xffffffffu;
override LEAF = 8u;

struct Level {
    points: u32,
    span: u32, // A node has `span` consecutive places in each list; the last may fill fewer.
}

@group(0) @binding(0) var<uniform> level: Level;
@group(0) @binding(1) var<storage, read> points: array<f32>;
@group(0) @binding(2) var<storage, read> lists: array<u32>;
@group(0) @binding(3) var<storage, read_write> first_bad_row: atomic<u32>;
@group(0) @binding(4) var<storage, read_write> keys: array<f32>;
@group(0) @binding(5) var<storage, read_write> goes_right: array<u32>;
@group(0) @binding(6) var<storage, read_write> flags: array<u32>;
@group(0) @binding(7) var<storage, read> rights_before: array<u32>;
@group(0) @binding(8) var<storage, read_write> divided: array<u32>;
@group(0) @binding(9) var<storage, read_write> leaves: array<vec4u>;
@group(0) @binding(10) var<storage, read_write> boxes: array<vec4u>;
@group(0) @binding(11) var<uniform> key_axis: u32;
@group(0) @binding(12) var<uniform> first_node: u32;
@group(0) @binding(13) var<uniform> columns: u32;

// Here `points` has 2 or 4 columns, and `keys` gets them with 3.
@compute @workgroup_size(WIDTH)
fn take_triples(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= batch.count { return; }
    for (var axis = 0u; axis < 3u; axis++) {
        var coordinate = 0.0;
        if axis < columns { coordinate = points[columns * id.x + axis]; }
        keys[3u * id.x + axis] = coordinate;
    }
}

@compute @workgroup_size(WIDTH)
fn find_non_finite(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= batch.count { return; }
    let at = 3u * id.x;
    let bits = bitcast<vec3u>(vec3(points[at], points[at + 1u], points[at + 2u]));
    if any((bits & vec3(0x7f800000u)) == vec3(0x7f800000u)) {
        atomicMin(&first_bad_row, batch.first + id.x);
    }
}

@compute @workgroup_size(WIDTH)
fn take_axis(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= batch.count { return; }
    keys[id.x] = points[3u * id.x + key_axis];
}

fn widest(size: vec3f) -> u32 {
    return select(u32(size.y > size.x), 2u, size.z > max(size.x, size.y));
}

fn extent(axis: u32, first: u32, last: u32) -> f32 {
    let list = axis * level.points;
    return points[3u * lists[list + last] + axis] - points[3u * lists[list + first] + axis];
}

@compute @workgroup_size(WIDTH)
fn choose_sides(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= batch.count { return; }
    let place = batch.first + id.x;
    let first = place & ~(level.span - 1u);
    let last = min(first + level.span, level.points) - 1u;
    let size = vec3(extent(0u, first, last), extent(1u, first, last), extent(2u, first, last));
    goes_right[lists[widest(size) * level.points + place]] = u32(place - first >= level.span / 2u);
}

@compute @workgroup_size(WIDTH)
fn flag_sides(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= batch.count { return; }
    for (var at = batch.first + id.x; at < 3u * level.points; at += level.points) {
        flags[at] = goes_right[lists[at]];
    }
}

@compute @workgroup_size(WIDTH)
fn divide_lists(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= batch.count { return; }
    let within = (batch.first + id.x) & (level.span - 1u);
    for (var at = batch.first + id.x; at < 3u * level.points; at += level.points) {
        let first = at - within;
        let rights = rights_before[at] - rights_before[first];
        divided[select(at - rights, first + level.span / 2u + rights, flags[at] != 0u)] = lists[at];
    }
}

// A point in `leaves` is the bits of its coordinates, then its index.
var<workgroup> staged: array<vec4u, WIDTH>;

// Of the staged points from `first` up to `end`. Any axis gives an exact search, and a sample of 16
// to 31 points finds a good one.
fn widest_axis(first: u32, end: u32) -> u32 {
    var box = empty_box();
    for (var at = first; at < end; at += max(1u, (end - first) / 16u)) {
        let point = staged[at];
        box = grown(box, point, point);
    }
    return widest(box.high - box.low);
}

// Orders as the coordinate does. It is an integer, since a GPU may take tiny floats for zero.
fn key_along(point: vec4u, axis: u32) -> u32 {
    let bits = select(select(point.x, point.y, axis == 1u), point.z, axis == 2u);
    return select(bits | 0x80000000u, ~bits, bits >= 0x80000000u);
}

// The lowest levels, for one node of WIDTH points. An invocation holds a point, and at each level
// moves it to its rank within its node. Counting out the ranks costs less than more dispatches.
@compute @workgroup_size(WIDTH)
fn finish_leaves(
    @builtin(global_invocation_id) id: vec3u,
    @builtin(local_invocation_index) lane: u32,
) {
    let start = batch.first + id.x - lane;
    let filled = min(WIDTH, arrayLength(&leaves) - start);
    var place = lane;
    var point = vec4u();
    if lane < filled {
        let index = lists[start + lane];
        let position = vec3(points[3u * index], points[3u * index + 1u], points[3u * index + 2u]);
        point = vec4(bitcast<vec3u>(position), index);
    }
    for (var span = WIDTH; span > LEAF; span /= 2u) {
        workgroupBarrier(); // The last level's points have been read.
        staged[place] = point;
        workgroupBarrier(); // Publishes this level's.
        point = staged[lane]; // So that neighbouring invocations work on the same node.
        place = lane;
        let first = lane & ~(span - 1u);
        let end = min(first + span, filled);
        if lane < filled && end - first > span / 2u {
            let axis = widest_axis(first, end);
            let own = key_along(point, axis);
            place = first;
            for (var at = first; at < end; at++) {
                let other = key_along(staged[at], axis);
                place += u32((other < own) | ((other == own) & (at < lane)));
            }
        }
    }
    if lane < filled {
        leaves[start + place] = point;
        divided[start + place] = point.w;
    }
}

// A node's two entries in `boxes` are its corners. The low one ends with the lowest index inside,
// which is NONE for a node without points.
struct Box { low: vec3f, high: vec3f, lowest: u32 }

fn empty_box() -> Box {
    return Box(vec3(3.4028234e38), vec3(-3.4028234e38), NONE);
}

fn grown(box: Box, low: vec4u, high: vec4u) -> Box {
    return Box(
        min(box.low, bitcast<vec3f>(low.xyz)),
        max(box.high, bitcast<vec3f>(high.xyz)),
        min(box.lowest, low.w),
    );
}

fn store(node: u32, box: Box) {
    boxes[2u * node] = vec4(bitcast<vec3u>(box.low), box.lowest);
    boxes[2u * node + 1u] = vec4(bitcast<vec3u>(box.high), 0u);
}

@compute @workgroup_size(WIDTH)
fn box_leaves(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= batch.count { return; }
    let leaf = batch.first + id.x;
    var box = empty_box();
    for (var at = leaf * LEAF; at < min(leaf * LEAF + LEAF, arrayLength(&leaves)); at++) {
        let point = leaves[at];
        box = grown(box, point, point);
    }
    store(first_node + leaf, box);
}

var<workgroup> level_boxes: array<Box, WIDTH>;

// A workgroup takes WIDTH nodes of one level, or all of a smaller one, and boxes their ancestors.
@compute @workgroup_size(WIDTH)
fn box_ancestors(
    @builtin(global_invocation_id) id: vec3u,
    @builtin(local_invocation_index) lane: u32,
) {
    let node = first_node + batch.first + id.x;
    let nodes = min(WIDTH, first_node);
    var box = empty_box();
    if lane < nodes {
        box = grown(box, boxes[2u * node], boxes[2u * node + 1u]);
        level_boxes[lane] = box;
    }
    for (var stride = 1u; stride < nodes; stride *= 2u) {
        workgroupBarrier(); // Publishes the level below.
        if lane % (2u * stride) == 0u && lane < nodes {
            let right = level_boxes[lane + stride];
            let lowest = min(box.lowest, right.lowest);
            box = Box(min(box.low, right.low), max(box.high, right.high), lowest);
            level_boxes[lane] = box;
            store(node / (2u * stride), box);
        }
    }
}
