"""Decides whether one more loop or statement can join a dispatch."""

from pathlib import PurePath

import numpy as np

from matrixlog.analysis.columns import differs, group_ids
from matrixlog.analysis.history import NEVER
from matrixlog.analysis.loops.units import NOBODY, Unit
from matrixlog.analysis.walk import Longs
from matrixlog.model.recording import Ints, Mask

_BORDER = 2
"""Grids that differ by up to this many cells, as staggered ones and interiors do, count as one."""
_MOST_HOST_NODES = 50_000
"""More scalar work than this between units is not searched, and is taken to depend on them."""


class Group:
    """The units of one dispatch so far."""

    def __init__(self, first: Unit) -> None:
        self.units, self.shape = [first], first.shape
        self.history, self.recording = first.history, first.history.recording

    def add(self, unit: Unit) -> str:
        """Take the unit in and return the empty string, or else return why it cannot join."""
        shapes = [shape for shape in (self.shape, unit.shape) if shape]
        rank = min(map(len, shapes), default=0)
        here = self._name(unit, unit)
        if unit.stands_alone:
            return f"{here} is a kernel of its own"
        for earlier in reversed(self.units):
            if reason := self._conflict(earlier, unit, rank):
                return f"{here} {reason}"
        if not unit.shape and self._mixes(unit):
            return f"{here} has terms that need the results of several invocations"
        if variable := self._through_host(unit):
            return f"{here} needs {variable}, which comes from the results before"
        if self.units[-1].stands_alone:
            return f"{self._name(self.units[-1], unit)} is a kernel of its own"
        if self.units[-1].decides:
            return f"{self._name(self.units[-1], unit)} decides what runs next"
        sizes = list(zip(*shapes, strict=False))
        if any(max(axis) - min(axis) > _BORDER for axis in sizes):
            return f"{here} runs over other cells, though it need not wait"
        self.units.append(unit)
        self.shape = tuple(map(max, sizes))
        return ""

    def _name(self, unit: Unit, beside: Unit) -> str:
        file = PurePath(self.recording.sources[unit.source].path).name
        return f"line {unit.line}" + f" of {file}" * (unit.source != beside.source)

    def _conflict(self, earlier: Unit, later: Unit, rank: int) -> str:
        """How an invocation of `later` meets another invocation of `earlier`, if one does."""
        history, there = self.history, self._name(earlier, later)
        readers, read = later.reads
        # A cell that a branch or mask left alone may hold what an even earlier unit wrote.
        for nodes in (read, history.origin(read)):
            mine = earlier.holds(nodes)
            if not mine.any():
                continue
            name = self._variable(nodes[mine])
            if not earlier.has_private_results or earlier.stands_alone:
                return f"reads {name}, which is only complete when all of {there} has run"
            if later.shape and _apart(earlier.writers(nodes[mine]), readers[mine], rank):
                return f"reads cells of {name} that other invocations of {there} write"
        cells = earlier.nodes[self.recording.address[earlier.nodes] >= 0]
        for verb, nodes in (("read", earlier.reads[1]), ("write", cells)):
            following = history.next_write[history.origin(nodes)]
            theirs = (self.recording.address[nodes] >= 0) & (following != NEVER)
            theirs[theirs] = later.holds(following[theirs])
            if not theirs.any():
                continue
            first = earlier.reads[0][theirs] if verb == "read" else earlier.writers(nodes[theirs])
            is_local = earlier.shape and later.has_private_results
            if not is_local or _apart(first, later.writers(following[theirs]), rank):
                name = self._variable(following[theirs])
                return f"overwrites cells of {name} that other invocations of {there} {verb}"
        return ""

    def _mixes(self, fold: Unit) -> bool:
        """Whether some term of a fold to one number needs what two different invocations wrote."""
        terms, read = fold.reads
        rows = [
            np.column_stack([terms[mine, 0], unit.writers(nodes[mine])[:, : len(self.shape)]])
            for unit in self.units
            for nodes in (read, self.history.origin(read))
            if (mine := unit.holds(nodes)).any()
        ]
        if not rows:
            return False
        term, *writer = table = np.concatenate(rows).T
        if (table == NOBODY).any():
            return True
        invocation = group_ids(*(column - column.min() for column in writer))[0]
        return bool(differs(*group_ids(term - term.min()), invocation).any())

    def _variable(self, nodes: Ints) -> str:
        return self.history.name(int(nodes[0]))[0]

    def _through_host(self, unit: Unit) -> str:
        """The variable by which the unit depends on the group through the scalar code between."""
        history = self.history
        between = np.arange(self.units[0].nodes[0], unit.nodes[-1], dtype=np.int32)
        for each in (*self.units, unit):
            between = np.setdiff1d(between, each.nodes, assume_unique=True)
        needed = np.intersect1d(unit.reads[1], between[~history.is_given[between]])
        # A new array does not show the branch that it was made under.
        is_branch = self.recording.sites_with(["branch"])[self.recording.site[between]]
        needed = np.concatenate([needed, between[is_branch]])
        if len(needed) and len(between) <= _MOST_HOST_NODES:
            parents = np.column_stack([column[between] for column in history.columns])
            is_fed: Mask = np.logical_or.reduce([each.holds(parents) for each in self.units])
            fed = set(between[is_fed.any(axis=1)].tolist())
            for node, row in zip(between.tolist(), parents.tolist(), strict=True):
                if fed.intersection(row):
                    fed.add(node)
            needed = needed[np.isin(needed, list(fed))]
        return self._variable(needed) if len(needed) else ""


def _apart(first: Longs, second: Longs, rank: int) -> bool:
    """Whether in some row two invocations differ in their first `rank` coordinates."""
    first, second = first[:, :rank], second[:, :rank]
    return bool(((first != second) | (first == NOBODY)).any())
