"""Which statements of a loop need which others to have run: its dependence graph."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from matrixlog.draft.plan.editing import invariance
from matrixlog.draft.plan.kernels import is_short, long_loops
from matrixlog.draft.ranges import Ranges
from matrixlog.program.folds import fold_of
from matrixlog.program.liveness import read_before_set
from matrixlog.program.nodes import Append, Array, Assign, Block, Dim, For, If, Op, Require, Stmt
from matrixlog.program.proofs.conflicts import Question, TwoIterations
from matrixlog.program.proofs.events import Access
from matrixlog.program.proofs.solver import Term
from matrixlog.program.walk import (
    arrays_made,
    arrays_read,
    arrays_written,
    assigned,
    blocks,
    expressions,
    jumps,
    statements,
)

_MAX_REPEATED_OPERATIONS = 12
"""A value that takes more is stored for the other parts, and not worked out by each."""

Setters = dict[str, frozenset[Stmt | None]]
"""For each variable, the nodes that may have set it last. None stands for before the loop."""


@dataclass(eq=False)
class Node:
    """A statement that stays whole, or the test of an `if`."""

    stmt: Stmt
    around: tuple[If | For, ...]
    """The branches and loops that it stands in, outermost first. Each part repeats them."""
    reads: Setters = field(default_factory=dict)
    """Only the variables that the loop sets."""
    is_repeated: bool = False
    """Whether it is cheap and depends on nothing that changes, so that each part does it itself."""

    @property
    def own(self) -> Block:
        """The statement without those in it that are nodes themselves."""
        return (
            If(self.stmt.test, (), (), self.stmt.at) if isinstance(self.stmt, If) else self.stmt,
        )


class Graph:
    """Of a loop that has no jumps, and whose arrays each have one name."""

    def __init__(self, loop: For, ranges: Ranges) -> None:
        self.loop, self.ranges = loop, ranges
        self.nodes: dict[Stmt, Node] = {}
        """In the order of the source."""
        self.frames: set[For] = {loop}
        """The loops that each part repeats: the outermost, and long ones of fixed bounds in it."""
        self.edges: set[tuple[Node, Node]] = set()
        """The first must run before the second, or in the same part."""
        self.crossing: set[tuple[Node, Node]] = set()
        """The edges that go through an array, from one iteration to another."""
        self.running: set[Node] = set()
        """The nodes that set a variable whose value passes between iterations, and is no fold."""
        self._collect(loop.body, (loop,))
        changing = assigned(s for each in self.nodes.values() for s in each.own)
        self._follow((loop,), dict.fromkeys(changing, frozenset([None])))
        self._through_variables()

    def _collect(self, block: Block, around: tuple[If | For, ...]) -> None:
        is_invariant = invariance(self.loop)
        for stmt in block:
            if (
                isinstance(stmt, For)
                and not (is_short(stmt) or any(jumps(stmt.body)))
                and all(map(is_invariant, (stmt.start, stmt.stop, stmt.step)))
            ):
                self.frames.add(stmt)
                self._collect(stmt.body, (*around, stmt))
                continue
            self.nodes[stmt] = Node(stmt, around)
            if isinstance(stmt, If):
                self._collect((*stmt.then, *stmt.otherwise), (*around, stmt))

    def _follow(self, block: Block, setters: Setters) -> Setters:
        """Notes what each node reads, and gives the setters after the block."""
        for stmt in block:
            if isinstance(stmt, For) and stmt in self.frames:
                hidden = {stmt.index.name: frozenset[Stmt | None]()}
                for _ in range(2):  # The second time, with what the first left.
                    setters = _merged(setters, self._follow(stmt.body, setters | hidden))
                continue
            node = self.nodes[stmt]
            read = {name: setters[name] for name in read_before_set(node.own) if setters.get(name)}
            node.reads = _merged(node.reads, read)
            if isinstance(stmt, If):
                setters = _merged(*(self._follow(arm, setters) for arm in blocks(stmt)))
            else:
                own: Setters = dict.fromkeys(assigned([stmt]), frozenset([stmt]))
                setters = setters | own if isinstance(stmt, Assign) else _merged(setters, own)
        return setters

    def setters(self, node: Node, name: str) -> list[Node]:
        return [each for stmt, each in self.nodes.items() if stmt in node.reads[name]]

    def all_setters(self, name: str) -> list[Node]:
        return [each for each in self.nodes.values() if name in assigned(each.own)]

    def saved_before(self, node: Node, name: str) -> Stmt:
        """The outermost statement before which the variable has the value that `node` reads."""
        return next((s for s in node.around[1:] if name not in assigned([s])), node.stmt)

    def around(self, stmt: Stmt, node: Node) -> tuple[If | For, ...]:
        """What stands around `stmt`, which is the node's own or stands around that."""
        return tuple(itertools.takewhile(lambda each: each is not stmt, node.around))

    def _tie(self, nodes: list[Node]) -> None:
        self.edges |= set(itertools.permutations(nodes, 2))

    def _through_variables(self) -> None:
        nodes, live = list(self.nodes.values()), self.ranges.judge.live[self.loop]
        lasting = set(live) | {n for each in nodes for n, by in each.reads.items() if None in by}
        self._find_repeated(lasting)
        for name in lasting:
            self._tie(self.all_setters(name))
        for frame in self.frames:
            for name in read_before_set(frame.body) & assigned(frame.body):
                if not fold_of(frame, name):
                    self.running |= set(self.all_setters(name))
        for node in nodes:
            self.edges |= {(self.nodes[s], node) for s in node.around if isinstance(s, If)}
            for name in node.reads:
                setters = self.setters(node, name)
                is_set_inside = not isinstance(node.stmt, Assign) and name in assigned(node.own)
                self._tie(setters + [node] * is_set_inside)
                tests = self.around(self.saved_before(node, name), node)
                self.edges |= {(each, node) for each in setters}
                self.edges |= {
                    (self.nodes[test], each)
                    for test in tests
                    for each in setters
                    if isinstance(test, If) and not each.is_repeated
                }
        for k, node in enumerate(nodes):
            if isinstance(node.stmt, Require):
                self.edges |= {(node, later) for later in nodes[k + 1 :]}

    def _find_repeated(self, lasting: set[str]) -> None:
        changed = arrays_written(self.loop.body) | arrays_made(self.loop.body)
        for stmt, node in self.nodes.items():
            if not isinstance(stmt, Assign | Require | If):
                continue
            found = list(expressions(stmt))
            arrays = arrays_read(node.own) | {p.array for p in found if isinstance(p, Dim)} & (
                arrays_made(self.loop.body) | _appended(self.loop.body)
            )
            is_cheap = sum(isinstance(each, Op) for each in found) <= _MAX_REPEATED_OPERATIONS
            node.is_repeated = (
                not arrays & changed
                and (is_cheap or isinstance(stmt, Require))
                and not long_loops(node.own)
                and all(s.is_repeated for name in node.reads for s in self.setters(node, name))
                and self._has_takers(node, lasting)
            )

    def _has_takers(self, node: Node, lasting: set[str]) -> bool:
        """Whether other nodes will bring it along into their parts."""
        if isinstance(node.stmt, Assign):
            name = node.stmt.target.name
            uses = [
                e.reads[name] for e in self.nodes.values() if node.stmt in e.reads.get(name, ())
            ]
            return name not in lasting and set(uses) == {frozenset([node.stmt])}
        return any(blocks(node.stmt)) if isinstance(node.stmt, If) else bool(self.guarded_by(node))

    def guarded_by(self, node: Node) -> list[Node]:
        """The nodes that follow a requirement in its block, at any depth."""
        block = next(each for each in blocks(node.around[-1]) if node.stmt in each)
        following = statements(block[block.index(node.stmt) + 1 :])
        return [self.nodes[each] for each in following if each in self.nodes]

    def requirements_before(self, node: Node) -> list[Node]:
        every = (each for each in self.nodes.values() if isinstance(each.stmt, Require))
        return [each for each in every if node in self.guarded_by(each)]

    def add_arrays(self) -> None:
        """Adds the edges that go through arrays, for which the prover is asked."""
        nodes, body = list(self.nodes.values()), self.loop.body
        for array in arrays_made(body) | _appended(body):
            users = [each for each in nodes if _mentions(each, array)]
            self._tie(users)
            self.running |= set(users if array not in arrays_made(body) else ())
        owner = {s: node for node in nodes for s in (node.stmt, *statements(node.own))}
        accesses: dict[Array, dict[Node, list[Access]]] = defaultdict(lambda: defaultdict(list))
        for access in self.ranges.runs[self.loop].accesses():
            if access.array in arrays_written(body) - arrays_made(body):
                assert access.stmt is not None
                accesses[access.array][owner[access.stmt]].append(access)
        pairs = {
            each: TwoIterations(self.ranges.symbols, self.ranges.runs[each]) for each in self.frames
        }
        for by_node in accesses.values():
            for (first, earlier), (second, later) in itertools.product(by_node.items(), repeat=2):
                asked = list(_conflicts(earlier, later))
                common = [
                    pairs[s] for s in first.around if isinstance(s, For) and s in second.around
                ]
                if any(self._can(pair.meet(each)) for pair in common for each in asked):
                    self.edges.add((first, second))
                    self.crossing.add((first, second))
                elif nodes.index(first) < nodes.index(second) and any(
                    self._can(common[0].meet_within(each)) for each in asked
                ):
                    self.edges.add((first, second))

    def _can(self, meeting: Term) -> bool:
        return not self.ranges.symbols.is_impossible(meeting)

    def components(self) -> list[frozenset[Node]]:
        """The strongly connected ones, without the repeated nodes, in the order of the source."""
        reach = self.reach()
        nodes = [each for each in self.nodes.values() if not each.is_repeated]
        found = (frozenset(b for b in nodes if b in reach[a] and a in reach[b]) for a in nodes)
        return list(dict.fromkeys(found))

    def has_recurrence(self) -> bool:
        """Whether, by the edges so far, some value depends on itself, other than by a fold."""
        for component in self.components():
            if any(a in component and b in component for a, b in self.crossing):
                return True
            for node in component & self.running:
                only_lags = len(component) == 1 and node.around == (self.loop,)
                if not (only_lags and isinstance(node.stmt, Assign)):
                    return True
                if node.stmt.target.name in node.reads:
                    return True
        return False

    def reach(self) -> dict[Node, set[Node]]:
        """For each node, itself and all that must not run before it."""
        reach = {node: {node} for node in self.nodes.values()}
        for first, second in self.edges:
            reach[first].add(second)
        for middle in reach:
            for found in reach.values():
                found |= reach[middle] if middle in found else set()
        return reach


def _merged(first: Setters, second: Setters) -> Setters:
    empty = frozenset[Stmt | None]()
    return {name: first.get(name, empty) | second.get(name, empty) for name in first | second}


def _appended(block: Block) -> set[Array]:
    return {each.array for each in statements(block) if isinstance(each, Append)}


def _mentions(node: Node, array: Array) -> bool:
    lengths = {p.array for s in statements(node.own) for p in expressions(s) if isinstance(p, Dim)}
    own = node.own
    return array in lengths | arrays_read(own) | arrays_written(own) | arrays_made(own)


def _conflicts(earlier: list[Access], later: list[Access]) -> Iterator[Question]:
    """A write and then any access, or a read and then a write."""
    writes = tuple(each for each in earlier if each.is_write)
    reads = tuple(each for each in earlier if not each.is_write)
    for question in (
        Question("flow", writes, tuple(later)),
        Question("anti", reads, tuple(each for each in later if each.is_write)),
    ):
        if question.earlier and question.later:
            yield question
