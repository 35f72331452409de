"""A loop nest or an array statement as part of a dispatch: which invocation touches what."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from matrixlog.analysis.history import History
from matrixlog.analysis.iterations import Schedule
from matrixlog.analysis.loops.dependences import Verdict
from matrixlog.analysis.loops.statements import Execution
from matrixlog.analysis.walk import Longs
from matrixlog.model.recording import TEST, Ints

NOBODY = -(2**62)
"""The coordinate of an access that belongs to no single invocation."""

_PLAIN_FOLDS = ("sum", "prod", "max", "amax", "min", "amin", "any", "all", "mean", "count_nonzero")
"""The reductions that can take each term from the invocation that has just computed it."""


class Unit(ABC):
    """Invocations have coordinates: the values of the loop variables, or the cell written."""

    history: History
    source: int
    line: int
    verdict: Verdict
    nodes: Ints
    """All that it made, ascending."""
    shape: tuple[int, ...]
    """How many invocations there are along each axis. Empty for a fold into one number."""
    stands_alone: bool
    """Whether it is more than one pass over its cells, as a scan or a sort is."""
    has_private_results: bool
    """Whether each result is complete when the invocation that wrote it ends."""
    decides: bool = False
    """Whether the code after it only runs depending on its result."""

    @abstractmethod
    def writers(self, nodes: Ints) -> Longs:
        """A row of coordinates for each of the unit's own nodes."""

    @property
    @abstractmethod
    def reads(self) -> tuple[Longs, Ints]:
        """The nodes from outside that it read, after the coordinates of the invocation that did."""

    def holds(self, nodes: Ints) -> np.ndarray:
        """Which of the nodes it made."""
        at = np.searchsorted(self.nodes, nodes).clip(max=len(self.nodes) - 1)
        return np.asarray((self.nodes[at] == nodes) & ~self.history.is_given[nodes])


class LoopUnit(Unit):
    """One execution of a loop. `nest` is it, and the inner loops that are axes of the dispatch."""

    def __init__(
        self, history: History, nest: list[Schedule], span: range, verdict: Verdict
    ) -> None:
        self.history, self._nest, self.verdict = history, nest, verdict
        self.source, self.line = nest[0].loop.source, nest[0].loop.line
        self.nodes = np.arange(span.start, span.stop, dtype=np.int32)
        self.stands_alone = verdict in ("scan", "sequential", "unknown")
        self.has_private_results = verdict in ("parallel", "double-buffer")
        self.shape = tuple(int(_counts_within(each, span).max()) for each in nest)

    def writers(self, nodes: Ints) -> Longs:
        columns = []
        for schedule in self._nest:
            iteration = schedule.iteration_of(nodes)
            execution = schedule.execution[iteration]
            start, step = schedule.loop.ranges[execution].T
            value = start + np.where(step, step, 1) * (iteration - schedule.first[execution])
            columns.append(np.where(schedule.contains(nodes), value, NOBODY))
        return np.column_stack(columns).astype(np.int64)

    @cached_property
    def reads(self) -> tuple[Longs, Ints]:
        history, span = self.history, slice(self.nodes[0], self.nodes[-1] + 1)
        readers, leaves = [], []
        for column in history.columns:
            parent = column[span]
            outside = (parent > 0) & ((parent < span.start) | history.is_given[parent])
            readers.append(self.nodes[outside])
            leaves.append(parent[outside])
        return self.writers(np.concatenate(readers)), np.concatenate(leaves)


def _counts_within(schedule: Schedule, span: range) -> Ints:
    """The number of iterations of each execution of a loop within a stretch of nodes."""
    loop = schedule.loop
    return loop.counts[(loop.starts[schedule.first] >= span.start) & (loop.ends <= span.stop)]


class StatementUnit(Unit):
    """One execution of a whole-array statement, with an invocation for each cell of its target."""

    def __init__(self, execution: Execution) -> None:
        excerpt, self._execution = execution.excerpt, execution
        self.history, self.nodes, self.verdict = (
            excerpt.history,
            excerpt.own,
            execution.judgement[0],
        )
        self.source, self.line = execution.site.source, execution.site.line
        shapes = {cells.shape[:-1] for cells in excerpt.targets.values()}
        self.shape = max(shapes, key=len) if len(execution.writes) > 1 else ()
        self.has_private_results = bool(self.shape) and not excerpt.numbers
        self.decides = TEST in excerpt.numbers
        in_place = self.verdict == "reduction" and bool(execution.overwrites)
        is_local = self.verdict in ("parallel", "double-buffer", "reduction")
        self.stands_alone = in_place or not is_local or len({len(shape) for shape in shapes}) > 1

    def writers(self, nodes: Ints) -> Longs:
        found = np.full((len(nodes), len(self.shape)), NOBODY)
        address = self.history.recording.address[nodes]
        for cells in self._execution.excerpt.targets.values() if self.shape else ():
            order = np.argsort(cells, axis=None)
            at = order[
                np.searchsorted(cells.ravel(), address, sorter=order).clip(max=cells.size - 1)
            ]
            is_in = cells.ravel()[at] == address
            if cells.ndim == len(self.shape) + 1:
                found[is_in] = np.column_stack(np.unravel_index(at[is_in], cells.shape)[:-1])
        return found

    @cached_property
    def reads(self) -> tuple[Longs, Ints]:
        """For a fold into one number, the one coordinate is only the number of the term."""
        execution, leaves = self._execution, self._execution.excerpt.leaves
        if self.shape and execution.reads:
            return self.writers(execution.writes)[execution.reads[0]], execution.reads[1]
        if not self.shape and (terms := self._terms()):
            rest = np.setdiff1d(leaves, terms[1])
            owners = np.concatenate([terms[0], np.full(len(rest), NOBODY)])
            return owners[:, None], np.concatenate([terms[1], rest])
        return np.full((len(leaves), max(1, len(self.shape))), NOBODY), leaves

    def _terms(self) -> tuple[Longs, Ints] | None:
        """What each term of a plain fold is computed from."""
        execution, address = self._execution, self.history.recording.address
        if [each.name in _PLAIN_FOLDS for each in execution.operations] != [True]:
            return None
        steps = self.nodes[address[self.nodes] < 0]
        terms = np.unique([column[steps] for column in self.history.columns[:2]])
        return execution.excerpt.reads(execution.graph, terms[address[terms] >= 0])
