"""Finds where a loop uses the cell of one key, as in `out[at[k]] = v; at[k] += 1`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from matrixlog.draft.plan.editing import Namer, edited, with_blocks
from matrixlog.program.build import as_int, cast
from matrixlog.program.nodes import Array, Assign, Block, Call, Expr, If, Load, Op, Stmt, Store, Var
from matrixlog.program.walk import (
    arrays_read,
    assigned,
    expressions,
    operands,
    rewritten,
    statements,
    variables,
    with_expressions,
)


class Irregular(Exception):
    """The loop's uses of the array do not fall into visits."""


@dataclass(frozen=True)
class Visit:
    """Statements in a row that use no cell of the array but one. The first certainly uses it."""

    index: tuple[Expr, ...]
    cell: Var
    """Stands for the cell in `body`."""
    body: Block
    mark: Assign
    """Stands before `body` in the loop. It gives `cell` a value of no meaning."""


def with_visits(body: Block, array: Array, fresh: Namer) -> tuple[Block, list[Visit]]:
    """The body with variables in the place of the array's cells, and its visits."""
    visits: list[Visit] = []

    def visited(block: Block) -> Iterator[Stmt]:
        waiting = [_unfolded(each, array) for each in block]
        while waiting:
            stmt = waiting.pop(0)
            own = _indices(with_blocks(stmt, lambda _: ()), array)
            if not own:
                yield with_blocks(stmt, lambda inner: tuple(visited(inner)))
                continue
            index, run = own[0], [stmt]
            if not _is_certain(stmt, array) or not _keeps_to(stmt, array, index):
                raise Irregular
            while waiting and _keeps_to(waiting[0], array, index):
                run.append(waiting.pop(0))
            cell = Var(fresh(f"{array.name}_now"), array.type)
            mark = Assign(cell, Load(array, index, stmt.at), stmt.at)
            visits.append(Visit(index, cell, _served(tuple(run), array, cell), mark))
            yield from (mark, *visits[-1].body)

    return tuple(visited(body)), visits


def _indices(stmt: Stmt, array: Array) -> list[tuple[Expr, ...]]:
    found = [each for s in statements([stmt]) for each in (s, *expressions(s))]
    if any(isinstance(each, Call) and array in arrays_read(each.function.body) for each in found):
        raise Irregular
    return [each.index for each in found if isinstance(each, Load | Store) and each.array is array]


def _keeps_to(stmt: Stmt, array: Array, index: tuple[Expr, ...]) -> bool:
    is_same = all(each == index for each in _indices(stmt, array))
    return is_same and not variables(*index) & assigned([stmt])


def _is_certain(stmt: Stmt, array: Array) -> bool:
    """Whether running the statement always touches the array."""

    def touches(expr: Expr) -> bool:
        if isinstance(expr, Load):
            return expr.array is array or any(map(touches, expr.index))
        is_lazy = isinstance(expr, Op) and expr.meaning in ("if", "and", "or")
        return any(map(touches, getattr(expr, "args", ())[: 1 if is_lazy else None]))

    scalars = (each for each in operands(stmt) if not isinstance(each, Array))
    return (isinstance(stmt, Store) and stmt.array is array) or any(map(touches, scalars))


def _unfolded(stmt: Stmt, array: Array) -> Stmt:
    """`if valid and count[k] < most:` as two tests, of which the second is certain to read."""
    if not (isinstance(stmt, If) and isinstance(stmt.test, Op) and stmt.test.meaning == "and"):
        return stmt
    if stmt.otherwise or _is_certain(stmt, array) or not _indices(replace(stmt, then=()), array):
        return stmt
    first, second = stmt.test.args
    return _unfolded(replace(stmt, test=first, then=(replace(stmt, test=second),)), array)


def _served(block: Block, array: Array, cell: Var) -> Block:
    def load(part: Expr) -> Expr | None:
        return replace(cell) if isinstance(part, Load) and part.array is array else None

    def store(stmt: Stmt) -> Block | None:
        if not (isinstance(stmt, Store) and stmt.array is array):
            return None
        value = stmt.value
        if value.type != cell.type and cell.type.dtype.kind == "i":
            value = as_int(value)  # Converting this raises where the store would.
        return (Assign(cell, cast(value, cell.type), stmt.at),)

    return edited(tuple(with_expressions(s, lambda e: rewritten(e, load)) for s in block), store)
