// Ranks without subgroups: the lanes of a band that share a digit meet in a word of workgroup
// memory, where each sets its own bit.
var<workgroup> meetings: array<atomic<u32>, BANDS * DIGITS>;

fn clear_slot(slot: u32) {
    atomicStore(&band_counts[slot], 0u);
    atomicStore(&meetings[slot], 0u);
}

// How many keys of this band, in earlier rows or earlier lanes, have this digit.
fn rank_in_band(band: u32, value: u32) -> u32 {
    let own_bit = 1u << (lane % BAND);
    atomicOr(&meetings[band + value], own_bit);
    workgroupBarrier(); // All have arrived.
    let peers = atomicLoad(&meetings[band + value]);
    let rank = atomicLoad(&band_counts[band + value]) + countOneBits(peers & (own_bit - 1u));
    workgroupBarrier(); // All have read.
    if peers >> (lane % BAND) == 1u {
        atomicStore(&band_counts[band + value], rank + 1u);
        atomicStore(&meetings[band + value], 0u);
    }
    workgroupBarrier(); // The word is free for the next row.
    return rank;
}
