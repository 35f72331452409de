"""Passes that change no plan: they remove what is needless, and spell out what WGSL cannot say."""

from collections.abc import Callable
from dataclasses import replace

from matrixlog.draft.plan.editing import Namer, edited, with_blocks
from matrixlog.draft.plan.nests import may_raise, operation_may_raise
from matrixlog.draft.plan.scratch import filling
from matrixlog.draft.ranges import Ranges
from matrixlog.program.build import TRUE, negated, value_of
from matrixlog.program.liveness import dead_assignments
from matrixlog.program.nodes import (
    Allocate,
    Array,
    Assign,
    Block,
    Call,
    Dim,
    Expr,
    For,
    If,
    Jump,
    Load,
    Op,
    Place,
    Program,
    Require,
    Stmt,
    Var,
    While,
)
from matrixlog.program.walk import parts, rewritten, with_expressions


def in_every_function(block: Block, change: Callable[[Block], Block]) -> Block:
    """Applies `change` to the block, and to the body of each helper that it calls."""
    block = change(block)

    def enter(part: Expr) -> Expr | None:
        if not isinstance(part, Call):
            # What is shown of a node holds wherever it stands, so each use gets one of its own.
            return replace(part) if isinstance(part, Var | Dim) else None
        function = replace(part.function, body=in_every_function(part.function.body, change))
        return replace(part, function=function, args=tuple(rewritten(a, enter) for a in part.args))

    return tuple(with_expressions(stmt, lambda e: rewritten(e, enter)) for stmt in block)


def without_needless(program: Program, ranges: Ranges) -> Program:
    """Drops requirements that always hold, and assignments that nothing reads and cannot raise."""

    def prune(block: Block) -> Block:
        block = edited(
            block, lambda s: () if isinstance(s, Require) and ranges.always_holds(s) else None
        )
        while dead := {stmt for stmt in dead_assignments(block) if not may_raise(stmt, ranges)}:
            block = edited(block, lambda stmt, dead=dead: () if stmt in dead else None)  # type: ignore[misc]
        return _without_empty_loops(block, ranges)

    return replace(program, body=in_every_function(program.body, prune))


def _without_empty_loops(block: Block, ranges: Ranges) -> Block:
    pruned = (with_blocks(s, lambda inner: _without_empty_loops(inner, ranges)) for s in block)
    return tuple(
        stmt
        for stmt in pruned
        if not (type(stmt) is For and not stmt.body and not stmt.is_spread and value_of(stmt.step))
        or may_raise(stmt, ranges)
    )


def spelled_out(program: Program, fresh: Namer) -> Program:
    """In kernels, turns conditional expressions into `if`, and fills new arrays with loops."""

    def in_kernel(stmt: Stmt) -> Block | None:
        if isinstance(stmt, For) and stmt.is_spread:
            return in_every_function((stmt,), lambda block: _unfolded(block, fresh))
        return None

    return replace(program, body=edited(program.body, in_kernel))


def _unfolded(block: Block, fresh: Namer) -> Block:
    result: list[Stmt] = []
    for whole in block:
        stmt = with_blocks(whole, lambda inner: _unfolded(inner, fresh))
        before: list[Stmt] = []
        if isinstance(stmt, Assign) and isinstance(stmt.value, Op) and _is_lazy(stmt.value):
            result += _unfolded(_as_branch(stmt.target, stmt.value, stmt.at), fresh)
            continue
        bare = with_blocks(stmt, lambda _: ())
        new = with_expressions(bare, lambda e, out=before, at=stmt.at: _hoisted(e, out, at, fresh))  # type: ignore[misc]
        if before and isinstance(stmt, While) and isinstance(new, While):
            leave = If(negated(new.test), (Jump("break", stmt.at),), (), stmt.at)
            stmt, before = While(TRUE, (*before, leave, *stmt.body), stmt.at), []
        elif before and isinstance(stmt, If) and isinstance(new, If):
            stmt = replace(stmt, test=new.test)
        elif before:
            stmt = (
                replace(new, body=stmt.body)
                if isinstance(stmt, For) and isinstance(new, For)
                else new
            )
        result += [*before, stmt]
        if isinstance(stmt, Allocate) and (
            isinstance(stmt.fill, Array) or (stmt.fill and value_of(stmt.fill) != 0)
        ):
            result[-1:] = replace(stmt, fill=None), *filling(stmt, stmt.array, (), fresh)
    return tuple(result)


def _is_lazy(op: Op) -> bool:
    """Whether `select`, which evaluates both sides, could read or raise where Python does not."""
    if op.meaning in ("and", "or"):
        return any(isinstance(part, Op) and _is_lazy(part) for part in parts(op.args[1]))
    return op.meaning == "if" and any(
        isinstance(part, Load | Call) or (isinstance(part, Op) and operation_may_raise(part))
        for arm in op.args[1:]
        for part in parts(arm)
    )


def _as_branch(target: Var, op: Op, at: Place) -> Block:
    if op.meaning == "if":
        test, then, otherwise = op.args
    else:
        test, other = op.args
        then, otherwise = (other, negated(TRUE)) if op.meaning == "and" else (TRUE, other)
    return (If(test, (Assign(target, then, at),), (Assign(target, otherwise, at),), at),)


def _hoisted(expr: Expr, before: list[Stmt], at: Place, fresh: Namer) -> Expr:
    def hoist(part: Expr) -> Expr | None:
        if not (isinstance(part, Op) and _is_lazy(part)):
            return None
        chosen = Var(fresh("chosen"), part.type)
        before.extend(_unfolded(_as_branch(chosen, part, at), fresh))
        return chosen

    return rewritten(expr, hoist)
