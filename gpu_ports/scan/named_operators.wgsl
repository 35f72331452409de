// For general.wgsl: the sum, minimum or maximum of any of NumPy's numbers.
override OP = 0u;
const SUM = 0u;
const MIN = 1u;

alias Value = Number;
alias Stored = Number;

fn pack(value: Value) -> Stored {
    return value;
}

fn unpack(stored: Stored) -> Value {
    return stored;
}

// Whether `later` takes the place of `earlier` as the extreme. As in NumPy, the first of equal
// numbers stays, and the first NaN beats everything.
fn beats(later: Value, earlier: Value) -> bool {
    return less(order_key(earlier, OP == MIN), order_key(later, OP == MIN));
}

fn combine(earlier: Value, later: Value) -> Value {
    if OP == SUM {
        return add(earlier, later);
    }
    return select(earlier, later, beats(later, earlier));
}
