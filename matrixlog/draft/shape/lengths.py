"""Fixed lengths: an innermost loop gets its length when it is compiled, and so is unrolled.

Over the coordinates of a point, this lets the driver keep the point in registers while an outer
loop runs: a search for the nearest centre became 3 times as fast in 3 dimensions, and 11 times in
16.

Condition: the loop is small and lies in another loop of the kernel, and its bounds are sizes that
no loop on the host changes. A launch at which it is too long to unroll reads them from the uniform.
"""

from collections.abc import Iterator

from matrixlog.draft.plan.editing import invariance
from matrixlog.draft.plan.kernels import Kernel, is_short
from matrixlog.draft.plan.planner import Plan, on_the_host
from matrixlog.draft.shape.cells import size_of
from matrixlog.program.build import value_of
from matrixlog.program.nodes import Allocate, Array, Block, Call, Dim, Expr, For, Stmt, While
from matrixlog.program.walk import (
    assigned,
    blocks,
    expressions,
    parts,
    reads_memory,
    statements,
    variables,
)

_MOST_PARTS = 80
"""Of the expressions in a loop's body. Unrolled, a larger one would take long to compile."""


def fixed_loops(kernel: Kernel, plan: Plan, divided: set[For]) -> set[For]:
    """`divided` are the loops that a team shares."""
    is_invariant, found = invariance(kernel.root), set()
    for loop, is_in_helper in _nested(kernel.body, is_nested=False, is_in_helper=False):
        ends = (loop.start, loop.stop)
        inner = (each for each in statements(loop.body, helpers=True) if _is_long(each))
        if (
            loop not in divided
            and value_of(loop.step) is not None
            and any(value_of(each) is None for each in ends)
            and all(map(is_invariant, ends))
            and not (is_in_helper and variables(*ends))
            and next(inner, None) is None
            and size_of(loop.body) <= _MOST_PARTS
            and all(_is_steady(each, plan) for each in ends)
        ):
            found.add(loop)
    return found


def _is_long(stmt: Stmt) -> bool:
    return isinstance(stmt, While) or (isinstance(stmt, For) and not is_short(stmt))


def _nested(block: Block, *, is_nested: bool, is_in_helper: bool) -> Iterator[tuple[For, bool]]:
    """The loops that lie in a long one, and for each whether it is a helper's."""
    for stmt in block:
        if is_nested and isinstance(stmt, For):
            yield stmt, is_in_helper
        for call in expressions(stmt):
            if isinstance(call, Call):
                yield from _nested(call.function.body, is_nested=is_nested, is_in_helper=True)
        for inner in blocks(stmt):
            is_inside = is_nested or _is_long(stmt)
            yield from _nested(inner, is_nested=is_inside, is_in_helper=is_in_helper)


def _is_steady(size: Expr, plan: Plan, seen: frozenset[Array] = frozenset()) -> bool:
    """Whether a size is the same at each launch in one call, so that one compilation serves."""
    host = [each for each in on_the_host(plan.program.body) if each not in plan.kernels]
    loops = [each for each in host if isinstance(each, For | While)]
    if reads_memory(size) or variables(size) & assigned(loops):
        return False
    arrays = {each.array for each in parts(size) if isinstance(each, Dim)} - seen
    return all(
        _is_steady(length, plan, seen | arrays)
        for stmt in statements(loops)
        if isinstance(stmt, Allocate) and stmt.array in arrays
        for length in stmt.shape
    )
