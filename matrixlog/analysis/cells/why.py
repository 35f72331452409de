"""Walks back from one cell: the statements, iterations and values that made it."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from matrixlog.analysis.graph import Graph
from matrixlog.analysis.history import History
from matrixlog.analysis.iterations import Schedule, iterations_at
from matrixlog.analysis.walk import KINDS
from matrixlog.model.recording import INDEXED_OPS, KERNEL_WRITES, Cell, Number

MAX_STEPS = 60
"""How many values are explained by default: about two screens."""
_GIVEN = {
    "input": "input",
    "outside": "from outside the call",
    "parameter": "setting",
    "empty": "never set",
}
"""What to say of a value that the run did not compute, by its operation."""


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
    """Whether a branch left the value as it was here, rather than a statement assigning it."""
    causes: list[tuple[str, "Step"]] = field(default_factory=list)
    """The values that this one was made from, each with its kind of dependence.

    A value that several steps need is the same object in each.
    """
    is_cut: bool = False
    """Whether the causes were left out, to keep to the limit."""


def why(
    graph: Graph, name: str, cell: int | Sequence[int], max_steps: int = MAX_STEPS
) -> list[Step]:
    """The tree of values behind a cell's final value; a record has one tree for each field.

    It grows breadth first, and only the nearest `max_steps` values get their causes listed.
    """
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
    """Builds the steps, one for each node. `pending` holds the nodes whose causes are not listed
    yet.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph, self.recording, self.history = graph, graph.recording, History(graph)
        self.schedules = [Schedule(loop) for loop in self.recording.loops]
        self.steps: dict[int, Step] = {}
        self.pending: deque[int] = deque()

    def step(self, node: int) -> Step:
        """The step for a node, made on first use and then queued to have its causes listed."""
        if node not in self.steps:
            site = self.recording.site_of(node)
            step = self.steps[node] = Step(*self.history.name(node), self._value(node))
            if site.op in _GIVEN or not node:
                step.given = _GIVEN.get(site.op, "never set")
                return step
            if site.op == "gap":
                step.name, step.cell = f"{site.variable}, which could not be followed", None
            step.path, step.line = self.recording.sources[site.source].path, site.line
            step.code, step.iterations = self._code(node), iterations_at(self.schedules, node)
            step.kept = site.op == "merge" and not self._was_assigned(node)
            self.pending.append(node)
        return self.steps[node]

    def expand(self, node: int) -> None:
        """List the causes of a node's step."""
        self.steps[node].causes = [
            (KINDS[kind], self.step(at)) for at, kind in self.causes(node).items()
        ]

    def causes(self, node: int) -> dict[int, int]:
        """The nearest nodes behind `node` that a variable or cell held, skipping intermediate
        results.

        Each maps to the position in `KINDS` of the weakest path that leads to it.
        """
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
        """Whether the user can recognise the node: a variable or a named cell held it."""
        site, address = self.recording.site_of(node), int(self.recording.address[node])
        if site.op == "merge":
            return False  # What it holds and what could have changed that are shown in its place.
        if site.variable or site.op in (*_GIVEN, *KERNEL_WRITES):
            return True
        if site.op == "store":
            return not site.text.startswith("{")  # An entry of a dict display has no name yet.
        return address >= 0 and self.graph.locate(address) is not None

    def _was_assigned(self, node: int) -> bool:
        """For a merge, whether the arm that ran assigned the value, or else left it alone."""
        return bool(self.graph.origin[node] > self.recording.control[node] > 0)

    def _code(self, node: int) -> str:
        """The source line that made a node; empty for the nodes of the call itself."""
        site = self.recording.site_of(node)
        lines = self.recording.sources[site.source].text.split("\n", site.line)
        return lines[site.line - 1].strip() if site.scope and 0 < site.line <= len(lines) else ""

    def _value(self, node: int) -> str:
        """A node's value as text; empty if it is no number."""
        number, value = self.recording.number[node], float(self.recording.value[node])
        if number == Number.BOOL:
            return str(bool(value))
        if number == Number.INT and abs(value) <= 2**53:
            return str(int(value))
        if number == Number.COMPLEX:
            return f"a complex number of magnitude {value:.7g}"
        return f"{value:.7g}" if number else ""
