"""Finds arguments whose old contents never matter, so that they need not be uploaded.

That holds if the first statement to touch the array's cells is a nest of loops from zero, which
stores to `array[i, j, ...]` in every iteration and reads no cell of it, and if the function cannot
return before. Whether the loops reach the array's ends is left to `DraftCall.upload`.
"""

from collections.abc import Iterator

from matrixlog.program import nodes
from matrixlog.program.build import value_of
from matrixlog.program.nodes import Array, Dim, Expr, For, Program, Stmt, Var
from matrixlog.program.walk import (
    arrays_read,
    arrays_written,
    assigned,
    jumps,
    parts,
    statements,
    substituted,
)

_HARMLESS = ("add", "subtract", "multiply", "min", "max")
"""Operations that cannot raise, and so may be worked out earlier than the function does."""


def overwritten_box(program: Program, array: Array) -> tuple[Expr, ...] | None:
    """For each axis, how many cells are written before any is read, in terms of the arguments."""
    binds = [each for each in statements(program.body) if isinstance(each, nodes.Bind)]
    rebound = {each for bind in binds for each in (*bind.targets, *bind.sources)}
    if array.origin != "argument" or array in rebound:
        return None
    known: dict[str, Expr] = {each.variable.name: each.variable for each in program.scalars}
    for stmt in program.body:
        if array in arrays_read([stmt]) or any(jumps([stmt])):
            return None
        if array in arrays_written([stmt]):
            known = {name: known[name] for name in known.keys() - assigned([stmt])}
            boxes = (
                tuple(substituted(stop, known) for stop in stops)
                for stops in _boxes(stmt, array, {})
                if all(_is_known(stop, known, rebound) for stop in stops)
            )
            return next(boxes, None)
        if isinstance(stmt, nodes.Assign) and _is_known(stmt.value, known, rebound):
            known[stmt.target.name] = substituted(stmt.value, known)
        else:
            known = {name: known[name] for name in known.keys() - assigned([stmt])}
    return None


def _boxes(stmt: Stmt, array: Array, stops: dict[str, Expr]) -> Iterator[list[Expr]]:
    """For each store that every iteration makes to a cell of its own, its loops' ends by axis."""
    if isinstance(stmt, nodes.Store) and stmt.array is array:
        names = [each.name if isinstance(each, Var) else "" for each in stmt.index]
        if sorted(names) == sorted(stops):
            yield [stops[name] for name in names]
    elif type(stmt) is For and _is_plain(stmt) and stmt.index.name not in stops:
        for inner in stmt.body:
            yield from _boxes(inner, array, stops | {stmt.index.name: stmt.stop})


def _is_plain(loop: For) -> bool:
    return (value_of(loop.start), value_of(loop.step)) == (0, 1) and not any(jumps(loop.body))


def _is_known(expr: Expr, known: dict[str, Expr], rebound: set[Array]) -> bool:
    """Whether it is an integer that the host can work out as soon as it has the arguments."""
    for part in parts(expr):
        if isinstance(part, Var):
            is_known = part.name in known
        elif isinstance(part, Dim):
            is_known = part.array.origin == "argument" and part.array not in rebound
        elif isinstance(part, nodes.Op):
            is_known = part.meaning in _HARMLESS
        else:
            is_known = isinstance(part, nodes.Const)
        if not is_known or part.type.kinds != {int}:
            return False
    return True
