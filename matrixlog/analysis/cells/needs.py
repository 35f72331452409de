"""Which inputs are behind which nodes, as bit sets.

Listing pairs of cells is quadratic for a prefix sum or a sort. One Python integer a node, with a
bit for each input cell, costs the same whether the relation is sparse or full.
"""

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from matrixlog.analysis.passes import downstream
from matrixlog.model.recording import Ints, Mask, Recording

Nodes = NDArray[np.integer]

_CHUNK = 1 << 13
"""Sets that are no longer needed are freed after this many nodes, so a few MB of them pile up."""


class _Unions:
    """The part of a graph between some source nodes and the wanted nodes, ready to carry sets."""

    def __init__(self, recording: Recording, sources: Nodes, wanted: Nodes, *parents: Ints) -> None:
        given = np.zeros(len(recording), bool)
        given[sources] = True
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
        self.nodes = np.flatnonzero((highest > 0) & ~is_alias)
        """The nodes at which sets meet, in order."""
        self.wanted = target[wanted]
        edges = target[edges[:, self.nodes]]
        self._edges = np.concatenate([edges, np.zeros((3 - len(edges), len(self.nodes)), np.int32)])
        self._last_use = np.zeros(len(recording), np.intp)
        for row in edges:
            np.maximum.at(self._last_use, row, self.nodes)
        self._last_use[self.wanted] = len(recording)
        self.sets = [0] * len(recording)

    def unite(self, rows: Nodes | slice = slice(None), frees: bool = True) -> None:
        """Give each of `nodes[rows]` the union of its parents' sets.

        With `frees`, a set is emptied once its last user is done, unless it is wanted.
        """
        nodes, edges, sets = self.nodes[rows], self._edges[:, rows], self.sets
        by_end = nodes[np.argsort(self._last_use[nodes])]
        ends, freed = self._last_use[by_end], 0
        for start in range(0, len(nodes), _CHUNK):
            part = slice(start, start + _CHUNK)
            for node, a, b, c in zip(nodes[part].tolist(), *edges[:, part].tolist(), strict=True):
                sets[node] = sets[a] | sets[b] | sets[c] if c else sets[a] | sets[b]
            if frees:
                done = int(np.searchsorted(ends, nodes[part][-1], side="right"))
                self.clear(by_end[freed:done])
                freed = done

    def clear(self, nodes: Nodes) -> None:
        sets = self.sets
        for node in nodes.tolist():
            sets[node] = 0

    def seed(self, nodes: Nodes, bits: Nodes) -> None:
        """Add bit number `bits[i]` to the set of `nodes[i]`."""
        sets = self.sets
        for node, bit in zip(nodes.tolist(), bits.tolist(), strict=True):
            sets[node] |= 1 << bit

    def table(self, nodes: Nodes, size: int) -> NDArray[np.uint8]:
        """The sets of `nodes` as a column of `size` bytes each."""
        data = b"".join([self.sets[node].to_bytes(size, "little") for node in nodes.tolist()])
        return np.ascontiguousarray(np.frombuffer(data, np.uint8).reshape(-1, size).T)


def gather(
    recording: Recording, seeds: Mapping[int, int], wanted: Nodes, *parents: Ints
) -> list[int]:
    """For each wanted node, the union of the bits that `seeds` gives to the nodes behind it.

    Paths follow `parents`, by default all three columns, and end at the first seed that they meet.
    """
    unions = _Unions(recording, np.fromiter(seeds, np.intp), wanted, *parents)
    for node, bits in seeds.items():
        unions.sets[node] = bits
    unions.unite()
    return [unions.sets[node] for node in unions.wanted.tolist()]


def gather_in_blocks(
    recording: Recording, sources: Nodes, numbers: Nodes, wanted: Nodes, width: int, blocks: int
) -> Iterator[dict[int, int]]:
    """As `gather`, for more sources than one integer should hold: `width` of them at a time.

    `sources[i]` has the number `numbers[i]`, which is bit `number % width` of block
    `number // width`. Yields, for each block, the sets that are not empty by position in `wanted`.
    A first pass finds which blocks reach each node, so that a block visits only its own nodes.
    """
    unions = _Unions(recording, sources, wanted)
    block_of, bit_of = np.divmod(numbers, width)
    size = -(-blocks // 8)
    of_nodes = np.ones((1, len(unions.nodes)), np.uint8)
    of_wanted = np.ones((1, len(wanted)), np.uint8)
    if blocks > 1:
        unions.seed(sources, block_of)
        unions.unite(frees=False)
        of_nodes, of_wanted = unions.table(unions.nodes, size), unions.table(unions.wanted, size)
        unions.sets = [0] * len(recording)
    for block in range(blocks):
        byte, mask = block // 8, 1 << block % 8
        own, rows = block_of == block, np.flatnonzero(of_nodes[byte] & mask)
        unions.seed(sources[own], bit_of[own])
        unions.unite(rows)
        places = np.flatnonzero(of_wanted[byte] & mask)
        pairs = zip(places.tolist(), unions.wanted[places].tolist(), strict=True)
        yield {place: bits for place, node in pairs if (bits := unions.sets[node])}
        unions.clear(np.concatenate([sources[own], unions.wanted[places]]))


def upstream(recording: Recording, nodes: Nodes, branches: bool = True) -> Mask:
    """Mark `nodes` and every node that they depend on; without `branches`, as data or an index."""
    marks = bytearray(len(recording))
    view = np.frombuffer(marks, bool)
    view[nodes] = True
    left, right = recording.left.data, recording.right.data
    control = recording.control.data if branches else left
    node = len(marks)
    while (node := marks.rfind(1, 1, node)) > 0:
        marks[left[node]] = marks[right[node]] = marks[control[node]] = 1
    return view


def members(bits: int) -> NDArray[np.intp]:
    """The positions of the set bits, ascending."""
    data = np.frombuffer(bits.to_bytes(-(-bits.bit_length() // 8), "little"), np.uint8)
    return np.flatnonzero(np.unpackbits(data, bitorder="little"))
