// For radix.wgsl: finds where each tile's keys go by looking back, as the single-pass scan does
// (Adinets and Merrill's Onesweep). The number of keys with a digit does not depend on their order,
// so `count_all_digits` finds it for all passes in one reading. In a pass, each tile publishes its
// own count of each digit (the aggregate), and then the place after its last such key (the prefix).
override MAX_SPINS = 256u; // Reads of a status that is not ready, before the fallback.

const LOOK_AHEAD = 4u; // On an H100, 8 and 16 were no faster.
const PASSES = 4u;
const COUNT_BITS = 30u; // The two bits above them are a status's kind.

// Starts as zeros, in rows of DIGITS words. Row 0 has a counter for each pass that hands out its
// tiles. Then each pass has a row of prefixes that stands before tile 0, and each tile a row.
@group(0) @binding(6) var<storage, read_write> statuses: array<atomic<u32>>;

var<workgroup> histograms: array<atomic<u32>, PASSES * DIGITS>;
var<workgroup> ticket: u32;

// `turn` numbers the passes, since WGSL reserves the word pass.
// The passes share the tiles' rows without clearing them. Every pass leaves only prefixes behind,
// and the next pass numbers its kinds differently, so it takes those for not ready.
fn aggregate_kind(turn: u32) -> u32 {
    return (2u * turn + 1u) % 4u;
}

fn prefix_kind(turn: u32) -> u32 {
    return (2u * turn + 2u) % 4u;
}

fn this_turn() -> u32 {
    return digit.shift / DIGIT_BITS;
}

// Where the status stands that closes the first `tiles` tiles.
fn status_slot(tiles: u32, value: u32) -> u32 {
    return select(PASSES + tiles, 1u + this_turn(), tiles == 0u) * DIGITS + value;
}

// Here `digit.mask` has the bits of all passes. The scan of a sum is the sum of the scans, so each
// workgroup scans its own counts, and adding those up gives where each digit starts.
@compute @workgroup_size(WORKGROUP)
fn count_all_digits(id: Invocation) {
    let workgroup = set_ids(id);
    for (var slot = lane; slot < PASSES * DIGITS; slot += WORKGROUP) {
        atomicStore(&histograms[slot], 0u);
    }
    workgroupBarrier(); // Publishes the zeros.
    for (var tile = workgroup; tile < tile_count(); tile += id.workgroups.x) {
        load_keys(tile);
        for (var row = 0u; row < ROWS; row++) { // Unrolled.
            let key = order_key(own[row], DESCENDING).y & digit.mask;
            for (var turn = 0u; turn < PASSES; turn++) { // Unrolled.
                if digit.mask >> (turn * DIGIT_BITS) != 0u {
                    let value = (key >> (turn * DIGIT_BITS)) % DIGITS;
                    atomicAdd(&histograms[turn * DIGITS + value], 1u);
                }
            }
        }
    }
    for (var turn = 0u; turn < PASSES; turn++) {
        workgroupBarrier(); // Ends the counting, or the last pass's `scan_subgroups`.
        let first = turn * DIGITS + lane * SHARE;
        var total = 0u;
        for (var share = 0u; share < SHARE && lane * SHARE < DIGITS; share++) {
            total += atomicLoad(&histograms[first + share]);
        }
        let in_subgroup = subgroup_scan(total);
        var start = scan_subgroups(in_subgroup.y).x + in_subgroup.x;
        start += select(0u, prefix_kind(turn) << COUNT_BITS, workgroup == 0u);
        for (var share = 0u; share < SHARE && lane * SHARE < DIGITS; share++) {
            atomicAdd(&statuses[DIGITS + first + share], start);
            start += atomicLoad(&histograms[first + share]);
        }
    }
}

// Tiles go out in the order in which workgroups start, so all earlier ones are under way.
fn choose_tile(workgroup: u32) -> u32 {
    if lane == 0u {
        ticket = atomicAdd(&statuses[this_turn()], 1u);
    }
    return workgroupUniformLoad(&ticket);
}

fn start_known_early(tile: u32, value: u32) -> u32 {
    return 0u;
}

fn publish(tile: u32, value: u32, kind: u32, count: u32) {
    atomicStore(&statuses[status_slot(tile + 1u, value)], (kind << COUNT_BITS) | count);
}

fn report_count(tile: u32, value: u32, count: u32) {
    publish(tile, value, aggregate_kind(this_turn()), count);
}

// The fallback, so that no workgroup depends on another being run. The tile is a whole one.
fn count_in_tile(tile: u32, value: u32) -> u32 {
    var count = 0u;
    for (var cell = tile * TILE; cell < (tile + 1u) * TILE; cell++) {
        count += u32(digit_of(keys[cell]) == value);
    }
    return count;
}

// Adds up the aggregates of earlier tiles, back to the nearest prefix. It reads LOOK_AHEAD statuses
// at a time, since each read is a trip to the shared cache.
fn start_known_late(tile: u32, value: u32, count: u32) -> u32 {
    var start = 0u;
    var left = tile; // The tiles not yet in `start`.
    var spins = 0u;
    var is_done = false;
    while !is_done {
        if spins >= MAX_SPINS && left > 0u {
            left--;
            start += count_in_tile(left, value);
        }
        var seen: array<u32, LOOK_AHEAD>;
        for (var back = 0u; back < LOOK_AHEAD; back++) { // Unrolled.
            seen[back] = atomicLoad(&statuses[status_slot(left - min(back, left), value)]);
        }
        spins++;
        var goes_on = true;
        for (var back = 0u; back < LOOK_AHEAD; back++) { // Unrolled.
            let kind = seen[back] >> COUNT_BITS;
            let ends = goes_on & (kind == prefix_kind(this_turn()));
            goes_on &= kind == aggregate_kind(this_turn());
            start += select(0u, seen[back] % (1u << COUNT_BITS), goes_on | ends);
            left -= u32(goes_on);
            spins = select(spins, 0u, goes_on);
            is_done |= ends;
        }
    }
    publish(tile, value, prefix_kind(this_turn()), start + count);
    return start;
}
