// The bits of a uint32, an int32 or a float32. `KIND`, in order.wgsl, says which.
alias Number = u32;
const INFINITY = 0x7f800000u;

fn left_aligned(number: Number) -> Wide {
    return Wide(0u, number);
}

// An integer as u32.
fn as_index(number: Number) -> u32 {
    return number;
}

fn add(a: Number, b: Number) -> Number {
    if KIND == FLOAT {
        return bitcast<u32>(bitcast<f32>(a) + bitcast<f32>(b));
    }
    return a + b;
}
