// Orders numbers as NumPy does, given their bits. It needs number_32.wgsl or number_64.wgsl.
// A `Wide` is an unsigned integer of 64 bits, the low word first. WGSL has none on most adapters.
alias Wide = vec2u;

override KIND = 0u; // Of the numbers: unsigned (0), or one of these.
const SIGNED = 1u;
const FLOAT = 2u;
const SIGN_BIT = 0x80000000u;

fn less(a: Wide, b: Wide) -> bool {
    return (a.y < b.y) | ((a.y == b.y) & (a.x < b.x));
}

fn magnitude(bits: Wide) -> Wide {
    return Wide(bits.x, bits.y & ~SIGN_BIT);
}

// An integer that rises with the number, or if `reversed` falls with it. Both zeros get the same
// key, and every NaN gets the greatest. Of a 32-bit number, the high word is the whole key.
fn order_key(number: Number, reversed: bool) -> Wide {
    let bits = left_aligned(number);
    var key = Wide(bits.x, bits.y ^ select(0u, SIGN_BIT, KIND == SIGNED));
    if KIND == FLOAT {
        let is_negative = less(Wide(0u, SIGN_BIT), bits);
        key = select(Wide(bits.x, bits.y | SIGN_BIT), ~bits, is_negative);
    }
    let is_nan = KIND == FLOAT && less(Wide(0u, INFINITY), magnitude(bits));
    return select(select(key, ~key, reversed), Wide(~0u), is_nan);
}
