"""Runs the passes that shape kernels. They come last, when the program is as it will be printed."""

from dataclasses import replace

from matrixlog.draft.plan.kernels import Kernel
from matrixlog.draft.plan.planner import Plan
from matrixlog.draft.shape.bins import bins_of
from matrixlog.draft.shape.blocks import blocks_of
from matrixlog.draft.shape.cells import is_light
from matrixlog.draft.shape.lengths import fixed_loops
from matrixlog.draft.shape.rows import rows_of
from matrixlog.draft.shape.runs import runs_of
from matrixlog.draft.shape.teams import teams_of
from matrixlog.draft.shape.tiles import with_tiles
from matrixlog.draft.shape.words import words_of

_TOGETHER = 4
"""With so many loads under way, an H100 sums at 2.9 TB/s. With one it reaches 2.2."""
_MOST_PARTS = 60
"""Of the expressions in a body that is little work."""


def shaped(plan: Plan) -> Plan:
    return replace(plan, kernels={root: _shaped(k, plan) for root, k in plan.kernels.items()})


def _shaped(kernel: Kernel, plan: Plan) -> Kernel:
    if kernel.form is not None or kernel.is_single:
        return kernel
    if words := words_of(kernel, plan):
        return replace(kernel, form=words)
    teams = None if any(loop.role for loop in kernel.loops) else teams_of(kernel, plan)
    divided = {each.divided for each in teams.shared.values()} if teams else set()
    kernel = replace(
        kernel, fixed=fixed_loops(kernel, plan, divided), bins=bins_of(kernel, teams, plan.ranges)
    )
    if teams is None:
        form = runs_of(kernel, plan.ranges) or rows_of(kernel)
        return replace(kernel, form=form, unrolled=_unrolled(kernel))
    if blocks := blocks_of(kernel, teams, plan.ranges):
        return replace(kernel, form=blocks)
    return replace(kernel, form=with_tiles(teams, kernel, plan))


def _unrolled(kernel: Kernel) -> int:
    """A fold with little to do for an item waits for memory, unless its loads overlap."""
    has_results = kernel.is_reduction or kernel.bins
    return _TOGETHER if has_results and is_light(kernel.body, _MOST_PARTS) else 1
