"""Cuts a loop down to some of its statements, and what those need."""

from collections.abc import Collection
from dataclasses import replace

from matrixlog.draft.plan.editing import edited
from matrixlog.program.nodes import (
    Allocate,
    Array,
    Assign,
    Block,
    For,
    If,
    Jump,
    Stmt,
    Store,
    While,
)
from matrixlog.program.walk import (
    arrays_made,
    arrays_read,
    blocks,
    jumps,
    statements,
    variables_read,
)


def sliced(loop: For, wanted: Collection[Stmt]) -> For:
    """Keeps the branches, loops and jumps that decide whether the `wanted` statements run, and
    whatever sets a variable or a private array that any kept statement reads."""
    every, private = list(statements(loop.body)), arrays_made(loop.body)
    kept = set(wanted)
    while True:
        names = {name for stmt in kept for name in variables_read(stmt)}
        arrays = arrays_read(_bare(stmt) for stmt in kept) & private
        more = {stmt for stmt in every if _sets(stmt, names, arrays)}
        more |= {s for s in every if any(inner in kept for b in blocks(s) for inner in b)}
        for each in (loop, *kept):
            if isinstance(each, For | While):
                more |= set(_jumps_that_matter(each, kept))
        if more <= kept:
            break
        kept |= more
    return replace(loop, body=edited(loop.body, lambda stmt: None if stmt in kept else ()))


def _bare(stmt: Stmt) -> Stmt:
    if isinstance(stmt, If):
        return replace(stmt, then=(), otherwise=())
    return replace(stmt, body=()) if isinstance(stmt, For | While) else stmt


def _sets(stmt: Stmt, names: set[str], arrays: set[Array]) -> bool:
    if isinstance(stmt, Assign):
        return stmt.target.name in names
    return isinstance(stmt, Store | Allocate) and stmt.array in arrays


def _jumps_that_matter(loop: For | While, kept: set[Stmt]) -> Block:
    """A `continue` that comes after the last statement kept skips nothing."""
    order = list(statements(loop.body))
    work = [k for k, s in enumerate(order) if s in kept and not isinstance(s, Jump)]
    return tuple(
        jump
        for jump in jumps(loop.body)
        if getattr(jump, "kind", "") != "continue" or order.index(jump) < max(work, default=0)
    )
