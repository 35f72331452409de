// Joins the scans of an array's parts, when one binding cannot hold it.
override INCLUSIVE = false;

@group(0) @binding(0) var<storage, read> values: array<u32>;
@group(0) @binding(1) var<storage, read_write> scanned: array<u32>;
@group(0) @binding(2) var<storage, read_write> carry: u32; // Encoded.

@compute @workgroup_size(WORKGROUP)
fn add_carry(invocation: Cell) {
    let cell = number(invocation);
    if cell < arrayLength(&scanned) {
        scanned[cell] = decode(combine(carry, encode(scanned[cell])));
    }
}

@compute @workgroup_size(1)
fn keep_carry() {
    let last = arrayLength(&values) - 1u;
    carry = encode(scanned[last]);
    if !INCLUSIVE {
        carry = combine(carry, encode(values[last]));
    }
}
