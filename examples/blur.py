"""A 3x3 box blur with clamped borders, for an image of any size."""

from pathlib import Path

import numpy as np

import matrixlog as ml

WGSL = Path(__file__).with_name("blur.wgsl")


def blur(src):
    height, width = src.shape
    dst = np.empty((height, width), np.float32)
    for y in range(height):
        for x in range(width):
            total = 0.0
            for dy in (-1, 0, 1):
                for dx in (-1, 0, 1):
                    total += src[min(max(y + dy, 0), height - 1), min(max(x + dx, 0), width - 1)]
            dst[y, x] = total / 9
    return dst


def gpu_blur(src):
    height, width = src.shape
    dst = np.empty((height, width), np.float32)
    kernel = ml.Kernel(WGSL)
    kernel(
        src=src.astype(np.float32),
        dst=dst,
        size={"width": width, "height": height},
        workgroups=((width + 7) // 8, (height + 7) // 8, 1),
    )
    return dst


def inputs(rng, size=(20, 30)):
    return {"src": rng.random(size, dtype=np.float32)}
