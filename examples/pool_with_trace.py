"""From a CPU loop to a kernel with `trace` and `check`: the loop stays as it is."""

from pathlib import Path

import numpy as np
from pool import inputs, pool

import matrixlog as ml

arrays = inputs(np.random.default_rng(0))
trace = ml.trace(pool, **arrays)
print(trace.map("filters", "weights"))
print("CPU:", arrays["filters"].tolist())


def on_gpu(name):
    kernel = ml.Kernel(Path(__file__).with_name(name))

    def gpu_pool(weights, filters):
        kernel(weights=weights, filters=filters, workgroups=(1, 1, 1))

    return gpu_pool


# The map says that output (x, y) needs the 2x2 block at (2x, 2y). `check` holds a kernel to that.
for name in ("pool_wrong.wgsl", "pool.wgsl"):
    report = ml.check(pool, on_gpu(name), **inputs(np.random.default_rng(0)))
    print(f"\n{name} is {'right' if report.ok else 'wrong'}\n{report}")
