"""Gives each row of a nest its own copy of the variables that outlive a cell.

Rows run side by side in a wavefront, but each still goes through its columns in order. So a value
that a row carries along needs only a cell for each row. So does a fold: every row folds its own
terms, and a loop over the rows then folds those results, which keeps ties as they were.
"""

import math
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import or_

import numpy as np

from matrixlog.draft.intervals import LIMITS, is_inside
from matrixlog.draft.plan.editing import Namer, edited
from matrixlog.draft.plan.wavefronts.nests import Nest, count, number
from matrixlog.draft.precision import widest_dtype
from matrixlog.draft.ranges import Ranges
from matrixlog.program.build import FALSE, TRUE, ZERO, all_of, apply, const, negated
from matrixlog.program.folds import Fold, contest_of, fold_of
from matrixlog.program.liveness import read_before_set
from matrixlog.program.nodes import (
    ASSUMED,
    Allocate,
    Array,
    Assign,
    Block,
    Expr,
    For,
    If,
    Load,
    Require,
    Stmt,
    Store,
    Var,
)
from matrixlog.program.scalars import BOOL, FLOAT, INT, Type
from matrixlog.program.walk import assigned, expressions, rewritten, statements

_AS_PYTHON = {INT: "truncate", FLOAT: "to_float", BOOL: "truth"}
_IDENTITIES = {"add": 0, "multiply": 1, "bit_or": 0, "bit_xor": 0, "or": False, "and": True}
_EXTREMES = {"min": 1, "minimum": 1, "max": -1, "maximum": -1}
"""The sign of the infinity that never wins."""


@dataclass
class ByRow:
    nest: Nest
    before: list[Stmt] = field(default_factory=list)
    """Makes the arrays that the nest now uses."""
    after: list[Stmt] = field(default_factory=list)
    """Gives the variables what the original nest would have left in them."""


def with_variables_by_row(nest: Nest, root: For, ranges: Ranges, fresh: Namer) -> ByRow | None:
    """None if a variable passes between rows other than as a fold. `root` is the original."""
    changed, live = assigned(nest.cell), ranges.judge.live[root]
    across = changed & (read_before_set((root,)) | _carried_by_rows(nest, root))
    rows = _Rows(nest, ranges, fresh)
    last = changed & live - across
    for name in sorted(across):
        fold = fold_of(nest.loop(), name) if name in read_before_set(nest.cell) else None
        if fold is None and name not in read_before_set(nest.cell):
            last |= {name} & live
        elif fold is None or not rows.fold(fold):
            return None
        elif fold.contest:
            last -= {each.target.name for each in fold.contest.companions}
    for name in sorted(last & assigned(rows.cell)):
        rows.keep_last(name)
    for name in sorted(assigned(rows.cell) & read_before_set(rows.cell)):
        rows.carry(name)
    return rows.result()


def _carried_by_rows(nest: Nest, root: For) -> frozenset[str]:
    row = next(s for s in statements([root]) if isinstance(s, For) and s.body is nest.row.body)
    return read_before_set(row.body)


class _Rows:
    def __init__(self, nest: Nest, ranges: Ranges, fresh: Namer) -> None:
        self.nest, self.cell, self.ranges, self.fresh = nest, nest.cell, ranges, fresh
        self.at = nest.row.at
        self.made: list[Stmt] = []
        self.combined: list[Stmt] = []

    def result(self) -> ByRow:
        body = tuple(self.combined)
        for loop in reversed(self.nest.outer) if body else ():
            body = (replace(loop, body=body),)
        return ByRow(replace(self.nest, cell=self.cell), self.made, list(body))

    def _new(self, name: str, dtype: np.dtype[np.generic], fill: Expr | None) -> Load:
        """Makes an array, and gives the cell of the row in hand."""
        outer = self.nest.outer
        array = Array(self.fresh(f"{name}_by_row"), Type.of(dtype.type), len(outer), "temporary")
        shape = tuple(apply("max", count(each), ZERO) for each in outer)
        self.made.append(Allocate(array, shape, fill, self.at))
        return Load(array, tuple(map(number, outer)), self.at)

    def _sites(self, name: str) -> list[Assign]:
        return [s for s in statements(self.cell) if isinstance(s, Assign) and s.target.name == name]

    def _type(self, name: str) -> Type:
        """Every class that the variable has within the nest."""
        reads = [p for s in statements(self.cell) for p in expressions(s) if isinstance(p, Var)]
        mentions = [*reads, *(each.target for each in self._sites(name))]
        return reduce(or_, (each.type for each in mentions if each.name == name))

    def _dtype(self, name: str, of: Type) -> np.dtype[np.generic]:
        """What holds any value of a variable."""
        if of.family != "int":
            return widest_dtype(of)
        if len(of.kinds) == 1 and not of.can_be_python:
            return of.dtype
        interval = self.ranges.intervals.variable(name, None) or LIMITS["i64"]
        if is_inside(interval, LIMITS["i32"]):
            return np.dtype(np.int32)
        return np.dtype(np.uint64 if interval[1] >= 2**63 else np.int64)

    def _copy(self, name: str) -> tuple[Load, Var]:
        """Has every assignment to a variable also store it, in an array that it makes."""
        sites, of = self._sites(name), self._type(name)
        cell = self._new(name, self._dtype(name, of), None)
        self._insert_after({each: _store(cell, each.target, each) for each in sites})
        return cell, Var(name, of)

    def _insert_after(self, new: dict[Assign, Stmt]) -> None:
        self.cell = edited(
            self.cell, lambda s: (s, new[s]) if isinstance(s, Assign) and s in new else None
        )

    def carry(self, name: str) -> None:
        """For a variable that each row sets before it reads it."""
        cell, variable = self._copy(name)
        load = Assign(variable, _read(cell, variable.type), self.at)
        self.cell = _loaded_where_needed(self.cell, load)

    def keep_last(self, name: str) -> None:
        """For a variable that is read after the nest."""
        sites = self._sites(name)
        of = reduce(or_, (each.target.type for each in sites))
        cell, _ = self._copy(name)
        is_set = self._new(f"{name}_is_set", np.dtype(np.bool_), FALSE)
        self._insert_after({each: _store(is_set, TRUE, each) for each in sites})
        keep = Assign(Var(name, of), _read(cell, of), sites[0].at)
        self.combined.append(If(is_set, (keep,), (), keep.at))

    def fold(self, fold: Fold) -> bool:
        """Tells whether the fold could be parted by row."""
        name, operator = fold.variable.name, fold.operator
        whole = Var(name, self._type(name))
        is_extreme = operator in _EXTREMES
        of = reduce(or_, (u.term.type for u in fold.updates.values()))
        of = of if is_extreme else fold.variable.type
        if not (is_extreme or operator in _IDENTITIES) or (of.family == "complex" and is_extreme):
            return False
        dtype = self._dtype(name, of) if is_extreme else widest_dtype(of)
        start = _never_wins(dtype, _EXTREMES[operator]) if is_extreme else _IDENTITIES[operator]
        cell = self._new(name, dtype, const(dtype.type(start)))
        own = _read(cell, of)
        # Where the value that a row starts from could pass for a term, a flag tells them apart.
        ties_win = bool(fold.contest and fold.contest.ties_win)
        is_partial = is_extreme and of.is_integral and (whole.type != of or bool(fold.contest))
        is_set = None
        if ties_win or is_partial:
            is_set = self._new(f"{name}_is_set", np.dtype(np.bool_), FALSE)
        notes = {}
        for note in fold.contest.companions if fold.contest else ():
            if len(self._sites(note.target.name)) > 1:
                return False
            notes[note] = self._new(
                note.target.name, self._dtype(note.target.name, note.target.type), None
            )

        def is_whole(part: Expr) -> Expr | None:
            return own if isinstance(part, Var) and part.name == name else None

        def by_row(stmt: Stmt) -> Block | None:
            if stmt not in fold.updates:
                return None
            update = fold.updates[stmt]
            marks = [_store(is_set, TRUE, stmt)] if is_set else []
            contest = contest_of(stmt) if isinstance(stmt, If) else None
            if not (isinstance(stmt, If) and contest):
                is_number = negated(apply("isnan", update.term)) if update.needs_numbers else None
                message = f"no term of {name} is NaN"
                guard = [Require(is_number, ASSUMED, message, stmt.at)] if is_number else []
                return *guard, _store(cell, apply(operator, own, update.term), stmt), *marks
            beats = rewritten(contest.comparison, is_whole)
            if is_set and of.is_integral:
                beats = apply("or", negated(is_set), beats)
            test = rewritten(stmt.test, lambda p: beats if p is contest.comparison else None)
            stores = [_store(notes[each], each.value, each) for each in contest.companions]
            best = _store(cell, update.term, contest.winner)
            return (If(test, (best, *stores, *marks), (), stmt.at),)

        self.cell = edited(self.cell, by_row)
        at = next(iter(fold.updates)).at
        tests: list[Expr] = [is_set] if is_set else []
        kept = [Assign(fold.variable, own if fold.contest else apply(operator, whole, own), at)]
        if fold.contest:
            relation = ("l" if operator == "min" else "g") + ("e" if ties_win else "t")
            tests.append(apply(relation, own, whole))
            kept += [Assign(n.target, _read(c, n.target.type), n.at) for n, c in notes.items()]
        self.combined += [If(all_of(*tests), tuple(kept), (), at)] if tests else kept
        return True


def _never_wins(dtype: np.dtype[np.generic], sign: int) -> float:
    if dtype.kind in "iu":
        limits = np.iinfo(dtype.name)
        return limits.max if sign > 0 else limits.min
    return sign > 0 if dtype.kind == "b" else sign * math.inf


def _store(cell: Load, value: Expr, source: Stmt) -> Store:
    return Store(cell.array, cell.index, value, source.at)


def _read(cell: Load, of: Type) -> Expr:
    """The cell as a Python number, if that is what was stored."""
    return apply(_AS_PYTHON[of], cell) if of in _AS_PYTHON else cell


def _loaded_where_needed(block: Block, load: Assign) -> Block:
    """Puts `load` first in the block, or in those arms of its last `if` that read the variable."""
    name = load.target.name
    if name not in read_before_set(block):
        return block
    *first, last = block
    if isinstance(last, If):
        head = (*first, replace(last, then=(), otherwise=()))
        if name not in read_before_set(head) | assigned(head):
            then, otherwise = (_loaded_where_needed(a, load) for a in (last.then, last.otherwise))
            return *first, replace(last, then=then, otherwise=otherwise)
    return replace(load), *block
