"""What can be said of a loop as a whole: how often it runs, and how far its integers move."""

from matrixlog.program import nodes
from matrixlog.program.build import value_of
from matrixlog.program.nodes import (
    For,
    Loop,
    Stmt,
)
from matrixlog.program.proofs import arithmetic
from matrixlog.program.proofs.arithmetic import greatest
from matrixlog.program.proofs.events import Run
from matrixlog.program.proofs.library import z3
from matrixlog.program.proofs.solver import Symbols, Term
from matrixlog.program.scalars import INT, Type
from matrixlog.program.walk import jumps, statements

_MAX_ITERATIONS = 2**48
"""Nor does a `while` loop last for longer."""


def count_of(symbols: Symbols, loop: Loop, bounds: list[Term]) -> Term:
    """The number of iterations."""
    zero = symbols.integer(0)
    if not isinstance(loop, For):
        trips = symbols.new("guess")
        symbols.define(trips, trips >= 0, trips <= _MAX_ITERATIONS)
        return trips
    start, stop, step = bounds
    if (size := value_of(loop.step)) in (1, -1):
        return greatest(z3.simplify((stop - start) * int(size)), zero)
    return greatest(-arithmetic.floor_divide(start - stop, step), zero)


def follow(symbols: Symbols, run: Run, name: str, finishes: Term) -> Term:
    """Finds facts about a variable that moves by small steps. Gives its value after the loop."""
    cursor = run.cursors[name]
    step = z3.simplify(cursor.end - cursor.head)
    if symbols.behind([step]).isdisjoint(run.own):
        run.counters.add(name)
        symbols.define(
            cursor.head, cursor.head == cursor.before + run.iteration * step, role="defined"
        )
        if run.runs_whole:
            cursor.after = cursor.before + run.trips * step
            return cursor.after
    # Leaving in the middle of an iteration keeps a value that was never seen at the head.
    is_seen = not may_stop_early(run.loop)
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
    return cursor.after


def follow_flag(symbols: Symbols, loop: Loop, name: str, before: Term, *later: Term) -> None:
    """A flag to which a loop only ever gives one value holds that, or what it did before."""
    every = list(statements(loop.body))
    values = {s.value for s in every if isinstance(s, nodes.Assign) and s.target.name == name}
    is_plain = len(values) == 1 and not any(isinstance(each, nodes.Opaque) for each in every)
    if is_plain and isinstance(value := values.pop(), nodes.Const):
        for each in later:
            if before is not None and each is not None and z3.is_bool(each) and z3.is_bool(before):
                symbols.define(each, z3.Or(each == before, each == bool(value.value)))


def may_stop_early(loop: Loop) -> bool:
    return any(isinstance(each, nodes.Opaque) for each in statements(loop.body)) or any(
        isinstance(jump, nodes.Return) or jump.kind == "break" for jump in jumps(loop.body)
    )


def types_assigned(body: list[Stmt]) -> dict[str, Type]:
    """The variables that a loop assigns. Each may also hold what it did before the loop."""
    types: dict[str, Type] = {}
    for stmt in body:
        if isinstance(stmt, nodes.Assign):
            of = stmt.target.type | types.get(stmt.target.name, stmt.target.type)
            types[stmt.target.name] = of | INT if of.family == "int" else of
    return types
