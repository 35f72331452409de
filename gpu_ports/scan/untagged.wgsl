// For general.wgsl: a plain scan or reduction, in which every tag is zero.
fn tag_at(cell: u32) -> u32 {
    return 0u;
}

fn store_tag(tile: u32, tag: u32) {}

fn join(earlier: Item, later: Item) -> Item {
    return Item(combine(earlier.value, later.value), 0u);
}
