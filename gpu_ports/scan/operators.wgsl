// The operators of the 32-bit scans. The kernels hold every cell as a u32. `encode` maps it so that
// `combine` is a sum or an unsigned maximum, whose identity is 0, and `decode` maps it back.
override TYPE = 0u;
override OP = 0u;

const I32 = 1u;
const F32 = 2u;
const SUM = 0u;
const MIN = 1u;
const SIGN = 0x80000000u;
// Where -inf stands once floats are ordered as unsigned numbers. Subtracting it makes -inf the
// identity and wraps the negative NaNs round to the top, so that any NaN wins, as in NumPy.
const LOWEST_FLOAT = 0x007fffffu;

fn combine(a: u32, b: u32) -> u32 {
    if OP != SUM {
        return max(a, b);
    }
    if TYPE == F32 {
        return bitcast<u32>(bitcast<f32>(a) + bitcast<f32>(b));
    }
    return a + b;
}

fn encode(bits: u32) -> u32 {
    if OP == SUM {
        return bits;
    }
    if TYPE == F32 {
        let value = bits ^ select(0u, SIGN, OP == MIN);
        return select(value | SIGN, ~value, value >= SIGN) - LOWEST_FLOAT;
    }
    return bits ^ select(0u, SIGN, TYPE == I32) ^ select(0u, ~0u, OP == MIN);
}

fn decode(code: u32) -> u32 {
    if OP != SUM && TYPE == F32 {
        let ordered = code + LOWEST_FLOAT;
        return select(~ordered, ordered ^ SIGN, ordered >= SIGN) ^ select(0u, SIGN, OP == MIN);
    }
    return encode(code);
}
