"""2x2 pooling, as one would write it for a CPU: each input is added to its output."""

import numpy as np


def pool(weights, filters):
    for y in range(4):
        for x in range(4):
            filters[y // 2, x // 2] += weights[y, x]


def inputs(rng):
    return {
        "weights": np.arange(1, 17, dtype=np.float32).reshape(4, 4),
        "filters": np.zeros((2, 2), np.float32),
    }
