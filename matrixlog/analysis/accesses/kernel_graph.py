"""The dependence graph of one dispatch, from its access log.

A write depends on those earlier reads of its invocation that the source lets reach it, and a read
on the last write to its cell. Without races that write is the same under every schedule. An atomic
cell keeps all that was written to it, since the log cannot tell in which order that happened. The
invocations of a subgroup operation all get what all of them gave.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from matrixlog.analysis.accesses.touched import cells_of
from matrixlog.analysis.columns import (
    Column,
    Positions,
    differs,
    group_ids,
    run_starts,
    spans,
    stable_order,
)
from matrixlog.model.accesses import LOADS, WRITES, AccessLog, Act, Feed, Flow
from matrixlog.model.recording import NO_ADDRESS, Number, Recording, Site

_EDGES_EACH = 2
"""The budget of edges for each record, which keeps the graph about as large as the log. Past it,
the writes with the most sources depend on all earlier reads, which takes one edge each."""
_FREE_EDGES = 1 << 18  # On top of that, so that small dispatches are always exact.
_INPUT, _OWN_SITES = 1, 2  # The recording's site for inputs, and the first of the kernel's sites.


class _Nodes:
    """Collects the graph's nodes in any order.

    A recording needs parents numbered before their children. So each node is given a time, and
    `numbered` sorts by it at the end.
    """

    def __init__(self, inputs: int) -> None:
        self.count = 1 + inputs
        self._chunks: list[tuple[Column, ...]] = []

    def reserve(self, count: int) -> Positions:
        """Provisional numbers for `count` new nodes, which `define` fills in later."""
        self.count += count
        return np.arange(self.count - count, self.count)

    def define(
        self, ids: Positions, site: Column, time: Column, left: Column, right: Column
    ) -> None:
        """Give reserved nodes their site, their time and their two parents."""
        self._chunks.append(tuple(each.astype(np.int32) for each in (ids, site, time, left, right)))

    def fold(self, group: Column, parents: Column, site: Column, time: Column) -> Positions:
        """A running join of `parents`, which starts anew wherever `group` changes.

        The node returned for a row depends on that row's parent and on those of the group's earlier
        rows. This is how a node gets more than two parents.
        """
        running = parents.astype(np.intp)
        later = np.flatnonzero(~run_starts(group))
        running[later] = self.reserve(len(later))
        self.define(running[later], site[later], time[later], running[later - 1], parents[later])
        return running

    def numbered(self) -> tuple[Positions, list[Column]]:
        """The final number of each node, and the columns `site`, `left` and `right`."""
        site, time, left, right = columns = np.zeros((4, self.count), np.int32)
        site[1:] = _INPUT
        for ids, *values in self._chunks:
            columns[:, ids] = values
        order = stable_order(time)
        number = np.empty(self.count, np.intp)
        number[order] = np.arange(self.count)
        return number, [site[order], number[left[order]], number[right[order]]]


def kernel_graph(
    log: AccessLog,
    flow: Flow | None,
    bases: Mapping[str, int],
    *,
    inputs: int,
    addresses: int,
    **description: Any,
) -> Recording:
    """Build the recording of one dispatch from its log.

    `flow` says which reads can reach each write; with None, all earlier reads of the invocation
    can. `bases` has the first address of each variable that is given addresses. There are
    `addresses` in all, of which the first `inputs` belong to bindings. `description` has the
    recording's other fields.
    """
    graph = _Graph(_exchanges_together(log), inputs)
    for variable in log.regions:
        graph.add_memory(variable, bases.get(variable))
    graph.add_exchanges()
    graph.connect(flow)
    return graph.recording(addresses, description)


def _exchanges_together(log: AccessLog) -> AccessLog:
    """The log with the records of each subgroup operation moved up to the first of them."""
    exchanges = log.where(lambda site: site.act == Act.EXCHANGE)
    if not len(exchanges):
        return log
    position = np.arange(len(log.site))
    position[exchanges] = log.value[exchanges]
    return replace(log, records=log.records[stable_order(position)])


class _Graph:
    """The graph while it is being built.

    Record `r` owns three times: at `3r + 1` the values that feed its write are joined, at `3r + 2`
    it writes, and at `3r + 3` it reads.
    """

    def __init__(self, log: AccessLog, inputs: int) -> None:
        self.log = log
        self.inputs = inputs
        self.nodes = _Nodes(inputs)
        self.loaded = np.zeros(len(log.site), np.intp)
        """For each record that reads, the node of what it got."""
        self.complete = np.arange(len(log.site))
        """The record by which that node exists: for an exchange, that of its last invocation."""
        self._writes: list[tuple[Positions, Positions, Positions]] = []
        self._held: list[tuple[Positions, Positions]] = []
        self._values: list[tuple[Positions, Positions]] = []

    def site(self, records: Positions, joins: bool) -> Column:
        """The recording's site for each record's write, or with `joins` for its helper nodes."""
        return np.asarray(_OWN_SITES + 2 * self.log.site[records] + joins)

    def add_memory(self, variable: str, base: int | None) -> None:
        """Make a node for each write to `variable`, and link each read to the write that it saw."""
        log, region = self.log, self.log.regions[variable]
        touched = log.where(lambda site: site.variable == variable and site.act in LOADS + WRITES)
        records, cell = cells_of(log, touched)
        act = log.table(lambda site: site.act, np.int8)[log.site[records]]
        is_write = np.isin(act, WRITES)
        if region.space == "workgroup":
            cell = cell + log.invocation[records] // log.lanes * np.intp(region.length)
            source = np.zeros(len(cell), np.intp)
        else:
            source = cell + (base or 0) + 1

        if is_write.any():
            made = np.zeros(len(cell), np.intp)
            made[is_write] = self.nodes.reserve(int(is_write.sum()))
            order = stable_order(cell)
            latest = np.maximum.accumulate(np.where(is_write[order], np.arange(len(order)), -1))
            row, writer = order[1:], order[latest[:-1]]
            found = (latest[:-1] >= 0) & (cell[writer] == cell[row])
            source[row[found]] = made[writer[found]]

            keeps = act == Act.UPDATE
            if (stores := act == Act.ATOMIC_WRITE).any():
                ids, bound = group_ids(cell)
                keeps |= stores & differs(ids, bound, log.invocation[records])[ids]
            self._writes.append((made[is_write], records[is_write], (source * keeps)[is_write]))
            if base is not None:
                self._held.append((made[is_write], base + cell[is_write]))
            plain = is_write & (act != Act.UPDATE)
            self._values.append((made[plain], records[plain]))

        records, source = records[~is_write], source[~is_write]
        first_hand = (source > 0) & (source <= self.inputs) & (act[~is_write] == Act.READ)
        self._values.append((source[first_hand], records[first_hand]))
        # Of the rows of one record, the last is assigned last.
        self.loaded[records] = self.nodes.fold(
            records, source, self.site(records, True), 3 * records + 3
        )

    def add_exchanges(self) -> None:
        """Make each subgroup operation's result depend on the operands of all who took part."""
        records = self.log.where(lambda site: site.act == Act.EXCHANGE)
        made, starts = self.nodes.reserve(len(records)), run_starts(self.log.value[records])
        self._writes.append((made, records, np.where(starts, 0, made - 1)))
        last = np.flatnonzero(np.roll(starts, -1))
        last = last[np.cumsum(starts) - 1]
        self.loaded[records], self.complete[records] = made[last], records[last]

    def connect(self, flow: Flow | None) -> None:
        """Make each write depend on those reads of its invocation that can reach it."""
        log = self.log
        edges = list(_Feeds(self, flow).edges())
        sink = np.concatenate([np.zeros(0, np.intp), *(sinks for sinks, _ in edges)])
        source = np.concatenate([np.zeros(0, np.intp), *(sources for _, sources in edges)])
        order = stable_order(sink)
        order = order[source[order] > 0]
        sink, source = sink[order], source[order]
        given = np.zeros(len(log.site), np.intp)
        given[sink] = self.nodes.fold(sink, source, self.site(sink, True), 3 * sink + 1)
        for made, records, kept in self._writes:
            self.nodes.define(
                made, self.site(records, False), 3 * records + 2, given[records], kept
            )

    def recording(self, addresses: int, description: dict[str, Any]) -> Recording:
        """Number the nodes, and add their addresses and the values that were logged."""
        log = self.log
        number, (site, left, right) = self.nodes.numbered()
        address = np.full(len(site), NO_ADDRESS, np.int32)
        address[1 : 1 + self.inputs] = np.arange(self.inputs)
        final = np.zeros(addresses, np.int32)
        final[: self.inputs] = np.arange(1, 1 + self.inputs)
        for made, cells in self._held:
            address[number[made]] = cells
            final[cells] = number[made]

        value, kind = np.full(len(site), np.nan), np.zeros(len(site), np.int8)
        for dtype in {each.number for each in log.sites} - {""}:
            typed = np.array([each.number == dtype for each in log.sites])
            for made, records in self._values:
                known = typed[log.site[records]]
                with np.errstate(invalid="ignore"):
                    value[number[made[known]]] = log.value[records[known]].view(dtype)
                kind[number[made[known]]] = Number.FLOAT if "f" in dtype else Number.INT

        sites = [Site("constant"), Site("input")]
        for each in log.sites:
            op = {Act.EXCHANGE: "join", Act.UPDATE: "atomic"}.get(each.act, "write")
            sites += (Site(name, 0, each.line, each.text, scope=1) for name in (op, "join"))
        return Recording(
            device="gpu",
            site=site.astype(np.int32),
            left=left.astype(np.int32),
            right=right.astype(np.int32),
            control=np.zeros(len(site), np.int32),
            address=address,
            value=value,
            number=kind,
            final=final,
            sites=tuple(sites),
            **description,
        )


class _Feeds:
    """Finds the reads that feed each write, which is called their *sink*.

    Records are searched by *key*: the invocation in the high 32 bits and the record's position in
    the low ones, so that sorted keys list each invocation's records in order.
    """

    def __init__(self, graph: _Graph, flow: Flow | None) -> None:
        self._graph, self._flow = graph, flow
        log = graph.log
        order = stable_order(log.invocation)
        self._all_keys = log.invocation[order].astype(np.int64) << 32 | order
        self._site = log.site[order]
        by_site = self._all_keys[stable_order(self._site)]
        self._keys = np.split(by_site, np.cumsum(np.bincount(log.site, minlength=len(log.sites))))
        self._running: dict[int | None, Positions] = {}

    def edges(self) -> Iterator[tuple[Positions, Positions]]:
        """Pairs of a record that writes and a node that it depends on."""
        log = self._graph.log
        sinks = [
            site
            for site, each in enumerate(log.sites)
            if each.act in (*WRITES, Act.EXCHANGE) and len(self._keys[site])
        ]
        costs = {sink: self._cost(sink) for sink in sinks}
        budget = _EDGES_EACH * len(log.site) + _FREE_EDGES
        for sink in sorted(sinks, key=costs.__getitem__):
            budget -= costs[sink]
            if self._flow is None or budget < 0:
                yield self._from(self._keys[sink], None, latest_only=False, since_last=False)
                continue
            for feed in self._feeds(sink):
                yield self._from(
                    self._keys[sink], feed.site, feed.latest_only, feed.since_last_write
                )

    def _feeds(self, sink: int) -> list[Feed]:
        """The sites that can feed the site `sink` and that ran at all."""
        return [feed for feed in (self._flow or {}).get(sink, ()) if len(self._keys[feed.site])]

    def _cost(self, sink: int) -> int:
        """An upper bound on the number of edges that lead into the records of the site `sink`."""
        return sum(
            len(self._keys[feed.site if feed.since_last_write and not feed.latest_only else sink])
            for feed in self._feeds(sink)
        )

    def _from(
        self, sinks: Column, site: int | None, latest_only: bool, since_last: bool
    ) -> tuple[Positions, Positions]:
        """The edges into the keys `sinks` from earlier reads at `site`, or with None at any site.

        `latest_only` keeps only the last such read, and `since_last` only those made since the
        invocation's previous write at the sink's site.
        """
        reads = self._keys[site] if site is not None else self._loads()
        floor = sinks >> 32 << 32
        if since_last:
            floor[1:] = np.maximum(floor[1:], sinks[:-1])
        first, end = np.searchsorted(reads, floor), np.searchsorted(reads, sinks)
        if since_last and not latest_only:
            row, read = spans(first, end - first)
        else:
            row = np.flatnonzero(end > first)
            read = end[row] - 1
        if latest_only or since_last:
            return _record(sinks[row]), self._graph.loaded[_record(reads[read])]
        if site not in self._running:
            records, graph = _record(reads), self._graph
            time = 3 * graph.complete[records] + 3
            self._running[site] = graph.nodes.fold(
                reads >> 32, graph.loaded[records], graph.site(records, True), time
            )
        return _record(sinks[row]), self._running[site][read]

    def _loads(self) -> Column:
        """The keys of all records that bring a value into their invocation."""
        loads = self._graph.log.table(lambda site: site.act in (*LOADS, Act.EXCHANGE))
        return np.asarray(self._all_keys[loads[self._site]])


def _record(keys: Column) -> Positions:
    """The position in the log that each key stands for."""
    return np.asarray(keys & 0xFFFFFFFF, np.intp)
