"""Rewrites the statements that update running values into ones that work out a chunk's step."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from matrixlog.draft.plan.editing import Namer
from matrixlog.draft.plan.scans.cells import MAX_ORDER
from matrixlog.draft.plan.scans.choices import Choices, as_assignment
from matrixlog.draft.plan.scans.families import Clamp, Family, Fold, Misfit, Operand, Phase, Step
from matrixlog.draft.plan.scans.linear import Linear, Modular
from matrixlog.draft.plan.scans.slices import Name
from matrixlog.program.build import apply, value_of
from matrixlog.program.liveness import read_before_set
from matrixlog.program.nodes import (
    ASSUMED,
    Assign,
    Block,
    Expr,
    For,
    If,
    Jump,
    Op,
    Place,
    Require,
    Stmt,
    Var,
    While,
)
from matrixlog.program.scalars import Type
from matrixlog.program.text import text
from matrixlog.program.walk import assigned, reads_memory, variables, variables_read


def stepper_for(
    running: list[Var], cycle: set[Name], body: Block, fresh: Namer
) -> "Stepper | None":
    """With the simplest family that has all that `body` does to the running values."""
    if not all(isinstance(each, str) for each in cycle):
        return None
    makers: list[Callable[[], Family]] = []
    parts = sum(1 + (each.type.family == "complex") for each in running)
    for resets in (False, True):
        if len(running) == 1:
            makers += [partial(Fold, running, resets, each) for each in Fold.OPERATORS]
        if parts <= MAX_ORDER and (len(running) == 1 or not resets):
            makers += [partial(Linear, running, resets, each) for each in ("increment", "linear")]
    for resets, is_wide in itertools.product((False, True), repeat=2):
        makers += [partial(Modular, running, resets, is_wide)] * (parts <= MAX_ORDER)
    makers += [partial(each, running) for each in (Clamp, Phase) if len(running) == 1]
    names: dict[tuple[str, str], str] = {}
    for make in makers:
        with suppress(Misfit):
            stepper = Stepper(make(), set(map(str, cycle)), names, fresh)
            stepper.rewritten(body)
            stepper.family.check()
            return stepper
    return None


class Stepper:
    """Each variable on a cycle through the running values is *plain*, or else held as a step."""

    def __init__(
        self, family: Family, cycle: set[str], names: dict[tuple[str, str], str], fresh: Namer
    ) -> None:
        self.family, self._cycle, self._names, self._fresh = family, cycle, names, fresh
        self._running = {each.name for each in family.variables}
        self._plain: dict[str, Var] = {}
        self._known: dict[str, Expr] = {}
        """What plain variables hold, where that is an expression that still means the same."""
        self._stepped: set[str] = set()
        self._around: frozenset[str] = frozenset()
        """The variables that must be steps wherever the inner loop in hand goes round or ends."""

    def _column(self, name: str, label: str, of: Type) -> Var:
        if (name, label) not in self._names:
            self._names[name, label] = self._fresh(f"{name}_{label}")
        return Var(self._names[name, label], of)

    def step_of(self, variable: Var) -> Step:
        return self.family.read(variable.name, self._column)

    def beginning(self, at: Place) -> Block:
        """Makes each running value's step the identity."""
        return tuple(
            stmt
            for each in self.family.variables
            for stmt in self._given(each.name, self.family.identity(each), at)
        )

    def rewritten(self, body: Block) -> Block:
        self._plain, self._known, self._stepped = {}, {}, set(self._running)
        return self._block(body, frozenset())

    def _runs(self, expr: Expr) -> bool:
        return bool(variables(expr) & self._stepped)

    def _block(self, block: Block, later: frozenset[str]) -> Block:
        """`later` has the variables that may be read after the block."""
        return tuple(
            new
            for k, stmt in enumerate(block)
            for new in self._statement(stmt, later | read_before_set(block[k + 1 :]))
        )

    def _statement(self, stmt: Stmt, later: frozenset[str]) -> Iterator[Stmt]:
        if isinstance(stmt, If) and self._runs(stmt.test):
            stmt = as_assignment(stmt)
        if isinstance(stmt, Assign):
            yield from self._assignment(stmt, later)
        elif variables_read(stmt) & self._stepped:
            raise Misfit
        elif isinstance(stmt, If):
            yield self._branch(stmt, later)
        elif isinstance(stmt, For | While):
            yield from self._loop(stmt, later)
        else:
            if isinstance(stmt, Jump):
                yield from self._as_steps(self._around, stmt.at)
            self._known = {n: e for n, e in self._known.items() if not reads_memory(e)}
            yield stmt

    def _assignment(self, stmt: Assign, later: frozenset[str]) -> Iterator[Stmt]:
        name, value = stmt.target.name, stmt.value
        choices = Choices(self._runs, self._known, self.family.of)
        is_choice = isinstance(value, Op) and value.meaning == "if" and self._runs(value)
        if isinstance(value, Op) and is_choice and not self._runs(value.args[0]):
            arms = [(replace(stmt, value=each),) for each in value.args[1:]]
            yield self._branch(If(value.args[0], arms[0], arms[1], stmt.at), later)
            return
        found = self._operand(value, choices)
        for test in choices.assumed:
            if not value_of(test):
                yield Require(test, ASSUMED, text(test), stmt.at)
        self._forget({name})
        if isinstance(found, Step) or name in self._running:
            if name not in self._cycle:
                raise Misfit
            yield from self._given(name, self._step(found), stmt.at)
            self._plain.pop(name, None)
            self._stepped.add(name)
            if isinstance(value, Var) and value.name != name:
                self._known[name] = value
            self.family.is_unsure |= self._may_not_fit(value)
            return
        if name in self._cycle:
            self._plain[name] = stmt.target
            self._stepped.discard(name)
        if name not in variables(value):
            self._known[name] = value
        yield stmt

    def _may_not_fit(self, value: Expr) -> bool:
        """Whether this may leave a Python integer where the steps have a narrower type."""
        of = self.family.of
        if not (
            of.family == "int" and of.limits and value.type.can_be_python and self.family.wraps
        ):
            return False
        known, (low, high) = value_of(value), of.limits[0]
        return of.dtype.name != "int64" and (known is None or not low <= known <= high)

    def _forget(self, names: set[str]) -> None:
        kept = self._known.items()
        self._known = {n: e for n, e in kept if n not in names and not variables(e) & names}

    def _step(self, operand: Operand) -> Step:
        return operand if isinstance(operand, Step) else self.family.constant(operand)

    def _given(self, name: str, step: Step, at: Place) -> Iterator[Stmt]:
        values = (*self.family.written(name, step), step.kept)
        own = self.family.read(name, self._column)
        for target, value in zip((*own.columns, own.kept), values, strict=True):
            if isinstance(target, Var) and target != value:
                yield Assign(target, value, at)

    def _as_steps(self, names: set[str] | frozenset[str], at: Place) -> Iterator[Stmt]:
        """Turns those of the variables that are plain into steps."""
        for name in sorted(names & self._plain.keys()):
            yield from self._given(name, self.family.constant(self._plain.pop(name)), at)
            self._stepped.add(name)
            self._forget({name})

    def _branch(self, branch: If, later: frozenset[str]) -> If:
        before, ends, arms = (self._plain, self._known, self._stepped), [], []
        for arm in (branch.then, branch.otherwise):
            self._plain, self._known, self._stepped = (
                dict(before[0]),
                dict(before[1]),
                set(before[2]),
            )
            arms.append(self._block(arm, later))
            ends.append((self._plain, self._stepped))
        stepped = ends[0][1] | ends[1][1]
        for k, (self._plain, self._stepped) in enumerate(ends):
            arms[k] += tuple(self._as_steps(stepped & later, branch.at))
        self._plain = {n: v for plain, _ in ends for n, v in plain.items() if n not in stepped}
        self._known, self._stepped = before[1], stepped
        self._forget(assigned([branch]))
        return If(branch.test, arms[0], arms[1], branch.at)

    def _loop(self, loop: For | While, later: frozenset[str]) -> Iterator[Stmt]:
        changed = assigned([loop]) & self._cycle
        later |= read_before_set(loop.body) | variables_read(loop)
        if isinstance(loop, While) and variables_read(loop) & changed:
            raise Misfit
        yield from self._as_steps(changed & later, loop.at)
        self._forget(assigned([loop]))
        self._stepped |= changed & later
        outer, self._around = self._around, later & changed
        body = (*self._block(loop.body, later), *self._as_steps(changed & later, loop.at))
        self._around = outer
        self._forget(assigned([loop]))
        yield replace(loop, body=body)

    def _operand(self, expr: Expr, choices: Choices) -> Operand:
        if not self._runs(expr):
            return expr
        if isinstance(expr, Var):
            return self.step_of(expr)
        if not isinstance(expr, Op):
            raise Misfit
        if expr.meaning != "if":
            return self.family.operation(expr, [self._operand(a, choices) for a in expr.args])
        test = expr.args[0]
        if self._runs(test):
            return self._operand(choices.without_running_test(*expr.args), choices)
        then, otherwise = (self._step(self._operand(each, choices)) for each in expr.args[1:])
        if isinstance(self.family, Linear):
            otherwise = self.family.with_units(otherwise, then.units)
        pairs = zip((*then.columns, then.kept), (*otherwise.columns, otherwise.kept), strict=True)
        *columns, kept = (a if a == b else apply("if", test, a, b) for a, b in pairs)
        return Step(tuple(columns), kept, then.units)
