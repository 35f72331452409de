"""Heat spreading through a plate, in steps between two buffers."""

import numpy as np


def step(old, new, rate):
    for y in range(1, old.shape[0] - 1):
        for x in range(1, old.shape[1] - 1):
            around = old[y - 1, x] + old[y + 1, x] + old[y, x - 1] + old[y, x + 1]
            new[y, x] = old[y, x] + rate * (around - 4 * old[y, x])


def simulate(start, rate, steps):
    plate, spare = start.copy(), start.copy()
    for _ in range(steps):
        step(plate, spare, rate)
        plate, spare = spare, plate
    return plate


def inputs(rng, size=(10, 14)):
    return {"start": rng.random(size, dtype=np.float32), "rate": 0.2, "steps": 4}
