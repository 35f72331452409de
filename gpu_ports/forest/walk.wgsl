// Trees as data. The CPU's loop over samples is parallel, and its loop over trees only adds, so one
// invocation takes a sample down every tree. Integer votes make the sum independent of their order.
override COLUMN_BITS: u32;
override QUADS: u32;  // Of classes, counted in one dispatch: at most 4.
override STAGED: u32; // The columns kept in workgroup memory: all, or 0 if they are too many.

struct Batch { trees: u32, first_quad: u32, add: u32 }

// The roots come first, padded with leaves that cast no votes, and a right child follows its
// sibling. A split holds its threshold's key, and from the top bit down: left child, whether NaN
// goes left, column. A leaf holds its row of `leaves`, and 0.
@group(0) @binding(3) var<storage, read> nodes: array<vec2u>;
@group(0) @binding(4) var<storage, read> leaves: array<vec4u>;
@group(0) @binding(5) var<uniform> batch: Batch;

// Registers cannot be indexed by data. Each invocation has its own cells here, so there are no
// barriers, and its own bank, whichever columns its neighbours want.
override STAGE_CELLS = max(STAGED * WIDE * HIGH, 1u);
var<workgroup> stage: array<u32, STAGE_CELLS>;

fn descend(node: vec2u, start: u32, lane: u32) -> vec2u {
    if node.y == 0u {
        return node;
    }
    let column = node.y & ((1u << COLUMN_BITS) - 1u);
    var own: u32;
    if STAGED > 0u {
        own = stage[column * WIDE * HIGH + lane];
    } else {
        own = key_at(start, column);
    }
    let missing_left = (node.y >> COLUMN_BITS) & 1u;
    let right = own + missing_left * NANS > node.x;
    return nodes[(node.y >> (COLUMN_BITS + 1u)) + u32(right)];
}

fn votes_in(rows: vec4u) -> vec4u {
    return leaves[rows.x] + leaves[rows.y] + leaves[rows.z] + leaves[rows.w];
}

@compute @workgroup_size(WIDE, HIGH)
fn walk(
    @builtin(global_invocation_id) id: vec3u,
    @builtin(local_invocation_index) lane: u32,
) {
    if id.x >= samples.width || id.y >= samples.height {
        return;
    }
    let start = first_value(id.xy);
    // Four loads at a time, so that they wait together. The last column may be repeated.
    for (var first = 0u; first < STAGED; first += 4u) {
        for (var next = 0u; next < 4u; next++) { // Unrolled.
            let column = min(first + next, max(STAGED, 1u) - 1u);
            stage[column * WIDE * HIGH + lane] = key_at(start, column);
        }
    }

    var own = array<vec4u, 4>(); // Indexed by constants only, so that it stays in registers.
    // A step is two loads, each waiting for the one before. Four trees at once fill those waits.
    for (var tree = 0u; tree < batch.trees; tree += 4u) {
        var a = nodes[tree];
        var b = nodes[tree + 1u];
        var c = nodes[tree + 2u];
        var d = nodes[tree + 3u];
        while (a.y | b.y | c.y | d.y) != 0u {
            a = descend(a, start, lane);
            b = descend(b, start, lane);
            c = descend(c, start, lane);
            d = descend(d, start, lane);
        }
        let rows = vec4u(a.x, b.x, c.x, d.x) * QUADS;
        own[0] += votes_in(rows);
        if QUADS > 1u { own[1] += votes_in(rows + 1u); }
        if QUADS > 2u { own[2] += votes_in(rows + 2u); }
        if QUADS > 3u { own[3] += votes_in(rows + 3u); }
    }
    let add = batch.add != 0u;
    cast_votes(id.xy, batch.first_quad, own[0], add);
    if QUADS > 1u { cast_votes(id.xy, batch.first_quad + 1u, own[1], add); }
    if QUADS > 2u { cast_votes(id.xy, batch.first_quad + 2u, own[2], add); }
    if QUADS > 3u { cast_votes(id.xy, batch.first_quad + 3u, own[3], add); }
}
