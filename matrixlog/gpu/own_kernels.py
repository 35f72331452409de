"""The WGSL that the device runs for its own needs. A probe answers in `result[0]`."""

# Repeats a pattern of two words.
FILL = """
struct Job { pattern: vec2u, first: u32 }
@group(0) @binding(0) var<storage, read_write> words: array<u32>;
@group(0) @binding(1) var<uniform> job: Job;
@compute @workgroup_size(256) fn fill(@builtin(global_invocation_id) id: vec3u) {
    if job.first + id.x < arrayLength(&words) { words[job.first + id.x] = job.pattern[id.x % 2u]; }
}"""

# Counts to 70,000, unless the driver cuts the loop.
LONG_LOOP = """
@group(0) @binding(0) var<storage, read_write> result: array<u32, 2>;
@compute @workgroup_size(1) fn long_loop() {
    while result[0] < result[1] + 70000u { result[0]++; }
}"""

# Reports the size that the driver chooses.
SUBGROUP_SIZE = """
@group(0) @binding(0) var<storage, read_write> result: array<u32, 2>;
@compute @workgroup_size(128) fn subgroup(@builtin(subgroup_size) size: u32) { result[0] = size; }
"""

# Reports 1 if a workgroup finds anything but zeros in its memory.
LEFTOVERS = """
@group(0) @binding(0) var<storage, read_write> result: array<atomic<u32>, 2>;
var<workgroup> scratch: array<u32, 64>;
@compute @workgroup_size(64) fn leftovers(@builtin(local_invocation_index) lane: u32) {
    if scratch[lane] != 0u { atomicStore(&result[0], 1u); }
    workgroupBarrier();
    scratch[63u - lane] = 1u + atomicLoad(&result[1]);
    workgroupBarrier();
    if scratch[lane] == 0u { atomicStore(&result[1], 1u); } // Never: it keeps the store above.
}"""
