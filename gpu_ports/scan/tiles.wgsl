// Scan by tiles. The CPU loop carries only `total`, through an associative operator, so a workgroup
// can scan its own tile and add what came before afterwards. Reduce-then-scan gets that from two
// earlier steps and moves 3n words; the single pass looks back for it and moves 2n.
override INCLUSIVE = false;
// Whether `earlier_totals` has been scanned. If not, each tile folds those before it for itself.
override ARE_SCANNED = true;

const TILE = 4u * ROWS * WORKGROUP;

@group(0) @binding(0) var<storage, read> values: array<u32>;
@group(0) @binding(1) var<storage, read> value_quads: array<vec4u>; // The same, for wide loads.
@group(0) @binding(2) var<storage, read_write> scanned: array<vec4u>;
@group(0) @binding(3) var<storage, read_write> tile_totals: array<u32>;
@group(0) @binding(4) var<storage, read> earlier_totals: array<u32>; // One for each tile.

var<private> rows: array<vec4u, ROWS>;

// The encoded cell, or the identity past the end.
fn term(cell: u32) -> u32 {
    if cell < arrayLength(&values) {
        return encode(values[cell]);
    }
    return 0u;
}

// Which group of four cells this invocation has in a row. Each subgroup has a run of the tile.
fn quad_of(tile: u32, row: u32) -> u32 {
    return tile * (TILE / 4u) + (subgroup * ROWS + row) * subgroup_size + member;
}

// A dispatch over two axes can have more workgroups than there are tiles.
fn is_surplus(tile: u32) -> bool {
    return tile * TILE >= arrayLength(&values);
}

fn load_rows(tile: u32) {
    if (tile + 1u) * TILE <= arrayLength(&values) {
        for (var row = 0u; row < ROWS; row++) { // Unrolled.
            let quad = value_quads[quad_of(tile, row)];
            rows[row] = vec4u(encode(quad.x), encode(quad.y), encode(quad.z), encode(quad.w));
        }
    } else {
        for (var row = 0u; row < ROWS; row++) { // Unrolled.
            let cell = 4u * quad_of(tile, row);
            rows[row] = vec4u(term(cell), term(cell + 1u), term(cell + 2u), term(cell + 3u));
        }
    }
}

// Combines `fold`, which stands for earlier cells, with each of four cells.
fn after(fold: u32, quad: vec4u) -> vec4u {
    return vec4u(
        combine(fold, quad.x),
        combine(fold, quad.y),
        combine(fold, quad.z),
        combine(fold, quad.w),
    );
}

// Scans `rows` within the subgroup. Gives the fold of the earlier subgroups, and that of the tile.
fn scan_rows() -> vec2u {
    var total = 0u;
    for (var row = 0u; row < ROWS; row++) { // Unrolled.
        var quad = rows[row];
        quad.y = combine(quad.x, quad.y);
        quad.z = combine(quad.y, quad.z);
        quad.w = combine(quad.z, quad.w);
        let folds = subgroup_scan(quad.w);
        rows[row] = after(combine(total, folds.x), select(vec4u(0u, quad.xyz), quad, INCLUSIVE));
        total = combine(total, folds.y);
    }
    return scan_subgroups(total);
}

fn store_rows(tile: u32, before: u32) {
    for (var row = 0u; row < ROWS; row++) { // Unrolled.
        let quad = after(before, rows[row]);
        let index = quad_of(tile, row);
        if index < arrayLength(&scanned) {
            scanned[index] = vec4u(decode(quad.x), decode(quad.y), decode(quad.z), decode(quad.w));
        }
    }
}

@compute @workgroup_size(WORKGROUP)
fn reduce_tiles(id: Invocation) {
    let tile = set_ids(id);
    if is_surplus(tile) {
        return;
    }
    load_rows(tile);
    var fold = 0u;
    for (var row = 0u; row < ROWS; row++) { // Unrolled.
        let quad = rows[row];
        fold = combine(fold, combine(combine(quad.x, quad.y), combine(quad.z, quad.w)));
    }
    let total = scan_subgroups(subgroup_fold(fold)).y;
    if lane == 0u {
        tile_totals[tile] = decode(total);
    }
}

@compute @workgroup_size(WORKGROUP)
fn scan_tiles(id: Invocation) {
    let tile = set_ids(id);
    if is_surplus(tile) {
        return;
    }
    load_rows(tile);
    var before = 0u;
    if !ARE_SCANNED {
        for (var other = lane; other < tile; other += WORKGROUP) {
            before = combine(before, encode(earlier_totals[other]));
        }
        before = scan_subgroups(subgroup_fold(before)).y;
        workgroupBarrier(); // Frees the memory of `scan_subgroups` for its next call.
    } else if tile > 0u {
        before = encode(earlier_totals[tile - 1u]);
    }
    store_rows(tile, combine(before, scan_rows().x));
}

@compute @workgroup_size(WORKGROUP)
fn scan_single_pass(id: Invocation) {
    _ = set_ids(id);
    let tile = take_tile();
    if is_surplus(tile) {
        return;
    }
    load_rows(tile);
    let folds = scan_rows();
    publish(tile, AGGREGATE, folds.y);
    store_rows(tile, combine(look_back(tile, folds.y), folds.x));
}
