// Ranks without subgroups: the lanes of a band that share a digit meet in a word of workgroup
// memory, where each sets its own bit. A band has 16 lanes, so two share a word here too.
var<workgroup> meetings: array<atomic<u32>, PAIRS * DIGITS>;

fn clear_slot(slot: u32) {
    atomicStore(&band_counts[slot], 0u);
    atomicStore(&meetings[slot], 0u);
}

// How many keys of this band, in earlier rows or earlier lanes, have this digit.
fn rank_in_band(value: u32) -> u32 {
    let slot = count_slot(value);
    let own_bit = 1u << (lane % 32u);
    let earlier = band_count(value);
    atomicOr(&meetings[slot], own_bit);
    workgroupBarrier(); // All have arrived, and have read the count.
    let peers = atomicLoad(&meetings[slot]) & (0xffffu << count_shift());
    workgroupBarrier(); // All have read the bits.
    if peers >> (lane % 32u) == 1u {
        atomicAdd(&band_counts[slot], countOneBits(peers) << count_shift());
        atomicAnd(&meetings[slot], ~peers);
    }
    workgroupBarrier(); // The words are ready for the next row.
    return earlier + countOneBits(peers & (own_bit - 1u));
}
