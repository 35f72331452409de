// The bits of a uint64, an int64 or a float64. `KIND`, in order.wgsl, says which. Many adapters
// have no 64-bit types, so the arithmetic is done on pairs of words.
alias Number = Wide;
const INFINITY = 0x7ff00000u; // Its high word.
const LEADING_ONE = 0x00100000u; // In the high word: the bit that a normal float leaves out.

fn left_aligned(number: Number) -> Wide {
    return number;
}

// An integer as u32, or the greatest u32 if it does not fit.
fn as_index(number: Number) -> u32 {
    return select(number.x, ~0u, number.y != 0u);
}

// A 32-bit integer as one of 64 bits.
fn widen(word: u32) -> Number {
    return Number(word, select(0u, ~0u, KIND == SIGNED && word >= SIGN_BIT));
}

fn add(a: Number, b: Number) -> Number {
    if KIND == FLOAT {
        let swap = less(magnitude(a), magnitude(b));
        return add_floats(select(a, b, swap), select(b, a, swap));
    }
    return add_integers(a, b);
}

fn add_integers(a: Wide, b: Wide) -> Wide {
    let low = a.x + b.x;
    return Wide(low, a.y + b.y + u32(low < a.x));
}

// Both shifts take 0 to 63 places. A word is shifted twice where once could be by 32, which WGSL
// takes for 0.
fn shift_left(bits: Wide, places: u32) -> Wide {
    let by = places % 32u;
    let shifted = Wide(bits.x << by, (bits.y << by) | ((bits.x >> 1u) >> (31u - by)));
    return select(shifted, Wide(0u, shifted.x), places >= 32u);
}

fn shift_right(bits: Wide, places: u32) -> Wide {
    let by = places % 32u;
    let shifted = Wide((bits.x >> by) | ((bits.y << 1u) << (31u - by)), bits.y >> by);
    return select(shifted, Wide(shifted.y, 0u), places >= 32u);
}

// Subnormal floats are scaled as those with an exponent of 1 are.
fn exponent(bits: Wide) -> u32 {
    return max((bits.y & INFINITY) >> 20u, 1u);
}

// The 53 significant bits, with one place above them for a carry and ten below for rounding.
fn significand(bits: Wide) -> Wide {
    let leading = select(0u, LEADING_ONE, (bits.y & INFINITY) != 0u);
    return shift_left(Wide(bits.x, leading | (bits.y & (LEADING_ONE - 1u))), 10u);
}

// The sum as IEEE 754 defines it, rounded to nearest and on a tie to even.
fn add_floats(larger: Wide, smaller: Wide) -> Wide {
    let subtracts = (larger.y ^ smaller.y) >= SIGN_BIT;
    if (larger.y & INFINITY) == INFINITY {
        let cancels = subtracts && (smaller.y & INFINITY) == INFINITY;
        return select(larger, Wide(0u, INFINITY | (LEADING_ONE >> 1u)), cancels);
    }

    let places = min(exponent(larger) - exponent(smaller), 63u);
    var term = shift_right(significand(smaller), places);
    // The lowest bit stands for all that were shifted out, which is enough to round correctly.
    term.x |= u32(any(shift_left(term, places) != significand(smaller)));
    term = select(term, add_integers(~term, Wide(1u, 0u)), subtracts);
    let sum = add_integers(significand(larger), term);
    if all(sum == Wide()) {
        return Wide(0u, larger.y & smaller.y & SIGN_BIT);
    }

    let zeros = select(countLeadingZeros(sum.y), 32u + countLeadingZeros(sum.x), sum.y == 0u);
    let lift = min(zeros, exponent(larger));
    let normal = shift_left(sum, lift);
    let kept = shift_right(normal, 11u);
    let rounds_up = (normal.x & 0x7ffu) + (kept.x & 1u) > 0x400u;
    // The leading one of `kept`, and any carry from rounding, add to the exponent.
    let bits = add_integers(kept, Wide(u32(rounds_up), (exponent(larger) - lift) << 20u));
    let bounded = select(bits, Wide(0u, INFINITY), bits.y >= INFINITY);
    return Wide(bounded.x, bounded.y | (larger.y & SIGN_BIT));
}
