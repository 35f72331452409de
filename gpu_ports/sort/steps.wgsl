// The steps around the radix passes, with one invocation for each key.
override DESCENDING = false;
override HAS_COUNT = false;
override NUMBERS_CELLS = false;

@group(0) @binding(0) var<storage, read> keys: array<Number>;
@group(0) @binding(1) var<storage, read> count: u32;
@group(0) @binding(2) var<storage, read_write> low_words: array<u32>;
@group(0) @binding(3) var<storage, read_write> high_words: array<u32>;
@group(0) @binding(4) var<storage, read> unsorted: array<u32>;
@group(0) @binding(5) var<storage, read_write> sorted: array<u32>;

// A stable sort by the low words, and then by the high ones, is a sort of the 64-bit keys.
@compute @workgroup_size(WORKGROUP)
fn split_keys(invocation: Cell) {
    let cell = number(invocation);
    if cell < arrayLength(&keys) {
        var key = Wide();
        if !HAS_COUNT || cell < count {
            key = order_key(keys[cell], DESCENDING);
        }
        low_words[cell] = key.x;
        high_words[cell] = key.y;
    }
}

// The passes leave the cells from `count` on unwritten. They keep their places.
@compute @workgroup_size(WORKGROUP)
fn copy_rest(invocation: Cell) {
    let cell = number(invocation);
    if cell < count || cell >= arrayLength(&sorted) {
        return;
    }
    if NUMBERS_CELLS {
        sorted[cell] = cell;
    } else {
        sorted[cell] = unsorted[cell];
    }
}
