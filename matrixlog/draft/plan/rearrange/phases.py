"""Loops with a before and an after, as in `if best is None or x > best` and `if first < 0 and ...`.

A test on one variable changes its outcome in some iteration, and never changes back. Up to there
the loop is a search for that iteration. From there on it is the same loop without the test.
"""

from collections.abc import Iterator
from dataclasses import replace

from matrixlog.draft.plan.editing import edited
from matrixlog.draft.plan.rearrange.common import (
    afresh,
    carried,
    is_harmless,
    is_stepping,
    may_be_rearranged,
    not_for_the_host,
)
from matrixlog.draft.plan.rearrange.needs import without_jumps
from matrixlog.draft.plan.rearrange.settling import without_settled_tests
from matrixlog.draft.plan.state import Planning
from matrixlog.program.build import all_of, apply, const, negated, plus, value_of
from matrixlog.program.nodes import (
    ASSUMED,
    Assign,
    Block,
    Expr,
    For,
    If,
    Jump,
    Op,
    Require,
    Stmt,
    Var,
)
from matrixlog.program.scalars import INT
from matrixlog.program.text import text
from matrixlog.program.walk import jumps, parts, statements, substituted, variables

_CLAIM = "a claim for the prover"
"""The message of the requirements that stand in the loops only while the prover is asked."""


def in_two_phases(state: Planning, loop: For) -> Block | None:
    """The search, and then the rest of the loop."""
    body = without_jumps(loop.body)
    tests = list(dict.fromkeys(_tests_of_one_variable(loop)))
    if body is None or any(jumps(body)) or not tests or is_stepping(loop):
        return None
    if not (value_of(loop.step) and may_be_rearranged(state, loop)):
        return None
    before = state.checkpoint()
    for variable, test in tests:
        began = state.ranges.constant_before(loop, variable.name)
        if began is None:
            continue
        if (outcome := value_of(substituted(test, {variable.name: const(began)}))) is not None:
            turned = negated(test) if outcome else test
            if block := _phases(state, loop, body, Assign(variable, const(began), loop.at), turned):
                return block
            state.roll_back(before)
    return None


def _tests_of_one_variable(loop: For) -> Iterator[tuple[Var, Expr]]:
    """The parts of the loop's tests that involve an integer or a flag which it carries, alone."""

    def within(test: Expr) -> Iterator[tuple[Var, Expr]]:
        found = [each for each in parts(test) if isinstance(each, Var)]
        if len(variables(test)) == 1 and is_harmless(test):
            if found[0].name in carried(loop) and found[0].type.is_integral:
                yield found[0], test
        elif isinstance(test, Op) and test.meaning in ("and", "or", "not"):
            for each in test.args:
                yield from within(each)

    for stmt in statements(loop.body):
        if isinstance(stmt, If):
            yield from within(stmt.test)


def _phases(state: Planning, loop: For, body: Block, reset: Assign, turned: Expr) -> Block | None:
    """`reset` gives the variable its first value, and `turned` holds once the test has changed."""
    variable, at = reset.target, loop.at
    reset = replace(reset, target=replace(variable, type=reset.value.type))
    resume = Var(state.fresh(f"{loop.index.name}_resume"), INT)

    def claim(test: Expr) -> Require:
        return Require(test, ASSUMED, _CLAIM, at)

    def is_claim(stmt: Stmt) -> bool:
        return isinstance(stmt, Require) and stmt.message == _CLAIM

    leave = (Assign(resume, plus(loop.index, loop.step), at), Jump("break", at))
    is_in_range = apply("ge" if value_of(loop.step) > 0 else "le", loop.index, loop.start)
    is_unchanged = claim(apply("eq", variable, reset.value))
    first, second = afresh(
        replace(loop, body=(reset, *body, If(turned, leave, (), at), is_unchanged)),
        replace(
            loop, start=resume, body=(claim(all_of(is_in_range, turned)), *body, claim(turned))
        ),
    )
    assert isinstance(first, For) and isinstance(second, For)
    start = Assign(resume, loop.stop, at)
    state.swap(loop, (start, first, second))
    ranges = state.ranges
    # By induction, the variable keeps its value until the test turns, and the test then stays.
    ends = (each.body[-1] for each in (first, second))
    if not all(isinstance(each, Require) and ranges.always_holds(each) for each in ends):
        return None
    block: list[Stmt] = [start]
    for phase in (first, second):
        settled = without_settled_tests(phase, ranges)
        for each in edited(settled, lambda s: () if is_claim(s) else None):
            assert isinstance(each, For)
            rest = each.body[phase is first :]  # The search finds for itself that it may reset.
            block += [not_for_the_host(state, replace(each, body=rest))] if rest else []
    state.label(at, "", f"in two stretches, before and after {text(turned)}")
    return tuple(block)
