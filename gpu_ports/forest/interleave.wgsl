// From planes to an array (y, x, column), for those who want the features themselves.
const GROUP = 256u;

@group(0) @binding(2) var<storage, read_write> cells: array<f32>;

@compute @workgroup_size(GROUP)
fn interleave(
    @builtin(global_invocation_id) id: vec3u,
    @builtin(num_workgroups) groups: vec3u,
) {
    let cell = id.y * groups.x * GROUP + id.x;
    if cell < arrayLength(&cells) {
        let pixel = cell / samples.columns;
        let start = first_value(vec2u(pixel % samples.width, pixel / samples.width));
        cells[cell] = values[start + cell % samples.columns * samples.column_stride];
    }
}
