"""The plan for running values: reduce, then scan.

The loop is cut into chunks. One kernel works out what each chunk does to the running values,
`DraftCall.scan` composes that into their values at the start of each chunk, and a last kernel runs
the loop's own body from there. Where one running value feeds another, the first two are repeated.
"""

from dataclasses import replace
from functools import partial

from matrixlog.draft.plan.editing import arrays_used, edited, invariance
from matrixlog.draft.plan.guards import host_guards
from matrixlog.draft.plan.kernels import is_short
from matrixlog.draft.plan.rearrange.counters import with_closed_counters
from matrixlog.draft.plan.scans.cells import windows, with_cells_carried
from matrixlog.draft.plan.scans.chunks import Chunks, has_any, is_plain, rows_of
from matrixlog.draft.plan.scans.lists import Lists, appended
from matrixlog.draft.plan.scans.passes import (
    Passes,
    Start,
    free_of_flow,
    with_copies,
    with_counts_alike,
)
from matrixlog.draft.plan.state import Planning
from matrixlog.draft.plan.tidy import in_every_function
from matrixlog.program.build import ZERO, as_int, const, value_of
from matrixlog.program.folds import fold_of
from matrixlog.program.liveness import read_before_set
from matrixlog.program.nodes import Append, Assign, Bind, Block, Expr, For, HostCall, If, Stmt, Var
from matrixlog.program.scalars import INT
from matrixlog.program.walk import (
    arrays_made,
    arrays_read,
    arrays_written,
    assigned,
    jumps,
    statements,
    substituted,
    with_expressions,
)
from matrixlog.render.phrases import listed

_MAX_COLUMNS = 4
"""Each column is a scan of its own, with two dispatches."""


def carried_by(loop: For) -> set[str]:
    return assigned(loop.body) & read_before_set(loop.body)


def running_in(loop: For) -> set[str]:
    """The variables whose values so far the loop uses, as it does not those of a mere fold."""
    return {name for name in carried_by(loop) if fold_of(loop, name) is None}


def can_be_cut(loop: For) -> bool:
    """Whether the loop's form allows chunks."""
    lists = appended(loop)
    return (
        not is_short(loop)
        and is_plain(loop)
        and all(map(invariance(loop), (loop.start, loop.stop)))
        and not any(
            isinstance(s, Bind | HostCall) or (isinstance(s, Append) and s.array not in lists)
            for s in statements(loop.body)
        )
    )


def as_scan(state: Planning, loop: For) -> Block | None:
    """The block that replaces a loop which carries running values, or appends to lists."""
    if not can_be_cut(loop):
        return None
    given, loop = loop, _unrolled(loop)
    has_windows = any(each.depth or (each.loads and not each.stride) for each in windows(loop))
    if not (appended(loop) or has_windows or running_in(loop)):
        return None
    state.swap(given, (loop,))
    lists = Lists(state, loop)
    if not lists.is_possible:
        return None
    # Each swap from here on only puts questions to the prover, and the last replaces them all.
    around, counted = state.program, lists.counted()
    state.swap(loop, (*lists.beginning(), counted))
    root, *after = with_closed_counters(state, counted) or (counted,)
    if not isinstance(root, For):
        return None
    state.program = around
    closed = {s.target.name: s.value for s in after if isinstance(s, Assign)}
    lengths = {n: substituted(closed[n], {n: ZERO}) for n in lists.counters if n in closed}
    head = (*lists.beginning(), *lists.allocations(lengths))
    tail = (*after, *lists.ending())
    state.swap(loop, (*head, root, *tail))
    guards = host_guards(root, state.ranges)
    state.swap(root, (*guards, root))
    middle = _in_passes(state, root, lists, [n for n in lists.counters if n not in closed])
    if middle is None:
        return None
    state.program = around
    return state.swap(loop, (*head, *guards, *middle, *tail))


def _unrolled(loop: For) -> For:
    """Spells out short inner loops over the columns of an array that is both read and written.

    Each column of `p[i, c] = p[i - 1, c] + v[i, c]` then has a running value of its own.
    """
    shared = arrays_read(loop.body) & arrays_written(loop.body) - arrays_made(loop.body)

    def unroll(stmt: Stmt) -> Block | None:
        if not (isinstance(stmt, For) and is_short(stmt)) or any(jumps(stmt.body)):
            return None
        numbers = range(*map(value_of, (stmt.start, stmt.stop, stmt.step)))
        if len(numbers) > _MAX_COLUMNS or not shared.intersection(arrays_used(stmt.body)):
            return None
        values = [{stmt.index.name: const(each)} for each in numbers]
        return tuple(
            with_expressions(each, partial(substituted, values=value))
            for value in values
            for each in stmt.body
        )

    body = edited(loop.body, unroll)
    return loop if body == loop.body else replace(loop, body=in_every_function(body, tuple))


def _in_passes(state: Planning, root: For, lists: Lists, counters: list[str]) -> Block | None:
    """`counters` are those of the lists whose lengths the scan must find."""
    carried = with_cells_carried(root, state.ranges, state.fresh)
    if carried is None:
        return None
    loop = carried.loop
    # What stands for a cell runs from that cell's first value, even if the loop only sets it.
    needed = carried_by(loop) | read_before_set(tuple(carried.after))
    running = running_in(loop) | (assigned(carried.before) & needed)
    if not running:
        return (root,) if lists.counters else None
    loop = with_counts_alike(loop, running)
    given = {each.variable.name for each in state.program.scalars}
    whole = (*carried.guards, *carried.before, loop, *carried.after)
    state.swap(root, (If(has_any(loop), whole, (), loop.at),))
    if running & read_before_set(state.program.body) - given:  # It may have no first value.
        return None
    if (unchanged := free_of_flow(state, loop)) is None:
        return None
    *copies, own = state.swap(loop, with_copies(state, loop, unchanged))
    assert isinstance(own, For)
    chunks = Chunks.of(own, rows_of(own, state.ranges), (), state.fresh)
    chunks, limits = lists.narrowed(chunks, counters)
    live = state.ranges.judge.live[own] - assigned(carried.before) - set(counters)
    passes = Passes(state, own, chunks, Start(first=tuple(carried.before)))
    if not passes.find(running, unchanged):
        return None
    lengths: dict[str, Expr] = {
        name: Var(state.fresh(name.replace("_count", "_len")), INT) for name in counters
    }

    def measured(value: Expr | None) -> Block:
        """Allocates the lists, with the scan's counts unless they have this length."""
        found = (
            Assign(each, value or as_int(passes.value(name, chunks.count)), loop.at)
            for name, each in lengths.items()
            if isinstance(each, Var)
        )
        return *found, *lists.allocations(lengths)

    last = {name: passes.value(name, chunks.count) for name in passes.names}
    stores = [with_expressions(each, lambda e: substituted(e, last)) for each in carried.after]
    block = (
        *(*carried.guards, *limits, *copies),
        *(*passes.summaries(), *measured(None), *passes.last_pass()),
        *(*stores, *passes.last_values(live)),
    )
    state.device_loops.update(each for each in block if isinstance(each, For))
    for each in () if loop.role else (*chunks.rows, chunks.loop):
        state.label(each.at, "scan", f"a scan of {listed(passes.names)}")
    return block if value_of(chunks.exist) else (If(chunks.exist, block, measured(ZERO), loop.at),)
