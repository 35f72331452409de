"""Moves what the host would read back into the kernels that use it.

Condition for `x = a[k]`: only later kernels of the same block read `x`, nothing changes the cell
before the last of them has ended, and the host can test the indices.
"""

import math

from matrixlog.draft.plan.editing import edited, renamed
from matrixlog.draft.plan.guards import certain_loads
from matrixlog.draft.plan.kernels import spread_loops
from matrixlog.draft.tune.cells import cells_in, may_fail
from matrixlog.draft.tune.effects import effects
from matrixlog.draft.tune.tuning import Tuning, body_of, host_blocks, is_plain, nested
from matrixlog.program.build import ONE, ZERO, apply, value_of
from matrixlog.program.nodes import (
    Assign,
    Block,
    Call,
    Const,
    Dim,
    Expr,
    For,
    Load,
    Op,
    Require,
    Stmt,
    Var,
)
from matrixlog.program.operators import COMPARISONS
from matrixlog.program.scalars import INT
from matrixlog.program.walk import parts, statements, variables, variables_read

_PLAIN = {
    *("add", "subtract", "multiply", "divide", "negative", "abs", "sqrt", "square", "log"),
    *("min", "max", "minimum", "maximum", "cast", "to_float", "truth", "not", "and", "or", "if"),
    *("isnan", "modulo", "floor_divide", *COMPARISONS),
}
"""What 32 bits do nearly as well as the host's 64. `exp` and powers would soon overflow."""
_EXTREME = 1e18
"""A constant beyond this, or below its reciprocal, has a square that 32 bits do not hold."""


def alone(stmt: Stmt) -> For:
    """A kernel of one invocation."""
    return For(Var("", INT), ZERO, ONE, ONE, (stmt,), stmt.at, is_implicit=True, is_spread=True)


def can_move(value: Expr) -> bool:
    """Whether a kernel may work out in the host's place a value that comes from the device."""

    def is_plain_part(part: Expr) -> bool:
        if isinstance(part, Const) and part.type.family == "float":
            return abs(part.value) in (0, math.inf) or 1 / _EXTREME < abs(part.value) < _EXTREME
        if not isinstance(part, Op):
            return not isinstance(part, Call) and part.type.family != "complex"
        if part.meaning == "power":
            return value_of(part.args[1]) in (2, 0.5)
        return part.meaning in _PLAIN or (
            part.meaning == "truncate" and part.args[0].type.is_integral
        )

    return all(map(is_plain_part, parts(value)))


def is_read_back(tuning: Tuning, value: Expr) -> bool:
    """Whether it reads an array that kernels write. The host has all the digits of any other."""
    return any(isinstance(part, Load) and part.array in tuning.written for part in parts(value))


def steers(name: str, root: For) -> bool:
    """Whether an integer may decide which cells a kernel touches, which its proof must know."""
    every = list(statements([root]))
    found = variables(*(each for cell in cells_in([root]) for each in cell.index))
    found |= {n for s in every if isinstance(s, For | Require) for n in variables_read(s)}
    while more := {
        each
        for stmt in every
        if isinstance(stmt, Assign) and stmt.target.name in found
        for each in variables_read(stmt) - found
    }:
        found |= more
    return name in found


def with_cells_read_by_kernels(tuning: Tuning) -> Block:
    edit: dict[Stmt, Block] = {}
    for block in host_blocks(tuning.body):
        for position, stmt in enumerate(block):
            if isinstance(stmt, Assign) and isinstance(stmt.value, Load):
                found = _moved(tuning, stmt, stmt.value, block[position + 1 :])
                if found and not found.keys() & edit.keys():
                    edit |= found
    return edited(tuning.body, edit.get)


def _moved(tuning: Tuning, stmt: Assign, load: Load, rest: Block) -> dict[Stmt, Block] | None:
    name, needs = stmt.target.name, effects(stmt)
    if load.array.holds != "cells":
        return None
    if load.array.is_list or any(map(may_fail, load.index)) or name in needs.reads:
        return None
    edit: dict[Stmt, Block] = {}
    for user in rest:
        own = effects(user)
        if own.may_leave or name in own.sets or own.disturbs(needs, tuning.aliases.anywhere):
            return None
        if name in own.reads:
            if not is_plain(user) or (load.type.is_integral and steers(name, user)):
                return None
            local = tuning.fresh(name) if edit else name
            body = renamed((stmt, *body_of(user)), {name: local})
            edit[user] = (nested(spread_loops(user), body),)
        if name not in tuning.live[user]:
            return edit | {stmt: guards_for(tuning, load)} if edit else None
    return None


def guards_for(tuning: Tuning, value: Expr) -> Block:
    """The host's tests of the indices of a value that it no longer works out itself."""
    return tuple(
        Require(
            apply("within", position, Dim(load.array, axis)),
            "IndexError",
            f"an index is out of bounds for {load.array.label}",
            load.at,
        )
        for load in certain_loads(value)
        if not any(map(may_fail, load.index))
        for axis, position in enumerate(load.index)
        if not tuning.ranges.is_in_bounds(load, axis)
    )
