"""Simplifies a piece of a loop by what the prover shows to be the same in all its iterations."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from matrixlog.draft.plan.editing import edited
from matrixlog.draft.plan.nests import may_raise
from matrixlog.draft.plan.rearrange.common import (
    afresh,
    carried,
    is_harmless,
    with_values,
)
from matrixlog.draft.plan.rearrange.needs import branch
from matrixlog.draft.ranges import Ranges
from matrixlog.program.build import (
    apply,
    const,
    value_of,
)
from matrixlog.program.nodes import (
    Assign,
    Block,
    Const,
    Expr,
    For,
    If,
    Op,
    Stmt,
    Var,
)
from matrixlog.program.walk import (
    expressions,
    rewritten,
    statements,
    substituted,
    variables,
    with_expressions,
)


def flags_of(loop: For) -> dict[str, Const]:
    """The variables to which the loop only ever gives one constant."""
    values: dict[str, set[Expr]] = {}
    for stmt in statements(loop.body):
        if isinstance(stmt, Assign):
            values.setdefault(stmt.target.name, set()).add(stmt.value)
    return {
        name: value
        for name, (value, *others) in values.items()
        if not others and isinstance(value, Const) and value.type.is_integral
    }


def without_settled_flags(piece: Stmt, ranges: Ranges) -> Block:
    """A flag that has its one value before the loop keeps it."""
    if not isinstance(piece, For):
        return (piece,)
    is_empty = apply("le" if value_of(piece.step) > 0 else "ge", piece.stop, piece.start)
    reads = {p for s in statements(piece.body) for p in expressions(s) if isinstance(p, Var)}
    settled = {
        name: value
        for name, value in flags_of(piece).items()
        if name in carried(piece) and {v.type for v in reads if v.name == name} == {value.type}
        if ranges.holds_before(
            piece, apply("or", is_empty, apply("eq", Var(name, value.type), value))
        )
    }
    if not settled:
        return (piece,)
    body = edited(
        piece.body, lambda s: () if isinstance(s, Assign) and s.target.name in settled else None
    )
    return afresh(replace(piece, body=with_values(body, settled)))


def without_settled_tests(piece: Stmt, ranges: Ranges) -> Block:
    """An `if` around the whole piece stays, unless it never holds."""

    def settle(part: Expr) -> Expr | None:
        is_test = isinstance(part, Op | Var) and part.type.family == "bool"
        is_idle = is_test and not may_raise(If(part, (), (), piece.at), ranges)
        if is_idle and (outcome := ranges.outcome(part)) is not None:
            return const(outcome if part.type.can_be_python else np.bool_(outcome))
        return _shortened(part, settle)

    new = with_expressions(piece, lambda e: rewritten(e, settle))
    if isinstance(new, If) and isinstance(piece, If) and value_of(new.test) in (None, True):
        body = without_constant_branches(new.then)
        return (replace(piece, then=body),) if body else ()
    return tuple(s for s in without_constant_branches((new,)) if not isinstance(s, For) or s.body)


def with_constant(expr: Expr, name: str, value: Const) -> Expr:
    """The expression with a variable's value in it, and without the operands that then drop out."""

    def put(part: Expr) -> Expr | None:
        if variables(part) == {name} and is_harmless(part):
            known = value_of(substituted(part, {name: value}))
            return None if known is None else const(known)
        return _shortened(part, put)

    return rewritten(expr, put)


def _shortened(part: Expr, settle: Callable[[Expr], Expr | None]) -> Expr | None:
    """`and`, `or` or a conditional expression, once `settle` has made some operands constants."""
    if not isinstance(part, Op) or part.meaning not in ("if", "and", "or"):
        return None
    args = tuple(rewritten(each, settle) for each in part.args)
    if isinstance(args[0], Const):
        if part.meaning == "if":
            return args[1] if args[0].value else args[2]
        return args[1] if bool(args[0].value) == (part.meaning == "and") else args[0]
    is_idle = part.meaning != "if" and args[1] == const(part.meaning == "and")
    return args[0] if is_idle and args[0].type.family == "bool" else replace(part, args=args)


def without_constant_branches(block: Block) -> Block:
    def taken(stmt: Stmt) -> Block | None:
        if not isinstance(stmt, If):
            return None
        then, otherwise = (edited(arm, taken) for arm in (stmt.then, stmt.otherwise))
        if isinstance(stmt.test, Const):
            return then if stmt.test.value else otherwise
        is_idle = not (then or otherwise) and is_harmless(stmt.test)
        return () if is_idle else (branch(stmt, then, otherwise),)

    return edited(block, taken)
