"""Workgroup tiles: a workgroup fetches 256 items of an all-pairs loop once for all its teams.

Condition: a shared loop has no long loop inside, and what it reads depends on its own index or on
the kernel's, never on both. Its bounds are sizes, or rise with the kernel's index as in a loop over
pairs. The loads that go into the tile have the loop's index and constants as their subscripts, are
shown to be in bounds, and are from arrays that the kernel does not write.
"""

from dataclasses import replace

from matrixlog.draft.intervals import ANY
from matrixlog.draft.plan.editing import invariance
from matrixlog.draft.plan.kernels import Kernel, is_short
from matrixlog.draft.plan.planner import Plan
from matrixlog.draft.precision import bytes_of
from matrixlog.draft.ranges import Ranges
from matrixlog.draft.runtime.grid import LANES
from matrixlog.draft.runtime.storage import MAX_LENGTH, wgsl_type
from matrixlog.draft.shape.cells import cells_in, subscripts
from matrixlog.draft.shape.room import free_bytes
from matrixlog.draft.shape.shared_loops import Column, SharedLoop
from matrixlog.draft.shape.teams import Teams
from matrixlog.program.build import terms, value_of
from matrixlog.program.nodes import Array, Expr, For, Load, Op, Var, While
from matrixlog.program.proofs.library import z3
from matrixlog.program.walk import arrays_written, statements

_MOST_BYTES = 32
"""Of an item. A larger tile would leave room for fewer workgroups than the GPU can run at once."""


def with_tiles(teams: Teams, kernel: Kernel, plan: Plan) -> Teams:
    if teams.axis == 0 or len(kernel.loops) > 1 or kernel.bins:
        return teams
    room, shared = min(free_bytes(kernel, teams) // LANES, 2 * _MOST_BYTES), dict(teams.shared)
    for loop, each in teams.shared.items():
        columns = _columns(each, kernel, plan.ranges)
        sizes = [bytes_of(wgsl_type(column.array.type.dtype)) for column in columns]
        size = len(sizes) * max(sizes, default=0)  # With the most padding that there can be.
        if 0 < size <= min(room, _MOST_BYTES):
            shared[loop], room = replace(each, tile=columns), room - size
    return replace(teams, shared=shared)


def _columns(shared: SharedLoop, kernel: Kernel, ranges: Ranges) -> tuple[Column, ...]:
    loop, outer = shared.loop, kernel.root.index.name
    if not all(
        _rises_with_the_index(end, kernel, ranges) for end in (loop.start, loop.stop)
    ) or any(
        isinstance(each, While) or (isinstance(each, For) and not is_short(each))
        for each in statements(loop.body, helpers=True)
    ):
        return ()
    unsafe = arrays_written(kernel.body) | set(kernel.private)
    found: dict[object, list[Load]] = {}
    for cell in cells_in(loop.body):
        if {loop.index.name, outer} <= set().union(*subscripts(cell, kernel)):
            return ()  # Those cells are each used once, and fetching them is most of the work.
        if isinstance(cell, Load) and cell.array not in unsafe and not _may_be_packed(cell.array):
            places = places_of(cell, loop)
            if places.count(None) == 1 and all(each is None or each >= 0 for each in places):
                found.setdefault((cell.array, places), []).append(cell)
    columns = []
    for loads in found.values():
        array, places = loads[0].array, places_of(loads[0], loop)
        if all(ranges.is_in_bounds(each, axis) for each in loads for axis in range(array.ndim)):
            columns.append(Column(array, places, _unproved(loads[0], loop, kernel, ranges)))
    is_from_start = ranges.is_within(loop.start, (0, ANY[1]), None)
    return tuple(columns) if is_from_start else ()


def _may_be_packed(array: Array) -> bool:
    return array.type.dtype.kind in "iu" and array.type.dtype.itemsize < 4


def places_of(load: Load, loop: For) -> tuple[int | None, ...]:
    """For each subscript: None for the loop's index, the value of a constant, or else -1."""
    return tuple(
        None
        if isinstance(each, Var) and each.name == loop.index.name
        else -1
        if value_of(each) is None
        else int(value_of(each))
        for each in load.index
    )


def _rises_with_the_index(end: Expr, kernel: Kernel, ranges: Ranges) -> bool:
    """Whether a bound never falls as the kernel's index rises. It is then least in lane 0."""
    is_invariant, root = invariance(kernel.root), kernel.root

    def rises(expr: Expr) -> bool:
        if is_invariant(expr):
            return True
        if isinstance(expr, Op) and expr.meaning in ("min", "max"):
            return all(map(rises, expr.args))
        if (found := terms(expr)) == {expr: 1}:
            return expr == root.index and value_of(root.step) > 0
        return all(is_invariant(each) or (n > 0 and rises(each)) for each, n in found.items())

    return rises(end) and ranges.is_within(end, (-2 * MAX_LENGTH, 2 * MAX_LENGTH), None)


def _unproved(load: Load, loop: For, kernel: Kernel, ranges: Ranges) -> tuple[int, ...]:
    """The axes to test before an item is fetched: the loop may skip those that are not there."""
    run, inner = ranges.runs[kernel.root], ranges.runs[loop]
    lengths, is_fixed = run.entry.lengths[load.array], invariance(kernel.root)
    when = z3.And(run.when, run.trips > 0)
    if is_fixed(loop.start) and is_fixed(loop.stop):
        when = z3.And(when, inner.trips > 0)
    return tuple(
        axis
        for axis, place in enumerate(places_of(load, loop))
        if place is None or not ranges.is_between(lengths[axis], when, place + 1, MAX_LENGTH)
    )
