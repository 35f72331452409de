// One invocation for each cell, numbered across a two-dimensional dispatch.
const WORKGROUP = 256u;

struct Cell {
    @builtin(global_invocation_id) id: vec3u,
    @builtin(num_workgroups) workgroups: vec3u,
}

fn number(cell: Cell) -> u32 {
    return cell.id.y * cell.workgroups.x * WORKGROUP + cell.id.x;
}
