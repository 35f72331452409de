"""The shortcuts for a few cells record what the general rules do."""

import numpy as np
import pytest

import matrixlog as ml
from matrixlog.tracer.rules import small


def distances(a, b):
    out = np.zeros((len(a), len(b)))
    for i in range(len(a)):
        for j in range(len(b)):
            out[i, j] = np.sum((a[i] - b[j]) ** 2) + np.abs(-a[i] * out[0, 0]).mean()
    return out, (a.T > 0.5) + 2 / a.T, a[:2, 1:].sum()


def described(trace):
    """Each node that depends on the data, as a tree of operations, with its value."""
    recording, trees = trace.recording, [None]
    for node in range(1, len(recording)):
        site = recording.site_of(node)
        parents = (recording.left[node], recording.right[node], recording.control[node])
        value = float(recording.value[node])
        trees.append(hash((site.op, str(value), *(trees[parent] for parent in parents))))
    nodes = np.flatnonzero(trace.graph.from_data)
    return sorted((trees[node], int(recording.number[node])) for node in nodes)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_same_graph_either_way(dtype, traced, monkeypatch):
    rng = np.random.default_rng(0)
    a, b = rng.random((3, 5)).astype(dtype), rng.random((2, 5)).astype(dtype)
    quick = traced(distances, a, b)
    monkeypatch.setattr(small, "_FEW", 0)
    assert described(quick) == described(ml.trace(distances, a, b))
