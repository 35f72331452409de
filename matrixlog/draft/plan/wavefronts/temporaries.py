"""Rids a cell of the arrays that it makes, where those are too large for a lane's registers.

A vector such as `gap = s[i] - t[j]` is worked out again wherever it is read. Any other becomes its
row's slice of one large array.
"""

from dataclasses import replace
from functools import partial

from matrixlog.draft.plan.editing import Namer, arrays_used, definitions, edited, invariance
from matrixlog.draft.plan.kernels import Kernel
from matrixlog.draft.plan.nests import may_raise
from matrixlog.draft.plan.scratch import fits_in_registers, with_a_slice_each
from matrixlog.draft.plan.tidy import in_every_function
from matrixlog.draft.plan.wavefronts.nests import Nest
from matrixlog.draft.ranges import Ranges
from matrixlog.program.build import ONE, ZERO, as_int
from matrixlog.program.nodes import (
    Allocate,
    Array,
    Block,
    Call,
    Dim,
    Expr,
    For,
    Load,
    Stmt,
    Store,
)
from matrixlog.program.walk import (
    arrays_read,
    arrays_written,
    assigned,
    blocks,
    expressions,
    operands,
    rewritten,
    statements,
    substituted,
    variables,
    with_expressions,
)


def _large(nest: Nest) -> list[Array]:
    """Those that are made in one place, and that no helper uses."""
    every = list(statements(nest.cell))
    calls = [part for stmt in every for part in expressions(stmt) if isinstance(part, Call)]
    in_helpers = {array for each in calls for array in arrays_used(each.function.body)}
    made = [stmt for stmt in every if isinstance(stmt, Allocate)]
    return [
        each.array
        for each in made
        if not (fits_in_registers(each.shape) or each.array in in_helpers)
        and sum(other.array is each.array for other in made) == 1
    ]


def _making(nest: Nest, array: Array) -> Allocate:
    return next(s for s in statements(nest.cell) if isinstance(s, Allocate) and s.array is array)


def recomputed(nest: Nest, root: For, ranges: Ranges) -> Nest | None:
    """Without the first vector that can be worked out again. `root` is the nest, in `ranges`."""
    aliases, written = ranges.judge.aliases.within(root), arrays_written(nest.cell)
    every = list(statements(nest.cell))
    for array in _large(nest):
        made = _making(nest, array)
        block = next(b for s in statements([root]) for b in blocks(s) if made in b)
        loop, *rest = block[block.index(made) + 1 :] or (made,)
        stores = [s for s in every if isinstance(s, Store) and s.array is array]
        if not (isinstance(loop, For) and len(stores) == 1 and loop.body == tuple(stores)):
            continue
        (store,) = stores
        loads = [
            p for s in every for p in expressions(s) if isinstance(p, Load) and p.array is array
        ]
        if (
            (loop.start, (loop.stop,), loop.step) == (ZERO, made.shape, ONE)
            and store.index == (loop.index,)
            and store.value.type == array.type
            and not may_raise(store, ranges)
            and not any(aliases.may_be_one(a, b) for a in arrays_read([store]) for b in written)
            and not (variables(store.value) - {loop.index.name} | variables(loop.stop))
            & assigned(rest)
            and not any(array in [o for o in operands(s) if isinstance(o, Array)] for s in every)
            and array
            not in arrays_read(s for s in every if not blocks(s) and s not in statements(rest))
            and all(_counts_from_start(each, ranges) for each in loads)
        ):
            return replace(nest, cell=_without(nest.cell, made, loop, store))
    return None


def _counts_from_start(load: Load, ranges: Ranges) -> bool:
    return ranges.is_in_bounds(load, 0) and ranges.is_within(load.index[0], (0, float("inf")), None)


def _without(cell: Block, made: Allocate, loop: For, store: Store) -> Block:
    def rule(part: Expr) -> Expr | None:
        if isinstance(part, Load) and part.array is made.array:
            return substituted(
                store.value, {loop.index.name: as_int(rewritten(part.index[0], rule))}
            )
        return loop.stop if isinstance(part, Dim) and part.array is made.array else None

    kept = edited(cell, lambda stmt: () if stmt in (made, loop) else None)
    return in_every_function(
        tuple(with_expressions(s, partial(rewritten, rule=rule)) for s in kept), tuple
    )


def with_slices_by_row(nest: Nest, fresh: Namer) -> tuple[Nest, list[Stmt]]:
    """Also gives what makes the large arrays."""
    before: list[Stmt] = []
    for array in _large(nest):
        root = nest.loop()
        shape = tuple(substituted(each, definitions(root)) for each in _making(nest, array).shape)
        if all(map(invariance(root), shape)):
            *outer, _ = nest.loops_in(root)
            wide, sliced = with_a_slice_each(Kernel(outer), array, shape, fresh)
            nest, before = replace(nest, cell=nest.loops_in(sliced)[-1].body), [*before, wide]
    return nest, before
