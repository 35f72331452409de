"""From a CPU loop to a kernel with the manual logger: one added statement draws the map."""

from pathlib import Path

import numpy as np

import matrixlog as ml

weights = np.arange(1, 17, dtype=np.float32).reshape(4, 4)
filters = np.zeros((2, 2), np.float32)

log = ml.MatrixLog("filters", width=2, height=2)
for y in range(4):
    for x in range(4):
        filters[y // 2, x // 2] += weights[y, x]
        log.at(x=x // 2, y=y // 2).add(name="weights", x=x, y=y, width=4, height=4)
print(log.to_string("weights"))
print("CPU:", filters.tolist())

# The map says that output (x, y) needs the 2x2 block at (2x, 2y). A log does not run the loop, so
# the results are compared here.
for name in ("pool_wrong.wgsl", "pool.wgsl"):
    on_gpu = np.zeros((2, 2), np.float32)
    ml.Kernel(Path(__file__).with_name(name))(weights=weights, filters=on_gpu, workgroups=(1, 1, 1))
    print(f"{name}: {on_gpu.tolist()} is {'right' if np.allclose(on_gpu, filters) else 'wrong'}")
