"""Walks back from one cell: the statements, iterations and values that made it."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from matrixlog.analysis.graph import Graph
from matrixlog.analysis.history import History
from matrixlog.analysis.iterations import Schedule
from matrixlog.analysis.walk import KINDS
from matrixlog.model.recording import INDEXED_OPS, KERNEL_WRITES, Cell, Number

MAX_STEPS = 60
_GIVEN = {
    "input": "input",
    "outside": "from outside the call",
    "parameter": "setting",
    "empty": "never set",
}


@dataclass(eq=False)
class Step:
    """One value that a variable or cell held, and the values that it was made from."""

    name: str
    cell: Cell | None
    value: str
    given: str = ""
    """How the value came from outside the run; empty if the run made it."""
    path: str = ""
    line: int = 0
    code: str = ""
    iterations: tuple[str, ...] = ()
    kept: bool = False
    """Whether this is a branch that left the value as it was, and no assignment."""
    causes: list[tuple[str, "Step"]] = field(default_factory=list)
    """Each with its kind of dependence. A step that several need is the same object in each."""
    is_cut: bool = False
    """Whether the causes were left out, to keep to the limit."""


def why(
    graph: Graph, name: str, cell: int | Sequence[int], max_steps: int = MAX_STEPS
) -> list[Step]:
    """The step behind each part of the cell. The nearest `max_steps` steps get their causes."""
    index = graph.cell(name, cell)
    walk = _Walk(graph)
    roots = [walk.step(node) for node in dict.fromkeys(graph.final_nodes(name)[index].tolist())]
    for root in roots:
        root.name, root.cell = name, index or None
    for _ in range(max_steps):
        if walk.pending:
            walk.expand(walk.pending.popleft())
    for node in walk.pending:
        walk.steps[node].is_cut = bool(walk.causes(node))
    return roots


class _Walk:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.recording, self.history = graph, graph.recording, History(graph)
        self.schedules = [Schedule(loop) for loop in self.recording.loops]
        self.steps: dict[int, Step] = {}
        self.pending: deque[int] = deque()

    def step(self, node: int) -> Step:
        if node not in self.steps:
            site = self.recording.site_of(node)
            step = self.steps[node] = Step(*self.history.name(node), self._value(node))
            if site.op in _GIVEN or not node:
                step.given = _GIVEN.get(site.op, "never set")
                return step
            if site.op == "gap":
                step.name, step.cell = f"{site.variable}, which could not be followed", None
            step.path, step.line = self.recording.sources[site.source].path, site.line
            step.code, step.iterations = self._code(node), self._iterations(node)
            step.kept = site.op == "merge" and not self._was_assigned(node)
            self.pending.append(node)
        return self.steps[node]

    def expand(self, node: int) -> None:
        self.steps[node].causes = [
            (KINDS[kind], self.step(at)) for at, kind in self.causes(node).items()
        ]

    def causes(self, node: int) -> dict[int, int]:
        """The nearest values with a name behind a node, each with its weakest kind."""
        recording, found, seen = self.recording, dict[int, int](), set[tuple[int, int]]()
        stack = [(node, 0)]
        while stack:
            at, kind = stack.pop()
            site = recording.site_of(at)
            if not at or (at, kind) in seen:
                continue
            seen.add((at, kind))
            if at != node and self._is_named(at):
                found[at] = min(kind, found.get(at, kind))
                continue
            right = max(kind, 1) if site.op in INDEXED_OPS else kind
            parents = (
                (recording.control[at], 2),
                (recording.right[at], right),
                (recording.left[at], kind),
            )
            stack += [(int(parent), strength) for parent, strength in parents]
        return dict(sorted(found.items(), key=lambda item: item[1]))

    def _is_named(self, node: int) -> bool:
        site, address = self.recording.site_of(node), int(self.recording.address[node])
        if site.op == "merge":
            return False  # What it holds and what could have changed that are shown in its place.
        if site.variable or site.op in (*_GIVEN, *KERNEL_WRITES):
            return True
        if site.op == "store":
            return not site.text.startswith("{")  # An entry of a dict display has no name yet.
        return address >= 0 and self.graph.locate(address) is not None

    def _was_assigned(self, node: int) -> bool:
        return bool(self.graph.origin[node] > self.recording.control[node] > 0)

    def _code(self, node: int) -> str:
        site = self.recording.site_of(node)
        lines = self.recording.sources[site.source].text.split("\n", site.line)
        return lines[site.line - 1].strip() if site.scope and 0 < site.line <= len(lines) else ""

    def _iterations(self, node: int) -> tuple[str, ...]:
        """The iterations in which the node was made, the outermost first."""
        at, found = np.array([node], np.int32), []
        for schedule in self.schedules:
            if schedule.contains(at)[0]:
                iteration = int(schedule.iteration_of(at)[0])
                span = int(schedule.loop.starts[iteration]), -int(schedule.stops[iteration])
                found.append((span, schedule.loop.line, schedule.label(iteration)))
        return tuple(label for *_, label in sorted(found))

    def _value(self, node: int) -> str:
        number, value = self.recording.number[node], float(self.recording.value[node])
        if number == Number.BOOL:
            return str(bool(value))
        if number == Number.INT and abs(value) <= 2**53:
            return str(int(value))
        if number == Number.COMPLEX:
            return f"a complex number of magnitude {value:.7g}"
        return f"{value:.7g}" if number else ""
