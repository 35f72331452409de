"""Cuts one execution of a whole-array statement out of a recording, as a recording of its own.

The values that the statement read become that recording's inputs, under the names that the
statement has for them. Every query on a whole run can then be asked of the statement alone.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from matrixlog.analysis.columns import distinct
from matrixlog.analysis.graph import Graph, TooManyPairs
from matrixlog.analysis.history import History
from matrixlog.analysis.walk import Longs, Paths
from matrixlog.model.recording import (
    NO_ADDRESS,
    Array,
    Ints,
    Recording,
    Site,
    StatementRun,
    View,
)

_LEAF_OPS = ("constant", "input", "gap", "parameter")
"""The first sites of an excerpt: of node 0, a named cell, other data, and what is no data."""
_FEW_NUMBERS = 4
"""This many unnamed cells may be single numbers, from attributes or lists, and no array."""
_STEPS_PER_NODE, _LEAST_STEPS = 16, 10_000
"""The budget for listing reads. Past it, each result reads too much to be worth the listing."""


class Excerpt:
    """`own` are the statement's nodes: those of `run`, less its helpers' loops and statements."""

    def __init__(self, history: History, run: StatementRun, own: Ints) -> None:
        self.history, self.run, self.whole = history, run, history.recording
        self.own = own = own[~history.is_given[own]]
        parents = distinct(np.concatenate([column[own] for column in history.columns]))
        self.leaves = parents[(parents > 0) & ~np.isin(parents, own)]
        """The nodes from outside the statement that it read."""
        self.nodes = np.concatenate([np.zeros(1, np.int32), self.leaves, own])
        """For each node of the excerpt, that of the whole recording."""
        touched = self.whole.address[self.nodes]
        named = {view.name: _addresses(view) for view in run.operands}
        self.operands = {name: at for name, at in named.items() if np.isin(touched, at).any()}
        self.reads_unnamed = False
        """Whether it read an array that is among none of `operands`."""
        self.results: dict[str, Ints] = {}
        """The addresses of the new arrays that the statement gave."""
        written = self.whole.address[own]
        stores = own[self.whole.sites_with(["store"])[self.whole.site[own]]]
        # In `a[i] = x` the value only passes through, unless `a` is a container that keeps it.
        passes = self.whole.number[stores].any()
        for view in run.arrays:
            if passes and view.name.endswith("]"):
                continue
            addresses = _addresses(view)
            is_operand = any(addresses.flat[0] in other for other in self.operands.values())
            if not is_operand and np.isin(written, addresses).any():
                self.results[view.name] = addresses
        self.operands |= self._unnamed_operands(stores)
        self.results = {"new " * (x in self.operands) + x: at for x, at in self.results.items()}
        self.targets = {
            name: addresses
            for name, addresses in (self.operands | self.results).items()
            if np.isin(written, addresses).any()
        }
        """The arrays that it wrote, new or old."""
        self.numbers = {
            view.name: view.first
            for view in run.numbers
            if not (view.name.endswith("]") and self.targets.keys() & self.operands)
        }

    def _unnamed_operands(self, stores: Ints) -> dict[str, Ints]:
        """The arrays that the statement reaches in other ways than by a name: through a helper."""
        whole, found = self.whole, dict[str, Ints]()
        data = self.leaves[self.history.graph.from_data[self.leaves]]
        missing = whole.address[np.concatenate([self.leaves, stores])]
        missing = distinct(missing[missing >= 0])
        for addresses in (*self.operands.values(), *self.results.values()):
            missing = missing[~np.isin(missing, addresses)]
        for name, addresses in self._named_arrays(missing) if len(missing) else ():
            is_in = np.isin(missing, addresses)
            if is_in.any() and name not in self.operands | found:
                found[name], missing = addresses, missing[~is_in]
            if not len(missing):
                break
        self.reads_unnamed = int(np.isin(whole.address[data], missing).sum()) > _FEW_NUMBERS
        return found

    def _named_arrays(self, wanted: Ints) -> Iterator[tuple[str, Ints]]:
        """The arguments, then the arrays around `wanted` under their first names, then the rest."""
        arrays, blocks = self.whole.arrays.values(), self.whole.blocks
        yield from ((a.name, a.addresses) for a in arrays if a.role == "argument")
        for block in distinct(np.searchsorted(blocks.starts, wanted, side="right") - 1).tolist():
            if block >= 0:
                shape, first = blocks.shapes[blocks.labels[block]], blocks.starts[block]
                addresses = first + np.arange(math.prod(shape), dtype=np.int32)
                yield blocks.names[blocks.labels[block]], addresses.reshape(shape)
        yield from ((a.name, a.addresses) for a in arrays if a.role == "local")

    def local(self, nodes: Ints) -> Ints:
        """The excerpt's numbers for nodes of the whole recording, which it must have."""
        order = np.argsort(self.nodes)
        return np.asarray(order[np.searchsorted(self.nodes, nodes, sorter=order)], np.int32)

    def graph(self, fix_numbers: bool = False) -> Graph:
        """The statement as a run of its own. A number that it gave is a result with one cell.

        With `fix_numbers`, the single numbers that it read count as constants, not data.
        """
        whole, nodes, first_own = self.whole, self.nodes, 1 + len(self.leaves)
        arrays = self.operands | self.results
        known = distinct(np.concatenate([[0], *(a.ravel() for a in arrays.values())]))
        at = np.searchsorted(known, whole.address[nodes]).clip(max=len(known) - 1)
        address = np.where(known[at] == whole.address[nodes], at, NO_ADDRESS).astype(np.int32)

        used, site = np.unique(whole.site[self.own], return_inverse=True)
        is_data = self.history.graph.from_data[self.leaves] & (not fix_numbers)
        leaf_site = np.where(address[1:first_own] >= 0, 1, np.where(is_data, 2, 3))
        sites = [*map(Site, _LEAF_OPS), *(whole.sites[number] for number in used), Site("store")]

        given = np.array([n for n in self.numbers.values() if n in self.nodes], np.int32)
        names = [name for name, node in self.numbers.items() if node in given]
        extra = len(known) + np.arange(len(given), dtype=np.int32)
        left, right, control = (
            np.concatenate([np.zeros(first_own), self.local(column[self.own]), tail])
            for column, tail in zip(
                self.history.columns, (self.local(given), given * 0, given * 0), strict=True
            )
        )
        address = np.concatenate([address, extra])
        final = np.zeros(len(known) + len(given), np.int32)
        final[address[address >= 0]] = np.flatnonzero(address >= 0)
        named = [
            Array(
                name,
                "returned" if name in self.results else "argument",
                "",
                _ints(np.searchsorted(known, cells)),
            )
            for name, cells in arrays.items()
        ]
        named += [Array(name, "returned", "", extra[k : k + 1]) for k, name in enumerate(names)]
        every = np.concatenate([nodes, given])
        site = np.concatenate([[0], leaf_site, site + len(_LEAF_OPS), given * 0 + len(sites) - 1])
        return Graph(
            Recording(
                name=whole.name,
                device="cpu",
                site=_ints(site),
                left=_ints(left),
                right=_ints(right),
                control=_ints(control),
                address=address,
                value=whole.value[every],
                number=whole.number[every],
                final=final,
                sites=tuple(replace(each, source=0) if each.source else each for each in sites),
                sources=(),
                arrays={array.name: array for array in named},
            )
        )

    def reads(self, graph: Graph, starts: Ints) -> tuple[Longs, Ints] | None:
        """Which leaves lie behind each of the nodes `starts`; None if they are too many to list.

        `graph` is this excerpt's. The pairs are positions in `starts` beside nodes of the whole.
        """
        number = np.arange(len(graph.recording))
        paths = Paths.starting(np.arange(len(starts)), self.local(starts))
        limit = _STEPS_PER_NODE * len(number) + _LEAST_STEPS
        try:
            walk = graph.walker.walk(
                paths, stop=number <= len(self.leaves), alive=number > 0, limit=limit
            )
            arrived = Paths.joined(list(walk))
        except TooManyPairs:
            return None
        return arrived.owner, self.nodes[arrived.node]

    def writes(self) -> Ints:
        """The nodes that the statement left in its targets."""
        addresses = [np.zeros(0, np.int32), *(cells.ravel() for cells in self.targets.values())]
        return self.own[np.isin(self.whole.address[self.own], np.concatenate(addresses))]


def _addresses(view: View) -> Ints:
    addresses = np.full(view.shape, view.first, np.int32)
    for steps, stride in zip(np.ogrid[tuple(map(slice, view.shape))], view.strides, strict=True):
        addresses += _ints(steps * stride)
    return addresses


def _ints(values: np.ndarray) -> Ints:
    return values.astype(np.int32)
