// Compaction in three steps. The CPU loop carries only `count`, and its value at a cell is the
// exclusive sum of the flags: flag, scan with the scan port, scatter.
@group(0) @binding(4) var<storage, read_write> flags: array<u32>;
@group(0) @binding(5) var<storage, read> places: array<u32>;

@compute @workgroup_size(WORKGROUP)
fn flag(invocation: Cell) {
    let cell = number(invocation);
    if cell < arrayLength(&keep) {
        flags[cell] = term(cell);
    }
}

@compute @workgroup_size(WORKGROUP)
fn scatter(invocation: Cell) {
    let cell = number(invocation);
    if term(cell) == 1u {
        kept[places[cell]] = item(cell);
    }
    if cell + 1u == arrayLength(&keep) {
        count = places[cell] + term(cell);
    }
}
