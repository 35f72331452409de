"""Runs a program once on symbols, and lists what it does with the conditions under which it does.

Each loop's body runs once, for an iteration whose number is a symbol. A variable that the body
assigns begins that iteration as an unknown, and afterwards gets whatever facts can be shown of it.
What is listed includes all that any real run does, so what is impossible here is impossible.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from matrixlog.program import nodes
from matrixlog.program.folds import contest_of, update_of
from matrixlog.program.liveness import read_before_set
from matrixlog.program.nodes import (
    Array,
    Block,
    Expr,
    For,
    Load,
    Loop,
    Program,
    Stmt,
    Store,
)
from matrixlog.program.proofs.arithmetic import as_bool, unknown
from matrixlog.program.proofs.evaluation import Evaluation
from matrixlog.program.proofs.events import Access, Cursor, Run, State
from matrixlog.program.proofs.library import z3
from matrixlog.program.proofs.loops import (
    count_of,
    follow,
    follow_flag,
    may_stop_early,
    types_assigned,
)
from matrixlog.program.proofs.solver import Term
from matrixlog.program.scalars import Type
from matrixlog.program.walk import assigned, leaves, statements

_MAX_LENGTH = 2**48
"""No memory holds a longer axis. This keeps sums of sizes clear of the limits of `int64`."""


class Execution(Evaluation):
    def __init__(
        self,
        program: Program,
        max_length: int = _MAX_LENGTH,
        limits: Mapping[str, int] | None = None,
        skipped: Collection[Stmt] = (),
    ) -> None:
        """`limits` has the greatest magnitude of each integer input for which that is known.

        The `skipped` loops and requirements are not run. Nothing is then listed of them, and the
        loops around them are left out of `runs`.
        """
        super().__init__(max_length)
        self._skipped, self._skips = skipped, 0
        self._is_in_helper = False
        self.program = program
        self.inputs: dict[Expr, Term] = {}
        self.runs: list[Run] = []
        self.checks: list[tuple[nodes.Require, Term, Term]] = []
        """Each requirement, the condition for reaching it, and its test."""
        self._continues: list[State] = []
        self._returns: list[tuple[Term, Term]] = []
        self._contests: dict[Stmt, str] = {}
        state = self.state
        for each in program.scalars:
            symbol = state.values[each.variable.name] = unknown(
                self.symbols, each.variable.type, is_data=False
            )
            if symbol is not None:
                self.symbols.define(symbol, role="input")
                self.inputs[each.variable] = symbol
                if limit := (limits or {}).get(each.variable.name):
                    self.symbols.define(symbol, -limit <= symbol, symbol <= limit)
        for array, shape in program.arrays.items():
            state.lengths[array] = tuple(
                self._given_length(array, k, n) for k, n in enumerate(shape)
            )
        self._start = dict(state.values)
        self._block(program.body)

    def accesses(self) -> list[Access]:
        return [a for e in self.events for a in (e.accesses() if isinstance(e, Run) else [e])]

    def example(self) -> list[tuple[Term, Term]]:
        """Each integer input's symbol, with its value in the example."""
        program = self.program
        values: dict[Expr, Any] = {each.variable: each.example for each in program.scalars}
        return [
            (
                term,
                self.symbols.integer(
                    int(program.arrays[e.array][e.axis] if isinstance(e, nodes.Dim) else values[e])
                ),
            )
            for e, term in self.inputs.items()
            if z3.is_int(term)
        ]

    def _given_length(self, array: Array, axis: int, example: int) -> Term:
        if array.origin == "constant":
            return self.symbols.integer(example)
        symbol = self.inputs[nodes.Dim(array, axis)] = self._any_length()
        self.symbols.define(symbol, role="input")
        return symbol

    def _call(self, call: nodes.Call) -> Term:
        values = dict(self._start)
        for parameter, arg in zip(call.function.parameters, call.args, strict=True):
            values[parameter.name] = self.value(arg)
        outer = self.state, self._returns, self._updates
        self.state, self._returns, self._updates = (
            replace(self.state.under(self.state.when), values=values),
            [],
            {},
        )
        was_in_helper, self._is_in_helper = self._is_in_helper, True
        self._block(call.function.body)
        self._is_in_helper = was_in_helper
        returns = self._returns
        self.state, self._returns, self._updates = outer
        if not call.type.is_integral:
            return None
        loops = [s for s in statements(call.function.body) if isinstance(s, For | nodes.While)]
        from_loop = any(isinstance(each, nodes.Return) for each in statements(loops))
        if from_loop or not returns:
            return unknown(self.symbols, call.type, is_data=False)
        result = self._one_of(returns)
        return unknown(self.symbols, call.type, is_data=False) if result is None else result

    def _block(self, block: Block) -> None:
        for stmt in block:
            self._statement(stmt)

    def _statement(self, stmt: Stmt) -> None:
        state = self.state
        if not self._is_in_helper:
            self._stmt = stmt
        match stmt:
            case nodes.Assign(target, value):
                result = self.value(value)
                state.values[target.name] = result if target.type.is_integral else None
            case Store():
                self._store(stmt)
            case nodes.If():
                self._branch(stmt)
            case For() | nodes.While():
                self._loop(stmt)
            case nodes.Jump(kind):
                if kind == "continue":
                    self._continues.append(state.under(state.when))
                state.when = self.symbols.false
            case nodes.Return(value):
                results = [self.value(e) for e in leaves(value) if not isinstance(e, Array)]
                self._returns.append((state.when, results[0] if results else None))
                state.when = self.symbols.false
            case nodes.Allocate(array, shape, fill):
                lengths = tuple(map(self.value, shape))
                self._use_whole(fill, stmt.at)
                state.lengths[array] = lengths
                self._narrow(z3.And([z3.And(n >= 0, n <= self._max_length) for n in lengths]))
                self._loaded.clear()
            case nodes.Bind(targets, sources):
                state.lengths |= dict(
                    zip(targets, [self._lengths(a) for a in sources], strict=True)
                )
                self._loaded.clear()
            case nodes.Append():
                self.value(stmt.value)
            case nodes.Require() if stmt not in self._skipped:
                test = as_bool(self.value(stmt.test))
                self.checks.append((stmt, state.when, test))
                self._narrow(test)
            case nodes.HostCall() | nodes.Opaque():
                for each in stmt.values:
                    self._use_whole(each, stmt.at)
                self._loaded.clear()
                if isinstance(stmt, nodes.Opaque):
                    self._continues.append(
                        state.under(
                            self.symbols.both(state.when, self.symbols.new("guess", is_bool=True))
                        )
                    )
                    self._perhaps()
                elif stmt.target and stmt.shape:
                    state.lengths[stmt.target] = tuple(map(self.value, stmt.shape))
                elif stmt.target:
                    state.lengths.pop(stmt.target, None)
                    self._lengths(stmt.target)

    def _store(self, store: Store) -> None:
        place = Load(store.array, store.index)
        update = update_of(place, store.value)
        fold = update.operator if update and not update.needs_numbers else ""
        self._updates = {place: fold} if fold else {}
        self.value(store.value)
        self._updates = {}
        self._touch(store, fold or self._contests.get(store, ""))
        self._loaded.clear()

    def _branch(self, branch: nodes.If) -> None:
        contest = contest_of(branch)
        if contest and isinstance(store := contest.winner, Store):
            self._contests[store] = contest.operator
            self._updates = {Load(store.array, store.index): contest.operator}
        test = as_bool(self.value(branch.test))
        self._updates = {}
        before, ends, is_narrowed = self.state, [], False
        for arm, condition in ((branch.then, test), (branch.otherwise, z3.Not(test))):
            entry = self.symbols.both(before.when, condition)
            self.state = before.under(entry)
            self._block(arm)
            is_narrowed |= self.state.when is not entry
            ends.append((condition, self.state))
        when = self.symbols.either(*(end.when for _, end in ends)) if is_narrowed else before.when
        self.state = self._merged(when, ends)

    def _merged(self, when: Term, paths: list[tuple[Term, State]]) -> State:
        paths = [each for each in paths if each[1].when is not self.symbols.false] or paths[:1]
        result = State(when, {}, {})
        for name in dict.fromkeys(name for _, state in paths for name in state.values):
            result.values[name] = self._one_of([(test, s.values.get(name)) for test, s in paths])
        for array in dict.fromkeys(array for _, state in paths for array in state.lengths):
            having = [(test, s.lengths[array]) for test, s in paths if array in s.lengths]
            result.lengths[array] = tuple(
                self._one_of([(test, lengths[axis]) for test, lengths in having])
                for axis in range(array.ndim)
            )
        return result

    def _loop(self, loop: Loop) -> None:
        symbols = self.symbols
        bounds = (
            [self.value(e) for e in (loop.start, loop.stop, loop.step)]
            if isinstance(loop, For)
            else []
        )
        before, trips = self.state, count_of(symbols, loop, bounds)
        inner = list(statements(loop.body))
        types = types_assigned(inner)
        changes_cells = any(
            isinstance(s, Store | nodes.Allocate | nodes.Bind | nodes.HostCall | nodes.Opaque)
            for s in inner
        )
        stops_early = may_stop_early(loop)
        if changes_cells:
            self._loaded.clear()
        carried = read_before_set(loop.body if isinstance(loop, For) else (loop,))
        if loop in self._skipped:
            self._skips += 1
            self._leave(loop, before, types)
            return
        loaded, first, skips = dict(self._loaded), len(symbols.all), self._skips

        iteration = symbols.new("index")
        index = bounds[0] + iteration * bounds[2] if bounds else iteration
        run = Run(loop, before, iteration, z3.simplify(index), trips)
        # A `while` loop evaluates its test once more than it runs its body.
        is_running = iteration < trips if isinstance(loop, For) else iteration <= trips
        self.state = before.under(symbols.both(before.when, iteration >= 0, is_running))
        heads = {
            name: unknown(symbols, of, is_data=False) if name in carried else None
            for name, of in types.items()
        }
        self.state.values |= heads
        self.events.append(run)
        self.runs.append(run)
        outer = self.events, self._continues
        self.events, self._continues = run.events, []
        if isinstance(loop, For):
            self.state.values[loop.index.name] = run.index
        else:
            self._narrow(as_bool(self.value(loop.test)))
        if stops_early:
            self._perhaps()
        run.inside, run.runs_whole = self.state.when, isinstance(loop, For) and not stops_early
        run.head = self.state.under(self.state.when)
        self._block(loop.body)
        ends = [*self._continues, self.state]
        end = self._merged(symbols.either(*(s.when for s in ends)), [(s.when, s) for s in ends])
        self.events, self._continues = outer
        run.own, run.end = range(first, len(symbols.all)), end
        # What an earlier iteration of an outer loop assumed can matter to the loops inside it.
        for each in self.runs[self.runs.index(run) :]:
            each.assumed = [check for check, _, _ in self.checks if check.error == nodes.ASSUMED]
        if self._skips > skips:
            self.runs.remove(run)

        self._loaded = {} if changes_cells else loaded
        self._leave(loop, before, types)
        for name, of in types.items():
            after = self.state.values[name]
            if of.family == "bool":
                follow_flag(symbols, loop, name, before.values.get(name), heads[name], after)
            terms = before.values.get(name), heads[name], end.values.get(name), after
            if of.family == "int" and all(each is not None and z3.is_int(each) for each in terms):
                run.cursors[name] = Cursor(*terms)
                self.state.values[name] = follow(symbols, run, name, end.when)

    def _leave(self, loop: Loop, before: State, types: dict[str, Type]) -> None:
        """Goes on after the loop, knowing nothing of the variables that it assigns."""
        self.state = before.under(before.when)
        if any(isinstance(each, nodes.Return | nodes.Opaque) for each in statements(loop.body)):
            self._perhaps()
        self.state.values |= dict.fromkeys(sorted(assigned([loop])))
        for name, of in types.items():
            self.state.values[name] = unknown(self.symbols, of, is_data=False)
