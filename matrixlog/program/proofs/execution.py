"""Runs a program once on symbols, and lists what it does with the conditions under which it does.

Each loop's body runs once, for an iteration whose number is a symbol. A variable that the body
assigns begins that iteration as an unknown, and afterwards gets whatever facts can be shown of it.
What is listed includes all that any real run does, so what is impossible here is impossible.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from matrixlog.program import nodes
from matrixlog.program.build import value_of
from matrixlog.program.folds import contest_of, update_of
from matrixlog.program.liveness import read_before_set
from matrixlog.program.nodes import (
    Array,
    Block,
    Expr,
    For,
    Load,
    Loop,
    Op,
    Place,
    Program,
    Stmt,
    Store,
)
from matrixlog.program.proofs import arithmetic
from matrixlog.program.proofs.arithmetic import as_bool, as_int, greatest, unknown, wrapped
from matrixlog.program.proofs.events import Access, Cursor, Run, State
from matrixlog.program.proofs.library import z3
from matrixlog.program.proofs.solver import Symbols, Term
from matrixlog.program.scalars import INT, Type
from matrixlog.program.walk import assigned, jumps, leaves, statements

_MAX_LENGTH = 2**48
"""No memory holds a longer axis. This keeps sums of sizes clear of the limits of `int64`."""
_MAX_ITERATIONS = 2**48
"""Nor does a `while` loop last for longer."""


class Execution:
    def __init__(
        self,
        program: Program,
        max_length: int = _MAX_LENGTH,
        limits: Mapping[str, int] | None = None,
        skipped: Collection[Stmt] = (),
    ) -> None:
        """`limits` has the greatest magnitude of each integer input for which that is known.

        The bodies of the `skipped` loops need not be run. Nothing is then listed of them, and the
        loops around them are left out of `runs`.
        """
        self._skipped, self._skips = skipped, 0
        self._stmt: Stmt | None = None
        self._is_in_helper = False
        self.program, self.symbols, self._max_length = program, Symbols(), max_length
        self.inputs: dict[Expr, Term] = {}
        self.runs: list[Run] = []
        self.events: list[Access | Run] = []
        self.values: dict[int, list[tuple[Term, Term, Term]]] = {}
        """By the id of each integral expression: each condition under which it is evaluated, its
        value if integers had no limits, and its real value."""
        self.checks: list[tuple[nodes.Require, Term, Term]] = []
        """Each requirement, the condition for reaching it, and its test."""
        self._continues: list[State] = []
        self._returns: list[tuple[Term, Term]] = []
        self._loaded: dict[tuple[Array, tuple[int, ...]], tuple[Term, object]] = {}
        self._updates: dict[Load, str] = {}
        self._contests: dict[Stmt, str] = {}
        state = self.state = State(self.symbols.true, {}, {})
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

    def probe(self, expr: Expr, state: State) -> Term:
        """The value that an expression would have in a state, of which nothing is listed."""
        outer = self.state, self.events, self.values, self._loaded
        self.state, self.events, self.values, self._loaded = state.under(state.when), [], {}, {}
        try:
            return self.value(expr)
        finally:
            self.state, self.events, self.values, self._loaded = outer

    def _given_length(self, array: Array, axis: int, example: int) -> Term:
        if array.origin == "constant":
            return self.symbols.integer(example)
        symbol = self.inputs[nodes.Dim(array, axis)] = self._any_length()
        self.symbols.define(symbol, role="input")
        return symbol

    def _any_length(self) -> Term:
        symbol = self.symbols.new("guess")
        self.symbols.define(symbol, symbol >= 0, symbol <= self._max_length)
        return symbol

    def _narrow(self, test: Term) -> None:
        self.state.when = self.symbols.both(self.state.when, test)

    def _perhaps(self) -> None:
        """Marks that the run may have ended by now, in a way that is not followed."""
        self._narrow(self.symbols.new("guess", is_bool=True))

    def value(self, expr: Expr) -> Term:
        result = self._exact(expr)
        if result is not None:
            exact = result = as_bool(result) if expr.type.family == "bool" else as_int(result)
            if isinstance(expr, Op):
                result = arithmetic.with_overflow(self.symbols, expr, exact)
            self.values.setdefault(id(expr), []).append((self.state.when, exact, result))
        return result

    def _exact(self, expr: Expr) -> Term:
        match expr:
            case nodes.Const(value) if expr.type.family == "bool":
                return self.symbols.true if value else self.symbols.false
            case nodes.Const(value) if expr.type.family == "int":
                return self.symbols.integer(int(value))
            case nodes.Var(name) if expr.type.is_integral:
                if self.state.values.get(name) is None:
                    return unknown(self.symbols, expr.type, is_data=False)
                return self.state.values[name]
            case nodes.Dim(array, axis):
                return self._lengths(array)[axis]
            case Load():
                return self._load(expr)
            case Op():
                return self._operation(expr)
            case nodes.Call():
                return self._call(expr)
        return None

    def _lengths(self, array: Array) -> tuple[Term, ...]:
        if array not in self.state.lengths:
            self.state.lengths[array] = tuple(self._any_length() for _ in range(array.ndim))
        return self.state.lengths[array]

    def _touch(self, node: Load | Store, fold: str) -> Access:
        lengths = self._lengths(node.array)
        cell = tuple(wrapped(self.value(at), n) for at, n in zip(node.index, lengths, strict=True))
        access = Access(
            node.array, cell, lengths, self.state.when, isinstance(node, Store), node.at, fold, node
        )
        access.stmt = self._stmt
        self.events.append(access)
        return access

    def _use_whole(self, value: Expr | Array | None, at: Place) -> None:
        if isinstance(value, Array):
            lengths = self._lengths(value)
            cell = tuple(self.symbols.new("index") for _ in lengths)
            self.events.append(
                Access(value, cell, lengths, self.state.when, False, at, stmt=self._stmt)
            )
        elif value is not None:
            self.value(value)

    def _load(self, load: Load) -> Term:
        # Until something is stored, the same cell gives the same value.
        access = self._touch(load, self._updates.get(load, ""))
        cell = access.cell
        key = load.array, tuple(each.get_id() for each in cell)
        if key not in self._loaded:
            self._loaded[key] = unknown(self.symbols, load.type, is_data=True), cell
        access.value = self._loaded[key][0]
        return access.value

    def _only_if(self, test: Term, expr: Expr) -> Term:
        before = self.state.when
        self._narrow(test)
        result = self.value(expr)
        self.state.when = before
        return result

    def _operation(self, op: Op) -> Term:
        if op.meaning in ("and", "or"):
            first = self.value(op.args[0])
            goes_on = as_bool(first) if op.meaning == "and" else z3.Not(as_bool(first))
            second = as_bool(self._only_if(goes_on, op.args[1]))
            return (z3.And if op.meaning == "and" else z3.Or)(as_bool(first), second)
        if op.meaning in ("if", "pick"):
            key, items = self.value(op.args[0]), op.args[1:]
            is_if = op.meaning == "if"
            tests = [key, z3.Not(key)] if is_if else [key == k for k in range(len(items))]
            found = [
                self._only_if(t, item) if is_if else self.value(item)
                for t, item in zip(tests, items, strict=True)
            ]
            return (
                self._one_of(list(zip(tests, found, strict=True))) if op.type.is_integral else None
            )
        args = [self.value(arg) for arg in op.args]
        return arithmetic.exact_value(self.symbols, op, args) if op.type.is_integral else None

    @staticmethod
    def _one_of(choices: list[tuple[Term, Term]]) -> Term:
        """The value that goes with the first condition that holds, or else the last."""
        result = choices[-1][1]
        for test, value in reversed(choices[:-1]):
            if value is None or result is None:
                return None
            if not value.eq(result):
                is_same_sort = z3.is_bool(value) == z3.is_bool(result)
                result = (
                    z3.If(test, value, result)
                    if is_same_sort
                    else z3.If(test, as_int(value), as_int(result))
                )
        return result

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
            case nodes.Require():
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
        before, trips = self.state, self._trips(loop, bounds)
        inner = list(statements(loop.body))
        types = _types_assigned(inner)
        changes_cells = any(
            isinstance(s, Store | nodes.Allocate | nodes.Bind | nodes.HostCall | nodes.Opaque)
            for s in inner
        )
        stops_early = _may_stop_early(loop)
        if changes_cells:
            self._loaded.clear()
        carried = read_before_set(loop.body if isinstance(loop, For) else (loop,))
        if loop in self._skipped and not any(types[n].is_integral for n in carried & set(types)):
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
            terms = before.values.get(name), heads[name], end.values.get(name), after
            if of.family == "int" and all(each is not None and z3.is_int(each) for each in terms):
                run.cursors[name] = Cursor(*terms)
                self._follow(run, name, end.when)

    def _leave(self, loop: Loop, before: State, types: dict[str, Type]) -> None:
        """Goes on after the loop, knowing nothing of the variables that it assigns."""
        self.state = before.under(before.when)
        if any(isinstance(each, nodes.Return | nodes.Opaque) for each in statements(loop.body)):
            self._perhaps()
        self.state.values |= dict.fromkeys(sorted(assigned([loop])))
        for name, of in types.items():
            self.state.values[name] = unknown(self.symbols, of, is_data=False)

    def _trips(self, loop: Loop, bounds: list[Term]) -> Term:
        zero = self.symbols.integer(0)
        if not isinstance(loop, For):
            trips = self.symbols.new("guess")
            self.symbols.define(trips, trips >= 0, trips <= _MAX_ITERATIONS)
            return trips
        start, stop, step = bounds
        if (size := value_of(loop.step)) in (1, -1):
            return greatest(z3.simplify((stop - start) * int(size)), zero)
        return greatest(-arithmetic.floor_divide(start - stop, step), zero)

    def _follow(self, run: Run, name: str, finishes: Term) -> None:
        """Finds facts about a variable that moves by small steps, in the loop and after it."""
        symbols, cursor = self.symbols, run.cursors[name]
        step = z3.simplify(cursor.end - cursor.head)
        if symbols.behind([step]).isdisjoint(run.own):
            run.counters.add(name)
            symbols.define(
                cursor.head, cursor.head == cursor.before + run.iteration * step, role="defined"
            )
            if run.runs_whole:
                cursor.after = self.state.values[name] = cursor.before + run.trips * step
                return
        # Leaving in the middle of an iteration keeps a value that was never seen at the head.
        is_seen = not _may_stop_early(run.loop)
        if symbols.implies(finishes, cursor.end >= -1):  # As in `while k >= 0: k -= 1`.
            for each in (cursor.head, cursor.after)[: 1 + is_seen]:
                symbols.define(each, z3.Or(each == cursor.before, each >= -1))
        for sign in (1, -1):
            for most in (0, 1):
                if symbols.implies(finishes, sign * step <= most):
                    symbols.define(
                        cursor.head,
                        sign * (cursor.head - cursor.before)
                        <= most * greatest(run.iteration, 0 * step),
                    )
                    if is_seen:
                        symbols.define(
                            cursor.after, sign * (cursor.after - cursor.before) <= most * run.trips
                        )
                    break


def _may_stop_early(loop: Loop) -> bool:
    return any(isinstance(each, nodes.Opaque) for each in statements(loop.body)) or any(
        isinstance(jump, nodes.Return) or jump.kind == "break" for jump in jumps(loop.body)
    )


def _types_assigned(body: list[Stmt]) -> dict[str, Type]:
    """The variables that a loop assigns. Each may also hold what it did before the loop."""
    types: dict[str, Type] = {}
    for stmt in body:
        if isinstance(stmt, nodes.Assign):
            of = stmt.target.type | types.get(stmt.target.name, stmt.target.type)
            types[stmt.target.name] = of | INT if of.family == "int" else of
    return types
