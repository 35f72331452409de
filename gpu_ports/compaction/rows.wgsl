// What compaction and sorting need for items of more than one word.
@group(0) @binding(0) var<storage, read> source: array<u32>;
@group(0) @binding(1) var<storage, read> order: array<u32>;
@group(0) @binding(2) var<storage, read> count: u32;
@group(0) @binding(3) var<storage, read_write> result: array<u32>;
@group(0) @binding(4) var<uniform> width: u32; // Words in a row.
@group(0) @binding(5) var<uniform> significant: u32; // The bits of a high word that are no sign.

override HAS_COUNT = false;

// Row i of the result is row `order[i]` of the source. Each word has an invocation, so neighbouring
// invocations touch neighbouring words.
@compute @workgroup_size(WORKGROUP)
fn gather_rows(invocation: Cell) {
    let word = number(invocation);
    let row = word / width;
    if word < arrayLength(&result) && (!HAS_COUNT || row < count) {
        result[word] = source[order[row] * width + word % width];
    }
}

// A word for each 64-bit number of the source, which is zero only if the number is.
@compute @workgroup_size(WORKGROUP)
fn flag_wide(invocation: Cell) {
    let cell = number(invocation);
    if cell < arrayLength(&result) {
        result[cell] = source[2u * cell] | (source[2u * cell + 1u] & significant);
    }
}
