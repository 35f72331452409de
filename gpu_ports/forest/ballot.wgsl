// What both forms of the forest share. Features are compared as integer keys in the floats' order:
// a GPU may flush subnormal floats to zero, and need not compare NaNs as a CPU does.
override WIDE: u32;
override HIGH: u32;

// Fixed point, for four classes at a time: all samples for classes 0 to 3, then for 4 to 7, ...
@group(0) @binding(2) var<storage, read_write> votes: array<vec4u>;

// Keys start with 0 for -inf, and end with the NaNs of both signs. Adding their number, NANS,
// wraps them round to the start: that is how a split sends them left.
const NANS = 0xfffffeu;

fn key_at(start: u32, column: u32) -> u32 {
    let bits = bitcast<u32>(values[start + column * samples.column_stride]);
    return (bits ^ (u32(i32(bits) >> 31u) | 0x80000000u)) - NANS / 2u;
}

fn cast_votes(at: vec2u, quad: u32, own: vec4u, add: bool) {
    let cell = (quad * samples.height + at.y) * samples.width + at.x;
    var total = own;
    if add {
        total += votes[cell];
    }
    votes[cell] = total;
}
