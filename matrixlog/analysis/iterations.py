"""One loop's part of a recording: its nodes by iteration, and the edges between iterations.

An *execution* is one pass through the whole loop; an inner loop has one for each iteration of the
outer. Iterations are numbered straight through all executions. A *slot* is one of a node's three
parents: `LEFT`, `RIGHT` or `CONTROL`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from matrixlog.analysis.history import History
from matrixlog.model.recording import KERNEL_WRITES, Ints, Loop, Mask

LEFT, RIGHT, CONTROL = range(3)
_EFFECTS = ("store", "merge", "branch", "gap", "contains", *KERNEL_WRITES)
"""The operations that matter even if no node reads them."""


@dataclass(frozen=True)
class Edges:
    """Edges of the graph, in columns: `reader` has `parent` in its slot number `slot`.

    `origin` is the node that computed the parent's value, which differs where the parent is a
    merge.
    """

    reader: Ints
    parent: Ints
    origin: Ints
    slot: Ints

    def __getitem__(self, keep: Mask) -> "Edges":
        return Edges(self.reader[keep], self.parent[keep], self.origin[keep], self.slot[keep])

    def __len__(self) -> int:
        return len(self.reader)


class Schedule:
    """Tells in which iteration and execution of a loop a node was made."""

    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self.first = (np.cumsum(loop.counts) - loop.counts).astype(np.int32)
        """For each execution, its first iteration."""
        self.execution = np.repeat(np.arange(len(loop.counts), dtype=np.int32), loop.counts)
        """For each iteration, its execution."""
        self.stops = np.append(loop.starts[1:], np.int32(0))
        """For each iteration, the node after its last."""
        self.stops[self.first + loop.counts - 1] = loop.ends

    def iteration_of(self, nodes: Ints) -> Ints:
        """The iteration in which each node was made. The loop must contain the nodes."""
        return (np.searchsorted(self.loop.starts, nodes, side="right") - 1).astype(np.int32)

    def contains(self, nodes: Ints) -> Mask:
        """For each node, whether it was made while the loop was running."""
        iteration = self.iteration_of(nodes)
        return (iteration >= 0) & (nodes < self.stops[iteration])

    def position_of(self, nodes: Ints) -> NDArray[np.int64]:
        """The loop variable's value when each node was made, divided by the step of the loop's
        range.

        Unlike iteration numbers, positions can be compared between executions that start
        differently.
        """
        iteration = self.iteration_of(nodes)
        execution = self.execution[iteration]
        start, step = self.loop.ranges[execution].T
        positions: NDArray[np.int64] = start // step + iteration - self.first[execution]
        return positions

    def label(self, iteration: int) -> str:
        """`i=3` for a loop over a range, or else `iteration 3`, counting from 0."""
        execution = self.execution[iteration]
        ordinal = iteration - int(self.first[execution])
        start, step = self.loop.ranges[execution].tolist()
        if step and self.loop.variable.isidentifier() and self.loop.variable != "_":
            return f"{self.loop.variable}={start + step * ordinal}"
        return f"iteration {ordinal}"


def iterations_at(schedules: Sequence[Schedule], node: int) -> tuple[str, ...]:
    """The labels of the iterations in which a node was made, the outermost first."""
    at, found = np.array([node], np.int32), []
    for schedule in schedules:
        if schedule.contains(at)[0]:
            iteration = int(schedule.iteration_of(at)[0])
            span = int(schedule.loop.starts[iteration]), -int(schedule.stops[iteration])
            found.append((span, schedule.loop.line, schedule.label(iteration)))
    return tuple(label for *_, label in sorted(found))


class Iterations(Schedule):
    """The nodes made while one loop ran, with the bounds of each one's iteration and execution.

    `nodes` lists them in order, and every other array here has one entry for each of them.
    """

    def __init__(self, history: History, loop: Loop) -> None:
        super().__init__(loop)
        self.history, self.recording = history, history.recording
        self._sizes = self.stops - loop.starts
        begins = loop.starts[self.first]
        sizes = loop.ends - begins
        offsets = np.repeat(begins - (np.cumsum(sizes) - sizes).astype(np.int32), sizes)
        self.nodes = offsets + np.arange(len(offsets), dtype=np.int32)
        self.begin = np.repeat(begins, sizes)
        """The first node of the node's execution."""
        self.end = np.repeat(loop.ends, sizes)
        """The node after the last of the node's execution."""
        self.start = np.repeat(loop.starts, self._sizes)
        """The first node of the node's iteration."""
        is_one_piece = not len(offsets) or offsets[0] == offsets[-1]
        self.part = slice(begins[0], begins[0] + len(offsets)) if is_one_piece else self.nodes
        """Picks the loop's entries from a column of the recording; if possible a slice, to save a
        copy.
        """
        self.site = self.recording.site[self.part]
        self.parents = [column[self.part] for column in history.columns]

    @cached_property
    def iteration(self) -> Ints:
        """The iteration in which each node was made."""
        return np.repeat(np.arange(len(self._sizes), dtype=np.int32), self._sizes)

    @cached_property
    def stop(self) -> Ints:
        """The node after the last of the node's iteration."""
        return np.repeat(self.stops, self._sizes)

    @cached_property
    def inside(self) -> list[Mask]:
        """One mask for each slot: whether that parent was computed in the same execution."""
        is_given = self.history.is_given
        return [(parent >= self.begin) & ~is_given[parent] for parent in self.parents]

    @cached_property
    def is_unused(self) -> Mask:
        """Whether each node is a by-product that leads to nothing.

        `np.where(keep, total + row, total)` adds in every cell, also where the sum is dropped. Such
        a read of `total` is no dependence. A new array that nothing reads at all counts as used,
        since it may be kept for someone whom the trace does not see.
        """
        recording, last_use = self.recording, self.history.last_use[self.part]
        is_dropped = recording.sites_with(["load", "join"])
        is_dropped[self.site[(last_use > 0) & (last_use < self.stop)]] = True
        is_dropped &= ~recording.sites_with(_EFFECTS)
        is_dropped &= np.array([not site.variable for site in recording.sites])
        may_go = is_dropped[self.site] & (last_use < self.stop)
        unused: Mask = may_go & (last_use == 0)
        if not unused.any():
            return unused
        parents = [
            np.where(parent >= self.start, self.index_of(np.maximum(parent, self.start)), -1)
            for parent in self.parents
        ]
        readers = np.bincount(np.concatenate(parents) + 1, minlength=len(self.nodes) + 1)[1:]
        gone = np.flatnonzero(unused)
        while len(gone):
            freed = np.concatenate([parent[gone] for parent in parents])
            freed = freed[freed >= 0]
            np.subtract.at(readers, freed, 1)
            gone = np.unique(freed[(readers[freed] == 0) & may_go[freed]])
            unused[gone] = True
        return unused

    def index_of(self, nodes: Ints) -> Ints:
        """The position in `self.nodes` of each of `nodes`, which the loop must contain."""
        if isinstance(self.part, slice):
            return nodes - np.int32(self.part.start)
        return np.searchsorted(self.nodes, nodes).astype(np.int32)

    def place_keys(self, mask: Mask) -> NDArray[np.int64]:
        """A key for each node in `mask`. Two are equal if one execution stored both in the same
        place.
        """
        places = self.history.place[self.nodes[mask]]
        keys: NDArray[np.int64] = self.begin[mask].astype(np.int64) << 32 | places.view(np.uint32)
        return keys

    def edges(self, masks: list[Mask]) -> Edges:
        """The edges into the loop's nodes, given one mask over those nodes for each slot."""
        picked = [np.flatnonzero(mask) for mask in masks]
        parent = np.concatenate([p[at] for p, at in zip(self.parents, picked, strict=True)])
        slot = np.repeat(np.arange(3, dtype=np.int32), list(map(len, picked)))
        return Edges(self.nodes[np.concatenate(picked)], parent, self.history.origin(parent), slot)

    def reads(self, edges: Edges) -> Mask:
        """Whether each edge is a read. A merge passes its variable on without reading it."""
        passes_on: Mask = self.history.is_merge[edges.reader] & (edges.slot == LEFT)
        return ~passes_on

    @cached_property
    def carried(self) -> Edges:
        """The loop-carried flow dependences: reads of what an earlier iteration of the execution
        made.
        """
        masks = [(parent < self.start) & (parent >= self.begin) for parent in self.parents]
        if self.history.has_merges:  # A merge in this iteration may hold an earlier one's value.
            origins = map(self.history.origin, self.parents)
            masks = [(origin < self.start) & (origin >= self.begin) for origin in origins]
        edges = self.edges(masks)
        edges = edges[self.reads(edges) & ~self.history.is_given[edges.origin]]
        return edges[~self.is_unused[self.index_of(edges.reader)]] if len(edges) else edges
