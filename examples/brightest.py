"""The brightest pixel of an 8-bit picture, and how many pixels have each brightness."""

import numpy as np


def brightest(picture):
    counts = np.zeros(256, np.int32)
    peak, where = -1, (0, 0)
    for y in range(picture.shape[0]):
        for x in range(picture.shape[1]):
            red, green, blue = picture[y, x]
            level = (int(red) + 2 * int(green) + int(blue)) // 4
            counts[level] += 1
            if level > peak:
                peak, where = level, (y, x)
    return peak, where, counts


def inputs(rng, size=(12, 17)):
    return {"picture": rng.integers(0, 256, (*size, 3), dtype=np.uint8)}
