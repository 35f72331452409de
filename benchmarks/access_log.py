"""Accesses a second through the access log, beside a plain run of the same kernel.

    python benchmarks/access_log.py

Each time is the best of three after a warm-up, so compilation is left out. "checked" is the logged
run, the read-back of the log and the search for all findings.
"""

import time

import numpy as np

import matrixlog as ml

HEAD = """
@group(0) @binding(0) var<storage> a: array<f32>;
@group(0) @binding(1) var<storage, read_write> out: array<f32>;
override N = 1024u;
@compute @workgroup_size(16, 16)
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(local_invocation_id) t: vec3u)
"""
STENCIL = """{
    var sum = 0.0;
    for (var k = 0u; k < 9u; k++) {
        let near = clamp(id.xy + vec2(k % 3u, k / 3u), vec2(1u), vec2(N)) - 1u;
        sum += a[near.y * N + near.x];
    }
    out[id.y * N + id.x] = sum;
}"""
PRODUCT = """{
    var sum = 0.0;
    for (var first = 0u; first < N; first += 16u) {
        left[t.y][t.x] = a[id.y * N + first + t.x];
        right[t.y][t.x] = a[(first + t.y) * N + id.x];
        workgroupBarrier();
        for (var k = 0u; k < 16u; k++) { sum += left[t.y][k] * right[k][t.x]; }
        workgroupBarrier(); // Second.
    }
    out[id.y * N + id.x] = sum;
}
var<workgroup> left: array<array<f32, 16>, 16>;
var<workgroup> right: array<array<f32, 16>, 16>;"""
KERNELS = {
    "3x3 stencil": (STENCIL, 256, 0),
    "3x3 stencil, large": (STENCIL, 1024, 0),
    "stencil in place (races)": (STENCIL.replace("a[near", "out[near"), 512, 1),
    "tiled product": (PRODUCT, 128, 0),
    "tiled product (races)": (PRODUCT.replace("workgroupBarrier(); // Second.", ""), 128, 2),
}


def best(work):
    work()
    times = []
    for _ in range(3):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def measure(body, side, faults):
    kernel = ml.Kernel(HEAD + body, overrides={"N": side})
    a = np.random.default_rng(0).random((side, side), np.float32)
    runs = []

    def plain():
        kernel(a=a, out=np.zeros_like(a), workgroups=(side // 16, side // 16))

    def checked():
        with ml.capture() as run:
            plain()
        assert len(run.findings) == faults
        runs[:] = [run]

    plain_time, checked_time = best(plain), best(checked)
    start = time.perf_counter()
    runs[0].dispatches[0].recording()
    return runs[0].accesses, plain_time, checked_time, time.perf_counter() - start


def main():
    print(ml.device())
    print(
        f"{'kernel':<26}{'accesses':>12}{'checked':>10}{'M/s':>7}{'x plain':>9}{'M/s + graph':>13}"
    )
    for name, arguments in KERNELS.items():
        accesses, plain, checked, graph = measure(*arguments)
        print(
            f"{name:<26}{accesses:>12,}{checked:>9.2f}s{accesses / checked / 1e6:>7.1f}"
            f"{checked / plain:>9.0f}{accesses / (checked + graph) / 1e6:>13.1f}"
        )


if __name__ == "__main__":
    main()
