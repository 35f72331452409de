"""Spares a new array its fill or its copy, where the first kernel to use it can do without.

- If that kernel writes every cell and reads none, the array is left empty.
- If each invocation has a cell, or a few, of its own, it gives them their first value itself. A
  kernel that leaves a margin alone is widened to cover it. `registers` then makes one store of
  `zeros` and `+=`, or of `zeros` and a store under an `if`.
"""

import itertools
import math
from dataclasses import dataclass, replace

from matrixlog.draft.plan.editing import edited
from matrixlog.draft.plan.kernels import long_loops, spread_loops
from matrixlog.draft.plan.nests import may_raise
from matrixlog.draft.tune.cells import (
    Indices,
    as_stored,
    cells_in,
    end_test,
    read_unseen,
    with_values,
)
from matrixlog.draft.tune.effects import effects
from matrixlog.draft.tune.fusion import NEAR
from matrixlog.draft.tune.tuning import Tuning, body_of, host_blocks, is_plain, is_single, nested
from matrixlog.program.build import ONE, ZERO, all_of, apply, const, minus, plus, value_of
from matrixlog.program.nodes import (
    Allocate,
    Array,
    Block,
    Const,
    Dim,
    Expr,
    For,
    If,
    Load,
    Stmt,
    Store,
)
from matrixlog.program.walk import arrays_read, jumps

_MAX_OWN_CELLS = 4
"""Of one invocation, that it fills with a line each: the coordinates of a point, or a pixel."""


def by_the_first_kernel(tuning: Tuning) -> Block:
    new: dict[Stmt, Block] = {}
    for block in host_blocks(tuning.body):
        for position, stmt in enumerate(block):
            if not isinstance(stmt, Allocate) or stmt.fill is None or stmt.array.is_list:
                continue
            root = first_user(tuning, stmt, block[position + 1 :])
            if root is None or root in new or not cannot_raise(tuning, stmt):
                continue
            if _overwrites(tuning, root, stmt.array):
                new[stmt] = (replace(stmt, fill=None),)
            elif kernel := _filling(tuning, root, stmt):
                new[stmt], new[root] = (replace(stmt, fill=None),), (kernel,)
    return edited(tuning.body, new.get)


def first_user(tuning: Tuning, made: Allocate, rest: Block) -> For | None:
    """The kernel that first uses a new array's cells, if its fill would be the same by then."""
    needs = effects(made)
    for stmt in rest:
        own = effects(stmt)
        if made.array in own.loads | own.stores | own.binds:
            return stmt if is_plain(stmt) and made.array not in own.binds else None
        if own.may_leave or own.disturbs(needs, tuning.aliases.anywhere):
            break
    return None


def cannot_raise(tuning: Tuning, made: Allocate) -> bool:
    """Whether NumPy certainly accepts the fill of a new array."""
    if made.fill is None or isinstance(made.fill, Array):
        return True
    return as_stored(tuning, made.fill, made.array) is not None and not may_raise(
        made, tuning.ranges
    )


def _is_plain_fill(made: Allocate) -> bool:
    """Whether it is a constant, or a copy that converts nothing."""
    if isinstance(made.fill, Array):
        return made.fill.type == made.array.type and not made.fill.is_list
    return isinstance(made.fill, Const)


def _overwrites(tuning: Tuning, root: For, array: Array) -> bool:
    if array in arrays_read([root]):
        return False
    run, indices = tuning.ranges.runs[root], Indices(tuning, root)

    def covers(loop: For, position: Expr, axis: int) -> bool:
        offset = indices.offset(position, loop.index)
        return (
            offset is not None
            and loop.step == ONE
            and indices.is_fixed(loop.stop)
            and plus(loop.start, offset) == ZERO
            and value_of(offset) is not None
            and tuning.equal(
                run.when, tuning.term(loop.stop) + value_of(offset), run.entry.lengths[array][axis]
            )
        )

    def in_block(block: Block, loops: tuple[For, ...]) -> bool:
        for stmt in block:
            if isinstance(stmt, Store) and stmt.array is array and len(loops) == array.ndim:
                for order in itertools.permutations(loops):
                    if all(map(covers, order, stmt.index, itertools.count())):
                        return True
            is_whole = isinstance(stmt, For) and not any(jumps(stmt.body))
            if isinstance(stmt, For) and is_whole and in_block(stmt.body, (*loops, stmt)):
                return True
        return False

    return in_block((root,), ())


@dataclass(frozen=True)
class Cover:
    """How one loop of a kernel runs along one axis of an array."""

    loop: For
    axis: int
    offset: Expr
    margins: list[str]
    """The ends, "start" and "stop", at which it may leave cells out."""
    overhangs: bool
    """Whether it may also run past the last cell, for the sake of another array."""

    def is_on(self, array: Array) -> list[Expr]:
        """The test, if any is needed, that the widened loop's index is within the array."""
        return [apply("lt", self.loop.index, Dim(array, self.axis))] * self.overhangs


def covers_of(tuning: Tuning, root: For, array: Array) -> list[Cover] | None:
    """How the kernel's loops lie on the array, if they can be widened to all of its cells."""
    loops, indices = spread_loops(root), Indices(tuning, root)
    cells = [each for each in cells_in([root]) if each.array is array]
    if is_single(root) or not cells or array in read_unseen([root]) or any(jumps(loops[-1].body)):
        return None
    if (owners := indices.owners(cells, loops)) is None:
        return None
    run, found = tuning.ranges.runs[root], []
    for loop, (axis, offset) in zip(loops, owners, strict=True):
        first, shift = value_of(plus(loop.start, offset)), value_of(offset)
        if loop.step != ONE or first is None or shift is None or not 0 <= first <= NEAR:
            return None
        spare = run.entry.lengths[array][axis] - tuning.term(loop.stop) - shift
        is_empty = tuning.term(loop.stop) <= tuning.term(loop.start)
        if not tuning.shows(run.when, spare <= NEAR):
            return None
        falls_short = not tuning.shows(run.when, spare <= 0)
        overhangs = not tuning.shows(
            run.when, (spare >= 0) | is_empty if falls_short else spare == 0
        )
        margins = ["start"] * bool(first) + ["stop"] * falls_short
        found.append(Cover(loop, axis, offset, margins, overhangs))
    # A test around a long loop would keep it from being tiled or shared among invocations.
    return None if any(each.margins for each in found) and long_loops(body_of(root)) else found


def _filling(tuning: Tuning, root: For, made: Allocate) -> For | None:
    array, fill = made.array, made.fill
    if not _is_plain_fill(made) or not (covers := covers_of(tuning, root, array)):
        return None
    aliases = tuning.aliases.within(root)
    if isinstance(fill, Array) and any(aliases.may_be_one(fill, a) for a in effects(root).stores):
        return None
    lengths = tuning.ranges.runs[root].entry.lengths[array]
    positions: list[list[Expr]] = [
        [const(k) for k in range(min(tuning.ranges.constant(n) or 0, _MAX_OWN_CELLS + 1))]
        for n in lengths
    ]
    for each in covers:
        positions[each.axis] = [each.loop.index]
    if not 0 < math.prod(map(len, positions)) <= _MAX_OWN_CELLS:
        return None
    fills = []
    for index in itertools.product(*positions):
        assert fill is not None
        value = Load(fill, index, made.at) if isinstance(fill, Array) else fill
        fills.append(Store(array, index, as_stored(tuning, value, array) or value, made.at))
    loops, body = widened(covers, array, root)
    if tests := [test for each in covers for test in each.is_on(array)]:
        return nested(loops, (If(all_of(*tests), tuple(fills), (), made.at), *body))
    return nested(loops, (*fills, *body))


def widened(covers: list[Cover], array: Array, root: For) -> tuple[list[For], Block]:
    """A kernel's loops and body, with indices that are the array's own and reach all its cells."""
    shifted = {each.loop.index.name: minus(each.loop.index, each.offset) for each in covers}
    body = with_values(body_of(root), shifted)
    if tests := [
        end_test(each.loop, end, each.loop.index, minus(ZERO, each.offset))
        for each in covers
        for end in each.margins
    ]:
        body = (If(all_of(*tests), body, (), root.at),)
    loops = []
    for each in covers:
        stop: Expr = Dim(array, each.axis)
        if each.overhangs:
            own = plus(each.loop.stop, each.offset)
            stop = apply("max", own, stop) if "stop" in each.margins else own
        is_same = not each.margins and each.offset == ZERO
        loops.append(each.loop if is_same else replace(each.loop, start=ZERO, stop=stop))
    return loops, body
