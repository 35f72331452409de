"""Rewrites that each remove one kind of dependence from a loop, or give None."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from matrixlog.draft.plan.editing import Namer, definitions, edited, invariance
from matrixlog.draft.plan.tidy import in_every_function
from matrixlog.program.build import (
    ONE,
    ZERO,
    all_of,
    apply,
    const,
    minus,
    plus,
    times,
    trips_of,
    value_of,
)
from matrixlog.program.folds import contest_of, update_of
from matrixlog.program.nodes import (
    ASSUMED,
    Allocate,
    Array,
    Assign,
    Block,
    Dim,
    Expr,
    For,
    If,
    Load,
    Op,
    Require,
    Stmt,
    Store,
    Var,
)
from matrixlog.program.scalars import INT
from matrixlog.program.text import text
from matrixlog.program.walk import (
    expressions,
    jumps,
    parts,
    rewritten,
    statements,
    substituted,
    variables,
    with_expressions,
)

Rewrite = Callable[[For, Namer], Block | None]


def split_by_divisors(root: For, fresh: Namer) -> Block | None:
    """Where a store's index is `i // 2`, loops over `i // 2` and then over the remainder.

    Each output cell can then gather its own terms.
    """
    known = definitions(root)

    def split(stmt: Stmt) -> Block | None:
        if not isinstance(stmt, For) or (stmt.start, stmt.step) != (ZERO, ONE):
            return None
        indices = [
            substituted(at, known)
            for s in statements(stmt.body)
            if isinstance(s, Store)
            for at in s.index
        ]
        quotients = [
            at
            for at in indices
            if isinstance(at, Op)
            and at.meaning == "floor_divide"
            and at.args[0] == stmt.index
            and at.type == INT
            and invariance(root)(at.args[1])
        ]
        if not quotients or any(getattr(j, "kind", "") != "continue" for j in jumps(stmt.body)):
            return None
        quotient, size = quotients[0], quotients[0].args[1]
        outer = Var(fresh(f"{stmt.index.name}_block"), INT)
        body = tuple(
            with_expressions(
                each, lambda e: rewritten(e, lambda p: outer if p == quotient else None)
            )
            for each in edited(stmt.body, split)
        )
        first = times(size, outer)
        inner = replace(
            stmt, start=first, stop=apply("min", plus(first, size), stmt.stop), body=body
        )
        count = apply("floor_divide", plus(stmt.stop, minus(size, ONE)), size)
        positive = apply("ge", size, ONE)
        guards.append(Require(positive, ASSUMED, text(positive), stmt.at))
        return (replace(stmt, index=outer, stop=count, body=(inner,)),)

    guards: list[Require] = []
    block = edited((root,), split)
    return (*(each for each in guards if not value_of(each.test)), *block) if guards else None


_IDENTITIES = {"add": 0, "multiply": 1}


def with_cells_as_variables(root: For, fresh: Namer) -> Block | None:
    """`out[0] += x` becomes a sum in a variable, which is added to the cell afterwards."""
    is_invariant, before, after = invariance(root), list[Stmt](), list[Stmt]()
    totals: dict[tuple[Load, str], Var] = {}
    folded: list[Store] = []

    def promote(stmt: Stmt) -> Block | None:
        if not isinstance(stmt, Store) or not all(map(is_invariant, stmt.index)):
            return None
        cell = Load(stmt.array, stmt.index, stmt.at)
        update = update_of(cell, stmt.value)
        if update is None or update.operator not in _IDENTITIES or stmt.value.type != cell.type:
            return None
        # The cell need exist only if some iteration updates it.
        valid = [apply("within", at, Dim(stmt.array, k)) for k, at in enumerate(stmt.index)]
        message = f"an index is out of bounds for {stmt.array.label}"
        if (cell, update.operator) not in totals:
            total = totals[cell, update.operator] = Var(
                fresh(f"{stmt.array.name}_total"), cell.type
            )
            before.append(
                Assign(total, const(cell.type.dtype.type(_IDENTITIES[update.operator])), stmt.at)
            )
            store = replace(stmt, value=apply(update.operator, cell, total))
            after.append(If(all_of(*valid), (store,), (), stmt.at))
        total = totals[cell, update.operator]
        folded.append(stmt)
        checks = (Require(each, "IndexError", message, stmt.at) for each in valid)
        return *checks, Assign(total, apply(update.operator, total, update.term), stmt.at)

    block = edited((root,), promote)
    arrays = {stmt.array for stmt in folded}
    touched = [
        each
        for stmt in statements(block, helpers=True)
        for each in (stmt, *expressions(stmt))
        if isinstance(each, Load | Store) and each.array in arrays
    ]
    if not folded or touched or len({operator for _, operator in totals}) > 1:
        return None
    return (*before, *block, *after)


def with_extremes_apart(root: For, fresh: Namer) -> Block | None:
    """`if x < low: ... elif x > high: ...` as two tests. While low <= high, at most one holds."""
    guards: list[Require] = []

    def separate(stmt: Stmt) -> Block | None:
        if not (isinstance(stmt, If) and len(stmt.otherwise) == 1):
            return None
        arms = replace(stmt, otherwise=()), stmt.otherwise[0]
        found = {
            c.operator: c.winner
            for a in arms
            if isinstance(a, If) and (c := contest_of(a)) and not c.ties_win
        }
        low, high = found.get("min"), found.get("max")
        if not (isinstance(low, Assign) and isinstance(high, Assign) and low.value == high.value):
            return None
        test = apply("le", low.target, high.target)
        guards.append(Require(test, ASSUMED, f"{text(test)} at the start", stmt.at))
        return arms

    block = edited((root,), separate)
    sites = [s.target.name for s in statements(block) if isinstance(s, Assign)]
    is_alone = all(sites.count(name) == 1 for each in guards for name in variables(each.test))
    return (*guards, *block) if guards and is_alone else None


def comparing_what_is_kept(root: For, fresh: Namer) -> Block | None:
    """`if x > best: best = int(x)` compares `int(x)` too, where that is the same number."""

    def convert(stmt: Stmt) -> Block | None:
        if not isinstance(stmt, If):
            return None
        kept = {
            value.args[0]: value
            for each in stmt.then
            if isinstance(each, Assign) and isinstance(value := each.value, Op)
            if (value.meaning == "truncate" and value.args[0].type.family == "int")
            or (value.meaning == "to_float" and value.args[0].type.dtype == value.type.dtype)
        }

        def compare(part: Expr) -> Expr | None:
            if not isinstance(part, Op) or part.meaning not in ("lt", "le", "gt", "ge"):
                return None
            return apply(part.operator, *(kept.get(arg, arg) for arg in part.args), at=part.at)

        test = rewritten(stmt.test, compare)
        return None if test == stmt.test else in_every_function((replace(stmt, test=test),), tuple)

    block = edited((root,), convert)
    return None if block == (root,) else block


def reading_from_a_copy(root: For, fresh: Namer, arrays: Iterable[Array]) -> Block:
    """Where later iterations overwrite what earlier ones read, those read a copy instead.

    The caller must have shown that no read of these arrays sees a write of the same loop.
    """
    copies = {a: Array(fresh(f"{a.name}_before"), a.type, a.ndim, "temporary") for a in arrays}

    def redirect(part: Expr) -> Expr | None:
        if isinstance(part, Load) and part.array in copies:
            index = tuple(rewritten(at, redirect) for at in part.index)
            return Load(copies[part.array], index, part.at)
        return None

    def in_block(block: Block) -> Block:
        return tuple(with_expressions(each, lambda e: rewritten(e, redirect)) for each in block)

    made = [
        Allocate(copy, tuple(Dim(old, axis) for axis in range(old.ndim)), old, root.at)
        for old, copy in copies.items()
    ]
    return *made, *in_every_function((root,), in_block)


def with_guarded_stores(root: For, fresh: Namer) -> Block | None:
    """Assumes that a store which depends on the array's own values spares the cells that all read.

    In Floyd-Warshall every iteration reads row and column k, and could write there, but does so
    only if `dist[k, k] < 0`. The kernel raises if it would, and is otherwise free of conflicts.
    """
    is_invariant = invariance(root)
    loads = [p for s in statements(root.body) for p in expressions(s) if isinstance(p, Load)]

    def guard(stmt: Stmt) -> Block | None:
        if not isinstance(stmt := _as_contest(stmt), If):
            return None
        tested = {p.array for p in parts(stmt.test) if isinstance(p, Load)}
        tests = {
            apply("ne", mine, theirs): store
            for store in stmt.then
            if isinstance(store, Store) and store.array in tested
            for load in loads
            if load.array is store.array
            for mine, theirs in zip(store.index, load.index, strict=True)
            if isinstance(mine, Var) and is_invariant(theirs) and not is_invariant(mine)
        }
        guards = [
            Require(
                test, ASSUMED, f"{store.array.label} is changed only where {text(test)}", store.at
            )
            for test, store in tests.items()
        ]
        return (replace(stmt, then=(*guards, *stmt.then)),) if guards else None

    block = edited((root,), guard)
    return None if block == (root,) else block


def _as_contest(stmt: Stmt) -> Stmt:
    """`a[i] = min(a[i], x)` as `if x < a[i]: a[i] = x`, which is what Python's `min` does."""
    match stmt:
        case Store(array, index, Op(row, (own, term))) if (
            row.meaning in ("min", "max") and own == Load(array, index) and term.type == own.type
        ):
            test = apply("lt" if row.meaning == "min" else "gt", term, own)
            return If(test, in_every_function((replace(stmt, value=term),), tuple), (), stmt.at)
    return stmt


def counted(root: For, fresh: Namer) -> Block:
    """Gives the loops whose step is no small constant an index that counts from 0."""
    is_invariant = invariance(root)

    def count(stmt: Stmt) -> Block | None:
        if not isinstance(stmt, For) or abs(value_of(stmt.step) or _MAX_STEP) < _MAX_STEP:
            return None
        if not all(map(is_invariant, (stmt.start, stmt.stop, stmt.step))):
            return None
        number = Var(fresh(f"{stmt.index.name}_number"), INT)
        first = Assign(stmt.index, plus(stmt.start, times(stmt.step, number)), stmt.at)
        total = trips_of(stmt)
        return (For(number, ZERO, total, ONE, (first, *edited(stmt.body, count)), stmt.at),)

    return edited((root,), count)


_MAX_STEP = 2**16
"""Times the invocations past the end of a workgroup, a step must not leave `i32`."""
