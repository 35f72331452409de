// The functions of subgroups.wgsl for adapters without any: each invocation is a subgroup of one.
struct Invocation {
    @builtin(workgroup_id) workgroup: vec3u,
    @builtin(num_workgroups) workgroups: vec3u,
    @builtin(local_invocation_index) lane: u32,
}

const subgroup_size = 1u;
const member = 0u;
var<private> subgroup: u32;
var<private> lane: u32;

const RUN = 16u; // Totals that one invocation scans in a loop.
var<workgroup> subgroup_totals: array<u32, WORKGROUP>;
var<workgroup> run_totals: array<u32, WORKGROUP / RUN>;

fn set_ids(id: Invocation) -> u32 {
    lane = id.lane;
    subgroup = id.lane;
    return id.workgroup.y * id.workgroups.x + id.workgroup.x;
}

fn subgroup_first(yes: bool) -> u32 {
    return u32(!yes);
}

fn subgroup_count(yes: bool) -> vec2u {
    return vec2u(0u, u32(yes));
}

fn subgroup_fold(value: u32) -> u32 {
    return value;
}

fn subgroup_scan(value: u32) -> vec2u {
    return vec2u(0u, value);
}

fn scan_subgroups(total: u32) -> vec2u {
    subgroup_totals[lane] = total;
    workgroupBarrier(); // Publishes the totals.
    if lane < WORKGROUP / RUN {
        var running = 0u;
        for (var step = 0u; step < RUN; step++) { // Unrolled.
            let other = lane * RUN + step;
            let next = combine(running, subgroup_totals[other]);
            subgroup_totals[other] = running;
            running = next;
        }
        run_totals[lane] = running;
    }
    workgroupBarrier(); // Publishes the scanned runs.
    var folds = vec2u();
    for (var run = 0u; run < WORKGROUP / RUN; run++) {
        folds.x = select(folds.x, folds.y, run == lane / RUN);
        folds.y = combine(folds.y, run_totals[run]);
    }
    return vec2u(combine(folds.x, subgroup_totals[lane]), folds.y);
}
