"""Which of an invocation's reads can reach each of its writes, judged from the source.

The log alone says only that a write came after some reads. That would make each cell of a loop over
cells depend on all those before it. So the source is run once over *taints*, taking every branch
and turning loops until nothing changes. A taint has, for each site that reads, a row of bits:

    0        a value read there may have flowed here, as data, index or decision
    1        ... and the site may have read again since
    2 + w    ... and write site number w may have run since

The result errs only towards more dependence. A local array or vector has a single taint.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from itertools import count

from matrixlog.model.accesses import Feed, Flow
from matrixlog.wgsl import syntax as s
from matrixlog.wgsl.entry import EntryPoint
from matrixlog.wgsl.rewriting.instrument import Instrumented

_BUDGET = 3_000_000  # Operations on taints, weighted by their size: about a second.

_State = dict[Hashable, int]


class _TooLarge(Exception):
    pass


@dataclass
class _Exit:
    """Where jumps of one kind go: the states that took one, and the key of why they did."""

    reason: int
    states: list[_State] = field(default_factory=list)


def find_flow(entry: EntryPoint, instrumented: Instrumented) -> Flow | None:
    """None where the kernel is too large to follow in about a second."""
    run = _Run(instrumented)
    try:
        run.function(entry.function)
    except (_TooLarge, RecursionError):
        return None
    return run.flow()


class _Run:
    def __init__(self, instrumented: Instrumented) -> None:
        self._instrumented = instrumented
        self._loads, self._stores = instrumented.loads, instrumented.stores
        self._width = 2 + len(self._stores)
        self._row = {site: n * self._width for n, site in enumerate(self._loads.values())}
        self._column = {site: 2 + n for n, site in enumerate(self._stores.values())}
        self._present = sum(1 << row for row in self._row.values())
        self._weight = 1 + len(self._row) * self._width // 4000
        self._spent = 0

        self._state: _State = {}
        """The taint of each variable, and under integer keys of each temporary and decision."""
        self._keys = count()
        self._decisions: list[int] = []
        self._exits: dict[str, _Exit] = {}
        self._pointers: dict[s.Value, s.Value] = {}
        self._found = dict.fromkeys(self._column, 0)

    def flow(self) -> Flow:
        flow: Flow = {}
        twins = self._instrumented.twins
        for store, taint in self._found.items():
            feeds: list[Feed] = []
            for site, row in self._row.items():
                if (bits := taint >> row) & 1:
                    once = self._instrumented.sites[site].once
                    crossed = bits >> self._column[store] & 1
                    how = once or not bits & 2, not once and not crossed
                    feeds += (Feed(each, *how) for each in twins.get(site, (site,)))
            flow |= dict.fromkeys(twins.get(store, (store,)), tuple(feeds))
        return flow

    def _spend(self, steps: int) -> None:
        self._spent += steps * self._weight
        if self._spent > _BUDGET:
            raise _TooLarge

    def _control(self) -> int:
        return _union(self._state.get(key, 0) for key in self._decisions)

    def _age(self, mask: int, shift: int) -> None:
        self._spend(len(self._state))
        self._state = {key: taint | (taint & mask) << shift for key, taint in self._state.items()}

    def _load(self, node: s.Node, taint: int) -> int:
        if node not in self._loads:
            return taint
        bit = 1 << self._row[self._loads[node]]
        self._age(bit, 1)
        return taint | (taint & bit) << 1 | bit

    def _store(self, node: s.Node, taint: int) -> int:
        if node not in self._stores:
            return taint
        site = self._stores[node]
        self._found[site] |= taint | self._control()
        self._age(self._present, self._column[site])
        return taint | (taint & self._present) << self._column[site]

    def _merged(self, states: Iterable[_State]) -> _State:
        result: _State = {}
        for state in states:
            self._spend(len(state))
            for key, taint in state.items():
                result[key] = result.get(key, 0) | taint
        return result

    def _root(self, node: s.Node) -> s.Value | None:
        """The variable that a reference or a pointer leads to."""
        while isinstance(node, s.Index | s.Member | s.Unary | s.Parenthesis):
            node = next(s.children(node))
        if isinstance(node, s.Name) and isinstance(node.target, s.Value):
            return self._pointers.get(node.target, node.target)
        return None

    def _bind(self, name: s.Value, value: s.Expression, taint: int) -> None:
        self._state[name] = taint
        value = s.bare(value)
        points = isinstance(value, s.Unary) and value.operator == "&"
        points |= isinstance(value, s.Name) and value.target in self._pointers
        if points and (root := self._root(value)):
            self._pointers[name] = root

    def _values(self, nodes: Iterable[s.Node]) -> list[int]:
        """Their taints once all are worked out: the earlier ones age meanwhile."""
        keys = []
        for node in nodes:
            keys.append(next(self._keys))
            taint = self._value(node)
            self._state[keys[-1]] = taint
        return [self._state.pop(key, 0) for key in keys]

    def _value(self, node: s.Node) -> int:
        self._spend(4)
        if isinstance(node, s.Name):
            root = self._root(node)
            return self._load(node, self._state.get(node.target, 0) | self._state.get(root, 0))
        if isinstance(node, s.Call):
            if isinstance(callee := node.callee.target, s.Function):
                taints = self._values(node.arguments)
                for each in zip(callee.parameters, node.arguments, taints, strict=True):
                    self._bind(*each)
                return self.function(callee)
            taint = self._store(node, _union(self._values(node.arguments)))
            # A subgroup operation's result has the operands through the log.
            return self._load(node, 0 if self._loads.get(node, -1) in self._column else taint)
        if isinstance(node, s.Chain) and node.operators[0] in ("&&", "||"):
            key = next(self._keys)
            self._decisions.append(key)
            for operand in node.operands:
                skipped, taint = dict(self._state), self._value(operand)
                self._state = self._merged((skipped, self._state, {key: taint}))
            return self._state.pop(self._decisions.pop())
        return self._load(node, _union(self._values(s.children(node))))

    def function(self, node: s.Function) -> int:
        outer, self._exits = self._exits, {}
        self._until("return", node.body)
        self._exits = outer
        for parameter in node.parameters:
            self._state.pop(parameter, 0)
        return self._state.pop("result", 0)

    def _open(self, jump: str) -> _Exit | None:
        outer, self._exits[jump] = self._exits.get(jump), _Exit(next(self._keys))
        self._decisions.append(self._exits[jump].reason)
        return outer

    def _close(self, jump: str, outer: _Exit | None) -> None:
        merged, first = (
            self._merged((self._state, *self._exits.pop(jump).states)),
            self._decisions.pop(),
        )
        # The jumps brought along the decisions of the blocks that they left.
        self._state = {
            k: taint for k, taint in merged.items() if not isinstance(k, int) or k < first
        }
        if outer:
            self._exits[jump] = outer

    def _until(self, jump: str, node: s.Block) -> None:
        outer = self._open(jump)
        self._statement(node)
        self._close(jump, outer)

    def _statement(self, node: s.Node) -> None:
        match node:
            case s.Block():
                for statement in node.statements:
                    self._statement(statement)
                self._forget(node.statements)
            case s.Value():
                self._state[node] = 0
                if node.value:
                    self._bind(node, node.value, self._value(node.value))
            case s.Assign():
                self._assign(node)
            case s.Call():
                self._value(node)
            case s.If():
                self._branches(
                    node.conditions, node.blocks, len(node.blocks) > len(node.conditions)
                )
            case s.Switch():
                outer = self._open("break")
                self._branches([node.selector], node.blocks, complete=True)
                self._close("break", outer)
            case s.Loop():
                self._loop(node)
            case s.Jump():
                self._jump(node.keyword, self._value(node.value) if node.value else 0)

    def _forget(self, statements: Iterable[s.Node | None]) -> None:
        for statement in statements:
            self._state.pop(statement, 0)

    def _assign(self, node: s.Assign) -> None:
        replaces = node.operator == "=" and isinstance(node.target, s.Name)
        taint = _union(
            self._values(p for p in (None if replaces else node.target, node.value) if p)
        )
        if node in self._stores:
            self._store(node, self._load(node, taint))
        elif node.target and (root := self._root(node.target)):
            self._state[root] = taint | self._control()

    def _branches(
        self, conditions: list[s.Expression], blocks: list[s.Block], complete: bool
    ) -> None:
        key, ends = next(self._keys), []
        self._decisions.append(key)
        for number, block in enumerate(blocks):
            if number < len(conditions):
                taint = self._value(conditions[number])
                self._state[key] = self._state.get(key, 0) | taint
            start = dict(self._state)
            self._statement(block)
            ends.append(self._state)
            self._state = start
        self._state = self._merged(ends if complete else (self._state, *ends))
        self._state.pop(self._decisions.pop(), 0)

    def _jump(self, keyword: str, taint: int) -> None:
        """Take a jump, and go on as well: what follows depends on its not being taken."""
        if not (target := self._exits.get(keyword)):
            return
        control = self._control()
        state = dict(self._state)
        if keyword == "return":
            state["result"], taint = taint | control, 0
        target.states.append(state)
        self._state[target.reason] = self._state.get(target.reason, 0) | taint | control

    def _loop(self, node: s.Loop) -> None:
        if node.first:
            self._statement(node.first)
        body = node.body.statements[: -1 if node.has_continuing else None]
        outer, before = self._open("break"), None
        while self._state != before:
            before = dict(self._state)
            if node.condition:
                self._jump("break", self._value(node.condition))
            turn = self._open("continue")
            for statement in body:
                self._statement(statement)
            self._close("continue", turn)
            for tail in (*node.body.statements[len(body) :], node.update):
                if tail:
                    self._statement(tail)
            self._forget(body)
            self._state = self._merged((before, self._state))
        self._close("break", outer)
        self._forget([node.first])


def _union(taints: Iterable[int]) -> int:
    result = 0
    for taint in taints:
        result |= taint
    return result
