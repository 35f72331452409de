"""Maximum of each segment of a ragged list; segment s is starts[s] up to starts[s + 1]."""

from itertools import pairwise

import numpy as np

SEGMENTS, CAPACITY = 20, 200


def reference(levels, starts, tops):
    for s in range(SEGMENTS):
        top = levels[starts[s]]
        for i in range(starts[s] + 1, starts[s + 1]):
            top = max(top, levels[i])
        tops[s] = top


def inputs(rng):
    starts = np.zeros(SEGMENTS + 1, np.uint32)
    starts[1:] = np.cumsum(rng.integers(3, 10, SEGMENTS))
    levels = np.zeros(CAPACITY, np.float32)
    for begin, end in pairwise(starts):
        levels[begin:end] = np.cumsum(rng.uniform(0.5, 1.0, end - begin))
    return {"levels": levels, "starts": starts, "tops": np.zeros(SEGMENTS, np.float32)}
