// Greedy matching. The loop over sorted edges is sequential, but an edge that is the cheapest at
// both its ends is accepted whatever else happens. So all such edges are accepted at once, the
// edges that they block are dropped, and that repeats. Of equal costs the earlier edge wins.
const WIDTH = 256u;
const NONE = 0xffffffffu;

@group(0) @binding(0) var<storage, read_write> i: array<u32>;
@group(0) @binding(1) var<storage, read> j: array<u32>;
@group(0) @binding(2) var<storage, read_write> keys: array<u32>;
@group(0) @binding(3) var<storage, read_write> keep: array<u32>;
@group(0) @binding(4) var<storage, read_write> least_key: array<atomic<u32>>;
@group(0) @binding(5) var<storage, read_write> least_edge: array<atomic<u32>>;
@group(0) @binding(6) var<storage, read_write> partner: array<u32>;
@group(0) @binding(7) var<storage, read_write> pair_key: array<u32>; // At a pair's first end, or 0.
@group(0) @binding(8) var<uniform> k: u32;
@group(0) @binding(9) var<storage, read_write> seconds: array<u32>;

// With `j` the table of every splat's k neighbours, an edge leads to each of higher index.
@compute @workgroup_size(WIDTH)
fn flag_edges(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= batch.count { return; }
    keep[id.x] = u32(j[id.x] > (batch.first + id.x) / k);
}

// From places in that table to its rows.
@compute @workgroup_size(WIDTH)
fn find_owners(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= batch.count { return; }
    i[id.x] /= k;
}

// From the bits of costs to integers of the same order, which are never 0, and NONE if not finite.
@compute @workgroup_size(WIDTH)
fn make_keys(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= batch.count { return; }
    let bits = keys[id.x];
    let key = select(bits | 0x80000000u, ~bits, bits > 0x80000000u);
    keys[id.x] = select(key, NONE, (bits & 0x7f800000u) == 0x7f800000u);
}

// A key and an edge's number do not fit one atomic, so the least of each is a dispatch.
@compute @workgroup_size(WIDTH)
fn offer_keys(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= batch.count { return; }
    let key = keys[id.x];
    atomicMin(&least_key[i[id.x]], key);
    atomicMin(&least_key[j[id.x]], key);
}

fn offer_edge(end: u32, key: u32, edge: u32) {
    if key != NONE && atomicLoad(&least_key[end]) == key { atomicMin(&least_edge[end], edge); }
}

@compute @workgroup_size(WIDTH)
fn offer_edges(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= batch.count { return; }
    offer_edge(i[id.x], keys[id.x], batch.first + id.x);
    offer_edge(j[id.x], keys[id.x], batch.first + id.x);
}

fn accept(edge: u32) {
    partner[i[edge]] = j[edge];
    partner[j[edge]] = i[edge];
    pair_key[i[edge]] = keys[edge];
}

@compute @workgroup_size(WIDTH)
fn accept_cheapest(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= batch.count { return; }
    let edge = batch.first + id.x;
    if atomicLoad(&least_edge[i[id.x]]) == edge && atomicLoad(&least_edge[j[id.x]]) == edge {
        accept(id.x);
    }
}

fn is_open(edge: u32) -> bool {
    return keys[edge] != NONE && partner[i[edge]] == NONE && partner[j[edge]] == NONE;
}

@compute @workgroup_size(WIDTH)
fn flag_open(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= batch.count { return; }
    keep[id.x] = u32(is_open(id.x));
}

// The loop itself, over sorted edges, for chains in which every edge waits for the one before.
@compute @workgroup_size(1)
fn accept_in_turn() {
    for (var edge = 0u; edge < arrayLength(&keys); edge++) {
        if is_open(edge) { accept(edge); }
    }
}

@compute @workgroup_size(WIDTH)
fn find_partners(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= batch.count { return; }
    seconds[id.x] = partner[i[id.x]];
}
