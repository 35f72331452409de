// The steps before and after a segmented scan, with one invocation for each segment.
@group(0) @binding(0) var<storage, read> starts: array<u32>;
@group(0) @binding(1) var<uniform> cells: u32;
@group(0) @binding(2) var<storage, read_write> heads: array<u32>; // Starts as zeros.
// Starts as zero, and becomes 1 + the index of a start that falls or lies past the end.
@group(0) @binding(3) var<storage, read_write> after_fault: atomic<u32>;
@group(0) @binding(4) var<storage, read> values: array<Input>; // The inclusive scan.
@group(0) @binding(5) var<storage, read_write> totals: array<Stored>;

fn end_of(segment: u32) -> u32 {
    if segment + 1u < arrayLength(&starts) {
        return starts[segment + 1u];
    }
    return cells;
}

// Empty segments are left out, so no two invocations mark the same cell.
@compute @workgroup_size(WORKGROUP)
fn mark_heads(invocation: Cell) {
    let segment = number(invocation);
    if segment >= arrayLength(&starts) {
        return;
    }
    let start = starts[segment];
    let end = end_of(segment);
    if start > end || end > cells {
        atomicMax(&after_fault, segment + 1u + u32(start <= cells));
    } else if start < end {
        heads[start] = 1u;
    }
}

@compute @workgroup_size(WORKGROUP)
fn take_totals(invocation: Cell) {
    let segment = number(invocation);
    if segment >= arrayLength(&starts) {
        return;
    }
    let end = min(end_of(segment), cells);
    var total = identity();
    if starts[segment] < end {
        total = value_at(end - 1u);
    }
    totals[segment] = pack(total);
}
