"""Moves a step loop inside its one kernel, so that the steps are one dispatch.

Condition: each cell that the kernel writes belongs to one invocation, the same in every step, and
the host's guards for all the steps can be tested before the first.
"""

from dataclasses import replace

from matrixlog.draft.plan.editing import edited, invariance
from matrixlog.draft.plan.guards import host_guards
from matrixlog.draft.plan.kernels import long_loops, spread_loops
from matrixlog.draft.tune.cells import Indices, cells_in, may_fail, read_unseen
from matrixlog.draft.tune.effects import effects
from matrixlog.draft.tune.tuning import (
    Tuning,
    has_only_plain_loops,
    is_host_loop,
    is_kernel,
    is_plain,
    is_single,
    nested,
)
from matrixlog.program.build import value_of
from matrixlog.program.liveness import read_before_set
from matrixlog.program.nodes import Assign, Block, Dim, For, Require, Stmt, Store
from matrixlog.program.walk import assigned, jumps, reads_memory


def inside_their_kernel(tuning: Tuning) -> Block:
    def rule(stmt: Stmt) -> Block | None:
        if is_kernel(stmt):
            return (stmt,)
        return _moved(tuning, stmt) if is_host_loop(stmt) and isinstance(stmt, For) else None

    return edited(tuning.body, rule)


def _moved(tuning: Tuning, loop: For) -> Block | None:
    if not (loop.body and has_only_plain_loops((loop,)) and value_of(loop.step)):
        return None
    if not is_plain(root := loop.body[-1]):
        return None
    loops, head = spread_loops(root), loop.body[:-1]
    checks = [each for each in head if isinstance(each, Require)]
    # The host works in 64 bits, so only whole numbers mean the same in a kernel.
    numbers = [s for s in head if isinstance(s, Assign) and s.target.type.is_integral]
    is_invariant, body = invariance(loop), loops[-1].body
    if (
        len(checks) + len(numbers) < len(head)
        or any(may_fail(each.value) for each in numbers)
        or any(reads_memory(each.test) for each in checks)
        or any(map(may_fail, (loop.start, loop.stop)))
        or is_single(root)
        or long_loops(body)
        or any(jumps(body))
        or assigned([loop]) & (tuning.live[loop] | read_before_set((loop,)))
        or assigned([root]) & {loop.index.name, *assigned(numbers)}
        or not all(is_invariant(end) for each in loops for end in (each.start, each.stop))
        or not _keeps_its_cells(tuning, loop, root)
    ):
        return None
    guards: list[Require] = []
    for check in checks:
        before = [each for each in numbers if head.index(each) < head.index(check)]
        lifted = host_guards(replace(loop, body=(*before, check)), tuning.ranges)
        if not (lifted or tuning.ranges.always_holds(check)):
            return None
        guards += lifted
    loops = [_over_what_it_writes(tuning, root, each) for each in loops]
    return *guards, nested(loops, (replace(loop, body=(*numbers, *body)),))


def _over_what_it_writes(tuning: Tuning, root: For, loop: For) -> For:
    """The loop up to the length of an array that it stores into, if that is where it stops.

    Its indices are then valid even if there is no step, and so no guard.
    """
    entry, made = tuning.ranges.runs[root].entry, effects(root).binds
    for cell in cells_in(loop.body):
        if isinstance(cell, Store) and loop.index in cell.index and cell.array not in made:
            axis = cell.index.index(loop.index)
            if tuning.equal(entry.when, tuning.term(loop.stop), entry.lengths[cell.array][axis]):
                return replace(loop, stop=Dim(cell.array, axis))
    return loop


def _keeps_its_cells(tuning: Tuning, loop: For, root: For) -> bool:
    own, indices = effects(root), Indices(tuning, loop)
    cells, aliases = cells_in([root]), tuning.aliases.within(root)
    return not own.stores & read_unseen([root]) and all(
        indices.owners([each for each in cells if each.array is array], spread_loops(root))
        and not any(aliases.may_be_one(array, other) for other in own.mentions - {array})
        for array in own.stores - own.binds
    )
