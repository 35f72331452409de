"""Scans along one axis of a nest whose other axes, its *lines*, are independent.

With many lines, an invocation for each keeps a GPU busy. With few it does not, so the host then
takes the same passes as for a single running value, for all lines at once.
"""

from dataclasses import replace
from functools import reduce

from matrixlog.draft.errors import Declined
from matrixlog.draft.plan.editing import definitions, invariance
from matrixlog.draft.plan.kernels import kernel_of, seems_narrow, spread_loops
from matrixlog.draft.plan.nests import may_raise
from matrixlog.draft.plan.scans.cells import windows, with_cells_carried
from matrixlog.draft.plan.scans.chunks import CHUNK, Chunks, has_any, is_spanned
from matrixlog.draft.plan.scans.passes import Passes, Start, free_of_flow, with_counts_alike
from matrixlog.draft.plan.scans.plan import can_be_cut, carried_by, running_in
from matrixlog.draft.plan.scans.slices import Dependences
from matrixlog.draft.plan.spreading import as_kernel
from matrixlog.draft.plan.state import Planning, replaced
from matrixlog.draft.plan.tidy import in_every_function
from matrixlog.program.build import all_of, apply, conjuncts, const, times, trips_of
from matrixlog.program.liveness import read_before_set
from matrixlog.program.nodes import Block, For, If, Program, Require, Stmt, Store, While
from matrixlog.program.proofs.judge import counter_step
from matrixlog.program.walk import (
    arrays_read,
    arrays_written,
    assigned,
    jumps,
    statements,
    variables,
)
from matrixlog.render.phrases import listed

_ENOUGH_LINES = 2**15
"""With this many, an invocation for each hides the wait for memory, and one pass beats two."""
_LONG = 256
"""A shorter line is soon done by one invocation, which has none of a scan's guards to fail."""
_MAX_LINE_AXES = 2
"""A dispatch has three, and the chunks need one."""


def as_kernel_or_scans(state: Planning, loop: For) -> Block | None:
    """As `as_kernel`, with scans for the case that the kernel has few lines and long ones."""
    block = as_kernel(state, loop)
    roots = [each for each in block or () if isinstance(each, For)]
    if block is None or len(roots) != 1 or not roots[0].is_spread:
        return block
    root, serial = roots[0], state.checkpoint()
    try:
        scanned = _in_passes(state, root)
        scanned = scanned and _spread(state, serial.program, root, scanned)
    except Declined:
        scanned = None
    if scanned is None:
        state.roll_back(serial)
        return block
    state.program = serial.program
    return replaced(block, root, state.swap(root, (scanned,)))


def _spread(state: Planning, program: Program, root: For, branch: If) -> If | None:
    """Plans the passes here and now, so that the plain kernel is not lost if one of them fails."""
    state.program, planned = program, list[Stmt]()
    state.swap(root, (branch,))
    for stmt in branch.then:
        new = as_kernel(state, stmt) if isinstance(stmt, For) else (stmt,)
        if new is None:
            return None
        planned += new
    return replace(branch, then=tuple(planned))


def _the_scanned_loop(lines: list[For]) -> For | None:
    """The one loop in each line, if its form is that of a scan."""
    body = lines[-1].body
    loops = [each for each in body if isinstance(each, For)]
    others = [
        s for s in statements(s for s in body if s not in loops) if isinstance(s, For | While)
    ]
    if len(loops) != 1 or others or len(lines) > _MAX_LINE_AXES or any(jumps(body)):
        return None
    (loop,) = loops
    is_plain = all(type(each) is For and each.role == loop.role for each in (*lines, loop))
    if not (
        is_plain and can_be_cut(loop) and all(map(invariance(lines[0]), (loop.start, loop.stop)))
    ):
        return None
    runs = any(counter_step(loop, name) is None for name in running_in(loop))
    # A cell that is only added to has one load, and is no running value.
    runs |= any(each.depth or (not each.stride and each.loads) for each in windows(loop))
    return loop if runs and is_spanned([*lines, loop], definitions(lines[0])) else None


def _in_passes(state: Planning, root: For) -> If | None:
    lines = spread_loops(root)
    if (serial := _the_scanned_loop(lines)) is None:
        return None
    body, kernel = lines[-1].body, kernel_of(root, state.ranges)
    before, after = body[: body.index(serial)], body[body.index(serial) + 1 :]
    if (
        kernel.is_reduction
        or kernel.atomics
        or kernel.private
        or seems_narrow(serial, state.ranges)
    ):
        return None
    opens = any(
        isinstance(s, Store | Require) or may_raise(s, state.ranges) for s in statements(before)
    )
    carried = with_cells_carried(serial, state.ranges, state.fresh)
    if carried is None or not running_in(loop := carried.loop):
        return None
    loop = with_counts_alike(loop, running_in(loop))
    whole = (*carried.guards, *carried.before, loop, *carried.after)
    state.swap(serial, (If(has_any(loop), whole, (), loop.at),))
    running = carried_by(loop) | (assigned(loop.body) & state.ranges.judge.live[loop])
    given = Dependences(before)
    common = given.slice(read_before_set((loop, *after)) - running)
    sets = given.slice(assigned(before))
    has_firsts = running <= assigned(carried.before) | (assigned(before) - _perhaps_unset(before))
    if not has_firsts or _is_stale(before, common, (serial, *after)):
        return None
    if (unchanged := free_of_flow(state, loop)) is None:
        return None
    guards = [replace(each, test=test) for each in carried.guards for test in conjuncts(each.test)]
    start = Start((*common, *guards), (*sets, *carried.before))
    chunks = Chunks.of(loop, 0, tuple(lines), state.fresh)
    passes = Passes(state, loop, chunks, start)
    if not passes.find(running, unchanged):
        return None
    ending = (*carried.after, *after)
    last = (*common, *passes.last_values(read_before_set(ending)), *ending)
    block = (
        *[_for_each(lines, before)] * opens,
        *(*passes.summaries(), *passes.last_pass()),
        *([_for_each(lines, last)] if ending else []),
    )
    state.label(loop.at, "scan", f"a scan of {listed(passes.names)}, or inside each invocation")
    count = reduce(times, (trips_of(each) for each in lines))
    least = 2 * CHUNK if passes.never_refuse else _LONG
    is_long = apply("gt", trips_of(loop), const(least))
    are_few = [] if _runs_along_memory(loop) else [apply("lt", count, const(_ENOUGH_LINES))]
    return If(all_of(*map(has_any, lines), *are_few, is_long), block, (root,), loop.at)


def _runs_along_memory(loop: For) -> bool:
    """Whether the loop stores along the last axis, so that neighbouring lines lie far apart.

    Chunks then win with any number of lines: over 300,000 rows of 100 floats, an invocation for
    each row took 2.3 ms on an H100, and chunks of longer rows 0.6.
    """
    stores = [each for each in statements(loop.body) if isinstance(each, Store)]
    return any(loop.index.name in variables(each.index[-1]) for each in stores)


def _perhaps_unset(block: Block) -> set[str]:
    """The variables that the block sets on some paths only."""
    surely: set[str] = set()
    for stmt in block:
        if isinstance(stmt, If):
            arms = (assigned(arm) - _perhaps_unset(arm) for arm in (stmt.then, stmt.otherwise))
            surely |= next(arms) & next(arms)
        else:
            surely |= assigned([stmt])
    return assigned(block) - surely


def _is_stale(before: Block, common: Block, rest: Block) -> bool:
    """Whether setting the variables again, after the stores, could give other values."""
    for position, stmt in enumerate(before):
        read = arrays_read(s for s in statements([stmt]) if not isinstance(s, Store))
        if read & arrays_written(before[position:]):
            return True
    return bool(arrays_read(common) & arrays_written(rest))


def _for_each(lines: list[For], body: Block) -> For:
    for each in reversed(lines):
        body = (replace(each, body=body, is_spread=False),)
    (made,) = in_every_function(body, tuple)
    assert isinstance(made, For)
    return made
