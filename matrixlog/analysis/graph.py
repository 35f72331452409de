"""Which cells depend on which: the queries behind maps, `why` and the checks."""

import operator
from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from matrixlog.analysis.columns import distinct
from matrixlog.analysis.passes import downstream, skip
from matrixlog.analysis.walk import KINDS, Longs, Paths, TooManyPairs, Walker, check_kinds
from matrixlog.model.errors import MatrixlogError
from matrixlog.model.recording import (
    INDEXED_OPS,
    NOT_WRITES,
    Array,
    Cell,
    Ints,
    Mask,
    Recording,
)
from matrixlog.support.nearest import no_such

__all__ = ["KINDS", "Graph", "TooManyPairs"]

MAX_STEPS = 50_000_000
"""How many nodes `Graph.pairs` visits before it refuses: as many as the largest default trace has.
"""


class UnknownArray(MatrixlogError, KeyError):
    """No array has this name."""

    __str__ = Exception.__str__  # KeyError would quote the message.


class UnknownCell(MatrixlogError, IndexError):
    """The array has no such cell."""


class Graph:
    """Queries over one recording. What they need is worked out on first use and kept."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.walker = Walker(recording)
        self._positions: dict[str, Ints] = {}

    @cached_property
    def from_data(self) -> Mask:
        """For each node, whether it depends on an array's contents, not on loop indices alone."""
        return downstream(self.recording, self.recording.nodes_with(["input", "outside", "gap"]))

    @cached_property
    def origin(self) -> Ints:
        """For each node, the node that computed its value.

        That is the node itself, except for a merge, which only passes on an earlier value.
        """
        return skip(self.recording, self.recording.nodes_with(["merge"]))

    def array(self, name: str) -> Array:
        """The array with this name. Raises `UnknownArray`, which suggests the nearest names."""
        arrays = self.recording.arrays
        if name not in arrays:
            raise UnknownArray(no_such("array", name, arrays))
        return arrays[name]

    def cell(self, name: str, cell: int | Sequence[int]) -> Cell:
        """`cell` as a tuple of non-negative indices into the array `name`."""
        shape = self.array(name).shape
        try:
            index = tuple(map(operator.index, cell if isinstance(cell, Sequence) else [cell]))
        except TypeError:
            raise UnknownCell(f"A cell is a tuple of integers, not {cell!r}.") from None
        if len(index) != len(shape) or any(
            not -n <= i < n for i, n in zip(index, shape, strict=True)
        ):
            raise UnknownCell(f"{name} has shape {shape}, so it has no cell {index}.")
        return tuple(i % n for i, n in zip(index, shape, strict=True))

    def inputs(self) -> list[str]:
        """The names of the arguments that have cells."""
        return [name for name, array in self.recording.arrays.items() if array.role == "argument"]

    def outputs(self) -> list[str]:
        """The names of the arguments that were written, and of the returned arrays."""
        return [
            name
            for name, array in self.recording.arrays.items()
            if array.role == "returned" or (array.role == "argument" and self.written(name).any())
        ]

    def final_nodes(self, name: str) -> Ints:
        """The nodes that the array held at the end, of shape `(*shape, parts)`."""
        return self.recording.final[self.array(name).addresses]

    def written(self, name: str) -> Mask:
        """For each cell of the array, whether the run wrote to it."""
        return np.asarray(self._writes(self.final_nodes(name)).any(axis=-1))

    def last_write(self, name: str, cell: int | Sequence[int]) -> int:
        """The node that last wrote the cell, or 0 if the run never wrote it."""
        addresses = self.array(name).addresses[self.cell(name, cell)]
        return int(self._writes(self.recording.final[addresses]).max())

    def _writes(self, nodes: Ints) -> Ints:
        """For each node that a cell holds, the write that put its value there, or 0 if there was
        none.
        """
        nodes = self.origin[nodes]
        is_write = ~self.recording.sites_with(NOT_WRITES)[self.recording.site[nodes]]
        return np.where(is_write, nodes, np.int32(0))

    def positions(self, name: str) -> Ints:
        """A table from every address to its flat index in the array `name`, or -1 if it lies
        elsewhere.

        The table has an extra last entry of -1, so `NO_ADDRESS` can be looked up too.
        """
        if name not in self._positions:
            addresses = self.array(name).addresses
            table = np.full(len(self.recording.final) + 1, -1, np.int32)
            cells = np.arange(addresses.size, dtype=np.int32) // addresses.shape[-1]
            # Reversed, so that the first of several cells at one address (a broadcast) wins.
            table[addresses.ravel()[::-1]] = cells[::-1]
            self._positions[name] = table
        return self._positions[name]

    def locate(self, address: int) -> tuple[str, Cell] | None:
        """The array name and cell to show for an address, or None if nothing names it.

        Where several arrays share the address, an argument is preferred to a local, and that to a
        result.
        """
        order = {"argument": 0, "local": 1, "returned": 2}
        for array in sorted(self.recording.arrays.values(), key=lambda array: order[array.role]):
            found = np.argwhere(array.addresses == address)
            if len(found):
                return array.name, tuple(found[0][:-1].tolist())
        blocks = self.recording.blocks
        block = int(np.searchsorted(blocks.starts, address, side="right")) - 1
        if block < 0:
            return None
        *shape, parts = blocks.shapes[blocks.labels[block]]
        offset = (address - int(blocks.starts[block])) // parts
        if offset >= np.prod(shape):
            return None
        return blocks.names[blocks.labels[block]], _unravel([offset], tuple(shape))[0]

    def sources(
        self, name: str, cell: int | Sequence[int], kinds: str | Collection[str] = KINDS
    ) -> dict[str, set[Cell]]:
        """The cells of the arguments, as they were on entry, behind the cell's final value."""
        nodes = self.recording.final[self.array(name).addresses[self.cell(name, cell)]]
        arrivals = self.walker.walk(
            Paths.starting(np.zeros_like(nodes), nodes),
            stop=self._is_input,
            alive=self.from_data,
            kinds=kinds,
        )
        addresses = self.recording.address[Paths.joined(list(arrivals)).node]
        found = {
            source: np.isin(self.array(source).addresses, addresses).any(axis=-1)
            for source in self.inputs()
        }
        return _cell_sets(found)

    def pairs(
        self,
        of: str,
        source: str,
        cells: NDArray[np.integer] | None = None,
        kinds: str | Collection[str] = KINDS,
        limit: int = MAX_STEPS,
    ) -> tuple[Longs, Longs]:
        """Which cells of `source` lie behind which cells of `of`, as two columns of flat indices.

        The pairs are unique and sorted. `cells` narrows them to some flat cells of `of`. For an
        argument, a pair leads back to the cell's value on entry. For any other `source`, it leads
        to the first cell of it met on the way back. Raises `TooManyPairs` after visiting `limit`
        nodes.
        """
        recording = self.recording
        nodes = self.final_nodes(of)
        nodes = nodes.reshape(-1, nodes.shape[-1])
        owners = np.arange(len(nodes)) if cells is None else np.asarray(cells, np.int64)
        position = self.positions(source)
        stop = (position >= 0)[recording.address]
        home = None
        if self.array(source).role == "argument":
            stop &= self._is_input
            alive = self.from_data
        else:
            alive = np.arange(len(recording)) > 0
            home = np.ascontiguousarray(self.array(of).addresses[..., 0]).ravel()
        paths = Paths.starting(np.repeat(owners, nodes.shape[1]), nodes[owners].ravel())
        width = max(1, int(np.prod(self.array(source).shape)))
        keys = [
            arrived.owner * width + position[recording.address[arrived.node]]
            for arrived in self.walker.walk(
                paths, stop=stop, alive=alive, kinds=kinds, home=home, limit=limit
            )
        ]
        return np.divmod(distinct(np.concatenate([np.zeros(0, np.int64), *keys])), width)

    def reach(
        self, name: str, cell: int | Sequence[int], kinds: str | Collection[str] = KINDS
    ) -> dict[str, set[Cell]]:
        """The cells of the outputs whose final value depends on this cell of an argument."""
        recording = self.recording
        if self.array(name).role != "argument":
            arguments = ", ".join(self.inputs()) or "none"
            raise MatrixlogError(f"{name} is not an argument. The arguments are: {arguments}.")
        addresses = self.array(name).addresses[self.cell(name, cell)]
        seeds = self._is_input & np.isin(recording.address, addresses)
        reached = self._downstream(seeds, check_kinds(kinds))
        return _cell_sets(
            {output: reached[self.final_nodes(output)].any(axis=-1) for output in self.outputs()}
        )

    def _downstream(self, seeds: Mask, wanted: tuple[int, ...]) -> Mask:
        """The nodes that depend on `seeds` by a path whose kind, as a position in `KINDS`, is
        `wanted`.
        """
        recording = self.recording
        if len(wanted) == len(KINDS):
            return downstream(recording, seeds)
        indexed = recording.nodes_with(INDEXED_OPS)
        edges = [recording.left, recording.right * ~indexed]
        weaker = downstream(recording, seeds, *edges)
        reached = weaker & (0 in wanted)
        for kind, column in ((1, recording.right * indexed), (2, recording.control)):
            edges.append(column)
            exactly = downstream(recording, weaker[column], *edges)
            reached |= exactly & (kind in wanted)
            weaker = weaker | exactly
        return reached

    @cached_property
    def _is_input(self) -> Mask:
        return self.recording.nodes_with(["input"])


def _unravel(flat: Sequence[int], shape: tuple[int, ...]) -> list[Cell]:
    """Flat indices as index tuples."""
    if not shape:
        return [() for _ in flat]
    return list(zip(*(axis.tolist() for axis in np.unravel_index(flat, shape)), strict=True))


def _cell_sets(masks: dict[str, Mask | np.bool_]) -> dict[str, set[Cell]]:
    """Each mask as the set of its true cells, leaving out the masks that have none."""
    return {
        name: set(_unravel(np.flatnonzero(mask).tolist(), mask.shape))
        for name, mask in masks.items()
        if mask.any()
    }
