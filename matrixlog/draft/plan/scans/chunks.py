"""Cuts a loop, or a nest that carries its values from row to row, into chunks of iterations."""

from dataclasses import dataclass, replace
from functools import reduce

from matrixlog.draft.plan.editing import Namer, definitions, invariance
from matrixlog.draft.plan.kernels import long_loops, seems_narrow
from matrixlog.draft.plan.nests import may_raise
from matrixlog.draft.plan.tidy import in_every_function
from matrixlog.draft.ranges import Ranges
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
from matrixlog.program.liveness import read_before_set
from matrixlog.program.nodes import (
    Assign,
    Block,
    Expr,
    For,
    Jump,
    Load,
    Op,
    Require,
    Role,
    Store,
    Var,
)
from matrixlog.program.scalars import INT
from matrixlog.program.walk import (
    arrays_read,
    arrays_written,
    assigned,
    expressions,
    jumps,
    parts,
    statements,
    substituted,
    variables,
)

CHUNK = 8
"""Iterations. Eight floats are one sector of memory. Over 30M floats on an H100, a pass with chunks
of 4, 8, 16 and 32 took 0.064, 0.059, 0.079 and 0.136 ms."""


def has_any(loop: For) -> Expr:
    return apply("gt" if value_of(loop.step) > 0 else "lt", loop.stop, loop.start)


def number_of(loop: For) -> Expr:
    """Which iteration it is, from 0."""
    done = minus(loop.index, loop.start)
    if abs(value_of(loop.step)) == 1:
        return times(done, loop.step)
    return apply("floor_divide", done, loop.step)


def is_plain(loop: For) -> bool:
    """Whether it runs to its end, by a constant step."""
    return bool(value_of(loop.step)) and all(
        isinstance(each, Jump) and each.kind == "continue" for each in jumps(loop.body)
    )


def rows_of(root: For, ranges: Ranges) -> int:
    """How many loops of the nest stand around the one to cut.

    That goes no deeper than the loops that one array spans, so there are fewer chunks than cells.
    """
    loops, is_invariant, known = [root], invariance(root), definitions(root)
    best, shared = 0, read_before_set(root.body) | ranges.judge.live[root]
    while loops[-1].body and isinstance(inner := loops[-1].body[-1], For):
        first = loops[-1].body[:-1]
        ends = (substituted(each, known) for each in (inner.start, inner.stop))
        if (
            not (is_plain(inner) and all(map(is_invariant, ends)))
            or known.keys() & shared
            or seems_narrow(inner, ranges)
            or not all(isinstance(s, Assign | Require) and not may_raise(s, ranges) for s in first)
            or assigned(first) & (shared | assigned(inner.body))
            or arrays_read(first) & arrays_written(root.body)
            or any(variables(*expressions(s)) & assigned(inner.body) for s in first)
        ):
            break
        loops.append(inner)
        best = len(loops) - 1 if is_spanned(loops, known) else best
    return best


def is_spanned(loops: list[For], known: dict[str, Expr]) -> bool:
    """Whether the nest reads or writes a cell of some array for each of its iterations."""
    for stmt in statements(loops[-1].body):
        for cell in (stmt, *expressions(stmt)):
            if isinstance(cell, Load | Store):
                index = [substituted(at, known) for at in cell.index]
                products = [p for at in index for p in parts(at) if isinstance(p, Op)]
                axes = len(index) + sum(each.meaning == "multiply" for each in products)
                if axes >= len(loops) and variables(*index) >= {each.index.name for each in loops}:
                    return True
    return False


@dataclass(frozen=True)
class Chunks:
    lines: tuple[For, ...]
    """The loops around whose iterations each have a scan of their own. Only their heads count."""
    rows: tuple[For, ...]
    """Likewise, those through which the values run on."""
    loop: For
    size: int
    index: Var
    per_row: Expr

    @staticmethod
    def of(root: For, rows: int, lines: tuple[For, ...], fresh: Namer) -> "Chunks":
        """What stands between the loops of the nest moves into the innermost."""
        known, around, loop, first = definitions(root), [], root, Block()
        for _ in range(rows):
            around.append(loop)
            inner, first = loop.body[-1], (*first, *loop.body[:-1])
            assert isinstance(inner, For)
            start, stop = (substituted(each, known) for each in (inner.start, inner.stop))
            loop = replace(inner, start=start, stop=stop)
        loop = replace(loop, body=(*first, *loop.body))
        size = 1 if long_loops(loop.body) else CHUNK
        count = trips_of(loop)
        per_row = (
            count if size == 1 else apply("floor_divide", plus(count, const(size - 1)), const(size))
        )
        return Chunks(lines, tuple(around), loop, size, Var(fresh("chunk"), INT), per_row)

    @property
    def exist(self) -> Expr:
        return all_of(*map(has_any, (*self.rows, self.loop)))

    @property
    def count(self) -> Expr:
        """In one line."""
        return reduce(times, (*(trips_of(each) for each in self.rows), self.per_row))

    @property
    def iterations(self) -> Expr:
        return reduce(times, map(trips_of, (*self.rows, self.loop)))

    @property
    def number(self) -> Expr:
        """The chunk's place in its line."""
        done: Expr = ZERO
        for each in self.rows:
            done = plus(times(done, trips_of(each)), number_of(each))
        return plus(times(done, self.per_row), self.index)

    @property
    def shape(self) -> tuple[Expr, ...]:
        """With a cell for each chunk, and one more in each line."""
        return *map(trips_of, self.lines), plus(self.count, ONE)

    def cell(self, position: Expr) -> tuple[Expr, ...]:
        return *map(number_of, self.lines), position

    def running(self, body: Block) -> Block:
        """Runs the body for each iteration of the chunk."""
        loop, stride = self.loop, const(self.size * int(value_of(self.loop.step)))
        first = plus(loop.start, times(stride, self.index))
        if self.size == 1 and not any(jumps(body)):
            return Assign(loop.index, first, loop.at), *body
        stop = apply("min" if value_of(stride) > 0 else "max", plus(first, stride), loop.stop)
        return (replace(loop, start=first, stop=stop, body=body, is_spread=False, role=None),)

    def each(self, body: Block, role: Role) -> For:
        """The loops over all chunks. They share no node with any others."""
        nest = For(self.index, ZERO, self.per_row, ONE, body, self.loop.at, True, role=role)
        for each in reversed(self.rows):
            nest = replace(each, body=(nest,), role=role)
        for each in reversed(self.lines):
            own = each.role and replace(role, apart=each.role.apart)
            nest = replace(each, body=(nest,), is_spread=False, role=own)
        (made,) = in_every_function((nest,), tuple)
        assert isinstance(made, For)
        return made
