// Drafted by matrixlog from brightest.py:brightest. Yours to edit.
// Floats are 32-bit. Booleans and narrow integers take a word each.

struct WriteCounts {
    picture_shape_0: i32,
    picture_shape_1: i32,
    peak: i32,
    picture_shape_2: i32,
}

@group(0) @binding(0) var<storage, read_write> peak_order_parts: array<i32>;
@group(0) @binding(1) var<storage, read_write> peak_parts: array<i32>;
@group(0) @binding(2) var<storage, read_write> where_0_parts: array<i32>;
@group(0) @binding(3) var<storage, read_write> where_1_parts: array<i32>;
@group(0) @binding(4) var<storage, read> picture: array<i32>;
@group(0) @binding(5) var<storage, read_write> counts: array<atomic<i32>>;
@group(0) @binding(6) var<uniform> p: WriteCounts;

var<private> my_peak_order: i32;
var<workgroup> peak_order_tile: array<i32, 256>;
var<private> my_peak: i32;
var<workgroup> peak_tile: array<i32, 256>;
var<private> my_where_0: i32;
var<workgroup> where_0_tile: array<i32, 256>;
var<private> my_where_1: i32;
var<workgroup> where_1_tile: array<i32, 256>;

fn write_counts_iteration(y: i32, x: i32, iteration: i32) {
    let red = picture[(y * p.picture_shape_1 + x) * p.picture_shape_2];
    let green = picture[(y * p.picture_shape_1 + x) * p.picture_shape_2 + 1];
    let blue = picture[(y * p.picture_shape_1 + x) * p.picture_shape_2 + 2];
    let level = (red + 2 * green + blue) / 4;
    // 13: counts[level] += 1
    atomicAdd(&counts[level], 1);
    if level > my_peak {
        // 15: peak, where = level, (y, x)
        my_peak = level;
        my_peak_order = iteration;
        my_where_0 = y;
        my_where_1 = x;
    }
}

// Lines 9 and 10: at every size, no iteration touches a cell that another writes, apart from
// folding into peak and atomic updates of counts.
// One invocation for each (y, x), with x varying fastest.
// A tree combines the results of a workgroup, and the host those of all workgroups.
@compute @workgroup_size(32, 8)
fn write_counts(
    @builtin(global_invocation_id) id: vec3u,
    @builtin(local_invocation_index) lane: u32,
) {
    let y = i32(id.y);
    let x = i32(id.x);
    let inside = y < p.picture_shape_0 && x < p.picture_shape_1;
    my_peak_order = -1;
    my_peak = p.peak;
    if inside {
        write_counts_iteration(y, x, i32(id.y) * p.picture_shape_1 + i32(id.x));
    }
    peak_order_tile[lane] = my_peak_order;
    peak_tile[lane] = my_peak;
    where_0_tile[lane] = my_where_0;
    where_1_tile[lane] = my_where_1;
    for (var reach = 128u; reach > 0; reach /= 2) {
        workgroupBarrier(); // Publishes the previous round's results.
        if lane < reach {
            if peak_order_tile[lane + reach] >= 0
                && (peak_order_tile[lane] < 0 || peak_tile[lane + reach] > peak_tile[lane]
                || (peak_tile[lane + reach] == peak_tile[lane]
                && peak_order_tile[lane + reach] < peak_order_tile[lane])) {
                peak_order_tile[lane] = peak_order_tile[lane + reach];
                peak_tile[lane] = peak_tile[lane + reach];
                where_0_tile[lane] = where_0_tile[lane + reach];
                where_1_tile[lane] = where_1_tile[lane + reach];
            }
        }
    }
    if lane == 0 && inside {
        let group = i32(id.y) / 8 * ((p.picture_shape_1 + 31) / 32) + i32(id.x) / 32;
        peak_order_parts[group] = peak_order_tile[0];
        peak_parts[group] = peak_tile[0];
        where_0_parts[group] = where_0_tile[0];
        where_1_parts[group] = where_1_tile[0];
    }
}
