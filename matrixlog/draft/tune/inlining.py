"""Computes a temporary's cells where they are read, so that its kernel and its memory go.

Condition: one kernel gives each cell its value with a few assignments that cannot raise, only later
kernels of the same block read the cells, what they are computed from has not changed by then, and
computing them again for each read is cheap.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from matrixlog.draft.plan.editing import CellUpdate, edited, renamed, with_blocks
from matrixlog.draft.plan.kernels import spread_loops
from matrixlog.draft.plan.nests import may_raise
from matrixlog.draft.tune.cells import (
    as_stored,
    cells_in,
    cells_of,
    may_fail,
    read_unseen,
    with_values,
)
from matrixlog.draft.tune.effects import effects, without
from matrixlog.draft.tune.registers import SUFFIX
from matrixlog.draft.tune.tuning import (
    Tuning,
    body_of,
    host_blocks,
    is_plain,
    is_single,
    taking_over,
)
from matrixlog.program.build import ONE, as_int
from matrixlog.program.nodes import (
    Array,
    Assign,
    Block,
    Call,
    Expr,
    For,
    Load,
    Op,
    Stmt,
    Store,
    Var,
    While,
)
from matrixlog.program.proofs.library import z3
from matrixlog.program.scalars import INT
from matrixlog.program.walk import (
    arrays_read,
    arrays_written,
    assigned,
    blocks,
    expressions,
    rewritten,
    variables,
    with_expressions,
)

_BUDGET = 160
"""Of the loads and operations that one cell of the result may repeat. A GPU does about this many in
the time that it takes to store a cell and load it again."""
_FOR_EACH_USE = 6
"""The same, where a cell is read by many invocations, as a row's is by broadcasting."""
_COSTLY = 12
"""What a library function such as `exp` counts as."""

Use = tuple[list[For], Load]
"""A read, and the loops around it in its kernel."""


def into_readers(tuning: Tuning) -> Block:
    edit: dict[Stmt, Block] = {}
    for block in host_blocks(tuning.body):
        for position, root in enumerate(block):
            if is_plain(root) and root not in edit and (store := _only_store(tuning, root)):
                found = _inlined(tuning, root, store, block[position + 1 :])
                if found and not found.keys() & edit.keys():
                    edit |= found | {root: ()}
    return edited(tuning.body, edit.get)


def _only_store(tuning: Tuning, root: For) -> Store | None:
    """The store of a kernel that does nothing but work out each cell of a new array."""
    loops, body = spread_loops(root), body_of(root)
    if is_single(root) or not body or not isinstance(store := body[-1], Store):
        return None
    is_simple = (
        all(isinstance(each, Assign) for each in body[:-1])
        and all(each.step == ONE for each in loops)
        and len(store.index) == len(loops)
        and set(store.index) == {each.index for each in loops}
        and tuning.is_own(store.array)
        and store.array not in arrays_read(body)
        and not tuning.results(root)
        and not any(isinstance(part, Call) for each in body for part in expressions(each))
        # A transposed copy is there to make later reads contiguous.
        and not any(variables(store.index[-1]) & variables(*c.index[:-1]) for c in cells_in(body))
    )
    return store if is_simple else None


def _inlined(tuning: Tuning, root: For, store: Store, rest: Block) -> dict[Stmt, Block] | None:
    array, needs = store.array, effects(root)
    readers = [each for each in rest if is_plain(each) and array in arrays_read([each])]
    others = without(tuning.body, root, *readers)
    if not readers or array in arrays_read(others) | arrays_written([*others, *readers]):
        return None
    between = effects(*rest[: rest.index(readers[-1]) + 1])
    if between.disturbs(needs, tuning.aliases.anywhere) or array in read_unseen(readers):
        return None
    uses = [use for each in readers for use in _uses((each,), array, [])]
    if not _is_cheap(body_of(root), array, uses):
        return None
    ranges, value = tuning.ranges, as_stored(tuning, store.value, array)
    if (
        value is None
        or any(may_raise(each, ranges) for each in body_of(root))
        or not all(ranges.is_in_bounds(store, axis) for axis in range(array.ndim))
        or not all(_was_written(tuning, root, store, use) for use in uses)
    ):
        return None
    first: dict[For, list[Stmt]] = defaultdict(list)
    names: dict[For, dict[Expr, Var]] = defaultdict(dict)
    for (*_, loop), load in uses:
        if load not in names[loop]:
            names[loop][load] = cell = Var(tuning.fresh(array.name + SUFFIX), array.type)
            body = (*body_of(root)[:-1], CellUpdate(cell, value, store.at))
            body = renamed(body, {name: tuning.fresh(name) for name in sorted(assigned(body[:-1]))})
            at = {v.name: as_int(k) for v, k in zip(store.index, load.index, strict=True)}  # type: ignore[union-attr]
            first[loop] += with_values(body, at)

    def rebuilt(stmt: Stmt, known: dict[Expr, Var]) -> Stmt:
        own = with_expressions(with_blocks(stmt, lambda _: ()), lambda e: rewritten(e, known.get))
        if isinstance(stmt, For) and isinstance(own, For):
            body = (rebuilt(each, names[stmt]) for each in stmt.body)
            return replace(own, body=(*first[stmt], *body))
        inner = iter(blocks(stmt))
        return with_blocks(own, lambda _: tuple(rebuilt(each, known) for each in next(inner)))

    new = {each: rebuilt(each, {}) for each in readers}
    return {old: (taking_over(each, root),) for old, each in new.items() if isinstance(each, For)}


def _uses(block: Block, array: Array, loops: list[For]) -> Iterator[Use]:
    for stmt in block:
        inside = [] if isinstance(stmt, While) else loops  # Such a use is refused.
        for cell in cells_of(stmt):
            if isinstance(cell, Load) and cell.array is array:
                yield inside, cell
        for inner in blocks(stmt):
            yield from _uses(inner, array, [*loops, stmt] if isinstance(stmt, For) else inside)


def _is_cheap(body: Block, array: Array, uses: list[Use]) -> bool:
    cost = sum(_cost(part) for stmt in body for part in expressions(stmt))
    distinct = {(*loops[-1:], load) for loops, load in uses}
    shared = [loops for loops, _ in uses if len(loops) > array.ndim]
    if any(not loops[-1].is_spread for loops in shared):
        return False  # A product reads each cell many times over.
    return cost <= _FOR_EACH_USE if shared else cost * (len(distinct) - 1) <= _BUDGET


def _cost(part: Expr) -> int:
    if isinstance(part, Op) and part.type != INT:
        is_library = "." in part.operator.python or part.meaning == "power"
        return _COSTLY if is_library and part.meaning not in ("minimum", "maximum", "abs") else 1
    return int(isinstance(part, Load))


def _was_written(tuning: Tuning, root: For, store: Store, use: Use) -> bool:
    """Whether, from the start of its loop's body, the read names a cell that the kernel wrote."""
    loops, load = use
    if not loops or any(map(may_fail, load.index)):
        return False
    if variables(*load.index) & assigned(loops[-1].body):
        return False
    by_index = {each.index: each for each in spread_loops(root)}
    tests = []
    for own, position in zip(store.index, load.index, strict=True):
        assert isinstance(own, Var)
        at, loop = tuning.term(position), by_index[own]
        tests += [at >= 0, at >= tuning.term(loop.start), at < tuning.term(loop.stop)]
    return tuning.shows(tuning.ranges.runs[loops[-1]].inside, z3.And(tests))
