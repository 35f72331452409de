"""Recurrences that reach further back, as `y[n] += g * y[n - delay]` does.

Iterations that are `delay` apart form a line with a running value of its own, and the lines are
independent.
"""

from dataclasses import replace

from matrixlog.draft.plan.editing import invariance
from matrixlog.draft.plan.guards import host_guards
from matrixlog.draft.plan.scans.cells import MAX_ORDER, windows, with_cells_carried
from matrixlog.draft.plan.scans.chunks import has_any
from matrixlog.draft.plan.scans.plan import can_be_cut, carried_by
from matrixlog.draft.plan.state import Planning
from matrixlog.program.build import ONE, ZERO, apply, minus, plus, times, trips_of, value_of
from matrixlog.program.nodes import (
    ASSUMED,
    Array,
    Assign,
    Block,
    Expr,
    For,
    If,
    Load,
    Require,
    Role,
    Store,
    Var,
)
from matrixlog.program.scalars import INT
from matrixlog.program.text import text
from matrixlog.program.walk import assigned, expressions, statements


def by_lags(state: Planning, loop: For) -> Block | None:
    """The loop as a nest: one loop over the lines, and one along each."""
    if not can_be_cut(loop) or carried_by(loop) or (lag := _lag(loop)) is None:
        return None
    if assigned(loop.body) & state.ranges.judge.live[loop]:
        return None
    around, at, count = state.program, loop.at, trips_of(loop)
    positive = apply("ge", lag, ONE)
    guards = [Require(positive, ASSUMED, text(positive), at)] * (value_of(lag) is None)
    guards += host_guards(loop, state.ranges)
    state.swap(loop, (*guards, loop))
    line, turn = (Var(state.fresh(name), INT) for name in ("line", "turn"))
    first = plus(loop.start, times(loop.step, line))
    carried = with_cells_carried(loop, state.ranges, state.fresh, (lag, first))
    if carried is None or carried.after:
        return None
    number = plus(times(turn, lag), line)
    index = Assign(loop.index, plus(loop.start, times(loop.step, number)), at)
    body = (If(apply("lt", number, count), (index, *carried.loop.body), (), at),)
    turns = apply("floor_divide", plus(count, minus(lag, ONE)), lag)
    comment = f"Line {at.line}: an iteration needs only those a multiple of {text(lag)} before it."
    role = Role("", (comment,), _kept_to_own_cell(loop, lag, carried.loop))
    along = replace(loop, index=turn, start=ZERO, stop=turns, step=ONE, body=body, role=role)
    lines = For(
        line, ZERO, apply("min", lag, count), ONE, (*carried.before, along), at, True, role=role
    )
    state.program = around
    block = state.swap(loop, (*guards, If(has_any(loop), (*carried.guards, lines), (), at)))
    judged = state.ranges.judgement(lines)
    state.conditions += judged.conditions
    state.device_loops.add(lines)
    return None if judged.hazards else block  # Only independent lines may change their order.


def _kept_to_own_cell(loop: For, lag: Expr, rewritten: For) -> frozenset[Array]:
    """The arrays of which each rewritten iteration touches one cell, which is its own.

    The prover would have to multiply unknowns to see this.
    """
    cells = [c for s in statements(rewritten.body) for c in (s, *expressions(s))]
    accesses = [each for each in cells if isinstance(each, Load | Store)]
    return frozenset(
        window.array
        for window in windows(loop, lag)
        if window.depth and len({a.index for a in accesses if a.array is window.array}) == 1
    )


def _lag(loop: For) -> Expr | None:
    """How many iterations back the loop reads what it stores, if that is far or not a constant."""
    every, is_invariant = list(statements(loop.body)), invariance(loop)
    stores = [each for each in every if isinstance(each, Store)]
    loads = [each for stmt in every for each in expressions(stmt) if isinstance(each, Load)]
    pairs = (
        pair
        for store in stores
        for load in loads
        if load.array is store.array
        for pair in zip(store.index, load.index, strict=True)
    )
    for stored, read in pairs if abs(value_of(loop.step)) == 1 else ():
        lag = times(loop.step, minus(stored, read))
        is_far = is_invariant(lag) and (value_of(lag) is None or value_of(lag) > MAX_ORDER)
        if is_far and any(each.depth for each in windows(loop, lag)):
            return lag
    return None
