// Where samples lie in a buffer. A table is one line of samples, each with its columns together.
// An image is a window of planes, one for each column.
struct Samples {
    width: u32,
    height: u32,
    first: u32,
    x_stride: u32,
    y_stride: u32,
    column_stride: u32,
    columns: u32,
}

@group(0) @binding(0) var<storage, read> values: array<f32>;
@group(0) @binding(1) var<uniform> samples: Samples;

fn first_value(at: vec2u) -> u32 {
    return samples.first + at.y * samples.y_stride + at.x * samples.x_stride;
}
