// Drafted by matrixlog from brightest.py:brightest. Yours to edit.
// Floats are 32-bit. Booleans and narrow integers take a word each, unless noted.

const COUNTS_COPIES = 9;

// `call.grid` sets these for each launch, to suit its sizes.
override LANES_X = 32; // The sides of a workgroup, which has 256 invocations.
override LANES_Y = 256 / LANES_X;

struct WriteCounts {
    peak: i32,
    picture_shape_0: i32,
    picture_shape_1: i32,
    picture_shape_2: i32,
}

@group(0) @binding(0) var<storage, read_write> peak_order_parts: array<i32>;
@group(0) @binding(1) var<storage, read_write> peak_parts: array<i32>;
@group(0) @binding(2) var<storage, read_write> where_0_parts: array<i32>;
@group(0) @binding(3) var<storage, read_write> where_1_parts: array<i32>;
@group(0) @binding(4) var<storage, read> picture: array<u32>;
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
var<workgroup> counts_bins: array<atomic<i32>, 2304>;
var<private> counts_copy: i32;

// picture holds uint8, 4 cells to a word.
fn picture_at(cell: i32) -> i32 {
    let shifted = picture[u32(cell) / 4] >> (u32(cell) % 4 * 8);
    return i32(shifted & 0xff);
}

fn update_counts_bins(position: i32, term: i32) {
    atomicAdd(&counts_bins[position * COUNTS_COPIES + counts_copy], term);
}

fn write_counts_iteration(y: i32, x: i32, iteration: i32) {
    let red = picture_at((y * p.picture_shape_1 + x) * p.picture_shape_2);
    let green = picture_at((y * p.picture_shape_1 + x) * p.picture_shape_2 + 1);
    let blue = picture_at((y * p.picture_shape_1 + x) * p.picture_shape_2 + 2);
    let level = (red + 2 * green + blue) / 4;
    // 13: counts[level] += 1
    update_counts_bins(level, 1);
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
// Each invocation strides over (y, x), with x varying fastest.
// A workgroup gathers its updates of counts in bins of its own.
// A tree combines the folds of a workgroup, which leaves one result for each.
@compute @workgroup_size(LANES_X, LANES_Y)
fn write_counts(
    @builtin(global_invocation_id) id: vec3u,
    @builtin(local_invocation_index) lane: u32,
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) workgroups: vec3u,
) {
    my_peak_order = -1;
    my_peak = p.peak;
    counts_copy = i32(lane) % COUNTS_COPIES;
    for (var bin = i32(lane); bin < 256 * COUNTS_COPIES; bin += 256) {
        atomicStore(&counts_bins[bin], 0);
    }
    workgroupBarrier(); // Every bin is clear before any is updated.
    let stride_y = i32(workgroups.y) * LANES_Y;
    let stride_x = i32(workgroups.x) * LANES_X;
    for (var y = i32(id.y); y < p.picture_shape_0; y += stride_y) {
        var x = i32(id.x);
        // While 4 are left, they are run together, so that their loads overlap.
        for (; x + 3 * stride_x < p.picture_shape_1; x += 4 * stride_x) {
            for (var ahead = 0; ahead < 4; ahead++) {
                write_counts_iteration(y, x + ahead * stride_x, y * p.picture_shape_1
                    + (x + ahead * stride_x));
            }
        }
        for (; x < p.picture_shape_1; x += stride_x) {
            write_counts_iteration(y, x, y * p.picture_shape_1 + x);
        }
    }
    workgroupBarrier(); // Every update has reached its bin.
    for (var bin = i32(lane); bin < 256; bin += 256) {
        var bin_total: i32 = 0;
        for (var copy = 0; copy < COUNTS_COPIES; copy++) {
            bin_total += atomicLoad(&counts_bins[bin * COUNTS_COPIES + copy]);
        }
        if bin_total != 0 {
            atomicAdd(&counts[bin], bin_total);
        }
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
    if lane == 0 {
        let part = group.y * workgroups.x + group.x;
        peak_order_parts[part] = peak_order_tile[0];
        peak_parts[part] = peak_tile[0];
        where_0_parts[part] = where_0_tile[0];
        where_1_parts[part] = where_1_tile[0];
    }
}
