// From planes to an array (y, x, column), for those who want the features themselves.

@group(0) @binding(2) var<storage, read_write> cells: array<f32>;

@compute @workgroup_size(WORKGROUP)
fn interleave(invocation: Cell) {
    let cell = number(invocation);
    if cell < arrayLength(&cells) {
        let pixel = cell / samples.columns;
        let start = first_value(vec2u(pixel % samples.width, pixel / samples.width));
        cells[cell] = values[start + cell % samples.columns * samples.column_stride];
    }
}
