// Reduce-then-scan for values of any type, under any associative operator. Operands are never
// swapped, so the operator need not commute: each invocation folds a run of consecutive cells, and
// the runs are joined from left to right.
//
// monoid.py declares `Value`, `combine` and `identity`; `Input` and `Stored`, the forms of a value
// in memory; and `value_at`, `pack` and `unpack`. Each value travels with a tag. A further file
// says what that means, in `tag_at`, `store_tag` and `join`: untagged.wgsl is the simplest.
override INCLUSIVE = false;

const TILE = ROWS * WORKGROUP;

struct Item {
    value: Value,
    tag: u32,
}

struct Invocation {
    @builtin(workgroup_id) workgroup: vec3u,
    @builtin(num_workgroups) workgroups: vec3u,
    @builtin(local_invocation_index) lane: u32,
}

// An array that one binding cannot hold comes in parts, while the totals are bound whole.
@group(0) @binding(0) var<uniform> first_tile: u32;
@group(0) @binding(1) var<storage, read> values: array<Input>;
@group(0) @binding(2) var<storage, read> tags: array<u32>;
@group(0) @binding(3) var<storage, read_write> totals: array<Stored>;
@group(0) @binding(4) var<storage, read_write> total_tags: array<u32>;
@group(0) @binding(5) var<storage, read> running_totals: array<Stored>; // Through each tile.
@group(0) @binding(6) var<storage, read_write> scanned: array<Stored>;

var<private> run: array<Item, ROWS>;
var<workgroup> folds: array<Item, WORKGROUP>;

// Fills `run` with the cells from `first` on, or the identity past the end. Returns their fold.
fn load_run(first: u32) -> Item {
    for (var row = 0u; row < ROWS; row++) { // Unrolled.
        run[row] = Item(identity(), 0u);
        if first + row < arrayLength(&values) {
            run[row] = Item(value_at(first + row), tag_at(first + row));
        }
    }
    var fold = run[0];
    for (var row = 0u; row < ROWS; row++) { // Unrolled.
        if row > 0u {
            fold = join(fold, run[row]);
        }
    }
    return fold;
}

@compute @workgroup_size(WORKGROUP)
fn fold_tiles(id: Invocation) {
    let tile = id.workgroup.y * id.workgroups.x + id.workgroup.x;
    if tile * TILE >= arrayLength(&values) {
        return;
    }
    folds[id.lane] = load_run(tile * TILE + id.lane * ROWS);
    for (var stride = 1u; stride < WORKGROUP; stride *= 2u) {
        workgroupBarrier(); // Publishes the previous round's folds.
        let left = 2u * stride * id.lane;
        if left < WORKGROUP {
            folds[left] = join(folds[left], folds[left + stride]);
        }
    }
    if id.lane == 0u {
        totals[first_tile + tile] = pack(folds[0].value);
        store_tag(first_tile + tile, folds[0].tag);
    }
}

// A tag that is not zero starts the scan afresh.
@compute @workgroup_size(WORKGROUP)
fn scan_runs(id: Invocation) {
    let tile = id.workgroup.y * id.workgroups.x + id.workgroup.x;
    if tile * TILE >= arrayLength(&values) {
        return;
    }
    let first = tile * TILE + id.lane * ROWS;
    var fold = load_run(first);
    folds[id.lane] = fold;
    for (var stride = 1u; stride < WORKGROUP; stride *= 2u) {
        workgroupBarrier(); // Publishes the folds of `stride` runs.
        if id.lane >= stride {
            fold = join(folds[id.lane - stride], fold);
        }
        workgroupBarrier(); // They have all been read.
        folds[id.lane] = fold;
    }
    workgroupBarrier(); // Publishes the folds through each run.

    var before = Item(identity(), 0u);
    if first_tile + tile > 0u {
        before.value = unpack(running_totals[first_tile + tile - 1u]);
    }
    if id.lane > 0u {
        before = join(before, folds[id.lane - 1u]);
    }
    for (var row = 0u; row < ROWS; row++) { // Unrolled.
        let through = join(before, run[row]);
        if INCLUSIVE {
            before = through;
        } else if run[row].tag != 0u {
            before.value = identity();
        }
        if first + row < arrayLength(&values) {
            scanned[first + row] = pack(before.value);
        }
        before = through;
    }
}
