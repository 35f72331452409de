"""Which inputs are behind which nodes, as bit sets.

Listing pairs of cells is quadratic for a prefix sum or a sort. One Python integer a node, with a
bit for each input cell, costs the same whether the relation is sparse or full.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from matrixlog.analysis.passes import downstream
from matrixlog.model.recording import Ints, Recording

_CHUNK = 1 << 13


def gather(
    recording: Recording, seeds: Mapping[int, int], wanted: NDArray[np.integer], *parents: Ints
) -> list[int]:
    """For each wanted node, the union of the bits that `seeds` gives to the nodes behind it.

    Paths follow `parents`, by default all three columns.
    """
    given = np.zeros(len(recording), bool)
    given[list(seeds)] = True
    columns = parents or (recording.left, recording.right, recording.control)
    reached = downstream(recording, given, *columns)
    edges = np.stack([column * reached[column] for column in columns])
    edges[:, given] = 0

    # A node with one parent shares that parent's set.
    highest = edges.max(axis=0)
    is_alias = (highest > 0) & ((edges == highest) | (edges == 0)).all(axis=0)
    target = np.where(is_alias, highest, np.arange(len(recording), dtype=np.int32))
    pending = np.flatnonzero(is_alias)
    while len(pending := pending[is_alias[target[pending]]]):
        target[pending] = target[target[pending]]
    nodes = np.flatnonzero((highest > 0) & ~is_alias)
    edges = target[edges[:, nodes]]
    edges = np.concatenate([edges, np.zeros((3 - len(edges), len(nodes)), np.int32)])

    last_chunk = np.full(len(recording), -1, np.int32)
    last_chunk[nodes] = chunks = np.arange(len(nodes)) // _CHUNK
    for row in edges:
        np.maximum.at(last_chunk, row, chunks.astype(np.int32))
    last_chunk[target[wanted]] = last_chunk[0] = -1
    used = np.flatnonzero(last_chunk >= 0)
    used = used[np.argsort(last_chunk[used], kind="stable")]
    ends = np.searchsorted(last_chunk[used], np.arange(len(nodes) // _CHUNK + 2))

    sets = [0] * len(recording)
    for node, bits in seeds.items():
        sets[node] = bits
    for chunk, start in enumerate(range(0, len(nodes), _CHUNK)):
        part = slice(start, start + _CHUNK)
        for node, a, b, c in zip(nodes[part].tolist(), *edges[:, part].tolist(), strict=True):
            sets[node] = sets[a] | sets[b] | sets[c] if c else sets[a] | sets[b]
        for node in used[ends[chunk] : ends[chunk + 1]].tolist():
            sets[node] = 0
    return [sets[node] for node in target[wanted].tolist()]


def members(bits: int) -> NDArray[np.intp]:
    """The positions of the set bits, ascending."""
    data = np.frombuffer(bits.to_bytes(-(-bits.bit_length() // 8), "little"), np.uint8)
    return np.flatnonzero(np.unpackbits(data, bitorder="little"))
