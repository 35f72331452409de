"""Searches that do not say `break`, as in `if first < 0 and x[i] > t: first = i`.

Once such a branch has run, it never runs again. If the loop does nothing else, it may as well end.
"""

from dataclasses import replace

from matrixlog.draft.plan.nests import may_raise
from matrixlog.draft.plan.rearrange.common import afresh, carried, not_for_the_host
from matrixlog.draft.plan.rearrange.needs import without_jumps
from matrixlog.draft.plan.state import Planning
from matrixlog.program.build import all_of, conjuncts, negated
from matrixlog.program.nodes import ASSUMED, Assign, Block, Expr, For, If, Jump, Require
from matrixlog.program.walk import assigned, jumps, reads_memory, statements, variables


def with_a_break(state: Planning, loop: For) -> Block | None:
    """The loop under the test that its branch falsifies, and with a `break` in that branch."""
    match None if loop.role else without_jumps(loop.body):
        case (*before, If(test, then, ()) as last) if all(isinstance(s, Assign) for s in before):
            tests = conjuncts(test)
        case _:
            return None
    while len(then) == 1 and isinstance(inner := then[0], If) and not inner.otherwise:
        tests, then = tests + conjuncts(inner.test), inner.then
    own = assigned(before) | {loop.index.name}
    latches = [
        each
        for each in tests
        if variables(each) & carried(loop) and not variables(each) & own and not reads_memory(each)
    ]
    if not latches or any(jumps(then)) or own & (carried(loop) | state.ranges.judge.live[loop]):
        return None
    latch = latches[0]
    if tests == [latch]:
        return None  # It runs in the first iteration or never, which is a case for peeling.
    # Python goes on to work these out in the iterations that are now left out.
    still_made = If(all_of(*tests[: tests.index(latch) + 1]), (), (), last.at)
    if any(may_raise(each, state.ranges) for each in (*before, still_made)):
        return None

    def ending_with(tests: list[Expr], end: Require | Jump) -> For:
        return replace(loop, body=afresh(*before, If(all_of(*tests), (*then, end), (), last.at)))

    trial = ending_with(tests, Require(negated(latch), ASSUMED, "", last.at))
    state.swap(loop, (trial,))
    claim = [each for each in statements([trial]) if isinstance(each, Require)][-1]
    if not state.ranges.always_holds(claim):
        return None
    search = ending_with([each for each in tests if each != latch], Jump("break", last.at))
    return (If(latch, (not_for_the_host(state, search),), (), loop.at),)
