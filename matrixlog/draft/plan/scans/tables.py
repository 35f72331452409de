"""Running values that have only a few states, such as the flag of a trigger with hysteresis.

A chunk's step is then a table, which comes from running the chunk from each state.
"""

from collections.abc import Iterable

import numpy as np

from matrixlog.draft.plan.nests import may_raise
from matrixlog.draft.ranges import Ranges
from matrixlog.program.build import apply, cast, const, negated, value_of
from matrixlog.program.nodes import Assign, Block, Const, Expr, For, Op, Require, Var, While
from matrixlog.program.scalars import Type
from matrixlog.program.walk import statements

_MAX_STATES = 8
"""The chunk is run once for each."""

STATE = Type.of(np.int32)


def states_of(variable: Var, body: Block, first: int | None, ranges: Ranges) -> list[Const] | None:
    """The values that `body` can leave in the variable, and its `first`, if they are few.

    The body will run from states that the loop never has, so nothing in it may raise or hang.
    """
    every = list(statements(body, helpers=True))
    if any(isinstance(s, While | Require) or may_raise(s, ranges) for s in every):
        return None
    if any(isinstance(s, For) and value_of(s.stop) is None for s in every):
        return None
    if variable.type.family == "bool":
        return [const(False), const(True)]
    found = {first} - {None}
    for stmt in statements(body):
        if isinstance(stmt, Assign) and stmt.target.name == variable.name:
            found.update(_outcomes(stmt.value, variable.name))
    numbers = [each for each in found if each is not None]
    if variable.type.family != "int" or None in found or not 1 < len(found) <= _MAX_STATES:
        return None
    return [const(int(each)) for each in sorted(numbers)]


def _outcomes(value: Expr, own: str) -> Iterable[int | None]:
    """The constants that an expression can be. None stands for anything else."""
    if isinstance(value, Var) and value.name == own:
        return ()
    if isinstance(value, Op) and value.meaning == "if":
        return [found for arm in value.args[1:] for found in _outcomes(arm, own)]
    return [value_of(value) if value.type.family == "int" else None]


def is_a_state(variable: Var, states: list[Const]) -> Expr:
    return negated(_all_differ(variable, states))


def _all_differ(variable: Var, states: list[Const]) -> Expr:
    test = apply("ne", variable, states[0])
    return apply("and", test, _all_differ(variable, states[1:])) if states[1:] else test


def state_at(position: Expr, states: list[Const]) -> Expr:
    if states[0].type.family == "bool":
        return apply("ne", position, const(0))
    if [each.value for each in states] == list(range(len(states))):
        return apply("truncate", position) if position.type.limits else position
    value: Expr = states[0]
    for k, state in enumerate(states[1:], 1):
        value = apply("if", apply("eq", position, const(k)), state, value)
    return value


def position_of(variable: Var, states: list[Const]) -> Expr:
    if [each.value for each in states] == list(range(len(states))):
        return cast(variable, STATE)
    value: Expr = const(0)
    for k, state in enumerate(states[1:], 1):
        value = apply("if", apply("eq", variable, state), const(k), value)
    return value
