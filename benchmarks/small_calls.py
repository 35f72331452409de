"""What small calls cost by the wall clock, beside wgpu-native called directly.

python benchmarks/small_calls.py

The floor does the same dispatches through cffi with the bind groups at hand, checks nothing, and
has no changing scalar. Conversions are compared with the same cells as float32.
"""

import statistics
import time

import numpy as np
from wgpu.backends.wgpu_native._api import ffi, lib

import matrixlog as ml

SOURCE = """
struct Params { side: u32, time: f32 }
@group(0) @binding(0) var<storage> before: array<f32>;
@group(0) @binding(1) var<storage, read_write> after: array<f32>;
@group(0) @binding(2) var<uniform> params: Params;
@compute @workgroup_size(16, 16) fn main(@builtin(global_invocation_id) id: vec3u) {
    let n = params.side;
    let at = id.y * n + id.x;
    let around = before[(at + 1u) % (n * n)] + before[(at + n) % (n * n)];
    after[at] = 0.5 * around + params.time;
}"""
STEPS = 2000


def median_seconds(work, repeats):
    times = []
    for _ in range(repeats + 2):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times[2:])


def floor(gpu, side, arrays):
    """A function that runs so many steps and waits for them, with nothing of matrixlog's."""
    raw = gpu.raw
    module = raw.create_shader_module(code=SOURCE)
    pipeline = raw.create_compute_pipeline(layout="auto", compute={"module": module})
    params = raw.create_buffer_with_data(data=np.uint32([side, 0]), usage="UNIFORM")
    groups = [
        raw.create_bind_group(
            layout=pipeline.get_bind_group_layout(0),
            entries=[{"binding": n, "resource": each} for n, each in enumerate([*pair, params])],
        )
        for pair in ([each.memory.buffer for each in order] for order in (arrays, arrays[::-1]))
    ]
    device, queue, null, count = raw._internal, raw.queue._internal, ffi.NULL, side // 16
    bind, dispatch = (
        lib.wgpuComputePassEncoderSetBindGroup,
        lib.wgpuComputePassEncoderDispatchWorkgroups,
    )

    done = []
    tell = ffi.callback("WGPUQueueWorkDoneCallback", lambda *_: done.append(True))
    request = ffi.new(
        "WGPUQueueWorkDoneCallbackInfo *",
        {"mode": lib.WGPUCallbackMode_AllowProcessEvents, "callback": tell},
    )

    def run(steps, _alive=tell):
        for first in range(0, steps, 128):
            encoder = lib.wgpuDeviceCreateCommandEncoder(device, null)
            compute = lib.wgpuCommandEncoderBeginComputePass(encoder, null)
            lib.wgpuComputePassEncoderSetPipeline(compute, pipeline._internal)
            for step in range(first, min(first + 128, steps)):
                bind(compute, 0, groups[step & 1]._internal, 0, null)
                dispatch(compute, count, count, 1)
            lib.wgpuComputePassEncoderEnd(compute)
            lib.wgpuComputePassEncoderRelease(compute)
            commands = lib.wgpuCommandEncoderFinish(encoder, null)
            lib.wgpuQueueSubmit(queue, 1, [commands])
            lib.wgpuCommandBufferRelease(commands)
            lib.wgpuCommandEncoderRelease(encoder)
        lib.wgpuQueueOnSubmittedWorkDone(queue, request[0])
        while not done:
            lib.wgpuDevicePoll(device, gpu.software, null)
        done.clear()

    return run


def report(name, seconds, peer=None, peer_name="the floor"):
    ratio = f"{seconds / peer:>7.2f} x {peer_name} ({peer * 1e6:,.1f} us)" if peer else ""
    print(f"{name:<44}{seconds * 1e6:>10,.1f} us{ratio}")


def dispatches(gpu):
    side, kernel = 16 if gpu.software else 256, ml.Kernel(SOURCE)
    arrays = [ml.DeviceArray.zeros((side, side)) for _ in range(2)]
    grid, clock = (side // 16, side // 16), [0.0]

    def simulate(steps, tick):
        (a, b), now = arrays, clock[0]
        for _ in range(steps):
            now += tick
            kernel(before=a, after=b, params={"side": side, "time": now}, workgroups=grid)
            a, b = b, a
        clock[0] = now
        gpu.synchronize()

    simulate(4, 1.0)
    assert (arrays[0].numpy() == 1 + 2 + 3 + 4).all()
    direct = floor(gpu, side, arrays)
    for name, steps, tick, repeats in (
        ("a call in a loop, a scalar changing", STEPS, 1.0, 15),
        ("a call in a loop", STEPS, 0.0, 15),
        ("one dispatch and synchronize", 1, 0.0, 500),
        ("the same, a scalar changing", 1, 1.0, 500),
    ):
        ours = median_seconds(lambda: simulate(steps, tick), repeats)  # noqa: B023
        report(name, ours / steps, median_seconds(lambda: direct(steps), repeats) / steps)  # noqa: B023


def small_arrays(gpu):
    array = ml.DeviceArray(np.arange(4096, dtype=np.uint32))
    report("int(array[-1])", median_seconds(lambda: int(array[-1]), 500))
    for name, work in {
        "a slice, a reshape and a view": lambda: array[:64].reshape(-1, 4).view(np.float32),
        "empty": lambda: ml.DeviceArray.empty(4096),
        "zeros": lambda: ml.DeviceArray.zeros(4096),
        "fill": lambda: array.fill(7),
    }.items():

        def hundred(work=work):
            for _ in range(100):
                work()
            gpu.synchronize()

        report(name, median_seconds(hundred, 15) / 100)


def conversions(gpu):
    count = 1 << (22 if gpu.software else 25)

    def there(host):
        ml.DeviceArray(host)
        gpu.synchronize()

    def times(dtype):
        host = np.arange(count).astype(dtype)
        array, out = ml.DeviceArray(host), np.empty_like(host)
        works = (lambda: there(host), lambda: array.numpy(out), lambda: np.asarray(array, dtype))
        seconds = [median_seconds(work, 5) for work in works]
        assert np.array_equal(out, host.astype(array.dtype))
        return seconds

    peers = times("float32")
    for dtype in ("float64", "int64"):
        names = ("upload of", "numpy(out=) into", "np.asarray as")
        for name, seconds, peer in zip(names, times(dtype), peers, strict=True):
            report(f"{name} {count:,} {dtype}", seconds, peer, "float32")


def main():
    gpu = ml.device()
    print(gpu)
    dispatches(gpu)
    small_arrays(gpu)
    conversions(gpu)


if __name__ == "__main__":
    main()
