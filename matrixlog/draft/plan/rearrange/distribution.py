"""Loop distribution: one loop becomes several over the same range, each with some statements.

Statements on a cycle of dependences stay together, and the parts run in the order of the others. A
variable that a later part needs is saved in an array, with a cell for each iteration.
"""

from dataclasses import dataclass, replace
from functools import partial

from matrixlog.draft.plan.editing import edited
from matrixlog.draft.plan.rearrange.common import (
    afresh,
    is_stepping,
    iteration_number,
    may_be_rearranged,
    not_for_the_host,
    type_read,
)
from matrixlog.draft.plan.rearrange.dependences import Graph, Node
from matrixlog.draft.plan.rearrange.needs import branch, without_jumps
from matrixlog.draft.plan.state import Planning
from matrixlog.program.build import ZERO, apply, trips_of
from matrixlog.program.nodes import (
    Allocate,
    Array,
    Assign,
    Block,
    Expr,
    For,
    If,
    Load,
    Stmt,
    Store,
    Var,
)
from matrixlog.program.walk import assigned, blocks, jumps, substituted, with_expressions

_MAX_NODES = 60
"""The prover is asked about pairs of them."""
_MAX_SAVED_AXES = 2
"""A value for each iteration of a deeper nest could take far more memory than the data do."""
_SHARING = [(True, True), (False, True)]
"""Whether a cycle's part may have what comes before the cycle, and what comes after it."""

Part = set[Node]


def in_parallel_parts(state: Planning, loop: For) -> Block | None:
    """The parts, if none is left with a recurrence. Such a loop needs no scan."""
    return None if is_stepping(loop) else _distributed(state, loop, _SHARING, has_cycles=False)


def in_parts(state: Planning, loop: For) -> Block | None:
    """As few parts as leave each with at most one cycle, and no other dependence to honour."""
    return None if is_stepping(loop) else _distributed(state, loop, _SHARING)


def in_finest_parts(state: Planning, loop: For) -> Block | None:
    """Each cycle in a part of its own, for a loop that no plan takes with other work in it."""
    return _distributed(state, loop, [(False, False)])


def _distributed(
    state: Planning, loop: For, sharing: list[tuple[bool, bool]], *, has_cycles: bool = True
) -> Block | None:
    body = without_jumps(edited(loop.body, _without_continues))
    if body is None or any(jumps(body)) or not may_be_rearranged(state, loop):
        return None
    if body != loop.body:
        (new,) = state.swap(loop, afresh(replace(loop, body=body)))
        assert isinstance(new, For)
        loop = new
    graph = Graph(loop, state.ranges)
    if len(graph.nodes) > _MAX_NODES or len(graph.components()) < 2:
        return None
    if not has_cycles and graph.has_recurrence():
        return None
    graph.add_arrays()
    if not has_cycles and graph.has_recurrence():
        return None
    choices = (_parts(graph, *each) for each in sharing)
    if (parts := next((each for each in choices if len(each) > 1), None)) is None:
        return None
    writer = _Writer(graph, parts, state)
    if any(each.cell.array.ndim > _MAX_SAVED_AXES for each in writer.saves.values()):
        return None
    loops = [each for part in parts for each in afresh(*writer.block((loop,), part))]
    for each in loops:
        assert isinstance(each, For)
        not_for_the_host(state, each)
    state.label(loop.at, "distributed", "split into loops that run one after another")
    return *writer.allocations, *loops


def _without_continues(stmt: Stmt) -> Block | None:
    if not isinstance(stmt, For):
        return None
    inner = edited(stmt.body, _without_continues)
    body = without_jumps(inner)
    return (stmt,) if body is None or body == stmt.body else (replace(stmt, body=body),)


def _parts(graph: Graph, with_earlier: bool, with_later: bool) -> list[Part]:
    """Puts the components in order, each in the latest part if it may be."""
    waiting, reach, parts = graph.components(), graph.reach(), list[Part]()

    def crosses(first: Part | frozenset[Node], second: Part | frozenset[Node]) -> bool:
        return any(a in first and b in second for a, b in graph.crossing)

    def is_cycle(nodes: Part | frozenset[Node]) -> bool:
        return crosses(nodes, nodes) or not graph.running.isdisjoint(nodes)

    def fits(component: frozenset[Node], part: Part) -> bool:
        if crosses(part, component):
            return False
        if is_cycle(component):
            return with_earlier and not is_cycle(part)
        return with_later or not is_cycle(part)

    while waiting:
        ready = [
            each
            for each in waiting
            if not any(each & reach[min(other, key=id)] for other in waiting if other is not each)
        ]
        chosen = next((each for each in ready if parts and fits(each, parts[-1])), None)
        if chosen is None:
            parts.append(set())
        parts[-1] |= chosen or ready[0]
        waiting.remove(chosen or ready[0])
    return parts


@dataclass(frozen=True)
class _Save:
    """A value that one part stores for later ones, just before a statement."""

    cell: Load
    value: Expr
    before: Stmt
    around: tuple[If | For, ...]
    owner: Node


class _Writer:
    """Adds to each part the repeated nodes that it needs, and has earlier parts save the rest."""

    def __init__(self, graph: Graph, parts: list[Part], state: Planning) -> None:
        self.graph, self.fresh = graph, state.fresh
        self.allocations: list[Allocate] = []
        self.saves: dict[object, _Save] = {}
        self._cells: dict[Node, dict[str, Expr]] = {each: {} for each in graph.nodes.values()}
        """Where each node finds the variables of other parts."""
        for part in reversed(parts):  # What a part saves can make it need more of earlier ones.
            self._supply(part)

    def _supply(self, part: Part) -> None:
        graph = self.graph
        waiting = [each for each in graph.nodes.values() if each in part]
        arounds = [each.around for each in self.saves.values() if each.owner in part]
        while waiting or arounds:
            wanted: list[Node] = []
            for node in waiting:
                arounds.append(node.around)
                for name in sorted(node.reads):
                    setter = graph.setters(node, name)[0]
                    if setter.is_repeated:
                        wanted.append(setter)
                    elif setter not in part:
                        self._cells[node][name] = self._saved_variable(node, name, setter)
                wanted += [each for each in graph.requirements_before(node) if each.is_repeated]
            for test in (graph.nodes[s] for each in arounds for s in each if isinstance(s, If)):
                assert isinstance(test.stmt, If)
                if test.is_repeated:
                    wanted.append(test)
                elif test not in part:
                    self._saved(test, "passed", test.stmt.test, test.stmt, test.around, test)
            waiting, arounds = [each for each in dict.fromkeys(wanted) if each not in part], []
            part.update(waiting)

    def _saved_variable(self, node: Node, name: str, owner: Node) -> Load:
        before = self.graph.saved_before(node, name)
        around = self.graph.around(before, node)
        block = next(each for each in blocks(around[-1]) if before in each)
        since = [each for each in block[: block.index(before)] if name in assigned([each])]
        key = name, block, len(since)
        if key in self.saves and block.index(self.saves[key].before) > block.index(before):
            self.saves[key] = replace(self.saves[key], before=before)
        variable = Var(name, type_read(name, self.graph.loop.body))
        return self._saved(key, name, variable, before, around, owner)

    def _saved(
        self,
        key: object,
        name: str,
        value: Expr,
        before: Stmt,
        around: tuple[If | For, ...],
        owner: Node,
    ) -> Load:
        if key not in self.saves:
            loops = [each for each in around if isinstance(each, For)]
            array = Array(self.fresh(f"{name}_each"), value.type, len(loops), "temporary")
            shape = tuple(apply("max", trips_of(e), ZERO) for e in loops)
            self.allocations.append(Allocate(array, shape, None, before.at))
            cell = Load(array, tuple(map(iteration_number, loops)), before.at)
            self.saves[key] = _Save(cell, value, before, around, owner)
        return self.saves[key].cell

    def block(self, block: Block, part: Part) -> Block:
        """As much of the block as belongs to the part."""
        result: list[Stmt] = []
        for stmt in block:
            node = self.graph.nodes.get(stmt)
            cells = self._cells[node] if node else {}
            for key, save in self.saves.items():
                if save.before is stmt and save.owner in part and key is not node:
                    result.append(Store(save.cell.array, save.cell.index, save.value, stmt.at))
            if node is None:
                assert isinstance(stmt, For)
                body = self.block(stmt.body, part)
                result += [replace(stmt, body=body)] if body else []
            elif isinstance(stmt, If):
                result += self._branch(stmt, node, part)
            elif node in part:
                result.append(with_expressions(stmt, partial(substituted, values=cells)))
        return tuple(result)

    def _branch(self, stmt: If, node: Node, part: Part) -> Block:
        then, otherwise = (self.block(arm, part) for arm in blocks(stmt))
        test, saved = substituted(stmt.test, self._cells[node]), self.saves.get(node)
        before: Block = ()
        if saved and node in part:
            flag = Var(self.fresh("passed"), test.type)
            store = Store(saved.cell.array, saved.cell.index, flag, stmt.at)
            before, test = (Assign(flag, test, stmt.at), store), flag
        elif saved:
            test = saved.cell
        if then or otherwise or (node in part and not before):
            return *before, branch(replace(stmt, test=test), then, otherwise)
        return before
