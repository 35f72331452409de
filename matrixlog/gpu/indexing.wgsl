// `array[indices]` and `array[indices] = values`, for rows of any type.
// Rows of whole words move a word an invocation. For other rows each invocation puts one word of
// the result together from four bytes, since a store cannot be narrower than a word.
override INDEX_BYTES: u32;
override SIGNED: bool;

struct Job {
    count: u32, // Of indices.
    rows: u32,
    row_bytes: u32,
    source_bytes: u32,
    // The bytes by which each binding starts before its array, so as to be aligned.
    index_skip: u32,
    source_skip: u32,
    result_skip: u32,
    caller: u32,
}
struct Fault { seen: atomic<u32>, caller: u32, rows: u32, position: u32, index: vec2u }

@group(0) @binding(0) var<uniform> job: Job;
@group(0) @binding(1) var<storage> indices: array<u32>;
@group(0) @binding(2) var<storage> source: array<u32>;
@group(0) @binding(3) var<storage, read_write> result: array<u32>;
@group(0) @binding(4) var<storage, read_write> fault: Fault;
// For each row, 1 + the last position that names it, or 0. A last cell is 1 if an index is bad.
@group(0) @binding(5) var<storage, read_write> claims: array<atomic<u32>>;
@group(0) @binding(6) var<storage> winners: array<u32>; // The same, once all claims are in.

const ALL_ONES = 0xFFFFFFFFu;

// The low and the high word of an index, sign extended.
fn index_at(position: u32) -> vec2u {
    let byte = job.index_skip + position * INDEX_BYTES;
    var low = indices[byte / 4u];
    if INDEX_BYTES == 8u { return vec2(low, indices[byte / 4u + 1u]); }
    if INDEX_BYTES < 4u {
        let first = byte % 4u * 8u;
        let negative = bitcast<u32>(extractBits(bitcast<i32>(low), first, 8u * INDEX_BYTES));
        low = select(extractBits(low, first, 8u * INDEX_BYTES), negative, SIGNED);
    }
    return vec2(low, select(0u, ALL_ONES, SIGNED && low >= 0x80000000u));
}

// The row that an index names, a negative one from the end. At least `job.rows` for a bad index.
fn row_of(index: vec2u) -> u32 {
    if index.y == 0u { return index.x; }
    let from_end = SIGNED && index.y == ALL_ONES && ~index.x < job.rows;
    return select(ALL_ONES, job.rows + index.x, from_end);
}

// As `row_of`. The first invocation to meet a bad index reports it.
fn checked_row(position: u32) -> u32 {
    let index = index_at(position);
    let row = row_of(index);
    if row >= job.rows && atomicExchange(&fault.seen, 1u) == 0u {
        fault.caller = job.caller;
        fault.rows = job.rows;
        fault.position = position;
        fault.index = index;
    }
    return row;
}

fn source_byte(at: u32) -> u32 {
    let byte = job.source_skip + at;
    return extractBits(source[byte / 4u], byte % 4u * 8u, 8u);
}

@compute @workgroup_size(256) fn gather_words(@builtin(global_invocation_id) id: vec3u) {
    let width = job.row_bytes / 4u;
    if id.x >= job.count * width { return; }
    let row = checked_row(id.x / width);
    var word = 0u;
    if row < job.rows { word = source[job.source_skip / 4u + row * width + id.x % width]; }
    result[id.x] = word;
}

@compute @workgroup_size(256) fn gather_bytes(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= arrayLength(&result) { return; }
    var word = 0u;
    for (var at = 4u * id.x; at < min(4u * id.x + 4u, job.count * job.row_bytes); at++) {
        let row = checked_row(at / job.row_bytes);
        if row < job.rows {
            word |= source_byte(row * job.row_bytes + at % job.row_bytes) << (at % 4u * 8u);
        }
    }
    result[id.x] = word;
}

// A row that is named twice gets its last value, as in NumPy, so a pass of claims comes first.
@compute @workgroup_size(256) fn claim(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= job.count { return; }
    let row = checked_row(id.x);
    atomicMax(&claims[min(row, job.rows)], select(1u, id.x + 1u, row < job.rows));
}

// A `source` of one cell or one row is repeated.
@compute @workgroup_size(256) fn scatter_words(@builtin(global_invocation_id) id: vec3u) {
    let width = job.row_bytes / 4u;
    if id.x >= job.count * width || winners[job.rows] != 0u { return; }
    let position = id.x / width;
    let row = row_of(index_at(position));
    if winners[row] == position + 1u {
        let word = source[job.source_skip / 4u + id.x % (job.source_bytes / 4u)];
        result[job.result_skip / 4u + row * width + id.x % width] = word;
    }
}

@compute @workgroup_size(256) fn scatter_bytes(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= arrayLength(&result) || winners[job.rows] != 0u { return; }
    let end = min(4u * id.x + 4u, job.result_skip + job.rows * job.row_bytes);
    for (var byte = max(4u * id.x, job.result_skip); byte < end; byte++) {
        let at = byte - job.result_skip;
        let winner = winners[at / job.row_bytes];
        if winner != 0u {
            let given = (winner - 1u) * job.row_bytes + at % job.row_bytes;
            let value = source_byte(given % job.source_bytes);
            result[id.x] = insertBits(result[id.x], value, byte % 4u * 8u, 8u);
        }
    }
}
