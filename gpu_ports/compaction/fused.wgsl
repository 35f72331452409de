// Compaction in one pass. The CPU loop carries only `count`, a running sum of flags, so this is the
// single-pass scan with the flags made on the way in and the scatter done on the way out. Each
// subgroup holds consecutive cells in each row, so those that it keeps go to consecutive words.
const TILE = ROWS * WORKGROUP; // At most 32 rows: an invocation's flags share a word.

@compute @workgroup_size(WORKGROUP)
fn compact_fused(id: Invocation) {
    _ = set_ids(id);
    let tile = take_tile();
    if tile * TILE >= arrayLength(&keep) {
        return;
    }
    let first = tile * TILE + subgroup * ROWS * subgroup_size + member;
    var items: array<u32, ROWS>;
    var flags = 0u;
    if (tile + 1u) * TILE <= arrayLength(&keep) {
        for (var row = 0u; row < ROWS; row++) { // Unrolled.
            items[row] = keep[first + row * subgroup_size];
        }
        for (var row = 0u; row < ROWS; row++) { // Unrolled.
            flags |= min(items[row] & SIGNIFICANT, 1u) << row;
            if SOURCE != KEEP {
                items[row] = item(first + row * subgroup_size);
            }
        }
    } else {
        for (var row = 0u; row < ROWS; row++) { // Unrolled.
            let cell = first + row * subgroup_size;
            if term(cell) == 1u {
                flags |= 1u << row;
                items[row] = item(cell);
            }
        }
    }

    let counts = scan_subgroups(subgroup_fold(countOneBits(flags)));
    publish(tile, AGGREGATE, counts.y);
    let before = look_back(tile, counts.y);
    var place = before + counts.x;
    for (var row = 0u; row < ROWS; row++) { // Unrolled.
        let is_kept = (flags & (1u << row)) != 0u;
        let in_row = subgroup_count(is_kept);
        if is_kept {
            kept[place + in_row.x] = items[row];
        }
        place += in_row.y;
    }
    if lane == 0u && (tile + 1u) * TILE >= arrayLength(&keep) {
        count = before + counts.y;
    }
}
