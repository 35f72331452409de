"""Recognises a *gate*: an `if` that tests a cell, and stores into it if the test holds."""

from dataclasses import dataclass, replace

from matrixlog.draft.plan.editing import invariance
from matrixlog.program.build import cast, conjuncts
from matrixlog.program.nodes import (
    Array,
    Assign,
    Block,
    Expr,
    For,
    If,
    Load,
    Op,
    Store,
    Var,
)
from matrixlog.program.scalars import INT
from matrixlog.program.walk import (
    arrays_made,
    arrays_read,
    arrays_written,
    assigned,
    blocks,
    jumps,
    parts,
    rewritten,
    statements,
    substituted,
    variables,
)

_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
_OPPOSITE = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt"}


@dataclass(frozen=True)
class Contest:
    """`key < rival`, or another such comparison, where the store then makes the key the rival."""

    store: Store
    key: Expr
    rival: Expr
    """The cell itself, or a function of it such as `abs(cell)` or `x[cell]`."""
    relation: str
    """`lt`, `le`, `gt` or `ge`, with the key on its left."""
    is_negated: bool = False
    """Whether it was written as `not key >= rival`, which a NaN on either side passes."""
    nan_wins: bool = False
    """Whether `or isnan(key)` follows."""

    @property
    def operator(self) -> str:
        return "min" if self.relation[0] == "l" else "max"

    @property
    def ties_win(self) -> bool:
        return self.relation[1] == "e"


@dataclass(frozen=True)
class Vacancy:
    """A test that a cell is still empty, such as `cell == -1` or `not cell`."""

    test: Expr
    store: Store

    @property
    def after_store(self) -> Expr:
        """The test as it would come out once the store is made."""
        array, value = self.store.array, self.store.value
        is_kept = value.type == INT and array.type.family == "int" and array.type.dtype.kind == "i"
        return _with_cell_as(self.test, self.store, value if is_kept else cast(value, array.type))


@dataclass(frozen=True)
class Gate:
    branch: If
    test: Expr
    """The condition that is about the cell: the contest, the vacancy, or `or` of both."""
    contest: Contest | None
    vacancy: Vacancy | None

    @property
    def store(self) -> Store:
        found = self.contest or self.vacancy
        assert found is not None
        return found.store

    @property
    def rule(self) -> tuple[object, ...]:
        """What all the gates of an array must agree on."""
        contest, vacancy = self.contest, self.vacancy
        return (
            contest
            and (contest.relation, contest.nan_wins, _formula(contest.rival, contest.store)),
            vacancy and _formula(vacancy.test, vacancy.store),
        )


def _with_cell_as(expr: Expr, store: Store, value: Expr) -> Expr:
    """The expression with `value` in the place of the cell that is stored into."""
    cell = Load(store.array, store.index)
    return rewritten(expr, lambda part: value if part == cell else None)


def _formula(expr: Expr, store: Store) -> Expr:
    """The expression with a blank for that cell."""
    return _with_cell_as(expr, store, Var(f" {store.array.name}", store.array.type))


def gate_of(branch: If, root: For) -> Gate | None:
    written = arrays_written(branch.then) - arrays_made(root.body)
    about = [each for each in conjuncts(branch.test) if _cells(each, written)]
    if len(about) != 1 or any(jumps([branch])):
        return None
    stores: dict[Load, Store] = {}
    for cell in _cells(about[0], written):
        own = [s for s in branch.then if isinstance(s, Store) and s.array is cell.array]
        if len(own) == 1 and own[0].index == cell.index:
            stores[cell] = own[0]
    if stores.keys() != _cells(about[0], written) or len({cell.index for cell in stores}) > 1:
        return None
    options = _disjuncts(about[0])
    contests = {each: found for each in options if (found := _contest(each, stores, branch, root))}
    contest = next(iter(contests.values()), None)
    options = [each for each in options if each not in contests]
    if contest and (is_nan := _nan_tests(options, contest.key)):
        contest, options = replace(contest, nan_wins=True), [o for o in options if o not in is_nan]
    vacancy = _vacancy(options[0], stores, root) if len(options) == 1 else None
    if (
        len(contests) > 1
        or (options and not vacancy)
        or (contest and contest.is_negated and vacancy)
    ):
        return None
    gate = Gate(branch, about[0], contest, vacancy)
    fixed = variables(*gate.store.index, *([contest.key] if contest else []))
    return None if fixed & assigned(branch.then) else gate


def _cells(test: Expr, arrays: set[Array]) -> set[Load]:
    return {part for part in parts(test) if isinstance(part, Load) and part.array in arrays}


def _disjuncts(test: Expr) -> list[Expr]:
    if isinstance(test, Op) and test.meaning == "or":
        return [part for arg in test.args for part in _disjuncts(arg)]
    return [test]


def _nan_tests(options: list[Expr], key: Expr) -> list[Expr]:
    return [o for o in options if isinstance(o, Op) and o.meaning == "isnan" and o.args == (key,)]


def _contest(test: Expr, stores: dict[Load, Store], branch: If, root: For) -> Contest | None:
    is_negated = isinstance(test, Op) and test.meaning == "not"
    test = test.args[0] if isinstance(test, Op) and is_negated else test
    if not isinstance(test, Op) or test.meaning not in _MIRRORED:
        return None
    relation = _OPPOSITE[test.meaning] if is_negated else test.meaning
    left, right = test.args
    known, changing = _values_before(branch, root), assigned([root])
    for key, rival, facing in ((left, right, relation), (right, left, _MIRRORED[relation])):
        for store in stores.values():
            formula = _formula(rival, store)
            reads = arrays_read([Assign(Var("", formula.type), formula, store.at)])
            is_fixed = not (
                variables(formula) & changing
                or reads & (arrays_written([root]) | arrays_made([root]))
            )
            after = _with_cell_as(rival, store, store.value)
            is_key = substituted(after, known) == substituted(key, known)
            if is_fixed and is_key and not variables(store.value) & assigned(branch.then):
                return Contest(store, key, rival, facing, is_negated)
    return None


def _values_before(branch: If, root: For) -> dict[str, Expr]:
    """What the variables stand for that are set once, on the way to the branch, from fixed data."""
    sites = [s.target.name for s in statements(root.body) if isinstance(s, Assign)]
    changing, known = arrays_written([root]) | arrays_made([root]), dict[str, Expr]()
    for block in (each for stmt in statements([root]) for each in blocks(stmt)):
        at = next((k for k, stmt in enumerate(block) if branch in statements([stmt])), 0)
        for stmt in block[:at]:
            if isinstance(stmt, Assign) and sites.count(stmt.target.name) == 1:
                value = substituted(stmt.value, known)
                if not (variables(value) & {*sites} or arrays_read([stmt]) & changing):
                    known[stmt.target.name] = value
    return known


def _vacancy(test: Expr, stores: dict[Load, Store], root: For) -> Vacancy | None:
    """The test may depend on nothing that changes but the one cell."""
    cells = [part for part in dict.fromkeys(parts(test)) if part in stores]
    if len(cells) != 1 or not isinstance(cell := cells[0], Load):
        return None
    rest = rewritten(test, lambda part: Var("", INT) if part == cell else None)
    return Vacancy(test, stores[cell]) if invariance(root)(rest) else None


Footprint = frozenset[tuple[Array, tuple[Expr, ...], tuple[tuple[Expr, ...], ...]]]
"""For each store: its array, its index in terms of the gate's cell, and the loops around it."""


def footprint(gate: Gate, root: For) -> Footprint | None:
    """What passing the gate writes, if every iteration that passes at a cell writes just the same.

    The last to pass then leaves no trace of those before it.
    """
    is_invariant, private = invariance(root), arrays_made(gate.branch.then)
    axes = {index: Var(f" axis {k}", INT) for k, index in enumerate(gate.store.index)}

    def of(block: Block, loops: tuple[For, ...]) -> Footprint | None:
        found: Footprint = frozenset()
        own: dict[str, Expr] = {e.index.name: Var(f" loop {k}", INT) for k, e in enumerate(loops)}
        for stmt in block:
            more: Footprint | None = frozenset()
            if not arrays_written([stmt]) - private:
                continue
            if isinstance(stmt, Store):
                index = tuple(axes.get(at) or substituted(at, own) for at in stmt.index)
                ranges = tuple((each.start, each.stop, each.step) for each in loops)
                is_plain = {*axes.values()} <= {*index} and all(map(is_invariant, index))
                more = frozenset([(stmt.array, index, ranges)]) if is_plain else None
            elif isinstance(stmt, If):
                more = of(stmt.then, loops)
                more = more if more == of(stmt.otherwise, loops) else None
            elif isinstance(stmt, For) and not any(jumps(stmt.body)):
                is_fixed = all(map(is_invariant, (stmt.start, stmt.stop, stmt.step)))
                more = of(stmt.body, (*loops, stmt)) if is_fixed else None
            else:
                more = None
            if more is None:
                return None
            found |= more
        return found

    whole = None if gate.branch.otherwise else of(gate.branch.then, ())
    if whole is None or len(axes) < len(gate.store.index):
        return None
    # An array's axes must follow the cell's in one way only, or two cells could share a place.
    ways = {
        (a, tuple(at if at in axes.values() else None for at in index)) for a, index, _ in whole
    }
    return whole if len(ways) == len({array for array, _ in ways}) else None
