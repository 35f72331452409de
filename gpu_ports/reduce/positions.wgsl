// For scan/general.wgsl: each extreme is tagged with its position. The CPU loop carries the best
// value and where it stood. That pair is associative too, if a tie always keeps the earlier one.
fn tag_at(cell: u32) -> u32 {
    if HAS_TAGS == 1u {
        return tags[cell];
    }
    return first_tile * TILE + cell;
}

fn store_tag(tile: u32, tag: u32) {
    total_tags[tile] = tag;
}

fn join(earlier: Item, later: Item) -> Item {
    if beats(later.value, earlier.value) {
        return later;
    }
    return earlier;
}
