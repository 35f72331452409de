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
    all_of,
    apply,
    conjuncts,
    const,
    from_terms,
    minus,
    negated,
    plus,
    terms,
    times,
    value_of,
)
from matrixlog.program.folds import update_of
from matrixlog.program.nodes import Assign, Block, Dim, Expr, For, If, Jump, Op, Var, While
from matrixlog.program.scalars import INT
from matrixlog.program.walk import assigned, jumps


def as_range(state: Planning, loop: While) -> Block | None:
    """`while i < n and test: ...; i += 1` is a loop over a range that breaks when `test` fails."""
    every = conjuncts(loop.test)
    if without_jumps(loop.body) == loop.body:
        loop = replace(loop, body=with_plain_exits(loop.body))
    for place, stmt in enumerate(loop.body):
        if not isinstance(stmt, Assign) or stmt.target.type != INT:
            continue
        counter, update = stmt.target, update_of(stmt.target, stmt.value)
        step = value_of(update.term) if update and update.operator == "add" else None
        if not step or counter.name in assigned((*loop.body[:place], *loop.body[place + 1 :])):
            continue
        if any(getattr(each, "kind", "") == "continue" for each in jumps(loop.body[:place])):
            continue
        # The bound is now tested first, which must not skip a test that could raise.
        early = every[: len(list(takewhile(is_harmless, every)))]
        limit = next((each for each in early if _bound(each, counter, step)), None)
        bound = limit and _bound(limit, counter, step)
        end = bound or (_length_indexed(every[0], counter) if step > 0 else None)
        if end is None or not invariance(loop)(end):
            continue
        start, index = (Var(state.fresh(f"{counter.name}_{k}"), INT) for k in ("start", "index"))
        # With no bound, the range goes on to the first index that must raise.
        stop = bound or plus(apply("max", end, start), const(step))
        tests = [each for each in every if each is not limit]
        leave = If(negated(all_of(*tests)), (Jump("break", loop.at),), (), loop.at)
        body = (Assign(counter, index, loop.at), *[leave] * bool(tests), *loop.body)
        new = For(index, start, stop, const(step), afresh(*body), loop.at)
        return (
            None
            if is_stepping(new)
            else (Assign(start, counter, loop.at), not_for_the_host(state, new))
        )
    return None


def _bound(test: Expr, counter: Var, step: int) -> Expr | None:
    """The stop of the range over which a test such as `i + 1 < n` holds."""
    if not isinstance(test, Op) or test.meaning not in ("lt", "le", "gt", "ge"):
        return None
    if any(each.type != INT for each in test.args):
        return None
    low, high = test.args if test.meaning[0] == "l" else test.args[::-1]
    room = terms(plus(minus(high, low), ONE, int(test.meaning[1] == "e")))  # Positive if it holds.
    sign = room.pop(counter, 0)
    return times(const(-sign), from_terms(room)) if sign == (-1 if step > 0 else 1) else None


def _length_indexed(test: Expr, counter: Var) -> Expr | None:
    """The length of an axis that the test is certain to index with the counter."""
    lengths = (
        Dim(load.array, axis)
        for load in certain_loads(test)
        for axis, position in enumerate(load.index)
        if position == counter
    )
    return next(lengths, None)
