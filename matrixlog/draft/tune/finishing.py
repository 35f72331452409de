"""Lets a kernel of one invocation finish the folds whose results only it reads.

Condition: it is the next statement to read the variable, nothing can leave before it, and the
variable is not needed after it. This changes no statement, and so comes after the last proof.
"""

from dataclasses import dataclass, replace

from matrixlog.draft.plan.kernels import Form, Kernel
from matrixlog.draft.plan.planner import Plan
from matrixlog.draft.tune.effects import effects
from matrixlog.draft.tune.folds import finishable_fold, fits_a_cell
from matrixlog.draft.tune.tuning import host_blocks, is_plain, is_single
from matrixlog.program.folds import Fold
from matrixlog.program.nodes import Array, Block, For


@dataclass(frozen=True)
class Unfinished:
    root: For
    """The kernel that folds."""
    fold: Fold
    parts: Array
    """Its partial results, which only the host code and the two kernels know of."""


@dataclass(frozen=True)
class Finishing(Form):
    folds: tuple[Unfinished, ...]


def with_folds_finished(plan: Plan) -> Plan:
    kernels = dict(plan.kernels)
    for block in host_blocks(plan.program.body):
        for position, root in enumerate(block):
            if not isinstance(root, For) or root not in kernels:
                continue
            for fold in plan.kernels[root].sums:
                name = fold.variable.name
                if finisher := _finisher(plan, root, name, block[position + 1 :]):
                    parts = Array(f"{name}_parts", fold.variable.type, 1, "temporary")
                    handed_on = kernels[root].handed_on | {name: parts}
                    kernels[root] = replace(kernels[root], handed_on=handed_on)
                    kernels[finisher] = _also(kernels[finisher], Unfinished(root, fold, parts))
    return replace(plan, kernels=kernels)


def _also(kernel: Kernel, new: Unfinished) -> Kernel:
    others = kernel.form.folds if isinstance(kernel.form, Finishing) else ()
    return replace(kernel, form=Finishing((*others, new)))


def _finisher(plan: Plan, root: For, name: str, rest: Block) -> For | None:
    fold = finishable_fold(root, name)
    if fold is None or not fits_a_cell(fold.variable.type):
        return None
    for stmt in rest:
        own = effects(stmt)
        if own.may_leave or name in own.sets:
            break
        if name in own.reads:
            is_last = name not in plan.ranges.judge.live[stmt]
            return stmt if is_last and is_plain(stmt) and is_single(stmt) else None
    return None
