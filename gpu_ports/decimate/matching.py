"""Edges and their greedy matching, on the device."""

import numpy as np

import matrixlog as ml
from gpu_ports.common.batches import BATCH_WGSL, batches, for_each
from gpu_ports.common.kernels import shader
from gpu_ports.common.word_arrays import binding_words
from gpu_ports.compaction import compact
from gpu_ports.knn.tree import NONE, Tree
from gpu_ports.sort import sort_pairs

Ends = tuple[ml.DeviceArray, ml.DeviceArray]
_TURNS = 1 << 14  # Edges to a sequential dispatch: under lavapipe's loop budget and any watchdog.
_FEW_EDGES = 256  # A step costs more than one invocation takes over so many.


def _kernel(entry: str) -> ml.Kernel:
    return shader("decimate/matching.wgsl", BATCH_WGSL).entry(entry)


def neighbour_edges(centres: ml.DeviceArray, k: int) -> Ends:
    """From each centre to those of its `k` nearest that come after it, by row and then distance."""
    neighbours = ml.DeviceArray.empty((len(centres), k), np.uint32)
    Tree(centres).search(neighbours)
    neighbours = neighbours.reshape(-1)
    keep = ml.DeviceArray.empty(len(neighbours), np.uint32)
    for_each(_kernel("flag_edges"), len(keep), {"j": neighbours, "keep": keep}, k=k)
    # The copies free the room that compaction took for edges that it did not keep.
    j = compact(neighbours, keep).copy()
    del neighbours
    i = compact(keep, indices=True).copy()
    for_each(_kernel("find_owners"), len(i), {"i": i}, k=k)
    return i, j


def greedy_pairs(
    i: ml.DeviceArray, j: ml.DeviceArray, cost: ml.DeviceArray, count: int, most: int
) -> Ends:
    """The first `most` edges that a pass in order of cost finds with both ends free.

    The edges join `count` splats and are sorted by `i`. `cost` is overwritten.
    """
    partner, least_key, least_edge = (ml.DeviceArray.empty(count, np.uint32) for _ in range(3))
    partner.fill(NONE)
    pair_key = ml.DeviceArray.zeros(count, np.uint32)
    ends = {"partner": partner, "pair_key": pair_key}
    least = {"least_key": least_key, "least_edge": least_edge}
    edges = {"i": i, "j": j, "keys": cost.view(np.uint32)}
    for_each(_kernel("make_keys"), len(i), edges)

    # How many edges a parallel step visits in the time that one invocation takes over one.
    speed_up = 16 if ml.device().software else 2048
    while before := len(edges["i"]):
        least_key.fill(NONE)
        least_edge.fill(NONE)
        keep = ml.DeviceArray.empty(before, np.uint32)
        for entry in ("offer_keys", "offer_edges", "accept_cheapest", "flag_open"):
            for_each(_kernel(entry), before, {**edges, "keep": keep}, **ends, **least)
        edges = {name: compact(array, keep) for name, array in edges.items()}
        slow = before - len(edges["i"]) < max(_FEW_EDGES, before // speed_up)
        if slow and before <= binding_words():
            _accept_in_turn(edges, ends)
            break

    # A splat is first in at most one pair, so the order of splats is that of their edges.
    firsts = sort_pairs(compact(pair_key), compact(pair_key, indices=True))[1][:most]
    seconds = ml.DeviceArray.empty(len(firsts), np.uint32)
    for_each(_kernel("find_partners"), len(firsts), {"i": firsts, "seconds": seconds}, **ends)
    return firsts, seconds


def _accept_in_turn(edges: dict[str, ml.DeviceArray], ends: dict[str, ml.DeviceArray]) -> None:
    keys, i = sort_pairs(edges["keys"], edges["i"])
    _, j = sort_pairs(edges["keys"], edges["j"])
    for run in batches(len(keys), 4, _TURNS):
        _kernel("accept_in_turn")(ends, i=i[run], j=j[run], keys=keys[run], workgroups=1)
