// Numbers the invocations of a launch that may be spread over two axes.
struct Launch {
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) groups: vec3u,
    @builtin(local_invocation_index) lane: u32,
}

fn invocation(launch: Launch) -> u32 {
    return (launch.group.y * launch.groups.x + launch.group.x) * LANES + launch.lane;
}
