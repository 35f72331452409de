"""What happened to each variable and cell over a whole run."""

import re
from collections.abc import Collection
from functools import cached_property

import numpy as np

from matrixlog.analysis.graph import Graph
from matrixlog.model.recording import (
    INDEXED_OPS,
    KERNEL_WRITES,
    LENGTH,
    NOT_WRITES,
    Cell,
    Ints,
    Mask,
    Site,
)

NEVER = np.iinfo(np.int32).max
"""Stands for a node later than all: a write that never came, or a read by the caller."""
NOWHERE = -1
"""The place of an intermediate result, which no variable or cell holds."""
_UNNAMED = "the result"
"""What to call the list that a comprehension builds."""


class History:
    """For each node: where it was stored, when it was overwritten, and when it was last read.

    A *place* is anything that can be assigned to. A cell's place is its address. Scalar variables
    have no address, so they are numbered downwards from -2.
    """

    def __init__(self, graph: Graph, ordered: Collection[int] = ()) -> None:
        """`ordered` are the `order` sites of the loops to which the order of a dict matters."""
        self._ordered = list(ordered)
        self.graph, self.recording = graph, graph.recording
        recording = self.recording
        self.columns = (recording.left, recording.right, recording.control)
        self.is_merge = recording.nodes_with(["merge"])
        self.has_merges = bool(self.is_merge.any())
        given = recording.sites_with(set(NOT_WRITES) - {"merge"})
        given[0] = True
        self.is_given = given[recording.site]
        """True for constants, and for cells as they were first seen.

        No iteration made these values, even if their nodes were added to the recording during one.
        """

    def origin(self, nodes: Ints) -> Ints:
        """`Graph.origin` of the nodes, without building that table where there are no merges."""
        return self.graph.origin[nodes] if self.has_merges else nodes

    @cached_property
    def place(self) -> Ints:
        """For each node, the place that it was stored in, or `NOWHERE`."""
        recording, ids = self.recording, dict[tuple[int, str], int]()
        of_site = [
            -2 - ids.setdefault((site.scope, site.variable), len(ids))
            if site.variable and site.op != "gap"
            else NOWHERE
            for site in recording.sites
        ]
        variable = np.array(of_site, np.int32)[recording.site]
        return np.where(recording.address >= 0, recording.address, variable)

    @cached_property
    def next_write(self) -> Ints:
        """For each node with a place, the node that next wrote there, or `NEVER`."""
        nodes = np.flatnonzero((self.place != NOWHERE) & ~self.is_merge)
        # One key for place and time: a plain sort is several times quicker than a stable argsort.
        keys = np.sort(self.place[nodes].astype(np.int64) << 32 | nodes)
        order, same = keys.astype(np.int32), keys[1:] >> 32 == keys[:-1] >> 32
        following = np.full(len(self.recording), NEVER, np.int32)
        following[order[:-1][same]] = order[1:][same]
        return following

    @cached_property
    def last_use(self) -> Ints:
        """For each node, the last node that read it, or 0 if none did.

        What is left in an argument or a result has `NEVER`, since the caller may read it.
        """
        recording = self.recording
        last = np.zeros(len(recording), np.int32)
        readers = np.arange(len(recording), dtype=np.int32)
        # Naming the local arrays at the end makes nodes too, which are no uses.
        at_end = np.array([site.scope == 0 for site in recording.sites])[recording.site]
        reads_left = ~self.is_merge & ~(at_end & recording.nodes_with(["join"]))
        is_idle = recording.sites_with(["order"])
        is_idle[self._ordered] = False
        reads_left &= ~is_idle[recording.site]
        for column, reads in zip(self.columns, (reads_left, ~at_end, ~at_end), strict=True):
            np.maximum.at(last, self.origin(column), readers * reads)
        for array in recording.arrays.values():
            if array.role != "local":
                last[self.origin(recording.final[array.addresses])] = NEVER
        return last

    @cached_property
    def is_steered(self) -> Mask:
        """For each node, whether other data could have made it touch another cell, or not run at
        all.

        That holds for an access at an index from the data, for a branch on the data, and under such
        a branch.
        """
        recording, from_data = self.recording, self.graph.from_data
        by_index = recording.nodes_with(INDEXED_OPS) & from_data[recording.right]
        by_branch = recording.nodes_with(["branch"]) & from_data
        steered: Mask = by_index | by_branch | from_data[recording.control]
        return steered

    def name(self, node: int) -> tuple[str, Cell | None]:
        """What to call a node in a message: its variable and, for an array, the cell."""
        site, address = self.recording.site_of(node), int(self.recording.address[node])
        if site.variable == LENGTH:
            return f"len({_container(site)})", None
        if address >= 0 and (located := self.graph.locate(address)):
            # A returned list or dict has no other array name than `return`.
            is_result = located[0].startswith("return") and _container(site) != _UNNAMED
            return (_container(site), None) if is_result else (located[0], located[1] or None)
        if site.variable.startswith("."):
            owner = re.search(rf"([\w.]+){re.escape(site.variable)}\b", site.text)
            return owner[1] + site.variable if owner else f"the attribute {site.variable[1:]}", None
        if address >= 0 and site.op == "store":
            return _container(site), None
        if site.op in KERNEL_WRITES:  # In the trace of its host code, it has no address.
            return site.text, None
        return site.variable or f"`{site.text}`", None


def _container(site: Site) -> str:
    """The name of the list or dict that the statement at `site` changes.

    That is `x` in `x.append(v)`, `x[k] = v` and `x += v`. A comprehension's has no name.
    """
    match = re.match(r"(?:del )?(?:([\w.]+)\.\w+(?:\(|$)|([\w.]+)(?:\[| *\S?=))", site.text)
    return (match[1] or match[2]) if match else _UNNAMED
