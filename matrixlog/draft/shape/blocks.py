"""Register tiles: an invocation of a product works out a block of cells, and reuses what it loads.

A block of 4 x 4 cells needs 8 loads for 16 terms, where 16 invocations would make 32.

Condition: the kernel has two axes, and its body is assignments, then one loop that only adds to
variables, then anything. The loop's bounds are sizes. It reads cells that depend on only the first
axis and cells that depend on only the second, and none that depend on both.
"""

from collections.abc import Container
from dataclasses import dataclass

from matrixlog.draft.plan.editing import invariance
from matrixlog.draft.plan.kernels import Form, Kernel, is_short
from matrixlog.draft.ranges import Ranges
from matrixlog.draft.runtime.storage import MAX_LENGTH
from matrixlog.draft.shape.cells import cells_in, size_of, subscripts
from matrixlog.draft.shape.shared_loops import SharedLoop, never_raises
from matrixlog.draft.shape.teams import Teams
from matrixlog.program.liveness import read_before_set
from matrixlog.program.nodes import Assign, Block, Expr, For, Require, Stmt, While
from matrixlog.program.walk import arrays_read, arrays_written, statements, variables

_BOUNDS = (-MAX_LENGTH, 2 * MAX_LENGTH)
"""Within these, the loop can be cut into pieces without leaving `i32`."""
_MOST_SUMS = 3
"""Each takes 16 registers."""
_MOST_PARTS = 80
"""Of the expressions in the loop's body. With more, the arithmetic takes longer than the loads."""


@dataclass(frozen=True)
class Blocks(Form):
    """Where a launch has too few cells along an axis for blocks, it is run as `Teams` along y."""

    terms: Expr
    shared: SharedLoop
    for_terms: Block
    """The assignments before the loop that it needs."""
    for_results: Block
    """Those that the statements after it need. They are run after it, when the sums are known."""
    after: Block
    must_wait: bool
    """Whether the loop reads an array that those statements write."""


def blocks_of(kernel: Kernel, teams: Teams, ranges: Ranges) -> Blocks | None:
    if len(kernel.loops) != 2 or not teams.may_split or kernel.private:
        return None
    ((loop, shared),) = teams.shared.items()
    assert isinstance(loop, For)
    position, sums = kernel.body.index(loop), {each.variable.name for each in shared.sums}
    before, after = kernel.body[:position], kernel.body[position + 1 :]
    if (
        shared.divided is not loop
        or shared.choices
        or not all(isinstance(each, Assign) for each in before)
        or any(
            each.operator != "add" or each.variable.type.family == "bool" for each in shared.sums
        )
        or len(sums) > _MOST_SUMS
        or not all(map(invariance(kernel.root), (loop.start, loop.stop)))
        or not all(ranges.is_within(end, _BOUNDS, None) for end in (loop.start, loop.stop))
        or size_of(loop.body) > _MOST_PARTS
        or any(
            isinstance(each, While | Require) or (isinstance(each, For) and not is_short(each))
            for each in statements(loop.body)
        )
        or not _reuses_loads(loop, kernel)
    ):
        return None
    for_terms = _needed(before, set(read_before_set((loop,))) - sums)
    if any(isinstance(each, Assign) and each.target.name in sums for each in for_terms):
        return None
    risky = [s for s in before if isinstance(s, Assign) and not never_raises(s.value, ranges)]
    for_results = _needed(before, set(read_before_set(after)) | sums, risky)
    must_wait = bool(arrays_read((*for_terms, loop)) & arrays_written(after))
    return Blocks(teams.terms, shared, for_terms, for_results, after, must_wait)


def _reuses_loads(loop: For, kernel: Kernel) -> bool:
    spread = {each.index.name for each in kernel.loops}
    found = [set().union(*subscripts(cell, kernel)) for cell in cells_in(loop.body)]
    axes = [names & spread for names in found if loop.index.name in names]
    return all({name} in axes for name in spread) and spread not in axes


def _needed(assignments: Block, names: set[str], kept: Container[Stmt] = ()) -> Block:
    """The assignments that the variables' values come from, and any in `kept`: they may raise."""
    found = []
    for stmt in reversed(assignments):
        assert isinstance(stmt, Assign)
        if stmt.target.name in names or stmt in kept:
            names = (names - {stmt.target.name}) | variables(stmt.value)
            found.append(stmt)
    return tuple(reversed(found))
