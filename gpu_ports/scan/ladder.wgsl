// Scans with one dispatch for each level of a tree. They are slow, and show the idea: since the
// operator is associative, a cell can take in a whole run of earlier cells in one step.
override INCLUSIVE = false;

struct Level {
    stride: u32,
    first: u32, // The lowest cell that a sweep changes.
}

@group(0) @binding(0) var<storage, read> values: array<u32>;
@group(0) @binding(1) var<storage, read_write> scanned: array<u32>;
@group(0) @binding(2) var<uniform> level: Level;

fn fold(earlier: u32, later: u32) -> u32 {
    return decode(combine(encode(earlier), encode(later)));
}

// The exclusive scan is the inclusive scan of the values moved up by one cell.
@compute @workgroup_size(WORKGROUP)
fn start(invocation: Cell) {
    let cell = number(invocation);
    let shift = u32(!INCLUSIVE);
    if cell < shift {
        scanned[cell] = decode(0u);
    } else if cell < arrayLength(&scanned) {
        scanned[cell] = values[cell - shift];
    }
}

// Naive (Hillis and Steele): every cell doubles its run, n log n adds in all. Cells are both read
// and written, so the result goes to a second array.
@compute @workgroup_size(WORKGROUP)
fn double_runs(invocation: Cell) {
    let cell = number(invocation);
    if cell < level.stride {
        scanned[cell] = values[cell];
    } else if cell < arrayLength(&scanned) {
        scanned[cell] = fold(values[cell - level.stride], values[cell]);
    }
}

// Work-efficient (Brent and Kung): the up-sweep totals runs of 2, 4, 8, ... cells in their last
// cell, and the down-sweep hands those on to the middles of the following runs. 2n adds in all.
fn sweep(cell: u32) {
    if cell < arrayLength(&scanned) {
        scanned[cell] = fold(scanned[cell - level.stride], scanned[cell]);
    }
}

// An invocation for every cell, though nearly all of them have nothing to do.
@compute @workgroup_size(WORKGROUP)
fn sweep_all(invocation: Cell) {
    let cell = number(invocation);
    if cell >= level.first && (cell - level.first) % (2u * level.stride) == 0u {
        sweep(cell);
    }
}

// An invocation for each cell that changes.
@compute @workgroup_size(WORKGROUP)
fn sweep_needed(invocation: Cell) {
    // Compared before multiplying, which could overflow.
    if number(invocation) <= arrayLength(&scanned) / (2u * level.stride) {
        sweep(level.first + number(invocation) * 2u * level.stride);
    }
}
