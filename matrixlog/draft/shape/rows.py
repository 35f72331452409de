"""Rows of a stencil: an invocation works out a few cells, one below the other.

Each then finds most of its neighbours in the cache, and there are fewer workgroups to start.

Condition: the kernel has several axes and little to do for each cell, shares nothing, and reads an
array in several rows.
"""

from dataclasses import dataclass

from matrixlog.draft.plan.kernels import Form, Kernel
from matrixlog.draft.shape.cells import cells_in, is_light, subscripts
from matrixlog.program.nodes import Array, Expr, Load

_MOST_PARTS = 400
"""Of the expressions in the body: room for a few coupled fields."""


@dataclass(frozen=True)
class Rows(Form):
    """The rows are those of the loop along y."""


def rows_of(kernel: Kernel) -> Rows | None:
    if len(kernel.loops) == 1 or kernel.is_reduction or kernel.atomics or kernel.private:
        return None
    down, rows = kernel.axes[1].index.name, dict[Array, set[Expr]]()
    for cell in cells_in(kernel.body):
        for position, names in zip(cell.index, subscripts(cell, kernel), strict=True):
            if isinstance(cell, Load) and down in names:
                rows.setdefault(cell.array, set()).add(position)
    is_stencil = any(len(each) > 1 for each in rows.values())
    return Rows() if is_stencil and is_light(kernel.body, _MOST_PARTS) else None
