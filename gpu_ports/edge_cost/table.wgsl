// Moves columns between rows as a file has them and one plane of a table, one invocation a cell.
const WIDTH = 256u;
const PADDING = 0xffffffffu;

@group(0) @binding(0) var<uniform> row_width: u32;
@group(0) @binding(1) var<storage, read> places: array<u32>; // Of the plane's columns in a row.
@group(0) @binding(2) var<storage, read> source: array<f32>;
@group(0) @binding(3) var<storage, read_write> destination: array<f32>;

@compute @workgroup_size(WIDTH)
fn take_columns(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= batch.count { return; }
    let cell = batch.first + id.x;
    let place = places[cell % arrayLength(&places)];
    var value = 0.0;
    if place != PADDING { value = source[cell / arrayLength(&places) * row_width + place]; }
    destination[cell] = value;
}

@compute @workgroup_size(WIDTH)
fn put_columns(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= batch.count { return; }
    let cell = batch.first + id.x;
    let place = places[cell % arrayLength(&places)];
    if place != PADDING { destination[cell / arrayLength(&places) * row_width + place] = source[cell]; }
}
