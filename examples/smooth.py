"""Each cell of a signal, averaged with its neighbours."""

import numpy as np


def smooth(a, out):
    for i in range(1, len(a) - 1):
        out[i] = (a[i - 1] + a[i] + a[i + 1]) / 3


def inputs(rng, size=20):
    return {"a": rng.random(size, np.float32), "out": np.zeros(size, np.float32)}
