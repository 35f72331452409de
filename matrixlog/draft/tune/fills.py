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
from matrixlog.draft.plan.kernels import spread_loops
from matrixlog.draft.tune.cells import (
    Indices,
    as_stored,
    cells_in,
    end_test,
    read_unseen,
    with_values,
    within,
)
from matrixlog.draft.tune.effects import effects
from matrixlog.draft.tune.fusion import NEAR
from matrixlog.draft.tune.tuning import (
    Tuning,
    body_of,
    host_blocks,
    is_plain,
    is_single,
    long_loops,
    nested,
)
from matrixlog.program.build import ONE, ZERO, all_of, const, minus, plus, value_of
from matrixlog.program.nodes import (
    Allocate,
    Array,
    Bind,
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
from matrixlog.program.walk import arrays_read, jumps, statements

_MAX_OWN_CELLS = 4
"""Of one invocation, that it fills with a line each: the coordinates of a point, or a pixel."""


def by_the_first_kernel(tuning: Tuning) -> Block:
    new: dict[Stmt, Block] = {}
    for block in host_blocks(tuning.body):
        for position, stmt in enumerate(block):
            if not isinstance(stmt, Allocate) or stmt.fill is None or stmt.array.is_list:
                continue
            root = first_user(tuning, stmt, block[position + 1 :])
            if root is None or root in new:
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
        is_bound = any(isinstance(each, Bind) for each in statements([stmt]))
        if own.may_leave or is_bound or own.disturbs(needs, tuning.aliases.anywhere):
            break
    return None


def _is_plain_fill(tuning: Tuning, made: Allocate) -> bool:
    """Whether it is a copy, or a number that NumPy certainly accepts for the array."""
    if isinstance(made.fill, Array):
        return made.fill.type == made.array.type and not made.fill.is_list
    return isinstance(made.fill, Const) and as_stored(tuning, made.fill, made.array) is not None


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
        if not tuning.shows(run.when, within(spare, 0, NEAR) | is_empty & (spare <= NEAR)):
            return None
        margins = ["start"] * bool(first) + ["stop"] * (not tuning.shows(run.when, spare == 0))
        found.append(Cover(loop, axis, offset, margins))
    # A test around a long loop would keep it from being tiled or shared among invocations.
    return None if any(each.margins for each in found) and long_loops(body_of(root)) else found


def _filling(tuning: Tuning, root: For, made: Allocate) -> For | None:
    array, fill = made.array, made.fill
    if not _is_plain_fill(tuning, made) or not (covers := covers_of(tuning, root, array)):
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
    shifted = {each.loop.index.name: minus(each.loop.index, each.offset) for each in covers}
    body = with_values(body_of(root), shifted)
    if tests := [
        end_test(each.loop, end, each.loop.index, minus(ZERO, each.offset))
        for each in covers
        for end in each.margins
    ]:
        body = (If(all_of(*tests), body, (), root.at),)
    loops = [
        replace(c.loop, start=ZERO, stop=Dim(array, c.axis))
        if c.margins or c.offset != ZERO
        else c.loop
        for c in covers
    ]
    return nested(loops, (*fills, *body))
