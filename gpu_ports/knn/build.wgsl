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
    var axis = u32(size.y > size.x);
    if size.z > max(size.x, size.y) { axis = 2u; }
    goes_right[lists[axis * level.points + place]] = u32(place - first >= level.span / 2u);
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
@compute @workgroup_size(WIDTH)
fn gather_leaves(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= batch.count { return; }
    let index = lists[batch.first + id.x];
    let point = vec3(points[3u * index], points[3u * index + 1u], points[3u * index + 2u]);
    leaves[batch.first + id.x] = vec4(bitcast<vec3u>(point), index);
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

@compute @workgroup_size(WIDTH)
fn box_parents(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= batch.count { return; }
    let node = first_node + batch.first + id.x;
    let left = grown(empty_box(), boxes[4u * node], boxes[4u * node + 1u]);
    store(node, grown(left, boxes[4u * node + 2u], boxes[4u * node + 3u]));
}
