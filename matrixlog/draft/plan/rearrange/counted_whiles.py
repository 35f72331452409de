"""`while` loops that step a counter, as `for` loops, so that the plans can take them."""

from dataclasses import replace
from itertools import takewhile

from matrixlog.draft.plan.editing import invariance
from matrixlog.draft.plan.guards import certain_loads
from matrixlog.draft.plan.rearrange.common import afresh, is_harmless, is_stepping, not_for_the_host
from matrixlog.draft.plan.rearrange.exits import with_plain_exits
from matrixlog.draft.plan.rearrange.needs import without_jumps
from matrixlog.draft.plan.state import Planning
from matrixlog.program.build import (
    ONE,
    ZERO,
    all_of,
    apply,
    conjuncts,
    const,
    minus,
    negated,
    plus,
    terms,
    trips,
    value_of,
)
from matrixlog.program.folds import update_of
from matrixlog.program.nodes import Assign, Block, Dim, Expr, For, If, Jump, Op, Var, While
from matrixlog.program.scalars import INT
from matrixlog.program.walk import assigned, jumps, substituted


def as_range(state: Planning, loop: While) -> Block | None:
    """`while i < n and test: ...; i += 1` is a loop over a range that breaks when `test` fails."""
    every = conjuncts(loop.test)
    if without_jumps(loop.body) == loop.body:
        loop = replace(loop, body=with_plain_exits(loop.body))
    steps = _steps(loop)
    # The bound is now tested first, which must not skip a test that could raise.
    for limit in takewhile(is_harmless, every):
        if count := _count(limit, steps, loop):
            return _over(state, loop, steps, count, [each for each in every if each is not limit])
    for counter, step in steps.items():
        if step == 1 and (length := _length_indexed(every[0], counter)):
            # With no bound, the range goes on to the first index that must raise.
            count = plus(apply("max", minus(length, counter), ZERO), ONE)
            return _over(state, loop, steps, count, every) if invariance(loop)(length) else None
    return None


def _steps(loop: While) -> dict[Var, int]:
    """The integers to which every iteration adds a constant, and nothing else."""
    found = {}
    for place, stmt in enumerate(loop.body):
        if isinstance(stmt, Assign) and stmt.target.type == INT:
            update = update_of(stmt.target, stmt.value)
            step = value_of(update.term) if update and update.operator == "add" else None
            others = (*loop.body[:place], *loop.body[place + 1 :])
            if step and stmt.target.name not in assigned(others):
                found[stmt.target] = step
        if any(getattr(each, "kind", "") == "continue" for each in jumps([stmt])):
            break
    return found


def _count(test: Expr, steps: dict[Var, int], loop: While) -> Expr | None:
    """For how many iterations a test such as `i < j` holds, from the counters as they begin."""
    if not isinstance(test, Op) or test.meaning not in ("lt", "le", "gt", "ge"):
        return None
    if any(each.type != INT for each in test.args):
        return None
    low, high = test.args if test.meaning[0] == "l" else test.args[::-1]
    room = plus(minus(high, low), ONE, int(test.meaning[1] == "e"))  # Positive while it holds.
    found = terms(room)
    loss = -sum(found.pop(counter, 0) * step for counter, step in steps.items())
    return (
        trips(ZERO, room, const(loss)) if loss > 0 and all(map(invariance(loop), found)) else None
    )


def _over(
    state: Planning, loop: While, steps: dict[Var, int], count: Expr, tests: list[Expr]
) -> Block | None:
    """The loop over so many iterations, each of which works its counters out from its number."""
    number = Var(state.fresh("iteration"), INT)
    starts = {each: Var(state.fresh(f"{each.name}_start"), INT) for each in steps}
    now = [Assign(each, plus(starts[each], number, step), loop.at) for each, step in steps.items()]
    leave = If(negated(all_of(*tests)), (Jump("break", loop.at),), (), loop.at)
    body = afresh(*now, *[leave] * bool(tests), *loop.body)
    count = substituted(count, {each.name: start for each, start in starts.items()})
    new = For(number, ZERO, count, ONE, body, loop.at)
    began = (Assign(start, each, loop.at) for each, start in starts.items())
    return None if is_stepping(new) else (*began, not_for_the_host(state, new))


def _length_indexed(test: Expr, counter: Var) -> Expr | None:
    """The length of an axis that the test is certain to index with the counter."""
    lengths = (
        Dim(load.array, axis)
        for load in certain_loads(test)
        for axis, position in enumerate(load.index)
        if position == counter
    )
    return next(lengths, None)
