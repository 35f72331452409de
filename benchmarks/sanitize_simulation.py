"""The time of a 4,000-step heat simulation under `matrixlog sanitize`, over its time alone.

usage: python benchmarks/sanitize_simulation.py [SIDE ...]

Both times are of whole processes, start-up included, and are the best of three. The program is run
in three forms: wgpu-py with a submit for each step, wgpu-py with one pass for all, and `ml.Kernel`.
"""

import os
import subprocess
import sys
import time

STEPS = 4000
HEAT = """
@group(0) @binding(0) var<storage> old: array<f32>;
@group(0) @binding(1) var<storage, read_write> next: array<f32>;
override SIDE: u32;
@compute @workgroup_size(8, 8) fn main(@builtin(global_invocation_id) id: vec3u) {
    if any(id.xy == vec2u(0u)) || any(id.xy >= vec2u(SIDE - 1u)) { return; }
    let i = id.y * SIDE + id.x;
    next[i] = 0.25 * (old[i - 1u] + old[i + 1u] + old[i - SIDE] + old[i + SIDE]);
}"""


def with_kernel(side: int) -> None:
    import numpy as np

    import matrixlog as ml

    kernel = ml.Kernel(HEAT, overrides={"SIDE": side})
    old, new = (ml.DeviceArray(np.ones(side * side, np.float32)) for _ in range(2))
    for _ in range(STEPS):
        kernel(old=old, next=new, workgroups=(side // 8, side // 8))
        old, new = new, old
    old.numpy()


def with_wgpu(side: int, steps_each: int) -> None:
    import numpy as np
    import wgpu

    device = wgpu.utils.get_default_device()
    stage = {"module": device.create_shader_module(code=HEAT), "constants": {"SIDE": side}}
    pipeline = device.create_compute_pipeline(layout="auto", compute=stage)
    ones = np.ones(side * side, np.float32)
    pair = [device.create_buffer_with_data(data=ones, usage="STORAGE|COPY_SRC") for _ in range(2)]
    groups = [
        device.create_bind_group(
            layout=pipeline.get_bind_group_layout(0),
            entries=[{"binding": n, "resource": each} for n, each in enumerate(buffers)],
        )
        for buffers in (pair, pair[::-1])
    ]
    for first in range(0, STEPS, steps_each):
        encoder = device.create_command_encoder()
        compute = encoder.begin_compute_pass()
        compute.set_pipeline(pipeline)
        for step in range(first, first + steps_each):
            compute.set_bind_group(0, groups[step % 2])
            compute.dispatch_workgroups(side // 8, side // 8)
        compute.end()
        device.queue.submit([encoder.finish()])
    device.queue.read_buffer(pair[0])


FORMS = {
    "submits": lambda side: with_wgpu(side, 1),
    "one-pass": lambda side: with_wgpu(side, STEPS),
    "kernel": with_kernel,
}


def seconds(*arguments: str) -> tuple[float, float]:
    """The least wall time and the least processor time of a Python process."""
    runs = []
    for _ in range(3):
        wall, cpu = time.perf_counter(), sum(os.times()[2:4])
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
        runs.append((time.perf_counter() - wall, sum(os.times()[2:4]) - cpu))
    return min(wall for wall, _ in runs), min(cpu for _, cpu in runs)


def main() -> None:
    if sys.argv[1:2] and sys.argv[1] in FORMS:
        FORMS[sys.argv[1]](int(sys.argv[2]))
        return
    for side in sys.argv[1:] or ("64", "256"):
        for form in FORMS:
            alone = seconds(__file__, form, side)
            checked = seconds("-m", "matrixlog", "sanitize", __file__, form, side)
            print(
                f"{side}x{side} {form:8}  wall {alone[0]:.2f} s, {checked[0] / alone[0]:.2f}x"
                f"  processor {alone[1]:.2f} s, {checked[1] / alone[1]:.2f}x",
                flush=True,
            )


if __name__ == "__main__":
    main()
