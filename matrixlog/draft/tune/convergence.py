"""Where the host needs a fold in each step, as a convergence test does, it reads one word.

Condition: the kernel has that one result, and the fold begins from a number that 32 bits hold.
"""

import numpy as np

from matrixlog.draft.plan.editing import edited
from matrixlog.draft.tune.folds import (
    cell_for,
    finishable_fold,
    fits_a_cell,
    host_sites,
    read_back,
    start_of,
)
from matrixlog.draft.tune.moving import alone
from matrixlog.draft.tune.tuning import (
    Tuning,
    is_kernel,
    is_plain,
    is_single,
)
from matrixlog.program.build import ONE, ZERO
from matrixlog.program.liveness import read_before_set
from matrixlog.program.nodes import (
    Allocate,
    Block,
    Const,
    Expr,
    Stmt,
    Store,
)


def with_one_word_read(tuning: Tuning) -> Block:
    edit: dict[Stmt, Block] = {}
    first: list[Stmt] = []
    for site in host_sites(tuning.body):
        root = site.stmt
        if not (site.loops and is_plain(root) and len(results := tuning.results(root)) == 1):
            continue
        (name,) = results
        fold, start = finishable_fold(root, name), start_of(site, name)
        later = site.block[site.block.index(root) + 1 :]
        reader = next((each for each in later if name in read_before_set((each,))), None)
        if fold is None or start is None or (reader and is_kernel(reader) and is_single(reader)):
            continue
        if name in tuning.live[root] and _is_exact(start.value) and fits_a_cell(fold.variable.type):
            cell = cell_for(tuning, name, fold.variable.type)
            first.append(Allocate(cell, (ONE,), None, root.at))
            store = Store(cell, (ZERO,), fold.variable, root.at)
            edit[root] = root, alone(store), read_back(cell, fold.variable, root)
    return *first, *edited(tuning.body, edit.get)


def _is_exact(value: Expr) -> bool:
    """Whether it is a number that 32 bits hold exactly, or as an infinity if it is one."""
    if not isinstance(value, Const) or value.type.family == "complex":
        return False
    with np.errstate(over="ignore"):
        return bool(float(np.float32(value.value)) == float(value.value))
