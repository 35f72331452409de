// Which voxel is whose parent. The CPU loop adds each child into its parent, a scatter; a table of
// each parent's eight children turns that into a gather.
const LANES = 128u;
const NO_ROW = 0xffffffffu;

struct Box {
    least: vec3i,
    greatest: vec3i,
}

@group(0) @binding(0) var<storage, read> coords: array<vec4i>;
@group(0) @binding(1) var<storage, read> order: array<u32>;
@group(0) @binding(2) var<storage, read> starts: array<u32>;
@group(0) @binding(3) var<uniform> bounds: Box;
@group(0) @binding(4) var<storage, read> kept: array<u32>;
@group(0) @binding(5) var<storage, read> coarse: array<vec4i>;
@group(0) @binding(6) var<storage, read_write> keep: array<u32>;
@group(0) @binding(7) var<storage, read_write> parents: array<vec4i>;
@group(0) @binding(8) var<storage, read_write> sources: array<u32>;

fn parent_of(voxel: vec4i) -> vec4i {
    return voxel >> vec4u(0u, 1u, 1u, 1u); // Rounds down, where `/` would round towards zero.
}

fn corner_of(voxel: vec4i) -> u32 {
    return u32(dot(voxel.yzw & vec3i(1), vec3i(4, 2, 1)));
}

fn precedes(a: vec4i, b: vec4i) -> bool {
    return select(select(select(a.w < b.w, a.z < b.z, a.z != b.z), a.y < b.y, a.y != b.y),
        a.x < b.x, a.x != b.x);
}

// `order` and `starts` are those of windows two voxels wide: each is one parent.
@compute @workgroup_size(LANES)
fn mark_parents(launch: Launch) {
    let window = invocation(launch);
    if window < arrayLength(&keep) {
        let parent = parent_of(coords[order[starts[window]]]).yzw;
        keep[window] = u32(all(parent >= bounds.least) && all(parent <= bounds.greatest));
    }
}

// `sources` holds NO_ROW beforehand.
@compute @workgroup_size(LANES)
fn list_children(launch: Launch) {
    let parent = invocation(launch);
    if parent < arrayLength(&kept) {
        let window = kept[parent];
        parents[parent] = parent_of(coords[order[starts[window]]]);
        for (var position = starts[window]; position < starts[window + 1u]; position++) {
            let child = order[position];
            sources[8u * parent + corner_of(coords[child])] = child;
        }
    }
}

// `order` sorts `coarse`. A child's source is its own corner among its parent's eight.
@compute @workgroup_size(LANES)
fn find_parents(launch: Launch) {
    let child = invocation(launch);
    if child >= arrayLength(&coords) {
        return;
    }
    let voxel = coords[child];
    var low = 0u;
    var high = arrayLength(&order) - 1u;
    while low < high {
        let middle = (low + high) / 2u;
        if precedes(coarse[order[middle]], parent_of(voxel)) {
            low = middle + 1u;
        } else {
            high = middle;
        }
    }
    let parent = order[low];
    let found = all(coarse[parent] == parent_of(voxel));
    sources[child] = select(NO_ROW, 8u * parent + corner_of(voxel), found);
}
