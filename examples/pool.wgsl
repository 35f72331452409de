// 2x2 pooling. Four iterations of the CPU loop add to each output,
// so one invocation owns an output and gathers its four inputs.
@group(0) @binding(0) var<storage, read> weights: array<f32>;
@group(0) @binding(1) var<storage, read_write> filters: array<f32>;

@compute @workgroup_size(2, 2)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let corner = 2 * id.y * 4 + 2 * id.x;
    let total = weights[corner] + weights[corner + 1] + weights[corner + 4] + weights[corner + 5];
    filters[id.y * 2 + id.x] += total;
}
