// A histogram. The CPU loop scatters `+= 1` into the counts, and those adds commute, so atomics can
// do them in any order. Adds to one word of storage queue up, though. So where the bins fit in its
// memory, a workgroup counts there, and adds each bin to the result once.
override HAS_EDGES = false; // Without edges, a value is the number of its own bin.

const WORKGROUP = 256u;
const NO_BIN = 0xffffffffu;

@group(0) @binding(0) var<storage, read> values: array<Number>;
// The least value of each bin, and then the greatest value of the last.
@group(0) @binding(1) var<storage, read> edges: array<Number>;
@group(0) @binding(2) var<storage, read_write> counts: array<atomic<u32>>; // Starts as zeros.

var<workgroup> local_counts: array<atomic<u32>, LOCAL_BINS>; // The host declares LOCAL_BINS.

fn edge_key(edge: u32) -> Wide {
    return order_key(edges[edge], false);
}

// Comparing with the edges themselves is exact. Dividing by the width of a bin would not be.
fn bin_by_edges(value: Number) -> u32 {
    let key = order_key(value, false);
    var bins = arrayLength(&edges) - 1u;
    if less(key, edge_key(0u)) || less(edge_key(bins), key) {
        return NO_BIN;
    }
    var first = 0u; // Of the `bins` in which the value can still lie.
    while bins > 1u {
        let half = bins / 2u;
        first += select(half, 0u, less(key, edge_key(first + half)));
        bins -= half;
    }
    return first;
}

fn bin_of(value: Number) -> u32 {
    if HAS_EDGES {
        return bin_by_edges(value);
    }
    return as_index(value); // A negative value lies past the last bin.
}

@compute @workgroup_size(WORKGROUP)
fn count_values(
    @builtin(global_invocation_id) id: vec3u,
    @builtin(num_workgroups) workgroups: vec3u,
    @builtin(local_invocation_index) lane: u32,
) {
    let bins = arrayLength(&counts);
    let local_bins = select(0u, bins, bins <= LOCAL_BINS);
    for (var bin = lane; bin < local_bins; bin += WORKGROUP) {
        atomicStore(&local_counts[bin], 0u);
    }
    workgroupBarrier(); // Publishes the zeros.
    for (var cell = id.x; cell < arrayLength(&values); cell += workgroups.x * WORKGROUP) {
        let bin = bin_of(values[cell]);
        if bin < local_bins {
            atomicAdd(&local_counts[bin], 1u);
        } else if bin < bins {
            atomicAdd(&counts[bin], 1u);
        }
    }
    workgroupBarrier(); // Ends the counting.
    for (var bin = lane; bin < local_bins; bin += WORKGROUP) {
        let count = atomicLoad(&local_counts[bin]);
        if count > 0u {
            atomicAdd(&counts[bin], count);
        }
    }
}
