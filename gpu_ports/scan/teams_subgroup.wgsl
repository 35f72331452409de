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
var<private> earlier_bits: vec4u; // Of a ballot.

const WORD_STARTS = vec4u(0u, 32u, 64u, 96u);
var<workgroup> team_totals: array<u32, WORKGROUP / 4u>; // No subgroup is smaller than 4.

// Sets the variables above, and gives the workgroup's number.
fn join(id: Invocation) -> u32 {
    team = id.team;
    team_size = id.team_size;
    member = id.member;
    lane = team * team_size + member;
    let word = vec4u(member & ~31u);
    let whole_words = select(vec4u(), vec4u(~0u), WORD_STARTS < word);
    earlier_bits = select(whole_words, vec4u((1u << (member % 32u)) - 1u), WORD_STARTS == word);
    return id.workgroup.y * id.workgroups.x + id.workgroup.x;
}

// The first member that says yes, or `team_size`.
fn team_first(yes: bool) -> u32 {
    let votes = subgroupBallot(yes);
    let firsts = select(vec4u(team_size), WORD_STARTS + firstTrailingBit(votes), votes != vec4u());
    return min(min(firsts.x, firsts.y), min(firsts.z, firsts.w));
}

// How many earlier members say yes, and how many in all.
fn team_count(yes: bool) -> vec2u {
    let votes = subgroupBallot(yes);
    let earlier = dot(countOneBits(votes & earlier_bits), vec4u(1u));
    return vec2u(earlier, dot(countOneBits(votes), vec4u(1u)));
}

// Folds are built from shuffles. NVIDIA's driver 580 compiled `subgroupAdd` to wrong code in one of
// these kernels, where it had moved several uses into a subroutine.
fn team_fold(value: u32) -> u32 {
    var fold = value;
    for (var level = 0u; level < 7u; level++) { // Unrolled.
        if (1u << level) < team_size {
            fold = combine(fold, subgroupShuffleXor(fold, 1u << level));
        }
    }
    return fold;
}

// The fold of the earlier members' values, and that of all.
fn team_scan(value: u32) -> vec2u {
    var through = value;
    for (var level = 0u; level < 7u; level++) { // Unrolled.
        let step = 1u << level;
        if step < team_size {
            let lower = subgroupShuffleUp(through, step);
            through = combine(select(0u, lower, member >= step), through);
        }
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
