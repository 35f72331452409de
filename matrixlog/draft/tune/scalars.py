"""Keeps on the device the numbers that kernels work out for later kernels, so that no step waits.

Such a variable gets an array of one cell, and its assignments become kernels of one invocation.
Those fuse, and `wgsl/finishing.py` lets one finish the fold before it. The host reads the cell only
where it needs the value.

Condition: the variable has one kind of number, takes no part in an index, and is worked out with
plain arithmetic. The host does not need it in each step anyway.
"""

from collections import defaultdict
from dataclasses import replace

from matrixlog.draft.plan.editing import edited, renamed
from matrixlog.draft.plan.kernels import spread_loops
from matrixlog.draft.tune.folds import (
    Site,
    cell_for,
    finishable_fold,
    fits_a_cell,
    host_sites,
    identity_of,
    read_back,
    start_of,
)
from matrixlog.draft.tune.lists import as_array, is_one_for_each_step
from matrixlog.draft.tune.moving import alone, can_move, guards_for, is_read_back, steers
from matrixlog.draft.tune.registers import SUFFIX
from matrixlog.draft.tune.tuning import (
    Tuning,
    body_of,
    is_kernel,
    is_plain,
    is_single,
    nested,
)
from matrixlog.program.build import ONE, ZERO, apply
from matrixlog.program.liveness import read_before_set
from matrixlog.program.nodes import (
    Allocate,
    Append,
    Array,
    Assign,
    Block,
    Const,
    Expr,
    For,
    Load,
    Return,
    Stmt,
    Store,
    Var,
    While,
)
from matrixlog.program.scalars import Type
from matrixlog.program.walk import (
    assigned,
    expressions,
    statements,
    substituted,
    variables,
    variables_read,
    with_expressions,
)


def on_the_device(tuning: Tuning) -> Block:
    return _Scalars(tuning).rewritten()


def _as_read(name: str, stmt: Stmt) -> Var:
    """The variable with the type that it has where a statement first reads it."""
    every = (part for each in statements([stmt]) for part in expressions(each))
    return next(part for part in every if isinstance(part, Var) and part.name == name)


class _Scalars:
    def __init__(self, tuning: Tuning) -> None:
        self.tuning, self.sites = tuning, list(host_sites(tuning.body))
        self.sets: dict[str, list[Site]] = defaultdict(list)
        self.reads: dict[str, list[Site]] = defaultdict(list)
        for site in self.sites:
            for name in self._set_by(site.stmt):
                self.sets[name].append(site)
            for name in self._read_by(site.stmt):
                self.reads[name].append(site)
        self.kept = {name for name in self.sets if self._can_keep(name)}
        while (fewer := set(filter(self._pays, self._from_the_device()))) != self.kept:
            self.kept = fewer

    def _set_by(self, stmt: Stmt) -> set[str]:
        if is_kernel(stmt):
            return self.tuning.results(stmt)
        if isinstance(stmt, For):
            return {stmt.index.name}
        return {stmt.target.name} if isinstance(stmt, Assign) else set()

    def _read_by(self, stmt: Stmt) -> set[str]:
        if is_kernel(stmt):
            return set(read_before_set((stmt,))) - self.tuning.results(stmt)
        return variables_read(stmt)

    def _type(self, name: str) -> Type:
        every = statements(site.stmt for site in self.sets[name])
        found = (s.target.type for s in every if isinstance(s, Assign) and s.target.name == name)
        return Type(frozenset().union(*(each.kinds for each in found)))

    def _can_keep(self, name: str) -> bool:
        for site in self.sets[name]:
            if isinstance(stmt := site.stmt, Assign):
                is_possible = can_move(stmt.value)
            else:
                is_possible = is_plain(stmt) and finishable_fold(stmt, name) is not None
            if not is_possible:
                return False
        of, users = self._type(name), [site.stmt for site in self.reads[name]]
        as_read = {
            part.type.family
            for stmt in statements(users)
            for part in expressions(stmt)
            if isinstance(part, Var) and part.name == name
        }
        return (
            name not in read_before_set(self.tuning.body)
            and as_read <= {of.family}
            and fits_a_cell(of)
            and not (of.is_integral and any(is_kernel(s) and steers(name, s) for s in users))
        )

    def _needs_the_device(self, value: Expr, names: set[str]) -> bool:
        return bool(variables(value) & names) or is_read_back(self.tuning, value)

    def _from_the_device(self) -> set[str]:
        """Those of the kept variables whose values come from kernels."""
        found: set[str] = set()
        while more := {
            name
            for name in self.kept - found
            if any(self._waits(s, found) for s in self.sets[name])
        }:
            found |= more
        return found

    def _waits(self, site: Site, names: set[str]) -> bool:
        stmt = site.stmt
        return not isinstance(stmt, Assign) or self._needs_the_device(stmt.value, names)

    def _moves(self, site: Site, name: str) -> bool:
        """Whether the statement that reads a variable is a kernel, or will become one."""
        stmt = site.stmt
        if isinstance(stmt, Append):
            return can_move(stmt.value) and is_one_for_each_step(self.tuning, stmt)
        if isinstance(stmt, Assign):
            return stmt.target.name in self.kept
        return is_plain(stmt) and not any(name in variables_read(s) for s in spread_loops(stmt))

    def _pays(self, name: str) -> bool:
        waits = [site for site in self.sets[name] if self._waits(site, self.kept)]
        on_host = [site for site in self.reads[name] if not self._moves(site, name)]
        if any(_is_as_frequent(read, made) for read in on_host for made in waits):
            return False
        if any(isinstance(s.stmt, While) and name in assigned([s.stmt]) for s in on_host):
            return False
        others = [s for s in self.reads[name] if s not in on_host and s not in self.sets[name]]
        return bool(others) or any(each.loops for each in waits)

    def rewritten(self) -> Block:
        tuning = self.tuning
        cells = {name: cell_for(tuning, name, self._type(name)) for name in sorted(self.kept)}
        edit: dict[Stmt, Block] = {}
        before: dict[Stmt, list[Stmt]] = defaultdict(list)
        filled: dict[Array, Expr | None] = {}
        starts = {
            start
            for name in cells
            for site in self.sets[name]
            if is_kernel(site.stmt) and (start := start_of(site, name))
            if not self._needs_the_device(start.value, self.kept)
        }
        for site in self.sites:
            stmt, names = site.stmt, sorted(self._read_by(site.stmt) & self.kept)
            for name in names:
                if not self._moves(site, name):
                    before[stmt].append(read_back(cells[name], _as_read(name, stmt), stmt))
            loads = {n: Load(cells[n], (ZERO,), stmt.at) for n in names if self._moves(site, n)}
            if isinstance(stmt, Assign) and stmt not in starts and self._is_first_value(site):
                cell = cells[stmt.target.name]
                edit[stmt], filled[cell] = (), stmt.value
            elif isinstance(stmt, Assign) and stmt.target.name in cells and stmt not in starts:
                store = Store(cells[stmt.target.name], (ZERO,), stmt.value, stmt.at)
                edit[stmt] = self._as_kernel(store, loads)
            elif isinstance(stmt, Append) and (loads or self._is_worth_moving(site)):
                made, array, store = as_array(tuning, stmt)
                edit[made], edit[stmt] = (), self._as_kernel(store, loads)
                before[site.loops[-1]].append(array)
            elif is_plain(stmt) and (loads or tuning.results(stmt) & self.kept):
                edit[stmt] = self._kernel(site, stmt, loads, cells, starts)
        if not edit:
            return tuning.body

        def rule(stmt: Stmt) -> Block | None:
            if stmt not in before:
                return edit.get(stmt)
            return *before[stmt], *edited((stmt,), lambda s: edit.get(s) if s is stmt else rule(s))

        first = [
            Allocate(each, (ONE,), filled.get(each), tuning.program.at) for each in cells.values()
        ]
        return *first, *edited(tuning.body, rule)

    def _is_first_value(self, site: Site) -> bool:
        """Whether it is `total = 0` before all else, so that the cell can be made with that."""
        stmt = site.stmt
        assert isinstance(stmt, Assign)
        name, is_zero = stmt.target.name, isinstance(stmt.value, Const) and stmt.value.value == 0
        return is_zero and name in self.kept and self.sets[name][0] is site and not site.loops

    def _is_worth_moving(self, site: Site) -> bool:
        assert isinstance(site.stmt, Append)
        return is_read_back(self.tuning, site.stmt.value) and self._moves(site, "")

    def _as_kernel(self, store: Store, loads: dict[str, Load]) -> Block:
        new = with_expressions(store, lambda each: substituted(each, loads))
        return *guards_for(self.tuning, store.value), alone(new)

    def _kernel(
        self,
        site: Site,
        root: For,
        loads: dict[str, Load],
        cells: dict[str, Array],
        starts: set[Assign],
    ) -> Block:
        """The kernel, reading its scalars from cells, and what takes its folds to theirs."""
        if is_single(root):
            body = tuple(with_expressions(s, lambda e: substituted(e, loads)) for s in root.body)
        else:
            own = {name: self.tuning.fresh(name + SUFFIX) for name in loads}
            first = (Assign(Var(own[n], load.type), load, root.at) for n, load in loads.items())
            body = (*first, *renamed(body_of(root), own))
        before: list[Stmt] = []
        after: list[Stmt] = []
        for name in sorted(self.tuning.results(root) & self.kept):
            fold = finishable_fold(root, name)
            assert fold is not None
            total: Expr = fold.variable
            if start_of(site, name) not in starts:
                # The value so far is in the cell, so the kernel folds only its own terms.
                part, identity = (
                    Var(self.tuning.fresh(f"{name}_more"), total.type),
                    identity_of(fold),
                )
                assert identity is not None
                before.append(Assign(replace(part, type=identity.type), identity, root.at))
                body = renamed(body, {name: part.name})
                total = apply(fold.operator, Load(cells[name], (ZERO,), root.at), part)
            after.append(Store(cells[name], (ZERO,), total, root.at))
        return *before, nested(spread_loops(root), body), *map(alone, after)


def _is_as_frequent(read: Site, made: Site) -> bool:
    """Whether the host would read a variable as often as a statement sets it."""
    if isinstance(read.stmt, Return) or read.loops[: len(made.loops)] != made.loops:
        return False
    is_under_an_if = read.loops == made.loops and made.stmt not in statements(read.block)
    return not (is_under_an_if and made.loops)
