// The functions of teams_subgroup.wgsl without subgroups: each invocation is a team of one.
struct Invocation {
    @builtin(workgroup_id) workgroup: vec3u,
    @builtin(num_workgroups) workgroups: vec3u,
    @builtin(local_invocation_index) lane: u32,
}

const team_size = 1u;
const member = 0u;
var<private> team: u32;
var<private> lane: u32;

const RUN = 16u; // Totals that one invocation scans in a loop.
var<workgroup> team_totals: array<u32, WORKGROUP>;
var<workgroup> run_totals: array<u32, WORKGROUP / RUN>;

fn join(id: Invocation) -> u32 {
    lane = id.lane;
    team = id.lane;
    return id.workgroup.y * id.workgroups.x + id.workgroup.x;
}

fn team_first(yes: bool) -> u32 {
    return u32(!yes);
}

fn team_count(yes: bool) -> vec2u {
    return vec2u(0u, u32(yes));
}

fn team_fold(value: u32) -> u32 {
    return value;
}

fn team_scan(value: u32) -> vec2u {
    return vec2u(0u, value);
}

fn scan_teams(total: u32) -> vec2u {
    team_totals[lane] = total;
    workgroupBarrier(); // Publishes the totals.
    if lane < WORKGROUP / RUN {
        var running = 0u;
        for (var step = 0u; step < RUN; step++) { // Unrolled.
            let other = lane * RUN + step;
            let next = combine(running, team_totals[other]);
            team_totals[other] = running;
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
    return vec2u(combine(folds.x, team_totals[lane]), folds.y);
}
