// Attention as three operations on the stored blocks. A window of n tokens is a dense n x n block
// of pairs, row after row, with a cell for each head in every pair. No row of one head touches
// another, so each gets an invocation; neighbouring invocations take neighbouring heads.
const LANES = 128u;

struct Row {
    head: u32,
    token: u32,
    code: u32,
    start: u32, // The position of the window's first token.
    length: u32, // 0 for a surplus invocation.
    cell: u32, // The first of the row; the next lies `heads` further on.
}

@group(0) @binding(0) var<uniform> sizes: Sizes;
@group(0) @binding(1) var<storage, read> slots: array<vec4u>; // Token, code, start, end.
@group(0) @binding(2) var<storage, read> rows: array<u32>;
@group(0) @binding(3) var<storage, read> q: array<vec4f>;
@group(0) @binding(4) var<storage, read> k: array<vec4f>;
@group(0) @binding(5) var<storage, read> v: array<vec4f>;
@group(0) @binding(6) var<storage, read> bias: array<f32>;
@group(0) @binding(7) var<storage, read> blocks: array<f32>;
@group(0) @binding(8) var<storage, read_write> out: array<f32>;
@group(0) @binding(9) var<storage, read_write> mixed: array<vec4f>;

fn row_of(number: u32) -> Row {
    let position = number / sizes.heads;
    let head = number % sizes.heads;
    if position >= arrayLength(&slots) {
        return Row();
    }
    let slot = slots[position];
    return Row(head, slot.x, slot.y, slot.z, slot.w - slot.z, rows[position] * sizes.heads + head);
}

fn features_of(token: u32, head: u32) -> u32 {
    return (token * sizes.heads + head) * sizes.quads;
}

@compute @workgroup_size(LANES)
fn block_logits(launch: Launch) {
    let row = row_of(invocation(launch));
    let query = features_of(row.token, row.head);
    for (var column = 0u; column < row.length; column++) {
        let other = slots[row.start + column];
        let key = features_of(other.x, row.head);
        var product = 0.0;
        for (var d = 0u; d < sizes.quads; d++) {
            product += dot(q[query + d], k[key + d]);
        }
        let offset = sizes.centre + row.code - other.y;
        out[row.cell + column * sizes.heads] =
            product * sizes.scale + bias[offset * sizes.heads + row.head];
    }
}

@compute @workgroup_size(LANES)
fn segmented_softmax(launch: Launch) {
    let row = row_of(invocation(launch));
    if row.length == 0u {
        return;
    }
    let end = row.cell + row.length * sizes.heads;
    var peak = blocks[row.cell];
    for (var cell = row.cell; cell < end; cell += sizes.heads) {
        peak = max(peak, blocks[cell]);
    }
    var total = 0.0;
    for (var cell = row.cell; cell < end; cell += sizes.heads) {
        total += exp(blocks[cell] - peak);
    }
    for (var cell = row.cell; cell < end; cell += sizes.heads) {
        out[cell] = exp(blocks[cell] - peak) / total;
    }
}

// An invocation for each four features of each row.
@compute @workgroup_size(LANES)
fn block_values(launch: Launch) {
    let row = row_of(invocation(launch) / sizes.quads);
    let d = invocation(launch) % sizes.quads;
    if row.length == 0u {
        return;
    }
    var total = vec4f();
    for (var column = 0u; column < row.length; column++) {
        let value = v[features_of(slots[row.start + column].x, row.head) + d];
        total += blocks[row.cell + column * sizes.heads] * value;
    }
    mixed[features_of(row.token, row.head) + d] = total;
}
