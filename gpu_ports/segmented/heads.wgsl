// For scan/general.wgsl: the first cell of each segment, its head, is tagged with 1. The CPU loop
// carries a total that each head resets. A run of cells is then summed up by two things: whether it
// holds a head, and its total since the last one. Joining such pairs is associative.
fn tag_at(cell: u32) -> u32 {
    return tags[cell];
}

fn store_tag(tile: u32, tag: u32) {
    total_tags[tile] = tag;
}

fn join(earlier: Item, later: Item) -> Item {
    if later.tag != 0u {
        return later;
    }
    return Item(combine(earlier.value, later.value), earlier.tag);
}
