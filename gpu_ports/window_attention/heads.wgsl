// What the attention kernels share: the fused one, the three steps and the backward pass.

// A band of lanes takes consecutive positions of the partition for one head, and so reads the same
// key at the same time. The next band takes the next head, which lies beside it in the cache.
const BAND = 16u; // Short enough that its lanes are mostly in one window.
const LOWEST = -3.4028234e38;

struct Sizes {
    heads: u32,
    quads: u32, // The features of a head, in fours.
    centre: u32, // The row of the bias table for a token and itself.
    scale: f32,
}
