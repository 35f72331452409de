// Attention in one pass. Each (token, head) is independent of the others, and its loop over keys
// carries only a maximum and two sums, so logits are folded in as they come and never stored.
// All queries of a window read the same keys, so those pass through workgroup memory.
//
// A workgroup takes TILE consecutive positions of the partition for TEAM heads, and a lane takes
// QUERIES of those positions for one head. The host declares these, STAGE, and QUADS: the features
// of a head, in fours.
const LANES = TILE / QUERIES * TEAM;
const PARTS = TEAM * QUADS; // Of a key or a value, as this workgroup sees it.
const LOWEST = -3.4028234e38;
// A logit may exceed `peak` by this much before the sums are rescaled, which makes that rare.
const SLACK = 8.0;

struct Sizes {
    heads: u32,
    depth: u32,
    centre: u32, // The row of the bias table for a token and itself.
    scale: f32,
}

struct Query {
    q: array<vec4f, QUADS>,
    sum: array<vec4f, QUADS>, // Of exp(logit - peak) * v.
    total: f32, // Of exp(logit - peak).
    peak: f32,
    slot: vec4u,
}

@group(0) @binding(0) var<uniform> sizes: Sizes;
@group(0) @binding(1) var<storage, read> slots: array<vec4u>; // Token, code, start, end.
@group(0) @binding(2) var<storage, read> q: array<vec4f>;
@group(0) @binding(3) var<storage, read> k: array<vec4f>;
@group(0) @binding(4) var<storage, read> v: array<vec4f>;
@group(0) @binding(5) var<storage, read> bias: array<f32>;
@group(0) @binding(6) var<storage, read_write> out: array<vec4f>;

// [key][quad][head]: the lanes of a subgroup then read neighbouring cells.
var<workgroup> keys: array<vec4f, STAGE * PARTS>;
var<workgroup> values: array<vec4f, STAGE * PARTS>;
var<workgroup> codes: array<u32, STAGE>;

fn features_of(token: u32, head: u32) -> u32 {
    return (token * sizes.heads + head) * QUADS;
}

fn stage(lane: u32, first: u32, count: u32, first_head: u32) {
    for (var item = lane; item < count * PARTS; item += LANES) {
        let key = item / PARTS;
        let part = item % PARTS;
        let slot = slots[first + key];
        let cell = (key * QUADS + part % QUADS) * TEAM + part / QUADS;
        keys[cell] = k[features_of(slot.x, first_head) + part];
        values[cell] = v[features_of(slot.x, first_head) + part];
        if part == 0u {
            codes[key] = slot.y;
        }
    }
}

@compute @workgroup_size(LANES)
fn attend(launch: Launch) {
    let teams = sizes.heads / TEAM;
    let tile = workgroup_number(launch) / teams * TILE;
    let last = arrayLength(&slots) - 1u;
    if tile > last {
        return;
    }
    let first_head = workgroup_number(launch) % teams * TEAM;
    let member = launch.lane / 2u % TEAM;
    let head = first_head + member;
    let mine = tile + (launch.lane / (2u * TEAM) * 2u + launch.lane % 2u) * QUERIES;

    var queries: array<Query, QUERIES>;
    for (var r = 0u; r < QUERIES; r++) {
        queries[r].slot = slots[min(mine + r, last)];
        queries[r].peak = LOWEST;
        for (var d = 0u; d < QUADS; d++) {
            queries[r].q[d] = q[features_of(queries[r].slot.x, head) + d] * sizes.scale;
        }
    }

    let end = slots[min(tile + TILE - 1u, last)].w;
    for (var first = slots[tile].z; first < end; first += STAGE) {
        workgroupBarrier(); // The previous keys have been read.
        stage(launch.lane, first, min(STAGE, end - first), first_head);
        workgroupBarrier(); // Publishes these.
        let stop = min(queries[QUERIES - 1u].slot.w, first + STAGE);
        for (var position = max(queries[0].slot.z, first); position < stop; position++) {
            let cell = (position - first) * PARTS + member;
            var key: array<vec4f, QUADS>;
            var value: array<vec4f, QUADS>;
            for (var d = 0u; d < QUADS; d++) {
                key[d] = keys[cell + d * TEAM];
                value[d] = values[cell + d * TEAM];
            }
            let offset = sizes.centre - codes[position - first];
            for (var r = 0u; r < QUERIES; r++) {
                if position >= queries[r].slot.z && position < queries[r].slot.w {
                    var logit = bias[(offset + queries[r].slot.y) * sizes.heads + head];
                    for (var d = 0u; d < QUADS; d++) {
                        logit += dot(queries[r].q[d], key[d]);
                    }
                    if logit - queries[r].peak > SLACK {
                        let shrink = exp(queries[r].peak - logit);
                        queries[r].peak = logit;
                        queries[r].total *= shrink;
                        for (var d = 0u; d < QUADS; d++) {
                            queries[r].sum[d] *= shrink;
                        }
                    }
                    let weight = exp(logit - queries[r].peak);
                    queries[r].total += weight;
                    for (var d = 0u; d < QUADS; d++) {
                        queries[r].sum[d] += weight * value[d];
                    }
                }
            }
        }
    }

    for (var r = 0u; r < QUERIES; r++) {
        if mine + r <= last {
            for (var d = 0u; d < QUADS; d++) {
                out[features_of(queries[r].slot.x, head) + d] = queries[r].sum[d] / queries[r].total;
            }
        }
    }
}
