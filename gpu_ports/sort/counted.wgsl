// For radix.wgsl: finds where each tile's keys go by counting before every pass. `count_digits`
// counts each digit in each tile, and the scan port turns those counts into starts. That reads the
// keys twice, but no workgroup ever waits for another.
const BATCH = 8u; // Tiles that one workgroup counts.

@group(0) @binding(6) var<storage, read_write> counts: array<u32>; // By digit, then tile.
@group(0) @binding(7) var<storage, read> starts: array<u32>; // Their exclusive scan.

var<workgroup> histogram: array<atomic<u32>, BATCH * DIGITS>;

// Those past the count of keys too.
fn all_tiles() -> u32 {
    return (arrayLength(&keys) + TILE - 1u) / TILE;
}

// A workgroup counts a batch of tiles, so that its counts of one digit are neighbours in memory.
@compute @workgroup_size(WORKGROUP)
fn count_digits(id: Invocation) {
    let first = set_ids(id) * BATCH;
    for (var slot = lane; slot < BATCH * DIGITS; slot += WORKGROUP) {
        atomicStore(&histogram[slot], 0u);
    }
    workgroupBarrier(); // Publishes the zeros.
    for (var tile = first; tile < min(first + BATCH, tile_count()); tile++) {
        load_keys(tile);
        for (var row = 0u; row < ROWS; row++) { // Unrolled.
            atomicAdd(&histogram[(tile - first) * DIGITS + digit_of(own[row])], 1u);
        }
    }
    workgroupBarrier(); // Ends the counting.
    for (var slot = lane; slot < BATCH * DIGITS; slot += WORKGROUP) {
        let value = slot / BATCH;
        let tile = first + slot % BATCH;
        if tile < all_tiles() {
            let count = atomicLoad(&histogram[slot % BATCH * DIGITS + value]);
            counts[value * all_tiles() + tile] = count;
        }
    }
}

fn choose_tile(workgroup: u32) -> u32 {
    return workgroup;
}

fn start_known_early(tile: u32, value: u32) -> u32 {
    return starts[value * all_tiles() + tile];
}

fn report_count(tile: u32, value: u32, count: u32) {}

fn start_known_late(tile: u32, value: u32, count: u32) -> u32 {
    return 0u;
}
