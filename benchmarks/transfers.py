"""Upload, read-back and the cost of a dispatch, beside the plain wgpu-py way of doing each.

python benchmarks/transfers.py
"""

import statistics
import time

import numpy as np
import wgpu

import matrixlog as ml

SOURCE = """
@group(0) @binding(0) var<storage, read_write> words: array<u32>;
@group(0) @binding(1) var<uniform> amount: u32;
@compute @workgroup_size(1) fn main() { words[0] += amount; }
"""
DISPATCHES = 500


def median_seconds(work):
    times = []
    for _ in range(8):
        start = time.perf_counter()
        work()
        ml.device().synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def plain_dispatches(raw, words):
    module = raw.create_shader_module(code=SOURCE)
    pipeline = raw.create_compute_pipeline(layout="auto", compute={"module": module})
    amount = raw.create_buffer_with_data(data=np.uint32([1]), usage="UNIFORM")
    entries = [{"binding": 0, "resource": words}, {"binding": 1, "resource": amount}]
    group = raw.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)

    def run():
        for _ in range(DISPATCHES):
            encoder = raw.create_command_encoder()
            compute = encoder.begin_compute_pass()
            compute.set_pipeline(pipeline)
            compute.set_bind_group(0, group)
            compute.dispatch_workgroups(1)
            compute.end()
            raw.queue.submit([encoder.finish()])

    return run


def main():
    gpu = ml.device()
    raw, usage = gpu.raw, wgpu.BufferUsage
    host = np.arange(1 << (24 if gpu.software else 26), dtype=np.uint32)
    buffer = raw.create_buffer(
        size=host.nbytes, usage=usage.STORAGE | usage.COPY_SRC | usage.COPY_DST
    )
    array, out, kept = ml.DeviceArray(host), np.empty_like(host), []
    print(f"{gpu}, {host.nbytes >> 20} MiB")

    write = median_seconds(lambda: raw.queue.write_buffer(buffer, 0, host))
    read = median_seconds(lambda: raw.queue.read_buffer(buffer))
    for name, work, peer in (
        ("upload", lambda: ml.DeviceArray(host), write),
        ("read-back, results kept", lambda: kept.append(array.numpy()), read),
        ("read-back, results dropped", array.numpy, read),
        ("read-back with out=", lambda: array.numpy(out), read),
    ):
        seconds = median_seconds(work)
        print(f"{name:<28}{host.nbytes / seconds / 1e9:>6.1f} GB/s{peer / seconds:>7.1f} x wgpu-py")
    assert np.array_equal(out, host) and np.array_equal(kept[-1], host)

    kernel = ml.Kernel(SOURCE)
    seconds = median_seconds(
        lambda: [kernel(words=array, amount=1, workgroups=1) for _ in range(DISPATCHES)]
    )
    peer = median_seconds(plain_dispatches(raw, buffer))
    print(
        f"{'dispatch':<28}{seconds / DISPATCHES * 1e6:>6.1f} us  {peer / seconds:>7.1f} x wgpu-py"
    )
    assert array[:1].numpy()[0] == 8 * DISPATCHES


if __name__ == "__main__":
    main()
