"""The plan for a loop of steps: the host runs it, and the loops inside become kernels."""

from matrixlog.draft.plan.editing import arrays_used, invariance
from matrixlog.draft.plan.guards import host_guards
from matrixlog.draft.plan.kernels import is_short
from matrixlog.draft.plan.spreading import can_be_in_a_kernel
from matrixlog.draft.plan.state import MustInline, Planning
from matrixlog.program.build import ONE, ZERO, value_of
from matrixlog.program.liveness import read_before_set
from matrixlog.program.nodes import Assign, Block, Call, For, Load, Loop, Stmt, Store, Var, While
from matrixlog.program.scalars import INT
from matrixlog.program.walk import (
    arrays_made,
    assigned,
    expressions,
    reads_memory,
    statements,
    variables,
)


def as_host_loop(state: Planning, loop: Loop) -> Block | None:
    """The loop itself, which tells the planner to leave it to the host and plan its body."""
    if loop in state.device_loops:
        return None
    has_loops = any(isinstance(s, For) and not is_short(s) for s in statements(loop.body))
    if isinstance(loop, For) and is_short(loop) and not has_loops:
        shared = state.ranges.judge.live[loop] | read_before_set((loop,))
        stays_inside = not assigned([loop]) & shared and not arrays_made([loop])
        if stays_inside and arrays_used([loop]) and can_be_in_a_kernel(loop):
            return alone(state, loop)
    if calls := [
        p
        for s in statements(loop.body)
        for p in expressions(s)
        if isinstance(p, Call) and _has_loops(p)
    ]:
        raise MustInline(calls)
    # A dispatch or a read-back for each cell would be far slower than the original.
    cell_by_cell = state.depth > 0 and any(
        isinstance(part, Store | Load)
        for stmt in loop.body
        if not isinstance(stmt, For | While)
        for inner in statements([stmt])
        for part in (inner, *expressions(inner))
    )
    cell_by_cell |= any(_is_ragged(each, loop) for each in statements(loop.body))
    return (loop,) if is_few(loop) or (has_loops and not cell_by_cell) else None


def _is_ragged(stmt: Stmt, around: Loop) -> bool:
    """Whether the data say how long a loop is, as in a sparse row, so that it may well be short.

    One with a size of the problem at its other end, as in `range(capacity, w[i], -1)`, is not.
    """
    if not isinstance(stmt, For):
        return False
    ends, cells = (stmt.start, stmt.stop), _from_cells(around)
    if not any(reads_memory(each) or variables(each) & cells for each in ends):
        return False
    return not any(invariance(around)(each) and value_of(each) is None for each in ends)


def _from_cells(loop: Loop) -> set[str]:
    """The variables that the host would work out from single cells, in each step of the loop."""
    steps = [each for each in loop.body if not isinstance(each, For | While)]
    found: set[str] = set()
    for stmt in statements(steps):
        if isinstance(stmt, Assign) and (reads_memory(stmt.value) or variables(stmt.value) & found):
            found.add(stmt.target.name)
    return found


def is_few(loop: Loop) -> bool:
    return isinstance(loop, For) and is_short(loop)


def alone(state: Planning, stmt: Stmt) -> Block:
    """Swaps the statement for a kernel of one invocation, after its guards."""
    root = in_one_invocation((stmt,))
    state.swap(stmt, (root,))
    return state.swap(root, (*host_guards(root, state.ranges), root))


def in_one_invocation(block: Block) -> For:
    return For(Var("", INT), ZERO, ONE, ONE, block, block[0].at, is_implicit=True, is_spread=True)


def _has_loops(call: Call) -> bool:
    return any(
        isinstance(s, For) and not is_short(s) for s in statements(call.function.body, helpers=True)
    )
