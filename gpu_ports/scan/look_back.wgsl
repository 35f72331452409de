// How a tile learns the fold of all earlier tiles within one dispatch: decoupled look-back with a
// fallback. Each tile posts its own total at once and its running total when it knows it. A tile
// that waits too long for a post folds the silent tile itself, so no workgroup depends on another
// being scheduled.
//
// The including file defines `TILE` and `fn term(cell: u32) -> u32`, which is 0 past the end.
override PATIENCE = 256u; // Fruitless looks before the fallback.

// Words from post to post. A cache line each makes an H200's scan 15% faster than packed posts.
const POST = 32u;
const SILENT = 0u;
const OWN = 1u;
const RUNNING = 2u;

// Starts as zeros. Word 0 hands out tiles, and each tile posts two words. WGSL orders nothing
// between workgroups, so each word holds half of the value beside a copy of its kind.
@group(0) @binding(7) var<storage, read_write> posts: array<atomic<u32>>;

var<workgroup> ticket: u32;
var<workgroup> progress: vec2u;

// Tiles go out in the order in which workgroups start, so all earlier ones are under way.
fn take_tile() -> u32 {
    if lane == 0u {
        ticket = atomicAdd(&posts[0], 1u);
    }
    return workgroupUniformLoad(&ticket);
}

fn post(tile: u32, kind: u32, value: u32) {
    if lane == 0u {
        atomicStore(&posts[POST * (tile + 1u)], (kind << 16u) | (value & 0xffffu));
        atomicStore(&posts[POST * (tile + 1u) + 1u], (kind << 16u) | (value >> 16u));
    }
}

// The kind and the value of a tile's post.
fn read_post(tile: u32) -> vec2u {
    let low = atomicLoad(&posts[POST * (tile + 1u)]);
    let high = atomicLoad(&posts[POST * (tile + 1u) + 1u]);
    let kind = select(SILENT, low >> 16u, (low >> 16u) == (high >> 16u));
    return vec2u(kind, (high << 16u) | (low & 0xffffu));
}

// One team folds posts into `fold`, backwards from tile `left - 1`, a tile for each member at a
// time. Gives the number of tiles still left, and the new fold.
fn gather_posts(start: vec2u) -> vec2u {
    var left = start.x;
    var fold = start.y;
    var looks = 0u;
    while left > 0u && looks < PATIENCE {
        var seen = vec2u(RUNNING, 0u);
        if member < left {
            seen = read_post(left - 1u - member);
        }
        // Own totals count up to the nearest other kind. A running total there ends the search.
        let stop = team_first(seen.x != OWN);
        let ends = stop < team_size && stop == team_first(seen.x == RUNNING);
        let usable = stop + u32(ends);
        if usable > 0u {
            fold = combine(team_fold(select(0u, seen.y, member < usable)), fold);
        }
        left = select(left - usable, 0u, ends);
        looks = select(0u, looks + 1u, usable == 0u);
    }
    return vec2u(left, fold);
}

fn fold_tile(tile: u32) -> u32 {
    var fold = 0u;
    for (var cell = tile * TILE + lane; cell < (tile + 1u) * TILE; cell += WORKGROUP) {
        fold = combine(fold, term(cell));
    }
    return scan_teams(team_fold(fold)).y;
}

// The fold of the tiles before `tile`, which has posted its own `total`. Passes a barrier.
fn look_back(tile: u32, total: u32) -> u32 {
    var state = vec2u(tile, 0u);
    loop {
        if team == 0u {
            state = gather_posts(state);
            if state.x == 0u {
                post(tile, RUNNING, combine(state.y, total));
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
