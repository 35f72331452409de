// A workgroup in teams that share values without a barrier. Here a team is a subgroup, of whatever
// size the driver chose. teams_plain.wgsl has the same functions for adapters without subgroups.
struct Invocation {
    @builtin(workgroup_id) workgroup: vec3u,
    @builtin(num_workgroups) workgroups: vec3u,
    @builtin(subgroup_id) team: u32,
    @builtin(subgroup_size) team_size: u32,
    @builtin(subgroup_invocation_id) member: u32,
}

var<private> team: u32;
var<private> team_size: u32;
var<private> member: u32;
var<private> lane: u32;

var<workgroup> team_totals: array<u32, WORKGROUP / 4u>; // No subgroup is smaller than 4.

// Sets the variables above, and gives the workgroup's number.
fn join(id: Invocation) -> u32 {
    team = id.team;
    team_size = id.team_size;
    member = id.member;
    lane = team * team_size + member;
    return id.workgroup.y * id.workgroups.x + id.workgroup.x;
}

fn team_min(value: u32) -> u32 {
    return subgroupMin(value);
}

fn team_fold(value: u32) -> u32 {
    if OP != SUM {
        return subgroupMax(value);
    }
    if TYPE == F32 {
        return bitcast<u32>(subgroupAdd(bitcast<f32>(value)));
    }
    return subgroupAdd(value);
}

// The fold of the earlier members' values, and that of all.
fn team_scan(value: u32) -> vec2u {
    var through = value;
    if OP != SUM {
        for (var step = 1u; step < team_size; step *= 2u) {
            through = max(through, select(0u, subgroupShuffleUp(through, step), member >= step));
        }
    } else if TYPE == F32 {
        through = bitcast<u32>(subgroupInclusiveAdd(bitcast<f32>(value)));
    } else {
        through = subgroupInclusiveAdd(value);
    }
    let earlier = select(0u, subgroupShuffleUp(through, 1u), member > 0u);
    return vec2u(earlier, subgroupShuffle(through, team_size - 1u));
}

// The fold of the earlier teams' totals, and that of all. Put a barrier between two calls.
fn scan_teams(total: u32) -> vec2u {
    if member == 0u {
        team_totals[team] = total;
    }
    workgroupBarrier(); // Publishes the totals.
    var folds = vec2u();
    for (var first = 0u; first * team_size < WORKGROUP; first += team_size) {
        let other = first + member;
        var seen = 0u;
        if other * team_size < WORKGROUP {
            seen = team_totals[other];
        }
        folds.x = combine(folds.x, team_fold(select(0u, seen, other < team)));
        folds.y = combine(folds.y, team_fold(seen));
    }
    return folds;
}
