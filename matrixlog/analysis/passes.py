"""Passes over all nodes of a recording, in the order they were made."""

from array import array

import numpy as np

from matrixlog.model.recording import Ints, Mask, Recording

CHUNK = 1 << 16
"""Nodes handled at a time, which bounds the memory of a pass."""
_LEAST_GAIN = 16
"""A NumPy round costs about as much as visiting one node in this many from Python."""
_MOST_ROUNDS = 12
"""Enough for the depth of a typical loop body; deeper chains are quicker node by node."""


def downstream(recording: Recording, seeds: Mask, *parents: Ints) -> Mask:
    """The seeds and every node that depends on one, through `parents` (default: all three)."""
    columns = parents or (recording.left, recording.right, recording.control)
    reached = bytearray(seeds.tobytes())
    view = np.frombuffer(reached, dtype=bool)
    for start in range(0, len(view), CHUNK):
        pending = start + np.flatnonzero(~view[start : start + CHUNK])
        # Whole-array rounds settle shallow code. They gain little on a long chain, which is
        # finished node by node.
        while True:
            hit = np.logical_or.reduce([view[column[pending]] for column in columns])
            gained = int(hit.sum())
            view[pending[hit]] = True
            pending = pending[~hit]
            if gained * _LEAST_GAIN <= len(pending):
                break
        if gained:
            rows = zip(*(column[pending].tolist() for column in columns), strict=True)
            for node, row in zip(pending.tolist(), rows, strict=True):
                for parent in row:
                    if reached[parent]:
                        reached[node] = 1
                        break
    return view


def longest_path(recording: Recording, cost: Ints, cut: Mask) -> int:
    """The greatest total cost of a chain of nodes in which each is a parent of the next.

    `cost` and `cut` have one entry for each site. A node of a `cut` site starts a new chain, as if
    it had no parents.
    """
    depths = array("i", bytes(4 * len(recording)))
    view = np.frombuffer(depths, dtype=np.int32)
    columns = (recording.left, recording.right, recording.control)
    for start in range(0, len(view), CHUNK):
        part = slice(start, start + CHUNK)
        site = recording.site[part]
        own, keep = cost[site], ~cut[site]
        left, right, control = (column[part] * keep for column in columns)
        # Shallow code settles within a few whole-array rounds.
        for _ in range(_MOST_ROUNDS):
            depth = np.maximum(np.maximum(view[left], view[right]), view[control]) + own
            if np.array_equal(depth, view[part]):
                break
            view[part] = depth
        else:
            node = start
            for a, b, c, step in zip(
                left.tolist(), right.tolist(), control.tolist(), own.tolist(), strict=True
            ):
                a, b = depths[a], depths[b]
                if b > a:
                    a = b
                if c and depths[c] > a:
                    a = depths[c]
                depths[node] = a + step
                node += 1
    return int(view.max())


def skip(recording: Recording, skipped: Mask) -> Ints:
    """From each node, follow `left` parents to the first node that is not `skipped`."""
    target = np.arange(len(recording), dtype=np.int32)
    pending = np.flatnonzero(skipped)
    target[pending] = recording.left[pending]
    while len(pending := pending[skipped[target[pending]]]):
        target[pending] = target[target[pending]]
    return target
