"""Makes loops a perfect nest, in which all the work is in the innermost body."""

from dataclasses import dataclass, replace

from matrixlog.draft.plan.editing import Namer, definitions, invariance
from matrixlog.draft.plan.kernels import is_short
from matrixlog.draft.plan.nests import may_raise
from matrixlog.draft.ranges import Ranges
from matrixlog.program.build import (
    ONE,
    ZERO,
    all_of,
    apply,
    from_terms,
    minus,
    negated,
    plus,
    terms,
    times,
    trips_of,
    truth,
    value_of,
)
from matrixlog.program.liveness import read_before_set
from matrixlog.program.nodes import (
    Assign,
    Block,
    Expr,
    For,
    If,
    Op,
    Require,
    Stmt,
    Var,
    While,
)
from matrixlog.program.scalars import BOOL, INT
from matrixlog.program.walk import (
    arrays_made,
    arrays_read,
    arrays_written,
    assigned,
    blocks,
    jumps,
    statements,
    substituted,
    variables,
    variables_read,
)


@dataclass(frozen=True)
class Nest:
    """Each loop's step is 1 or -1. Only the columns' bounds may vary, and only with the row."""

    plane: For | None
    row: For
    column: For
    cell: Block
    """What one iteration does. The bodies of the three loops are out of date."""

    @property
    def outer(self) -> list[For]:
        return [self.plane, self.row] if self.plane else [self.row]

    def loop(self) -> For:
        """The nest as a statement, in its original order."""
        result = replace(self.column, body=self.cell)
        for each in reversed(self.outer):
            result = replace(each, body=(result,))
        return result

    def loops_in(self, root: Stmt) -> list[For]:
        """The two or three loops of a statement that `loop` has given."""
        return [s for s in statements([root]) if isinstance(s, For)][: len(self.outer) + 1]

    @property
    def is_rectangular(self) -> bool:
        return self.row.index.name not in variables(self.column.start, self.column.stop)

    def extent(self, skew: int = 0) -> tuple[Expr, Expr] | None:
        """Bounds, both included, on `skew * position(row) + position(column)` over the nest."""
        sign, delay = direction(self.column), plus(ZERO, position(self.row), skew)
        first = plus(delay, self.column.start, sign)
        last = minus(plus(delay, self.column.stop, sign), ONE)
        low, high = _extreme(first, self.row, -1), _extreme(last, self.row, 1)
        return None if low is None or high is None else (low, high)


def direction(loop: For) -> int:
    return int(value_of(loop.step))


def position(loop: For) -> Expr:
    """The index, negated if it counts down, so that it rises as the loop runs."""
    return plus(ZERO, loop.index, direction(loop))


def number(loop: For) -> Expr:
    """How many iterations came before this one."""
    return plus(position(loop), loop.start, -direction(loop))


def count(loop: For) -> Expr:
    return trips_of(loop)


def is_before_stop(loop: For) -> Expr:
    return apply("lt" if direction(loop) > 0 else "gt", loop.index, loop.stop)


def is_in_range(loop: For) -> Expr:
    begun = apply("ge" if direction(loop) > 0 else "le", loop.index, loop.start)
    return all_of(begun, is_before_stop(loop))


def _extreme(expr: Expr, row: For, side: int) -> Expr | None:
    """A bound on `expr` over all rows, from above if `side` is 1 and from below if it is -1."""
    found = terms(expr)
    slope = found.pop(row.index, 0)
    for key, factor in found.items():
        if row.index.name not in variables(key):
            continue
        if not (isinstance(key, Op) and key.meaning in ("min", "max")):
            return None
        rest = plus(expr, key, -factor)
        first, second = (_extreme(plus(rest, arg, factor), row, side) for arg in key.args)
        if first is None or second is None:
            return None
        return apply("max" if (key.meaning == "max") == (factor > 0) else "min", first, second)
    is_last = slope * side * direction(row) > 0
    return plus(from_terms(found), minus(row.stop, row.step) if is_last else row.start, slope)


def writing_loops(block: Block) -> list[For]:
    """Those that may run over rows or columns. One that only folds is a part of a cell's work."""
    return [s for s in block if isinstance(s, For) and not is_short(s) and arrays_written([s])]


def _has_long_work(block: Block) -> bool:
    return any(
        isinstance(s, While) or (isinstance(s, For) and not is_short(s)) for s in statements(block)
    )


def perfect(root: For, ranges: Ranges, fresh: Namer, *, has_planes: bool) -> Nest | None:
    """The nest, with what a row does before and after its columns as two further columns."""
    plane, row, repeated = None, root, list[Stmt]()
    if has_planes:
        (row,) = writing_loops(root.body)
        repeated, rest = _repeatable(root.body[: root.body.index(row)], root, ranges)
        if rest or root.body[-1] is not row:
            return None
        plane = root
    (column,) = writing_loops(row.body)
    at = row.body.index(column)
    skip = next((k for k, stmt in enumerate(row.body[:at]) if _is_skip(stmt)), at)
    shared, before = _repeatable(row.body[:skip], root, ranges)
    after, test = row.body[at + 1 :], row.body[skip]
    if isinstance(test, If):  # A row that is skipped still has its lane, which does nothing.
        is_wanted = Var(fresh("is_wanted"), BOOL)
        between, wanted, after = (
            (If(is_wanted, block, (), test.at),) if block else ()
            for block in (row.body[skip + 1 : at], column.body, after)
        )
        before += [Assign(is_wanted, negated(truth(test.test)), test.at), *between]
        column = replace(column, body=wanted)
    leaves = [*jumps((*before, *after)), *(j for j in jumps(column.body) if _is_final(j))]
    # Each diagonal would wait for the one row that is at its first or last column.
    is_lopsided = _has_long_work((*before, *after)) and not _has_long_work(column.body)
    is_shadowed = column.index.name in assigned((*before, *after))
    if leaves or is_lopsided or is_shadowed or arrays_made((*before, *after)):
        return None

    known, is_invariant = definitions(root), invariance(root)
    loops: list[For] = []
    indices: list[Stmt] = []
    for loop in filter(None, (plane, row, column)):
        start, stop = (substituted(each, known) for each in (loop.start, loop.stop))
        allowed = {row.index.name: ZERO} if loop is column and not indices else {}
        ends_are_known = all(is_invariant(substituted(each, allowed)) for each in (start, stop))
        step = value_of(loop.step)
        if not (ends_are_known and step):
            return None
        loop = replace(loop, start=start, stop=stop)
        if abs(step) > 1:
            counter = Var(fresh(f"{loop.index.name}_number"), INT)
            indices.append(Assign(loop.index, plus(start, times(loop.step, counter)), loop.at))
            loop = replace(loop, index=counter, start=ZERO, stop=count(loop), step=ONE)
        loops.append(loop)
    *outer, column = loops
    column = _with_ends(column, tuple(before), after)
    cell = (*indices, *repeated, *shared, *column.body)
    nest = Nest(outer[0] if plane else None, outer[-1], column, cell)
    return nest if nest.extent() else None


def _is_skip(stmt: Stmt) -> bool:
    """Whether it is `if ...: continue`."""
    is_plain = isinstance(stmt, If) and not stmt.otherwise
    return is_plain and [getattr(each, "kind", "") for each in blocks(stmt)[0]] == ["continue"]


def _is_final(jump: Stmt) -> bool:
    return getattr(jump, "kind", "") != "continue"


def _repeatable(block: Block, root: For, ranges: Ranges) -> tuple[list[Stmt], list[Stmt]]:
    """Parts a block into the assignments that every cell may make again, and all the rest."""
    written = arrays_written([root]) | arrays_made([root])
    aliases, every = ranges.judge.aliases.within(root), list(statements(root.body))
    sites = [s.target.name for s in every if isinstance(s, Assign)]
    outlive = read_before_set((root,)) | ranges.judge.live[root]
    indices = {s.index.name for s in (root, *every) if isinstance(s, For)}
    changing = assigned([root]) - indices
    repeated: list[Stmt] = []
    rest: list[Stmt] = []
    for stmt in block:
        if isinstance(stmt, Require) and not may_raise(stmt, ranges):
            continue
        if (
            isinstance(stmt, Assign)
            and sites.count(stmt.target.name) == 1
            and stmt.target.name not in outlive | indices
            and not variables_read(stmt) & changing
            and not any(aliases.may_be_one(a, b) for a in arrays_read([stmt]) for b in written)
            and not may_raise(stmt, ranges)
        ):
            repeated.append(stmt)
            changing.discard(stmt.target.name)
        else:
            rest.append(stmt)
    return repeated, rest


def _with_ends(column: For, before: Block, after: Block) -> For:
    """The loop with an iteration in front that does `before`, and one behind that does `after`."""
    body, start, stop = column.body, column.start, column.stop
    if before or after:  # They run even if the row has no column.
        stop = apply("max" if direction(column) > 0 else "min", stop, start)
    if after:
        body = at_column(column, stop, after, body)
        stop = plus(stop, column.step)
    if before:
        start = minus(start, column.step)
        body = at_column(column, start, before, body)
    return replace(column, start=start, stop=stop, body=body)


def at_column(column: For, where: Expr, block: Block, otherwise: Block) -> Block:
    return (If(apply("eq", column.index, where), block, otherwise, block[0].at),)
