"""Which cells a kernel touches, and what the form of their indices shows about them."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

import numpy as np

from matrixlog.draft.intervals import overlap
from matrixlog.draft.plan.editing import definitions
from matrixlog.draft.plan.guards import certain_loads
from matrixlog.draft.plan.kernels import spread_loops
from matrixlog.draft.tune.tuning import Tuning, is_single
from matrixlog.program.build import (
    ONE,
    ZERO,
    Terms,
    apply,
    as_int,
    cast,
    const,
    from_terms,
    minus,
    terms,
    value_of,
)
from matrixlog.program.nodes import (
    Allocate,
    Array,
    Block,
    Call,
    Const,
    Dim,
    Expr,
    For,
    Load,
    Op,
    Stmt,
    Store,
    Var,
)
from matrixlog.program.proofs.library import z3
from matrixlog.program.proofs.solver import Term
from matrixlog.program.scalars import INT, Type
from matrixlog.program.walk import (
    arrays_read,
    assigned,
    expressions,
    operands,
    parts,
    reads_memory,
    rewritten,
    statements,
    substituted,
    variables,
    with_expressions,
)

Cell = Load | Store
_INT64 = Type.of(np.int64)


def shape_of(array: Array) -> tuple[Expr, ...]:
    return tuple(Dim(array, axis) for axis in range(array.ndim))


def cells_of(stmt: Stmt) -> list[Cell]:
    """The loads and the store of the statement itself, without those of its blocks."""
    loads: list[Cell] = [part for part in expressions(stmt) if isinstance(part, Load)]
    return [*loads, stmt] if isinstance(stmt, Store) else loads


def cells_in(block: Iterable[Stmt]) -> list[Cell]:
    return [cell for stmt in statements(block) for cell in cells_of(stmt)]


def is_a_store(*cells: Cell) -> bool:
    """Whether any of them is."""
    return any(isinstance(each, Store) for each in cells)


def certain_cells(stmt: Stmt) -> list[Cell]:
    """Those of `cells_of` that are touched whenever the statement runs."""
    values = [each for each in operands(stmt) if not isinstance(each, Array)]
    found: list[Cell] = [load for each in values for load in certain_loads(each)]
    return [*found, stmt] if isinstance(stmt, Store) else found


def read_unseen(block: Iterable[Stmt]) -> set[Array]:
    """The arrays that the block reads in ways that `cells_in` misses: in a helper, or whole."""
    found: set[Array] = set()
    for stmt in statements(block):
        if isinstance(stmt, Allocate) and isinstance(stmt.fill, Array):
            found.add(stmt.fill)
        for call in expressions(stmt):
            if isinstance(call, Call):
                found |= arrays_read(call.function.body)
    return found


class Indices:
    """Reads the indices in one kernel as sums of its loops' indices and what does not change."""

    def __init__(self, tuning: Tuning, root: For) -> None:
        self.tuning, self.root = tuning, root
        self._known, self._changing = definitions(root), assigned([root])

    def terms(self, position: Expr) -> Terms:
        if isinstance(position, Op) and position.meaning == "cast" and position.type == _INT64:
            position = position.args[0] if position.args[0].type == INT else position
        return terms(as_int(substituted(position, self._known)))

    def is_fixed(self, expr: Expr) -> bool:
        """Whether the value is the same throughout the kernel."""
        return not (variables(expr) & self._changing or reads_memory(expr))

    def offset(self, position: Expr, index: Var) -> Expr | None:
        """The `c` of a position `index + c` that is never negative, and so never wraps."""
        found = self.terms(position)
        if found.pop(Var(index.name, INT), 0) != 1 or not all(map(self.is_fixed, found)):
            return None
        return from_terms(found) if self.never_wraps(position) else None

    def never_wraps(self, position: Expr) -> bool:
        return self.tuning.ranges.is_within(position, (0, math.inf), None)

    def offsets(self, cell: Cell, index: Var) -> dict[int, Expr]:
        """By axis, the offset of each position of the cell that follows a loop's index."""
        found = {axis: self.offset(each, index) for axis, each in enumerate(cell.index)}
        return {axis: each for axis, each in found.items() if each is not None}

    def owners(self, cells: list[Cell], loops: list[For]) -> list[tuple[int, Expr]] | None:
        """For each loop, an axis and an offset at which all these cells follow its index.

        If there are such, no two iterations of the loops touch the same cell.
        """
        found = []
        for loop in loops:
            each = [set(self.offsets(cell, loop.index).items()) for cell in cells]
            if not (common := set.intersection(*each)):
                return None
            found.append(min(common, key=lambda pair: pair[0]))
        return found

    def is_owned(self, array: Array) -> bool:
        """Whether each cell of an array belongs to one invocation."""
        if array in read_unseen([self.root]):
            return False
        cells = [each for each in cells_in([self.root]) if each.array is array]
        return is_single(self.root) or self.owners(cells, spread_loops(self.root)) is not None

    def differ(self, first: Cell, second: Cell, is_steady: Callable[[Expr], bool]) -> bool:
        """Whether two cells of an array are a constant apart, among values that are steady."""
        for mine, its in zip(first.index, second.index, strict=True):
            a, b = terms(as_int(mine)), terms(as_int(its))
            is_apart = a.pop(ONE, 0) != b.pop(ONE, 0) and a == b and all(map(is_steady, a))
            if is_apart and self.never_wraps(mine) and self.never_wraps(its):
                return True
        return False


def is_inside(tuning: Tuning, cell: Cell, when: Term) -> bool:
    """Whether the indices would be valid wherever `when` holds, even if the access is skipped."""
    if any(map(may_fail, cell.index)):
        return False
    found = tuning.ranges.accesses_of(cell)
    return bool(found) and all(tuning.shows(when, each.is_inside()) for each in found)


def may_fail(position: Expr) -> bool:
    """Whether working out an index reads memory, or divides by what may be zero."""
    return any(
        isinstance(part, Load | Call) or (isinstance(part, Op) and not is_total(part))
        for part in parts(position)
    )


def is_total(op: Op) -> bool:
    """Whether it is arithmetic on integers that has a result for all of them."""
    if not all(arg.type.is_integral for arg in op.args):
        return False
    if op.meaning in ("floor_divide", "modulo"):
        return isinstance(op.args[1], Const) and op.args[1].value != 0
    return op.meaning in (
        "add",
        "subtract",
        "multiply",
        "negative",
        "min",
        "max",
        "truncate",
        "bound",
    )


def as_stored(tuning: Tuning, value: Expr, array: Array) -> Expr | None:
    """What a cell holds once `value` is stored in it. None if that conversion could raise."""
    of = array.type
    if value.type == of:
        return value
    if array.is_list:
        return value if value.type.family == of.family != "int" else None
    if of.family == "int":
        if not value.type.is_integral:
            return None
        wraps = of.dtype.kind == "u" and not value.type.can_be_python
        if not (wraps or tuning.ranges.is_within(value, overlap(*of.limits), None)):
            return None
    if value.type.family == "complex" and of.family != "complex":
        return None
    if isinstance(value, Const) and not value.name and not value.type.limits:
        with np.errstate(over="ignore"):
            return const(of.dtype.type(value.value))
    return cast(value, of)


def with_values(block: Block, values: Mapping[str, Expr]) -> Block:
    """The block with sums in the place of some integer variables, and its sums collected."""

    def rule(part: Expr) -> Expr | None:
        if isinstance(part, Var):
            return values.get(part.name)
        is_sum = isinstance(part, Op) and part.meaning in ("add", "subtract") and part.type == INT
        if isinstance(part, Op) and is_sum and variables(part) & values.keys():
            new = replace(part, args=tuple(rewritten(each, rule) for each in part.args))
            return from_terms(terms(new)) if not may_fail(new) else new
        return None

    return tuple(with_expressions(stmt, lambda e: rewritten(e, rule)) for stmt in block)


def plain_stop(loop: For) -> Expr:
    """The loop's stop without the `max(..., 0)` of a slice's length, where that changes nothing."""
    stop, start = loop.stop, value_of(loop.start)
    is_clamped = isinstance(stop, Op) and stop.meaning == "max" and stop.args[1] == ZERO
    counts_up = start is not None and start >= 0 and loop.step == ONE
    return stop.args[0] if isinstance(stop, Op) and is_clamped and counts_up else stop


def end_test(loop: For, end: str, index: Var, shift: Expr) -> Expr:
    """That `index + shift` is not before the loop's "start", or that it is before its "stop"."""
    if end == "start":
        return apply("ge", index, minus(loop.start, shift))
    return apply("lt", index, minus(plain_stop(loop), shift))


def within(term: Term, low: int, high: int) -> Term:
    return z3.And(low <= term, term <= high)
