// The gradients of attention. The loop over (query, key) pairs gathers into the query's gradient,
// but scatters into the key's, the value's and the bias table's. Pairs are symmetric within a
// window, so a second kernel walks them key by key and gathers those of keys and values too. Only
// the table is a true scatter. Weights are computed again in each kernel, and never stored.
// The host declares QUADS: the features of a head, in fours.
const LANES = 32u;

@group(0) @binding(0) var<uniform> sizes: Sizes;
@group(0) @binding(1) var<uniform> tables: u32; // For each head. 0 where no bias is learned.
@group(0) @binding(2) var<storage, read> slots: array<vec4u>; // Token, code, start, end.
@group(0) @binding(3) var<storage, read> q: array<vec4f>;
@group(0) @binding(4) var<storage, read> k: array<vec4f>;
@group(0) @binding(5) var<storage, read> v: array<vec4f>;
@group(0) @binding(6) var<storage, read> bias: array<f32>;
@group(0) @binding(7) var<storage, read> grad: array<vec4f>;
// For each (position, head): the largest logit, 1 over the softmax's sum, and the mean of
// grad . v under its weights.
@group(0) @binding(8) var<storage, read_write> rows: array<vec4f>;
@group(0) @binding(9) var<storage, read_write> grad_q: array<vec4f>;
@group(0) @binding(10) var<storage, read_write> grad_k: array<vec4f>;
@group(0) @binding(11) var<storage, read_write> grad_v: array<vec4f>;
@group(0) @binding(12) var<storage, read_write> partial: array<f32>; // Table, head, offset.
@group(0) @binding(13) var<storage, read_write> grad_bias: array<f32>;

fn features_of(token: u32, head: u32) -> u32 {
    return (token * sizes.heads + head) * QUADS;
}

// The logit of a pair, and the gradient of the loss by its weight.
fn pair(query: vec2u, key: vec2u, head: u32) -> vec2f {
    let mine = features_of(query.x, head);
    let theirs = features_of(key.x, head);
    var products = vec2f();
    for (var d = 0u; d < QUADS; d++) { // Unrolled.
        products += vec2f(dot(q[mine + d], k[theirs + d]), dot(grad[mine + d], v[theirs + d]));
    }
    let offset = sizes.centre + query.y - key.y;
    return vec2f(products.x * sizes.scale + bias[offset * sizes.heads + head], products.y);
}

// The weight of a pair, and the gradient of the loss by its logit.
fn weigh(both: vec2f, row: vec3f) -> vec2f {
    // No logit exceeds the largest, but another kernel may round a huge one differently.
    let weight = exp(min(both.x - row.x, 0.0)) * row.y;
    return vec2f(weight, weight * (both.y - row.z));
}

// An invocation for each (token, head), as a query.
@compute @workgroup_size(LANES)
fn by_query(launch: Launch) {
    let head = invocation(launch) / BAND % sizes.heads;
    let position = invocation(launch) / BAND / sizes.heads * BAND + launch.lane % BAND;
    if position >= arrayLength(&slots) {
        return;
    }
    let slot = slots[position];
    var peak = LOWEST;
    var sums = vec2f(); // Of exp(logit - peak), and of that times grad . v.
    for (var other = slot.z; other < slot.w; other++) {
        let both = pair(slot.xy, slots[other].xy, head);
        let higher = max(peak, both.x);
        sums = sums * exp(peak - higher) + exp(both.x - higher) * vec2f(1.0, both.y);
        peak = higher;
    }
    let row = vec3f(peak, 1.0 / sums.x, sums.y / sums.x);
    rows[position * sizes.heads + head] = vec4f(row, 0.0);

    var total: array<vec4f, QUADS>;
    for (var other = slot.z; other < slot.w; other++) {
        let key = slots[other].xy;
        let by_logit = weigh(pair(slot.xy, key, head), row).y;
        for (var d = 0u; d < QUADS; d++) { // Unrolled.
            total[d] += by_logit * k[features_of(key.x, head) + d];
        }
    }
    for (var d = 0u; d < QUADS; d++) { // Unrolled.
        grad_q[features_of(slot.x, head) + d] = total[d] * sizes.scale;
    }
}

// A workgroup takes one head and every so-manyth run of LANES keys, with a lane for each key. All
// lanes look at one query at a time. Its keys lie at distinct offsets, so they add to distinct
// cells of the workgroup's own table, with no atomics and in the same order on every run.
@compute @workgroup_size(LANES)
fn by_key(launch: Launch) {
    let count = arrayLength(&slots);
    let runs = select((count + LANES - 1u) / LANES, tables, tables > 0u); // That start at once.
    let workgroup = launch.group.y * launch.groups.x + launch.group.x;
    let head = workgroup % sizes.heads;
    if workgroup / sizes.heads >= runs {
        return;
    }
    let table = workgroup * (2u * sizes.centre + 1u) + sizes.centre;
    for (var first = workgroup / sizes.heads * LANES; first < count; first += runs * LANES) {
        let is_key = first + launch.lane < count;
        let slot = slots[min(first + launch.lane, count - 1u)];
        var total_k = array<vec4f, QUADS>();
        var total_v = array<vec4f, QUADS>();
        let end = slots[min(first + LANES, count) - 1u].w;
        for (var other = slots[first].z; other < end; other++) {
            if is_key && other >= slot.z && other < slot.w {
                let query = slots[other].xy;
                let row = rows[other * sizes.heads + head].xyz;
                let weighed = weigh(pair(query, slot.xy, head), row);
                for (var d = 0u; d < QUADS; d++) { // Unrolled.
                    total_v[d] += weighed.x * grad[features_of(query.x, head) + d];
                    total_k[d] += weighed.y * q[features_of(query.x, head) + d];
                }
                if tables > 0u {
                    partial[table + query.y - slot.y] += weighed.y;
                }
            }
            if tables > 0u {
                storageBarrier(); // The next query brings another lane to the same offset.
            }
        }
        if is_key {
            for (var d = 0u; d < QUADS; d++) { // Unrolled.
                grad_k[features_of(slot.x, head) + d] = total_k[d] * sizes.scale;
                grad_v[features_of(slot.x, head) + d] = total_v[d];
            }
        }
    }
}

// An invocation for each (head, offset).
@compute @workgroup_size(LANES)
fn sum_tables(launch: Launch) {
    let offsets = 2u * sizes.centre + 1u;
    let cell = invocation(launch);
    if cell >= offsets * sizes.heads {
        return;
    }
    var total = 0.0;
    for (var table = 0u; table < tables; table++) {
        total += partial[table * offsets * sizes.heads + cell];
    }
    grad_bias[cell % offsets * sizes.heads + cell / offsets] = total;
}
