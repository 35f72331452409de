"""Updates of both partners, as in `f[i] += push; f[j] -= push`, without atomic operations.

The nest runs twice. The first time it updates `i`'s cells and does all the rest. The second time
it updates `j`'s, with `j` outermost, so that each cell gathers its terms. Each pair is worked out
twice. On an H100 that took a third longer than atomics where few pairs interact, and a thousandth
of their time where all do.
"""

from collections.abc import Collection

from matrixlog.draft.plan.editing import edited
from matrixlog.draft.plan.kernels import is_short
from matrixlog.draft.plan.rearrange.common import afresh, may_be_rearranged, with_arrays
from matrixlog.draft.plan.rearrange.needs import needed
from matrixlog.draft.plan.spreading import as_kernel, can_be_in_a_kernel
from matrixlog.draft.plan.state import Planning, replaced
from matrixlog.program.folds import contest_of
from matrixlog.program.liveness import read_before_set
from matrixlog.program.nodes import Allocate, Array, Block, Dim, For, If, Stmt, Store
from matrixlog.program.walk import (
    arrays_made,
    arrays_read,
    arrays_written,
    assigned,
    statements,
    variables,
)


def as_two_gathers(state: Planning, loop: For) -> Block | None:
    """Both nests as kernels. Only the first may need atomics, for a histogram of the pairs, say."""
    inner = [each for each in loop.body if isinstance(each, For) and not is_short(each)]
    if len(inner) != 1 or not can_be_in_a_kernel(loop):
        return None
    stores = [each for each in statements(loop.body) if isinstance(each, Store)]
    theirs = [
        each
        for each in stores
        if each in statements(inner) and inner[0].index in each.index
        if loop.index.name not in variables(*each.index) and each.array in arrays_read(inner)
        if each.array not in arrays_made(loop.body)
    ]
    has_own = any(loop.index in each.index for each in stores)
    if not (theirs and has_own and may_be_rearranged(state, loop)):
        return None
    judged, shared = state.ranges.judgement(loop), {each.array for each in theirs}
    for array in shared:
        operators = {each.fold for each in judged.run.accesses() if each.array is array}
        if len(operators) > 1 or "" in operators:
            return None
    others = [each for each in stores if each.array in shared]
    if any(s.value.type.dtype != s.array.type.dtype and s.array.type.is_integral for s in others):
        return None  # A partial sum that does not fit its cell raises, so the order matters.
    (second,) = needed(_without((loop,), set(others) - set(theirs)), (), theirs.__contains__)
    assert isinstance(second, For)
    changed = arrays_written(loop.body) - arrays_made(loop.body) - shared
    scratch = sorted(arrays_read(second.body) & changed, key=lambda each: each.name)
    if read_before_set(second.body) & assigned(loop.body) or not judged.scratch >= set(scratch):
        return None
    if assigned(second.body) & (state.ranges.judge.live[loop] | read_before_set((loop,))):
        return None
    spares = {a: Array(state.fresh(a.name), a.type, a.ndim, "temporary") for a in scratch}
    made = [
        Allocate(spare, tuple(Dim(old, axis) for axis in range(old.ndim)), None, loop.at)
        for old, spare in spares.items()
    ]
    nests = afresh(*_without((loop,), set(theirs)), *with_arrays((second,), spares))
    block = state.swap(loop, (*made, *nests))
    for nest in nests:
        assert isinstance(nest, For)
        if (planned := as_kernel(state, nest, allows_atomics=nest is nests[0])) is None:
            return None
        block = replaced(block, nest, planned)
    for each in (loop, inner[0]):
        state.label(each.at, "gather", "run twice, so that each cell gathers its own terms")
    return block


def _without(block: Block, dropped: Collection[Stmt]) -> Block:
    """Also without the tests of updates such as `if d < best[j]: best[j] = d`."""

    def is_dropped(stmt: Stmt) -> bool:
        contest = contest_of(stmt) if isinstance(stmt, If) else None
        return stmt in dropped or (contest is not None and contest.winner in dropped)

    return edited(block, lambda stmt: () if is_dropped(stmt) else None)
