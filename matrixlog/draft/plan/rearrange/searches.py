"""Searches: loops that `break` or `return` at the first match.

Every iteration is tried at once, with no effects, and a minimum finds the first that would end the
loop. An error counts as such an end, so it is raised only if Python would have come to it. Then
the iterations before that one do their work, if they have any, and the host does the last.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial, reduce

from matrixlog.draft.plan.editing import invariance, renamed, with_blocks
from matrixlog.draft.plan.kernels import long_loops
from matrixlog.draft.plan.nests import may_raise
from matrixlog.draft.plan.rearrange.common import (
    afresh,
    carried,
    is_stepping,
    may_be_rearranged,
    not_for_the_host,
    type_read,
    with_arrays,
    with_values,
)
from matrixlog.draft.plan.rearrange.exits import (
    Exit,
    exits_of,
    passing_by,
    taking,
    with_plain_exits,
)
from matrixlog.draft.plan.rearrange.flags import (
    Flag,
    as_if_unturned,
    steady_flags,
    with_flag_turned,
    with_flags_kept,
)
from matrixlog.draft.plan.rearrange.needs import branch, needed, without_jumps
from matrixlog.draft.plan.rearrange.speculation import Unforeseeable, faults_of
from matrixlog.draft.plan.state import Planning
from matrixlog.draft.ranges import Ranges
from matrixlog.program.build import (
    FALSE,
    ONE,
    all_of,
    apply,
    minus,
    plus,
    times,
    trips_of,
    value_of,
)
from matrixlog.program.liveness import Names, read_before_set
from matrixlog.program.nodes import (
    ASSUMED,
    Allocate,
    Append,
    Array,
    Assign,
    Block,
    Dim,
    Expr,
    For,
    If,
    Jump,
    Op,
    Require,
    Return,
    Stmt,
    Store,
    Var,
    While,
)
from matrixlog.program.scalars import INT
from matrixlog.program.walk import (
    arrays_made,
    assigned,
    expressions,
    jumps,
    operands,
    statements,
)

_MAX_ENDS = 10
"""Each takes a buffer for its partial results."""


@dataclass
class _Ends:
    """The ways in which a search may end, in the order in which an iteration comes to them."""

    state: Planning
    loop: For
    variables: dict[Exit | tuple[str, str, int], Var] = field(default_factory=dict)
    """For each exit, and each error with its message and line, the first index to end there."""
    marks: dict[Stmt, Exit] = field(default_factory=dict)
    faults: dict[Var, Require] = field(default_factory=dict)

    @property
    def sooner(self) -> str:
        return "min" if value_of(self.loop.step) > 0 else "max"

    def mark(self, key: Exit | tuple[str, str, int], stem: str) -> Assign:
        if key not in self.variables:
            self.variables[key] = Var(self.state.fresh(stem), INT)
        first = self.variables[key]
        return Assign(first, apply(self.sooner, first, self.loop.index), self.loop.at)


def as_search(state: Planning, loop: For) -> Block | None:
    """A loop that finds where the search ends, and then what Python would have done up to there."""
    body = without_jumps(loop.body)
    if body is None or not any(jumps(body)) or not value_of(loop.step) or is_stepping(loop):
        return None
    if not may_be_rearranged(state, loop):
        return None
    if isinstance(body[-1], Jump | Return):
        return _once(loop, body)
    live = state.ranges.judge.live[loop]
    guards, body = _first_requirements(loop, body)
    flags = steady_flags(loop, state.ranges)
    body = with_plain_exits(afresh(*(each.reset(loop) for each in flags), *body))
    if any(jumps(passing_by(body, lambda _: ()))):
        return None
    current = replace(loop, body=body)
    state.swap(loop, (*guards, current))
    ranges, ends = state.ranges, _Ends(state, current)
    simpler = next(filter(None, (as_if_unturned(body, each) for each in flags)), None)
    trial = _trial(replace(current, body=simpler or body), ends)
    tried = {id(each) for stmt in statements(trial) for each in operands(stmt)}

    def is_kept(stmt: Stmt) -> bool:
        if isinstance(stmt, Store | Append | Allocate):
            return stmt.array not in arrays_made(passed)
        return may_raise(stmt, ranges) and not all(id(each) in tried for each in operands(stmt))

    passed = with_flags_kept(passing_by(body, lambda _: ())[len(flags) :], flags)
    lasts = {}
    for each in exits_of(body):
        if (path := _last_iteration(body[len(flags) :], each, flags, live, is_kept)) is None:
            return None
        lasts[each] = path
    if (finder := _finder(state, current, trial, ends, live | carried(loop))) is None:
        return None
    if simpler and ends.faults:
        return None  # One after the flag has turned might be none in Python.
    found = list(ends.variables.values())
    stop = found[0] if len(found) == 1 else Var(state.fresh(f"{loop.index.name}_end"), INT)
    block: list[Stmt] = [*guards, *(Assign(each, loop.stop, loop.at) for each in found), *finder]
    if len(found) > 1:
        block.append(Assign(stop, reduce(partial(apply, ends.sooner), list[Expr](found)), loop.at))
    last = _ending(loop, ends, lasts, stop)
    wanted = (live | read_before_set(last)) - {f.name for f in flags if f.stays_turned}
    earlier = needed((replace(loop, stop=stop, body=passed),), wanted, is_kept)
    state.label(loop.at, "search", "an invocation each, and a tree to find the first to end it")
    if earlier and (only := _last_iteration_only(earlier[0], is_kept)):
        earlier = only
    elif earlier:
        state.label(loop.at, "search", "then the iterations before that one")
    return *block, *afresh(*earlier, *last)


def _once(loop: For, body: Block) -> Block | None:
    """A loop that always ends in its first iteration."""
    if (plain := without_jumps(body, "break")) is None:
        return None
    has_any = apply("ge", trips_of(loop), ONE)
    return afresh(If(has_any, with_values(plain, {loop.index.name: loop.start}), (), loop.at))


def _first_requirements(loop: For, body: Block) -> tuple[Block, Block]:
    """Takes out what the first iteration is certain to require, and no other could change."""
    is_invariant, count = invariance(loop), trips_of(loop)
    reached = next(k for k, each in enumerate(body) if any(jumps([each])))
    guards = [s for s in body[:reached] if isinstance(s, Require) and is_invariant(s.test)]
    before = (If(apply("ge", count, ONE), tuple(guards), (), loop.at),) if guards else ()
    return before, tuple(each for each in body if each not in guards)


def _last_iteration(
    body: Block, taken: Exit, flags: list[Flag], live: Names, is_kept: Callable[[Stmt], bool]
) -> Block | None:
    """What the host does for the iteration that ends the loop at this exit."""
    if (parts := taking(body, taken)) is None:
        return None
    before, after = parts
    if not isinstance(taken, If):
        return needed((*before, *after), live, is_kept)
    turned = [each for each in flags if each.is_turned_if(taken.test)]
    for flag in turned:
        before = with_flag_turned(before, flag)
    # A comparison of floats that is made again could fall the other way, and not turn the flag.
    if turned and any(
        _compares_floats(each) for each in statements(needed(before, [turned[0].name]))
    ):
        message = f"the match on line {taken.at.line} is no close call"
        check = Require(taken.test, ASSUMED, message, taken.at)
        return needed((*before, check, *after), live, lambda s: s is check or is_kept(s))
    return needed((*before, *after), live, is_kept)


def _compares_floats(stmt: Stmt) -> bool:
    tests = (each for each in expressions(stmt) if isinstance(each, Op) and each.type.is_integral)
    return any(not arg.type.is_integral for each in tests for arg in each.args)


def _trial(loop: For, ends: _Ends) -> Block:
    """As much of the body as decides whether the loop ends, which it notes and no more."""

    def mark(taken: Exit) -> Block:
        stmt = ends.mark(taken, "first_match")
        ends.marks[stmt] = taken
        return (stmt,)

    marked = passing_by(loop.body, mark)
    order = list(statements(marked))
    end = max(order.index(each) for each in ends.marks)
    ranges = ends.state.ranges
    required = {s for s in order[:end] if isinstance(s, Require) and not ranges.always_holds(s)}
    (trial,) = needed((replace(loop, body=marked),), (), {*ends.marks, *required}.__contains__)
    assert isinstance(trial, For)
    return trial.body


def _finder(state: Planning, loop: For, trial: Block, ends: _Ends, seen: Names) -> Block | None:
    """The loop over `trial`, on copies of all that it changes, and with its errors noted too.

    `seen` has the variables that may be read after it.
    """
    finder = replace(loop, body=trial)
    firsts = {each.name for each in ends.variables.values()}
    changed = carried(finder) - firsts
    written = [
        each
        for each in dict.fromkeys(s.array for s in statements(trial) if isinstance(s, Store))
        if each not in arrays_made(trial)
    ]
    # A `while` loop might never end on data that Python would not have come to.
    if any(isinstance(each, While) for each in statements(trial, helpers=True)):
        return None
    if (changed or written) and long_loops(trial):
        return None  # It is a loop of steps, with a test for convergence.
    state.swap(loop, (finder,))
    try:
        body = _with_faults_noted(trial, ends, state.ranges, None)
    except Unforeseeable:
        return None
    if len(ends.variables) > _MAX_ENDS:
        return None
    ends.variables = {  # In the order of the body, which settles ties.
        key: first
        for stmt in statements(body)
        for key, first in ends.variables.items()
        if isinstance(stmt, Assign) and stmt.target == first
    }
    shared = assigned(trial) - {each.name for each in ends.variables.values()}
    shared &= changed | seen
    names = {each: state.fresh(f"{each}_trial") for each in sorted(shared)}
    copies = {
        a: Array(state.fresh(f"{a.name}_trial"), a.type, a.ndim, "temporary") for a in written
    }
    before: list[Stmt] = [
        Assign(Var(names[name], of), Var(name, of), loop.at)
        for name in sorted(changed)
        for of in [type_read(name, trial)]
    ]
    before += [
        Allocate(copy, tuple(Dim(old, axis) for axis in range(old.ndim)), old, loop.at)
        for old, copy in copies.items()
    ]
    finder = replace(loop, body=afresh(*with_arrays(renamed(body, names), copies)))
    return *before, not_for_the_host(state, finder)


def _with_faults_noted(block: Block, ends: _Ends, ranges: Ranges, inside: For | None) -> Block:
    """`inside` is the inner loop that is an exit, which is searched again if it seems to end."""
    result: list[Stmt] = []
    for stmt in block:
        for fault in dict.fromkeys(faults_of(stmt, ranges)):
            mark = ends.mark(inside or (fault.error, fault.message, stmt.at.line), "first_error")
            if inside is None:
                ends.faults.setdefault(
                    mark.target, Require(FALSE, fault.error, fault.message, stmt.at)
                )
            result.append(If(fault.test, (mark, Jump("continue", stmt.at)), (), stmt.at))
        exits = (ends.marks.get(each) for each in statements([stmt]) if isinstance(stmt, For))
        within = inside or next((each for each in exits if isinstance(each, For)), None)
        if not isinstance(stmt, Require):
            note = partial(_with_faults_noted, ends=ends, ranges=ranges, inside=within)
            result.append(with_blocks(stmt, note))
    return tuple(result)


def _ending(loop: For, ends: _Ends, lasts: dict[Exit, Block], stop: Var) -> Block:
    """What the iteration that ends the loop does, if there is one."""
    chain: Block = ()
    for number, (key, first) in enumerate(reversed(ends.variables.items())):
        done = (ends.faults[first],) if isinstance(key, tuple) else lasts[key]
        is_idle = not (done or chain)
        test = If(apply("eq", first, stop), done, chain, loop.at)
        chain = done if number == 0 or is_idle else (branch(test, done, chain),)
    up_to, before = ("le", "lt") if ends.sooner == "min" else ("ge", "gt")
    is_found = all_of(apply(up_to, loop.start, stop), apply(before, stop, loop.stop))
    body = with_values(chain, {loop.index.name: stop})
    return (If(is_found, body, (), loop.at),) if body else ()


def _last_iteration_only(loop: Stmt, is_kept: Callable[[Stmt], bool]) -> Block | None:
    """Where each iteration only overwrites the variables of the one before, the host runs one."""
    assert isinstance(loop, For)
    if carried(loop) or not all(isinstance(s, Assign) and not is_kept(s) for s in loop.body):
        return None
    count = trips_of(loop)
    last = plus(loop.start, times(loop.step, minus(count, ONE)))
    body = with_values(loop.body, {loop.index.name: last})
    return (If(apply("ge", count, ONE), body, (), loop.at),)
