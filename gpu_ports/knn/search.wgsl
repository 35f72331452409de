// Searches a KD-tree. A query reads the tree and writes only its own row, so each is an invocation.
// Queries run in leaf order, so that the invocations of a subgroup walk the same nodes.
// The host adds the consts K, and FOURS, which is K / 4 rounded up.
const WIDTH = 64u;
const NONE = 0xffffffffu;
override LEAF = 8u;
override WITH_DISTANCES = true;
// A float64 coordinate comes as two floats: its rounded value, on which the tree is built, and a
// residual. Each is subtracted from its like, so an offset is accurate however far out it is taken.
override HAS_RESIDUALS = false;
const LARGEST_RESIDUAL = 0x1p-24f; // As a share of the rounded value.

struct Search {
    first_leaf: u32,
    first_self: u32, // The index of the point that query 0 is, or NONE for separate queries.
    zero: u32, // 0, which the compiler must not know.
}

@group(0) @binding(0) var<uniform> search: Search;
@group(0) @binding(1) var<storage, read> leaves: array<vec4u>;
@group(0) @binding(2) var<storage, read> boxes: array<vec4u>;
@group(0) @binding(3) var<storage, read> queries: array<f32>;
@group(0) @binding(4) var<storage, read> order: array<u32>;
@group(0) @binding(5) var<storage, read_write> indices: array<u32>;
@group(0) @binding(6) var<storage, read_write> distances: array<f32>;
@group(0) @binding(7) var<storage, read_write> homes: array<u32>;
@group(0) @binding(8) var<storage, read> residuals: array<f32>; // By the index of the point.
@group(0) @binding(9) var<storage, read> query_residuals: array<f32>;

var<private> query_residual: vec3f;

// The bits of a squared distance, which order as the distance does, and an index for ties.
alias Rank = vec2u;

fn precedes(a: Rank, b: Rank) -> bool {
    return (a.x < b.x) | ((a.x == b.x) & (a.y < b.y));
}

// Passing the squares through an integer operation keeps them out of fused multiply-adds. Every
// adapter then rounds as NumPy does, and a box never ranks behind a point inside it.
fn rank(offset: vec3f, index: u32) -> Rank {
    let squares = bitcast<vec3f>(bitcast<vec3u>(offset * offset) | vec3(search.zero));
    return Rank(bitcast<u32>(squares.x + squares.y + squares.z), index);
}

// No point under `node` precedes this.
fn bound(node: u32, query: vec3f) -> Rank {
    let low = boxes[2u * node];
    let high = boxes[2u * node + 1u];
    let least = bitcast<vec3f>(low.xyz);
    let greatest = bitcast<vec3f>(high.xyz);
    var below = least - query;
    var above = query - greatest;
    if HAS_RESIDUALS {
        let slack = max(abs(least), abs(greatest)) * LARGEST_RESIDUAL;
        below -= slack + query_residual;
        above -= slack - query_residual;
    }
    // The corners of an empty node are the largest floats, and their squares would overflow.
    let is_empty = low.w == NONE;
    let gap = select(max(max(below, above), vec3(0.0)), vec3(0.0), is_empty);
    return select(rank(gap, low.w), Rank(NONE), is_empty);
}

fn query_at(row: u32) -> vec3f {
    return vec3(queries[3u * row], queries[3u * row + 1u], queries[3u * row + 2u]);
}

// The leaf that the search reaches first, to sort queries by.
@compute @workgroup_size(WIDTH)
fn locate(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= batch.count { return; }
    let query = query_at(id.x);
    var node = 1u;
    while node < search.first_leaf {
        node = 2u * node + u32(precedes(bound(2u * node + 1u, query), bound(2u * node, query)));
    }
    homes[id.x] = node - search.first_leaf;
}

// The nearest so far, sorted, four to a vector. Every index into them is a constant, so a GPU
// keeps them in registers.
var<private> best_distances: array<vec4u, FOURS>;
var<private> best_indices: array<vec4u, FOURS>;

fn worst() -> Rank {
    const last = K - 1u;
    return Rank(best_distances[last / 4u][last % 4u], best_indices[last / 4u][last % 4u]);
}

fn insert(candidate: Rank) {
    let distance = vec4(candidate.x);
    let index = vec4(candidate.y);
    var carried = candidate;
    for (var four = 0u; four < FOURS; four++) { // Unrolled.
        let d = best_distances[four];
        let i = best_indices[four];
        let moves = (distance < d) | ((distance == d) & (index < i));
        // What each entry leaves to the next: itself if it moves, or else the candidate.
        let left_d = select(distance, d, moves);
        let left_i = select(index, i, moves);
        best_distances[four] = select(d, vec4(carried.x, left_d.xyz), moves);
        best_indices[four] = select(i, vec4(carried.y, left_i.xyz), moves);
        carried = Rank(left_d.w, left_i.w);
    }
}

fn visit(leaf: u32, query: vec3f, skipped: u32) {
    for (var at = leaf * LEAF; at < min(leaf * LEAF + LEAF, arrayLength(&leaves)); at++) {
        let point = leaves[at];
        var offset = bitcast<vec3f>(point.xyz) - query;
        if HAS_RESIDUALS {
            let x = 3u * point.w;
            offset += vec3(residuals[x], residuals[x + 1u], residuals[x + 2u]) - query_residual;
        }
        let candidate = rank(offset, point.w);
        if precedes(candidate, worst()) & (point.w != skipped) { insert(candidate); }
    }
}

fn write(at: u32, distance: u32, index: u32) {
    indices[at] = index;
    if WITH_DISTANCES { distances[at] = bitcast<f32>(distance); }
}

@compute @workgroup_size(WIDTH)
fn find_nearest(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= batch.count { return; }
    let row = order[id.x];
    let query = query_at(row);
    if HAS_RESIDUALS {
        let x = 3u * row;
        query_residual = vec3(query_residuals[x], query_residuals[x + 1u], query_residuals[x + 2u]);
    }
    let skipped = select(search.first_self + row, NONE, search.first_self == NONE);
    for (var four = 0u; four < FOURS; four++) { // Unrolled.
        best_distances[four] = vec4(NONE);
        best_indices[four] = vec4(NONE);
    }

    // In place of a stack, bit b says that the ancestor b levels up has a sibling still to visit.
    var pending = 0u;
    var node = 1u;
    var promising = true;
    while promising {
        while promising && node < search.first_leaf {
            let left = bound(2u * node, query);
            let right = bound(2u * node + 1u, query);
            let right_first = precedes(right, left);
            node = 2u * node + u32(right_first);
            pending = 2u * pending + u32(precedes(select(right, left, right_first), worst()));
            promising = precedes(select(left, right, right_first), worst());
        }
        if promising { visit(node - search.first_leaf, query, skipped); }
        promising = false;
        while !promising && pending != 0u {
            let up = countTrailingZeros(pending);
            node = (node >> up) ^ 1u;
            pending = (pending >> up) ^ 1u;
            promising = precedes(bound(node, query), worst());
        }
    }

    for (var four = 0u; four < FOURS; four++) { // Unrolled.
        let d = best_distances[four];
        let i = best_indices[four];
        let at = row * K + 4u * four;
        write(at, d.x, i.x);
        if 4u * four + 1u < K { write(at + 1u, d.y, i.y); }
        if 4u * four + 2u < K { write(at + 2u, d.z, i.z); }
        if 4u * four + 3u < K { write(at + 3u, d.w, i.w); }
    }
}
