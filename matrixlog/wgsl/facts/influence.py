"""Which values of an entry point can influence which others, judged from the source.

Calls are inlined, and the order of statements is ignored: a variable is one node, fed by everything
that is ever assigned to it. Workgroup variables carry influence too, but storage does not. An edge
is one of two kinds: a value is *computed* from another, or another *decides* whether it is made.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from matrixlog.wgsl import syntax as s
from matrixlog.wgsl.entry import EntryPoint
from matrixlog.wgsl.references import builtin_name
from matrixlog.wgsl.shader import Variable

Path = tuple[str | None, ...]
"""The way into a variable: members' names, literal indices, and None for any other index."""


@dataclass(frozen=True)
class Operation:
    """One inlined copy of an assignment to shared memory or of a call of a built-in function.

    The numbers are nodes of the graph.
    """

    node: s.Assign | s.Call
    name: str
    """The function's, or `=` for an assignment."""
    variable: Variable | None
    """The shared memory that it acts on."""
    path: Path
    memory: int
    """The contents of that."""
    index: int
    operands: tuple[int, ...]
    """The values given to it, apart from the pointer or the texture."""
    result: int
    control: int
    """Whether it runs."""
    guard: int
    """The latest of the conditions that decide whether it runs."""

    @property
    def writes(self) -> bool:
        reads = self.name == "atomicLoad" or self.name.startswith(("textureLoad", "workgroup"))
        return self.variable is not None and not reads

    def overlaps(self, other: "Operation") -> bool:
        """Whether both may act on one cell. Two members of a struct are as two variables."""
        steps = zip(self.path, other.path, strict=False)
        return self.variable is other.variable and all(a == b or not (a and b) for a, b in steps)


class Read(NamedTuple):
    """The nodes of one read of workgroup memory."""

    memory: int
    place: int
    value: int


@dataclass(frozen=True)
class _Place:
    """What a name stands for: the node of its contents, and for a pointer that of its index."""

    contents: int
    index: int = 0
    variable: Variable | None = None
    is_pointer: bool = False
    path: Path = ()


@dataclass(frozen=True)
class _Control:
    node: int = 0
    guard: int = 0


class Influence:
    """The graph of one entry point. Node 0 stands for nothing, and has no edges."""

    def __init__(self, entry: EntryPoint) -> None:
        self.operations: list[Operation] = []
        self.reads: list[Read] = []
        self.inputs: dict[str, int] = {}
        """The node of each built-in value that the entry point takes."""
        self.overrides: dict[s.Value, int] = {}
        self.conditions: set[int] = set()
        self.loops: set[int] = set()
        """For each loop, whether it takes another turn."""
        self.workgroup_memory: set[int] = set()
        self._computes: defaultdict[int, list[int]] = defaultdict(list)
        self._decides: defaultdict[int, list[int]] = defaultdict(list)
        self._count = 0
        self.storage = self._new()
        """Stands for every value that is read from a storage buffer."""

        self._places: dict[s.Declaration | None, _Place] = {}
        self._members: dict[tuple[s.Declaration | None, str], int] = {}
        self._control = _Control()
        self._jumps: list[tuple[str, _Control]] = []  # Those that skip what comes next.
        self._result = 0
        self._declare(entry)
        self._statement(entry.function.body)

    def reach(
        self, starts: Iterable[int], *, decisions: bool, avoid: Iterable[int] = ()
    ) -> set[int]:
        """The nodes computed from `starts`, and with `decisions` also those that they decide.

        Nothing is reached by way of the nodes `avoid`.
        """
        barred = set(avoid)
        seen = set(starts) - {0}
        pending = list(seen)
        while pending:
            node = pending.pop()
            fresh = {
                *self._computes.get(node, ()),
                *(self._decides.get(node, ()) if decisions else ()),
            } - barred
            pending += fresh - seen
            seen |= fresh
        return seen

    def _new(self, *sources: int) -> int:
        self._count += 1
        self._feed(self._count, sources)
        return self._count

    def _feed(self, node: int, sources: Iterable[int], decided_by: Iterable[int] = ()) -> None:
        for edges, origins in ((self._computes, sources), (self._decides, decided_by)):
            for origin in filter(None, origins):
                edges[origin].append(node)

    def _declare(self, entry: EntryPoint) -> None:
        for node, variable in entry.variables.items():
            own = variable.space in ("private", "workgroup")
            contents = self._new() if own else self.storage if variable.space == "storage" else 0
            self._places[node] = _Place(
                contents, 0, None if variable.space == "private" else variable
            )
            if variable.space == "workgroup":
                self.workgroup_memory.add(contents)
        for each in entry.reachable:
            if isinstance(each, s.Value) and each.keyword == "override":
                self.overrides[each] = self._new()
                self._places[each] = _Place(self.overrides[each])
        for parameter in entry.function.parameters:
            self._places[parameter] = _Place(self._new())
        for parameter, holder, name in builtin_inputs(entry):
            self.inputs[name] = self._members[parameter, holder.name] = self._new()
            self._feed(self._places[parameter].contents, [self.inputs[name]])

    def _place(self, node: s.Node) -> _Place:
        """What a reference, a pointer or any other expression stands for."""
        match node:
            case s.Name():
                return self._places.get(node.target, _Place(0))
            case s.Parenthesis():
                return self._place(node.inner)
            case s.Unary(operator="&" | "*"):
                return replace(self._place(node.operand), is_pointer=node.operator == "&")
            case s.Member(base=s.Name(target=target)) if (target, node.name) in self._members:
                return _Place(self._members[target, node.name])
            case s.Member() | s.Index():
                base = self._place(node.base)
                index = self._value(node.index) if isinstance(node, s.Index) else 0
                index, path = self._joined(base.index, index), (*base.path, _step(node))
                return _Place(base.contents, index, base.variable, path=path)
            case s.Call():
                return _Place(self._call(node))
        return _Place(self._joined(*map(self._value, s.children(node))))

    def _joined(self, *nodes: int) -> int:
        distinct = set(nodes) - {0}
        return self._new(*distinct) if len(distinct) > 1 else next(iter(distinct), 0)

    def _value(self, node: s.Node) -> int:
        return self._read(self._place(node))

    def _read(self, place: _Place) -> int:
        value = self._joined(place.contents, place.index)
        if place.contents in self.workgroup_memory and place.index:
            self.reads.append(Read(place.contents, place.index, value))
        return value

    def _bound(self, node: s.Node) -> _Place:
        """What a `let` or a parameter stands for once it is given `node`."""
        place = self._place(node)
        if place.is_pointer or (place.variable and place.variable.space == "handle"):
            return place
        return _Place(self._read(place))

    def _call(self, node: s.Call) -> int:
        if isinstance(function := node.callee.target, s.Function):
            return self._inline(function, node)
        name, places = builtin_name(node), [self._place(each) for each in node.arguments]
        values = [self._read(each) for each in places]
        if name == "select":
            result, condition = self._new(*values[:2]), self._condition(values[2])
            self._feed(result, (), [condition])
            return result
        if name == "arrayLength":
            return 0
        if not name.startswith(("atomic", "subgroup", "quad", "textureStore", "textureAtomic")):
            return self._joined(*values)
        if name.startswith(("subgroup", "quad")):
            return self._record(node, name, _Place(0), values, self._new(*values))
        coordinates = values[1:-1] if name.startswith("texture") else []
        target = replace(places[0], index=self._joined(places[0].index, *coordinates))
        return self._record(
            node, name, target, values[1 + len(coordinates) :], self._new(values[0])
        )

    def _record(
        self, node: s.Assign | s.Call, name: str, target: _Place, operands: list[int], result: int
    ) -> int:
        control = self._control
        operation = Operation(
            node,
            name,
            target.variable,
            target.path,
            target.contents,
            target.index,
            tuple(operands),
            result,
            control.node,
            control.guard,
        )
        self.operations.append(operation)
        if operation.writes and target.contents in self.workgroup_memory:
            self._feed(target.contents, [*operands, target.index], [control.node])
        return result

    def _inline(self, function: s.Function, call: s.Call) -> int:
        given = [self._bound(each) for each in call.arguments]
        self._places.update(zip(function.parameters, given, strict=True))
        outer = self._result, self._jumps
        self._result, self._jumps = self._new(), []
        self._statement(function.body)
        result, (self._result, self._jumps) = self._result, outer
        return result

    def _condition(self, value: int) -> int:
        node = self._new(value)
        self.conditions.add(node)
        return node

    def _under(self, guard: int, *others: int) -> _Control:
        """The control of code that runs under the current one, `guard` and `others`."""
        node = self._new()
        self._feed(node, (), [self._control.node, guard, *others])
        return _Control(node, guard)

    def _statement(self, node: s.Node | None) -> None:
        outer = self._control
        match node:
            case s.Block():
                for statement in node.statements:
                    known = len(self._jumps)
                    self._statement(statement)
                    if jumps := [control for _, control in self._jumps[known:]]:
                        self._control = self._under(jumps[-1].guard, *(j.node for j in jumps))
            case s.Value(keyword="var"):
                value = self._value(node.value) if node.value else 0
                self._places[node] = _Place(self._new(value))
            case s.Value(value=value) if value:
                self._places[node] = self._bound(value)
            case s.Assign():
                self._assign(node)
            case s.Call():
                self._call(node)
            case s.If() | s.Switch():
                self._branches(node)
            case s.Loop():
                self._loop(node)
            case s.Jump(keyword="break", value=condition) if condition:
                self._jumps.append(("break", self._under(self._condition(self._value(condition)))))
            case s.Jump():
                if node.value:
                    self._feed(self._result, [self._value(node.value)], [outer.node])
                self._jumps.append((node.keyword, outer))
        self._control = outer

    def _assign(self, node: s.Assign) -> None:
        value = self._value(node.value) if node.value else 0
        if node.target:
            target = self._place(node.target)
            if target.variable:
                self._record(node, "=", target, [value], 0)
            else:
                self._feed(target.contents, [value, target.index], [self._control.node])

    def _branches(self, node: s.If | s.Switch) -> None:
        conditions, known = (
            node.conditions if isinstance(node, s.If) else [node.selector],
            len(self._jumps),
        )
        for number, block in enumerate(node.blocks):
            if number < len(conditions):
                self._control = self._under(self._condition(self._value(conditions[number])))
            self._statement(block)
        if isinstance(node, s.Switch):
            self._jumps[known:] = [each for each in self._jumps[known:] if each[0] != "break"]

    def _loop(self, node: s.Loop) -> None:
        self._statement(node.first)
        self._control = turn = self._under(0)
        self.loops.add(turn.node)
        if node.condition:
            self._feed(turn.node, (), [self._condition(self._value(node.condition))])
        known = len(self._jumps)
        self._statement(node.body)
        self._statement(node.update)
        inside = self._jumps[known:]
        self._feed(turn.node, (), [each.node for keyword, each in inside if keyword != "continue"])
        self._jumps[known:] = [each for each in inside if each[0] == "return"]


def _step(node: s.Member | s.Index) -> str | None:
    if isinstance(node, s.Member):
        return node.name
    digits = node.index.text.rstrip("ui") if isinstance(node.index, s.Literal) else ""
    return digits if digits.isdecimal() else None


def builtin_inputs(entry: EntryPoint) -> list[tuple[s.Value, s.Value, str]]:
    """For each built-in value taken: the parameter, the member or parameter with it, its name."""
    found = []
    for parameter in entry.function.parameters:
        kind = parameter.type.target if parameter.type else None
        while isinstance(kind, s.Alias):
            kind = kind.type.target
        for holder in kind.members if isinstance(kind, s.Struct) else [parameter]:
            if attribute := holder.attribute("builtin"):
                found.append((parameter, holder, getattr(attribute.arguments[0], "name", "")))
    return found
