"""Judges each loop by how its iterations touched the same cells and variables."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from matrixlog.analysis.columns import distinct
from matrixlog.analysis.history import NEVER, NOWHERE, History
from matrixlog.analysis.iterations import CONTROL, LEFT, RIGHT, Edges, Iterations, Schedule
from matrixlog.analysis.loops.cycles import Cycle, Recurrence
from matrixlog.analysis.loops.dependences import ADVICE, Access, Dependence, Verdict
from matrixlog.analysis.loops.site_graph import SiteGraph
from matrixlog.model.recording import LENGTH, Ints, Loop, Unrun

WAVEFRONTS = "Run wavefronts"
"""Starts the advice for a nest whose slanted lines of iterations are independent."""
_LAST = "Let only the last iteration that writes it do so."
_SCRATCH = " If it is only scratch space, give each invocation its own."
_LINEAR = (
    "The step is linear, so its (factor, offset) pairs can be composed in a scan. "
    "Or else run one dispatch for each step."
)
_SPLIT = (
    "The value does not build on its own earlier ones: compute it for all iterations in one "
    "dispatch and use it in a second, or recompute it where it is read."
)
_EXIT = (
    "If the test does not depend on earlier steps, run them all and take the first that passes "
    "with a minimum. Or else run one dispatch for each step, and read the test back."
)
_GROUP = (
    "To group items, sort them by their group with gpu_ports.sort, and find where each group "
    "starts with gpu_ports.scan."
)
_MAX_SKEW = 4
"""The steepest wavefront worth advising; steeper ones hold too few iterations each."""


class LoopJudge:
    """Finds the dependences between the iterations of one recorded loop."""

    def __init__(self, history: History, loop: Loop) -> None:
        self.history, self.recording = history, history.recording
        self.loop = Iterations(history, loop)
        self.counters: set[int] = set()
        self.folds: set[int] = set()
        """The sites of folds. This and `counters` are filled in as `dependences` is run through."""
        self.is_ordered = False
        """Whether it matters in which order the loop gets its items. It is set likewise."""
        carried = self.loop.carried
        by_branch = self.recording.sites_with(["branch"])[self.recording.site[carried.origin]]
        self._flow, self._exits = carried[~by_branch], carried[by_branch]

    @cached_property
    def _graph(self) -> SiteGraph:
        return SiteGraph(self.loop, self._flow)

    def is_steered(self) -> bool:
        """Whether the data decided an index or a branch anywhere in the loop."""
        return bool(self.history.is_steered[self.loop.part].any())

    def dependences(self) -> Iterator[Dependence]:
        """Every way in which two iterations interacted. One variable may come up several times."""
        for dependence in self._dependences():
            self.is_ordered |= dependence.verdict not in ("reduction", "scatter")
            self.is_ordered |= dependence.advice.startswith(_LAST)
            yield dependence

    def unrun(self) -> list[Unrun]:
        """The writes that never ran, less those to a target that another statement did write."""
        sites = self.recording.sites
        if not (unrun := self.loop.loop.unrun):
            return []
        ran = [sites[site] for site in np.flatnonzero(np.bincount(self.loop.site)).tolist()]
        stores = ["".join(site.text.split()) for site in ran if site.op == "store"]
        return [
            write
            for write in unrun
            if not write.target
            or not any(text.startswith("".join(write.target.split()) + "=") for text in stores)
        ]

    def _dependences(self) -> Iterator[Dependence]:
        yield from self._gaps()
        if len(self._flow):
            yield from self._cycles()
            yield from self._passed_on()
        if len(self._exits):
            yield from self._early_exits()
        yield from self._late_arrays()
        yield from self._overwritten_reads()
        yield from self._repeated_writes()

    def _gaps(self) -> Iterator[Dependence]:
        """The calls in the loop that could not be followed."""
        is_gap = self.recording.sites_with(["gap"])
        for (nodes,) in self._by_site(self.loop.nodes[is_gap[self.loop.site]]):
            node = int(nodes[0])
            name = self.recording.site_of(node).variable
            yield Dependence(
                variable=name,
                verdict="unknown",
                cell=None,
                accesses=(self._access("calls", node),),
                distance=None,
                reason=f"{name} could not be followed, so it may tie iterations together",
                advice=ADVICE["unknown"],
            )

    def _cycles(self) -> Iterator[Dependence]:
        """The values that go into their own next value, except for counters."""
        graph, flow = self._graph, self._flow
        component = np.where(graph.in_cycle, graph.component[graph.producer], -1)
        for number in distinct(component[graph.in_cycle]).tolist():
            sites, edges = graph.components[number], flow[component == number]
            recurrence = Cycle(graph, sites, edges).classify()
            if recurrence.kind == "counter":
                graph.induction |= sites
                self.counters |= sites
                self.is_ordered |= recurrence.partials_used
            elif not self._is_idle_length(recurrence, edges):
                self.folds |= sites if recurrence.kind == "fold" else set()
                for origin, reader in self._by_site(edges.origin, edges.reader):
                    yield self._recurrence(recurrence, origin, reader)

    def _is_idle_length(self, recurrence: Recurrence, edges: Edges) -> bool:
        """Whether this cycle only counts a container's items, and nothing in the loop uses the
        count.

        That a dict grows says nothing more than the writes to its keys do.
        """
        is_length = self.recording.site_of(edges.origin[0]).variable == LENGTH
        is_fold = recurrence.kind == "fold" and not recurrence.partials_used
        return is_length and is_fold and not self._is_grouping(edges.origin)

    def _is_grouping(self, lengths: Ints) -> bool:
        """Whether these lengths are of several containers that an execution adds items to."""
        return len(distinct(self.recording.address[lengths])) > len(self.loop.loop.counts)

    def _recurrence(self, recurrence: Recurrence, origin: Ints, reader: Ints) -> Dependence:
        """The dependence for a classified cycle, in which each `reader` read the `origin` beside
        it.
        """
        verdict: Verdict
        advice, operator = "", recurrence.operator
        if recurrence.kind != "fold":
            verdict, reason = "sequential", "is computed from its own earlier value"
            advice = _LINEAR if recurrence.kind == "linear" else self._wavefront()
        elif recurrence.partials_used and self.recording.site_of(origin[0]).variable == LENGTH:
            verdict, reason = "scan", "is a running count, which places items or is read"
            advice = _GROUP * self._is_grouping(origin)
        elif self.recording.site_of(origin[0]).variable == LENGTH:
            verdict, reason = "scatter", "grows in the group that each item chooses"
        elif recurrence.partials_used:
            verdict, reason = "scan", f"is {operator} whose partial results are used"
        elif recurrence.by_data_index:
            verdict, reason = "scatter", f"collects {operator} at indices that come from the data"
        else:
            verdict, reason = "reduction", f"collects {operator}, and only the last result is used"
        return self._conflict(verdict, ("writes", origin), ("reads", reader), reason, advice)

    def _passed_on(self) -> Iterator[Dependence]:
        """The values that a later iteration reads, but that do not go into their own next value."""
        graph, site = self._graph, self.recording.site
        # Whoever reads a cycle's value from outside has been judged with the cycle.
        of_cycle = (
            graph.is_cyclic[site[self._flow.parent]] | graph.is_cyclic[site[self._flow.origin]]
        )
        rest = self._flow[~graph.in_cycle & ~of_cycle]
        for origin, reader in self._by_site(rest.origin, rest.reader):
            writes = ("writes", origin), ("reads", reader)
            is_variable = (
                self.recording.address[origin[0]] < 0 or self.recording.site_of(origin[0]).variable
            )
            at = self.loop.site == site[origin[0]]
            skips = len(distinct(self.loop.iteration[at].astype(np.int64))) < len(
                self.loop.execution
            )
            made = self.recording.site_of(origin[0])
            is_constant = made.op == "select" and not self.recording.left[origin].any()
            if is_constant and not skips and not graph.varies([(int(site[origin[0]]), CONTROL)]):
                continue  # Every iteration leaves its scratch container cleared.
            if self._makes_groups(origin, reader):
                yield self._conflict("scatter", *writes, "gets a group when its first item comes")
            elif is_variable and skips:
                yield self._conflict(
                    "scan", *writes, "holds the last value written, which later iterations use"
                )
            else:
                yield self._conflict("sequential", *writes, "is read by a later iteration", _SPLIT)

    def _makes_groups(self, origin: Ints, reader: Ints) -> bool:
        """Whether these are containers, stored once each, that later iterations only add to."""
        recording = self.recording
        if recording.site_of(origin[0]).op != "store" or recording.number[origin].any():
            return False
        table = re.escape(self.history.name(int(origin[0]))[0])
        adds = re.compile(rf"{table}[.[].*(\.(append|extend|add)\(|\+=)")
        growing = {(x.source, x.line) for x in recording.sites if adds.match(x.text)}
        readers = [recording.sites[site] for site in distinct(recording.site[reader]).tolist()]
        is_once = (self.history.next_write[origin] == NEVER).all()
        return bool(is_once) and all((x.source, x.line) in growing for x in readers)

    def _late_arrays(self) -> Iterator[Dependence]:
        """Tests such as `x is None` of a variable that the data had an earlier iteration fill.

        Assigning an array makes no node, so only the merge after the branch shows it.
        """
        loop, history = self.loop, self.history
        at = np.flatnonzero(self.recording.sites_with(["is"])[loop.site])
        merge = loop.parents[LEFT][at]
        is_earlier = (merge >= loop.begin[at]) & (merge < loop.start[at]) & history.is_merge[merge]
        is_filled = is_earlier & (history.origin(merge) == 0) & history.graph.from_data[merge]
        for writer, reader in self._by_site(merge[is_filled], loop.nodes[at[is_filled]]):
            reason = "shows whether an earlier iteration has set it"
            yield self._conflict("scan", ("writes", writer), ("reads", reader), reason)

    def _early_exits(self) -> Iterator[Dependence]:
        """The tests on changing data that decide whether the loop goes on."""
        graph = self._graph
        for branch, later in self._by_site(self._exits.origin, self._exits.reader):
            site = int(self.recording.site[branch[0]])
            operands = [(site, LEFT), (site, CONTROL)]
            running = graph.cyclic - graph.induction
            if graph.varies(operands) or any(
                graph.feeds[x] & running for x in graph.behind(operands, set())
            ):
                pair = ("decides to go on", branch), ("runs", later)
                yield self._conflict(
                    "sequential", *pair, "decides whether the later iterations run", _EXIT
                )

    def _overwritten_reads(self) -> Iterator[Dependence]:
        """The anti-dependences: reads of a value from before the loop that a later iteration
        overwrites.
        """
        loop, history = self.loop, self.history
        masks = []
        for parent in loop.parents[:CONTROL]:
            origin = history.origin(parent)
            following = history.next_write[origin]
            mask = following < loop.end
            if mask.any():
                mask &= (following >= loop.stop) & (
                    (origin < loop.begin) | history.is_given[origin]
                )
            masks.append(mask)
        edges = loop.edges([*masks, np.zeros(0, bool)])
        # A range holds its start from before the loop: that is no new read.
        is_range = self.recording.sites_with(["range"])[self.recording.site[edges.reader]]
        edges = edges[loop.reads(edges) & ~is_range]
        for writer, reader in self._by_site(history.next_write[edges.origin], edges.reader):
            if self.recording.site_of(writer[0]).variable != LENGTH:
                reason = "is read before a later iteration overwrites it"
                yield self._conflict("double-buffer", ("reads", reader), ("writes", writer), reason)

    def _repeated_writes(self) -> Iterator[Dependence]:
        """The output dependences: places that several iterations write, and that are read
        afterwards.
        """
        loop, history = self.loop, self.history
        following = history.next_write[loop.part]
        writes = (
            (history.place[loop.part] != NOWHERE)
            & ~history.is_merge[loop.part]
            & ~history.is_given[loop.part]
        )
        if len(self._flow):
            writes &= ~self._graph.is_cyclic[loop.site]
        again = writes & (following < loop.end)
        if not again.any() or not (again := again & (following >= loop.stop)).any():
            return
        lasting = writes & (following >= loop.end) & (history.last_use[loop.part] >= loop.end)
        again[again] = np.isin(loop.place_keys(again), loop.place_keys(lasting))
        for first, second in self._by_site(loop.nodes[again], following[again]):
            site = int(self.recording.site[first[0]])
            pair = ("writes", first), ("writes", second)
            if self.recording.sites[site].op == "store" and self._graph.varies([(site, RIGHT)]):
                yield self._conflict(
                    "scatter", *pair, "is written at indices that come from the data and collide"
                )
            elif self.recording.sites[site].variable != LENGTH:
                is_read = (history.last_use[first] > first).all() and self.recording.address[
                    first[0]
                ] >= 0
                reason = "keeps the last value written, which is used afterwards"
                yield self._conflict("reduction", *pair, reason, _LAST + _SCRATCH * bool(is_read))

    def _wavefront(self) -> str:
        """Advice to run this loop and its inner loop as wavefronts, or the empty string.

        A wavefront is the iterations with the same `skew * outer + inner`. They are independent if
        every carried dependence leads to a later wavefront.
        """
        flow, loop = self._flow, self.loop
        flow = flow[~np.isin(self.recording.site[flow.origin], list(self.counters))]
        down = loop.iteration_of(flow.reader) - loop.iteration_of(flow.origin)
        for other in self.recording.loops:
            if (
                len(other.counts) != len(loop.execution)
                or other is loop.loop
                or not other.ranges[:, 1].all()
            ):
                continue
            inner = Schedule(other)
            if not (inner.contains(flow.reader).all() and inner.contains(flow.origin).all()):
                continue
            across = inner.position_of(flow.reader) - inner.position_of(flow.origin)
            skew = int(np.ceil((1 - across) / down).max())
            is_tied = len(Iterations(self.history, other).carried) > 0
            if is_tied and skew <= min(_MAX_SKEW, other.counts.max() // 2) and loop.loop.variable:
                slope = f"{skew}*" if skew > 1 else ""
                line = f"{slope}{loop.loop.variable} + {other.variable}"
                return f"{WAVEFRONTS}: one dispatch for all iterations with the same {line}."
        return ""

    def _by_site(self, first: Ints, *others: Ints) -> Iterator[tuple[Ints, ...]]:
        """Split columns of equal length into groups of rows, one for each site of the nodes in
        `first`.
        """
        site = self.recording.site[first]
        for chosen in np.flatnonzero(np.bincount(site)).tolist():
            yield tuple(column[site == chosen] for column in (first, *others))

    def _access(self, action: Any, node: int) -> Access:
        """Describe in which iteration, and on which line, a node was made."""
        site = self.recording.site_of(node)
        iteration = int(self.loop.iteration[self.loop.index_of(np.array([node], np.int32))][0])
        path = self.recording.sources[site.source].path
        return Access(
            action=action, iteration=self.loop.label(iteration), path=path, line=site.line
        )

    def _conflict(
        self,
        verdict: Verdict,
        earlier: tuple[str, Ints],
        later: tuple[str, Ints],
        reason: str,
        advice: str = "",
    ) -> Dependence:
        """Describe conflicting pairs of accesses, with the pair that completes first as the
        example.

        `earlier` and `later` each give an action and a column of nodes. `reason` follows the
        variable's name.
        """
        loop = self.loop
        distance = (
            loop.iteration[loop.index_of(later[1])] - loop.iteration[loop.index_of(earlier[1])]
        )
        first = int(np.argmin(later[1]))
        witnesses = [(action, int(nodes[first])) for action, nodes in (earlier, later)]
        name, cell = self.history.name(witnesses[earlier[0] == "reads"][1])
        return Dependence(
            variable=name,
            verdict=verdict,
            cell=cell,
            accesses=tuple(self._access(*witness) for witness in witnesses),
            distance=(int(distance.min()), int(distance.max())),
            reason=f"{name} {reason}",
            advice=advice or ADVICE[verdict],
        )
