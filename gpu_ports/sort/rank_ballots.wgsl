// Ranks by votes. A band is a subgroup, so this serves adapters whose subgroups have one known size
// of at most 32. rank_masks.wgsl serves all others.
fn clear_slot(slot: u32) {
    atomicStore(&band_counts[slot], 0u);
}

// How many keys of this band, in earlier rows or earlier lanes, have this digit.
fn rank_in_band(value: u32) -> u32 {
    var peers = ~0u >> (32u - BAND);
    for (var bit = 0u; bit < 8u; bit++) { // Unrolled.
        let is_set = (value & (1u << bit)) != 0u;
        peers &= subgroupBallot(is_set).x ^ select(~0u, 0u, is_set);
    }
    let leader = firstLeadingBit(peers);
    let rank = countOneBits(peers & ((1u << member) - 1u));
    var earlier = 0u;
    if member == leader {
        earlier = atomicAdd(&band_counts[count_slot(value)], (rank + 1u) << count_shift());
    }
    return ((subgroupShuffle(earlier, leader) >> count_shift()) & 0xffffu) + rank;
}
