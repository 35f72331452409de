// Votes, folds and scans within a subgroup, of whatever size the driver chose. To fold values is to
// join them all with `combine`. no_subgroups.wgsl has the same functions for other adapters.
struct Invocation {
    @builtin(workgroup_id) workgroup: vec3u,
    @builtin(num_workgroups) workgroups: vec3u,
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_size) subgroup_size: u32,
    @builtin(subgroup_invocation_id) member: u32,
}

var<private> subgroup: u32;
var<private> subgroup_size: u32;
var<private> member: u32;
var<private> lane: u32; // Within the workgroup.
var<private> earlier_bits: vec4u; // The bits of a ballot that belong to earlier members.

const WORD_STARTS = vec4u(0u, 32u, 64u, 96u);
var<workgroup> subgroup_totals: array<u32, WORKGROUP / 4u>; // No subgroup is smaller than 4.

// Sets the variables above, and gives the workgroup's number.
fn set_ids(id: Invocation) -> u32 {
    subgroup = id.subgroup;
    subgroup_size = id.subgroup_size;
    member = id.member;
    lane = subgroup * subgroup_size + member;
    let word = vec4u(member & ~31u);
    let whole_words = select(vec4u(), vec4u(~0u), WORD_STARTS < word);
    earlier_bits = select(whole_words, vec4u((1u << (member % 32u)) - 1u), WORD_STARTS == word);
    return id.workgroup.y * id.workgroups.x + id.workgroup.x;
}

// The first member of the subgroup for which `yes` holds, or `subgroup_size` if there is none.
fn subgroup_first(yes: bool) -> u32 {
    let votes = subgroupBallot(yes);
    let lowest = WORD_STARTS + firstTrailingBit(votes);
    let firsts = select(vec4u(subgroup_size), lowest, votes != vec4u());
    return min(min(firsts.x, firsts.y), min(firsts.z, firsts.w));
}

// For how many earlier members `yes` holds, and for how many in the whole subgroup.
fn subgroup_count(yes: bool) -> vec2u {
    let votes = subgroupBallot(yes);
    let earlier = dot(countOneBits(votes & earlier_bits), vec4u(1u));
    return vec2u(earlier, dot(countOneBits(votes), vec4u(1u)));
}

// Folds are built from shuffles. NVIDIA's driver 580 compiled `subgroupAdd` to wrong code in one of
// these kernels, where it had moved several uses into a subroutine.
fn subgroup_fold(value: u32) -> u32 {
    var fold = value;
    for (var level = 0u; level < 7u; level++) { // Unrolled.
        if (1u << level) < subgroup_size {
            fold = combine(fold, subgroupShuffleXor(fold, 1u << level));
        }
    }
    return fold;
}

// The fold of the earlier members' values, and that of all.
fn subgroup_scan(value: u32) -> vec2u {
    var through = value;
    for (var level = 0u; level < 7u; level++) { // Unrolled.
        let step = 1u << level;
        if step < subgroup_size {
            let lower = subgroupShuffleUp(through, step);
            through = combine(select(0u, lower, member >= step), through);
        }
    }
    let earlier = select(0u, subgroupShuffleUp(through, 1u), member > 0u);
    return vec2u(earlier, subgroupShuffle(through, subgroup_size - 1u));
}

// The fold of the earlier subgroups' totals, and that of all. Put a barrier between two calls.
fn scan_subgroups(total: u32) -> vec2u {
    if member == 0u {
        subgroup_totals[subgroup] = total;
    }
    workgroupBarrier(); // Publishes the totals.
    var folds = vec2u();
    for (var first = 0u; first * subgroup_size < WORKGROUP; first += subgroup_size) {
        let other = first + member;
        var seen = 0u;
        if other * subgroup_size < WORKGROUP {
            seen = subgroup_totals[other];
        }
        folds.x = combine(folds.x, subgroup_fold(select(0u, seen, other < subgroup)));
        folds.y = combine(folds.y, subgroup_fold(seen));
    }
    return folds;
}
