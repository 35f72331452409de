"""Teams: several invocations of a workgroup run one iteration together, and share its long loops.

That gives a GPU enough to do when there are few iterations, and coalesces the reads of a loop along
rows. How large a team is, down to one, is decided at each launch (see `draft/runtime/grid.py`).

Condition: the kernel has at most two axes, and every long loop at the top of its body, or in a
branch there, can be shared (see `shared_loops.py`). All members work out the scalars between those
loops, and the first member, the leader, makes the stores.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import dropwhile

from matrixlog.draft.plan.editing import definitions, invariance
from matrixlog.draft.plan.kernels import Form, Kernel, seems_narrow
from matrixlog.draft.plan.planner import Plan
from matrixlog.draft.shape.cells import cells_in, subscripts
from matrixlog.draft.shape.shared_loops import SharedLoop, shared_loop
from matrixlog.program.build import ONE, apply, times, trips_of, value_of
from matrixlog.program.liveness import read_before_set
from matrixlog.program.nodes import Array, Assign, Block, Dim, Expr, For, If, Op, Stmt, Var, While
from matrixlog.program.walk import (
    arrays_read,
    arrays_written,
    assigned,
    jumps,
    parts,
    statements,
    substituted,
    variables,
)

_SAFE_ON_THE_HOST = ("add", "subtract", "multiply", "negative", "min", "max", "truncate", "bound")


@dataclass(frozen=True)
class Teams(Form):
    axis: int
    """The members of a team lie along x (0) if the terms are neighbours in memory, else along y."""
    terms: Expr
    """About how many iterations there are to share, for the host to work out."""
    shared: dict[Stmt, SharedLoop]
    alone: set[Stmt] = field(default_factory=set)
    """The statements that only the leader runs."""
    barriers: set[Stmt] = field(default_factory=set)
    """Those that must wait until other members have read or written what they touch."""
    may_split: bool = False
    """Whether several workgroups can share the loop, each leaving its piece of the folds."""


def teams_of(kernel: Kernel, plan: Plan) -> Teams | None:
    if len(kernel.loops) > 2:
        return None
    shared: dict[Stmt, SharedLoop] = {}
    for loop in _top_loops(kernel.body):
        if isinstance(loop, While):
            return None
        if not _is_window(loop, kernel) and (found := shared_loop(loop, kernel, plan)):
            shared[loop] = _along_rows(found, kernel, plan)
        elif not seems_narrow(loop, plan.ranges):
            return None
    counts = [count for each in shared.values() if (count := _terms(each.divided, kernel))]
    if not counts:
        return None
    terms = reduce(lambda a, b: apply("max", a, b), dict.fromkeys(counts))
    is_along_rows = sum(_along_rows_score(each.divided, kernel) for each in shared.values()) > 0
    teams = Teams(0 if is_along_rows else 1, terms, shared)
    if not _Roles(kernel, teams).assign(kernel.body, ()):
        return None
    return replace(teams, may_split=_may_split(kernel, teams))


def has_effects(block: Block, kernel: Kernel) -> bool:
    """Whether running the block twice would be noticed outside its iteration."""
    folded = {each.variable.name for each in kernel.sums}
    return bool(arrays_written(block) - set(kernel.private) or assigned(block) & folded)


def _top_loops(block: Block) -> Iterator[For | While]:
    for stmt in block:
        if isinstance(stmt, For | While):
            yield stmt
        elif isinstance(stmt, If):
            yield from _top_loops((*stmt.then, *stmt.otherwise))


def _is_window(loop: For, kernel: Kernel) -> bool:
    """Whether it runs over the neighbours of a cell of a grid. The grid alone is enough work."""
    spread = {each.index.name for each in kernel.loops}
    return len(spread) > 1 and any(
        loop.index.name in names and names & spread
        for cell in cells_in(loop.body)
        for names in subscripts(cell, kernel, loop)
    )


def _along_rows_score(loop: For, kernel: Kernel) -> int:
    """Above 0 if, where each iteration has cells of its own, `loop` steps from one to the next."""
    spread, score = {each.index.name for each in kernel.loops}, 0
    has_own_range = _terms_by_bounds(loop, kernel) is None
    for cell in cells_in(loop.body):
        names = subscripts(cell, kernel)
        every = set().union(*names)
        if loop.index.name in every and (spread <= every or has_own_range):
            score += -1 if names[-1] & spread else int(loop.index.name in names[-1])
    return score


def _along_rows(shared: SharedLoop, kernel: Kernel, plan: Plan) -> SharedLoop:
    """In a nest over a plane, deals out the cells of each row in place of the rows."""
    *before, inner = shared.loop.body
    if (
        shared.choices
        or not isinstance(inner, For)
        or not all(isinstance(each, Assign) for each in before)
        or assigned(before) & read_before_set(shared.loop.body)
        or arrays_read(before) & arrays_written(inner.body)
        or seems_narrow(inner, plan.ranges)
        or _along_rows_score(inner, kernel) <= 0
        or not any(
            {shared.loop.index.name, inner.index.name, kernel.root.index.name}
            <= set().union(*subscripts(cell, kernel))
            for cell in cells_in(inner.body)
        )
    ):
        return shared
    found = shared_loop(inner, kernel, plan)
    is_alike = found and not found.choices and found.variables == shared.variables
    return replace(shared, divided=inner) if is_alike and _terms(inner, kernel) else shared


def _terms_by_bounds(loop: For, kernel: Kernel) -> Expr | None:
    """The most iterations of a loop whose bounds follow from sizes and the kernel's indices."""
    counts = [substituted(trips_of(loop), definitions(kernel.root))]
    for outer in kernel.loops:
        ends = [{outer.index.name: end} for end in (outer.start, outer.stop)]
        counts = [_tidied(substituted(count, end)) for count in counts for end in ends]
    counts = [each for each in dict.fromkeys(counts) if value_of(each) not in range(-1, 2)]
    is_safe = all(
        part.meaning in _SAFE_ON_THE_HOST
        or (part.meaning == "floor_divide" and value_of(part.args[1]))
        for count in counts
        for part in parts(count)
        if isinstance(part, Op)
    )
    if not (counts and is_safe and all(map(invariance(kernel.root), counts))):
        return None
    return reduce(lambda a, b: apply("max", a, b), counts)


def _tidied(count: Expr) -> Expr:
    return times(count, ONE)


def _terms(loop: For, kernel: Kernel) -> Expr | None:
    """Where the bounds come from the data, as in a sparse matrix, rows are taken to be alike."""
    if (count := _terms_by_bounds(loop, kernel)) is not None:
        return count
    rows = reduce(times, (trips_of(each) for each in kernel.loops))
    for cell in cells_in(loop.body):
        first = cell.index[0]
        if isinstance(first, Var) and first.name == loop.index.name:
            length = Dim(cell.array, 0)
            if cell.array not in kernel.private and variables(loop.start):
                return apply("floor_divide", length, apply("max", rows, ONE))
    return None


class _Roles:
    """Decides who runs each statement around the shared loops, and where the team must wait."""

    def __init__(self, kernel: Kernel, teams: Teams) -> None:
        self._kernel, self._teams = kernel, teams
        self._common = arrays_written(kernel.body) - {*kernel.private, *kernel.atomics}
        self._pending: list[tuple[set[Array], set[Array], bool]] = []
        """What was read and written since the last barrier, and whether by the leader alone."""

    def assign(self, block: Block, later: Block) -> bool:
        """Whether every statement has found a role. `later` is what may follow the block."""
        teams = self._teams
        for position, stmt in enumerate(block):
            rest = (*block[position + 1 :], *later)
            if isinstance(stmt, If) and self._shares((stmt,)):
                self._touch(stmt, (If(stmt.test, (), (), stmt.at),), is_alone=False)
                if not (self.assign(stmt.then, rest) and self.assign(stmt.otherwise, rest)):
                    return False
                continue
            is_alone = stmt not in teams.shared and self._is_for_the_leader(stmt, rest)
            if is_alone:
                teams.alone.add(stmt)
            elif stmt not in teams.shared and (
                self._common & arrays_written([stmt]) & arrays_read([stmt])
            ):
                return False  # It would need a barrier inside.
            self._touch(stmt, (stmt,), is_alone=is_alone)
        return True

    def _shares(self, block: Block) -> bool:
        return any(each in self._teams.shared for each in statements(block))

    def _is_for_the_leader(self, stmt: Stmt, rest: Block) -> bool:
        kernel, shared = self._kernel, self._teams.shared
        # Shares are combined even in a branch that is not taken, so its loops count as following.
        later = dropwhile(lambda each: each is not stmt, statements(kernel.body))
        if not (following := [shared[each] for each in later if each in shared]):
            return True
        combined = {variable.name for each in following for variable in each.variables}
        folded = {each.variable.name for each in kernel.sums}
        is_needed = (
            (assigned([stmt]) - folded) & (read_before_set(rest) | combined)
            or arrays_written([stmt]) & set(kernel.private)
            or any(jumps([stmt]))
        )
        return has_effects((stmt,), kernel) and not is_needed

    def _touch(self, stmt: Stmt, block: Block, *, is_alone: bool) -> None:
        read, written = self._common & arrays_read(block), self._common & arrays_written(block)
        if any(
            (written & (was_read | was_written) or read & was_written)
            and not (is_alone and was_alone)
            for was_read, was_written, was_alone in self._pending
        ):
            self._teams.barriers.add(stmt)
            self._pending.clear()
        self._pending.append((read, written, is_alone))


def _may_split(kernel: Kernel, teams: Teams) -> bool:
    """One loop that only folds, with nothing before it that may not be done again."""
    (shared, *others) = teams.shared.values()
    if others or shared.loop not in kernel.body or not shared.variables:
        return False
    until = kernel.body[: kernel.body.index(shared.loop) + 1]
    if until == kernel.body:
        return False
    return not (kernel.is_reduction or kernel.atomics or has_effects(until, kernel))
