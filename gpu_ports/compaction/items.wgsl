// Which cells a compaction keeps, and what it writes for them.
override SOURCE = 0u;
override SIGNIFICANT = 0xffffffffu; // The bits that make a cell non-zero: not a float's sign.

// What is written: the non-zero cells of `keep` themselves, `values` (1), or indices.
const KEEP = 0u;
const INDICES = 2u;

@group(0) @binding(0) var<storage, read> keep: array<u32>;
@group(0) @binding(1) var<storage, read> values: array<u32>;
@group(0) @binding(2) var<storage, read_write> kept: array<u32>;
@group(0) @binding(3) var<storage, read_write> count: u32;
@group(0) @binding(6) var<uniform> first_index: u32;

// 1 if the cell is kept.
fn term(cell: u32) -> u32 {
    return u32(cell < arrayLength(&keep) && (keep[cell] & SIGNIFICANT) != 0u);
}

fn item(cell: u32) -> u32 {
    if SOURCE == INDICES {
        return first_index + cell;
    }
    return values[cell];
}
