"""Runs the passes that shape kernels. They come last, when the program is as it will be printed."""

from dataclasses import replace

from matrixlog.draft.plan.kernels import Kernel
from matrixlog.draft.plan.planner import Plan
from matrixlog.draft.shape.bins import bins_of
from matrixlog.draft.shape.teams import teams_of
from matrixlog.draft.shape.words import words_of


def shaped(plan: Plan) -> Plan:
    return replace(plan, kernels={root: _shaped(k, plan) for root, k in plan.kernels.items()})


def _shaped(kernel: Kernel, plan: Plan) -> Kernel:
    if kernel.form is not None or kernel.is_single:
        return kernel
    if words := words_of(kernel, plan):
        return replace(kernel, form=words)
    teams = None if any(loop.role for loop in kernel.loops) else teams_of(kernel, plan)
    return replace(kernel, form=teams, bins=bins_of(kernel, teams))
