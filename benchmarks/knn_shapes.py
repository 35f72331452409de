"""The kernels' time of `knn` on awkward clouds, and for other k, as ratios to a uniform cloud.

Usage: python benchmarks/knn_shapes.py [POINTS]
"""

import statistics
import sys

import numpy as np
from numpy.typing import NDArray

import matrixlog as ml
from gpu_ports.bench.measure import hold_cuda
from gpu_ports.knn import knn


def kernel_seconds(points: NDArray[np.float32], k: int) -> float:
    resident, times = ml.DeviceArray(points, np.float32), []
    for _ in range(4):
        with ml.device().timer(each=True) as timer:
            knn(resident, k)
        times.append(sum(seconds for _, seconds in timer.dispatches))
    return statistics.median(times[1:])


def main(count: int) -> None:
    hold_cuda()
    rng = np.random.default_rng(0)
    uniform = rng.random((count, 3), np.float32)
    far = np.where(rng.random((count, 1)) < 0.01, np.float32(1e6), np.float32(1))
    base = kernel_seconds(uniform, 16)
    print(f"{ml.device().name}: {count:,} uniform points, k = 16, take {1e3 * base:.1f} ms")
    clouds = {
        "1% a million times as far out": uniform * far,
        "on a plane": uniform * np.array([1, 1, 0], np.float32),
        "on a line": uniform * np.array([1, 0, 0], np.float32),
        "all at one place": np.zeros_like(uniform),
    }
    for name, points in clouds.items():
        print(f"{name:<32}{kernel_seconds(points, 16) / base:.2f}")
    for k in (1, 32, 64):
        print(f"{f'k = {k}':<32}{kernel_seconds(uniform, k) / base:.2f}")


if __name__ == "__main__":
    main(int(float(sys.argv[1])) if sys.argv[1:] else 4_000_000)
