// How a tile learns the fold of all earlier tiles within one dispatch: decoupled look-back with a
// fallback. Each tile has a status, in which it publishes its own total (the aggregate) at once,
// and the total of all tiles up to itself (the prefix) when it knows that. A tile that waits too
// long for a status folds that tile's cells itself, so no workgroup depends on another being run.
//
// The including file defines `TILE` and `fn term(cell: u32) -> u32`, which is 0 past the end.
override MAX_SPINS = 256u; // Reads of a status that is not ready, before the fallback.

// Words from one status to the next. A cache line each makes an H200's scan 15% faster.
const STRIDE = 32u;
const NOT_READY = 0u;
const AGGREGATE = 1u;
const PREFIX = 2u;

// Starts as zeros. Word 0 hands out tiles, and each status has two words. WGSL orders nothing
// between workgroups, so each word holds half of the value beside a copy of its kind.
@group(0) @binding(7) var<storage, read_write> statuses: array<atomic<u32>>;

var<workgroup> ticket: u32;
var<workgroup> progress: vec2u;

// Tiles go out in the order in which workgroups start, so all earlier ones are under way.
fn take_tile() -> u32 {
    if lane == 0u {
        ticket = atomicAdd(&statuses[0], 1u);
    }
    return workgroupUniformLoad(&ticket);
}

fn publish(tile: u32, kind: u32, value: u32) {
    if lane == 0u {
        atomicStore(&statuses[STRIDE * (tile + 1u)], (kind << 16u) | (value & 0xffffu));
        atomicStore(&statuses[STRIDE * (tile + 1u) + 1u], (kind << 16u) | (value >> 16u));
    }
}

// The kind and the value of a tile's status.
fn read_status(tile: u32) -> vec2u {
    let low = atomicLoad(&statuses[STRIDE * (tile + 1u)]);
    let high = atomicLoad(&statuses[STRIDE * (tile + 1u) + 1u]);
    let kind = select(NOT_READY, low >> 16u, (low >> 16u) == (high >> 16u));
    return vec2u(kind, (high << 16u) | (low & 0xffffu));
}

// Run by one subgroup. `start` is the number of earlier tiles not yet accounted for, and the fold
// of the others. Reads the statuses backwards, one for each member at a time, until it meets a
// prefix or has waited too long. Returns the same two numbers, brought up to date.
fn fold_statuses(start: vec2u) -> vec2u {
    var left = start.x;
    var fold = start.y;
    var spins = 0u;
    while left > 0u && spins < MAX_SPINS {
        var seen = vec2u(PREFIX, 0u);
        if member < left {
            seen = read_status(left - 1u - member);
        }
        // Aggregates are usable up to the first status of another kind. A prefix ends the search.
        let stop = subgroup_first(seen.x != AGGREGATE);
        let ends = stop < subgroup_size && stop == subgroup_first(seen.x == PREFIX);
        let usable = stop + u32(ends);
        if usable > 0u {
            fold = combine(subgroup_fold(select(0u, seen.y, member < usable)), fold);
        }
        left = select(left - usable, 0u, ends);
        spins = select(0u, spins + 1u, usable == 0u);
    }
    return vec2u(left, fold);
}

fn fold_tile(tile: u32) -> u32 {
    var fold = 0u;
    for (var cell = tile * TILE + lane; cell < (tile + 1u) * TILE; cell += WORKGROUP) {
        fold = combine(fold, term(cell));
    }
    return scan_subgroups(subgroup_fold(fold)).y;
}

// The fold of the tiles before `tile`, which has published its own `total`. Passes a barrier.
fn look_back(tile: u32, total: u32) -> u32 {
    var state = vec2u(tile, 0u);
    loop {
        if subgroup == 0u {
            state = fold_statuses(state);
            if state.x == 0u {
                publish(tile, PREFIX, combine(state.y, total));
            }
            if member == 0u {
                progress = state;
            }
        }
        state = workgroupUniformLoad(&progress);
        if state.x == 0u {
            break;
        }
        state = vec2u(state.x - 1u, combine(fold_tile(state.x - 1u), state.y));
    }
    return state.y;
}
