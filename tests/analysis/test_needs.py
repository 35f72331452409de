import numpy as np

import matrixlog as ml
from matrixlog.analysis.cells.needs import gather, members


def tangle(a, at):
    out, total = np.zeros(len(a)), 0.0
    for _ in range(30):  # Long enough for sets to be dropped on the way.
        for i in range(len(a)):
            total = a[at[i]] if a[i] > 0.6 else total * 0.5 + out[i]
            out[i] = total + out[at[i]] * (i % 2)
    return out


def test_bit_sets_equal_the_listed_sources():
    rng = np.random.default_rng(0)
    trace = ml.trace(tangle, rng.random(200), np.arange(200) // 3 * 3)
    graph = trace.graph
    seeds = {node: 1 << cell for cell, node in enumerate(graph.final_nodes("a").ravel().tolist())}
    sets = gather(trace.recording, seeds, graph.final_nodes("return").ravel())
    cells, sources = graph.pairs("return", "a", np.arange(0, 200, 9))
    for cell in range(0, 200, 9):
        assert members(sets[cell]).tolist() == sources[cells == cell].tolist()
    assert len(set(sets)) > 20
