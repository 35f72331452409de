// Attention in one pass. Each (token, head) is independent of the others, and its loop over keys
// carries only a maximum and two sums, so logits are folded in as they come and never stored.
// The host declares QUADS: the features of a head, in fours.
const LANES = 128u;
// A logit may exceed `peak` by this much before the sums are rescaled, which makes that rare.
const SLACK = 8.0;

@group(0) @binding(0) var<uniform> sizes: Sizes;
@group(0) @binding(1) var<storage, read> slots: array<vec4u>; // Token, code, start, end.
@group(0) @binding(2) var<storage, read> q: array<vec4f>;
@group(0) @binding(3) var<storage, read> k: array<vec4f>;
@group(0) @binding(4) var<storage, read> v: array<vec4f>;
@group(0) @binding(5) var<storage, read> bias: array<f32>;
@group(0) @binding(6) var<storage, read_write> out: array<vec4f>;

@compute @workgroup_size(LANES)
fn attend(launch: Launch) {
    let head = invocation(launch) / BAND % sizes.heads;
    let position = invocation(launch) / BAND / sizes.heads * BAND + launch.lane % BAND;
    if position >= arrayLength(&slots) {
        return;
    }
    let slot = slots[position];
    let mine = (slot.x * sizes.heads + head) * QUADS;
    var query: array<vec4f, QUADS>;
    for (var d = 0u; d < QUADS; d++) { // Unrolled.
        query[d] = q[mine + d] * sizes.scale;
    }

    var peak = LOWEST;
    var total = 0.0; // Of exp(logit - peak).
    var sum: array<vec4f, QUADS>; // Of exp(logit - peak) * v.
    var next = slots[slot.z].xy;
    for (var other = slot.z; other < slot.w; other++) {
        let key = next;
        next = slots[min(other + 1u, slot.w - 1u)].xy; // Early: the key's loads must wait for it.
        let theirs = (key.x * sizes.heads + head) * QUADS;
        var logit = bias[(sizes.centre + slot.y - key.y) * sizes.heads + head];
        for (var d = 0u; d < QUADS; d++) { // Unrolled.
            logit += dot(query[d], k[theirs + d]);
        }
        if logit - peak > SLACK {
            let shrink = exp(peak - logit);
            peak = logit;
            total *= shrink;
            for (var d = 0u; d < QUADS; d++) { // Unrolled.
                sum[d] *= shrink;
            }
        }
        let weight = exp(logit - peak);
        total += weight;
        for (var d = 0u; d < QUADS; d++) { // Unrolled.
            sum[d] += weight * v[theirs + d];
        }
    }
    for (var d = 0u; d < QUADS; d++) { // Unrolled.
        out[mine + d] = sum[d] / total;
    }
}
