"""Moves what reads a cell after its first write to a loop of its own.

In `if label[k] < 0: label[k] = ...` followed by `out[i] = label[k]`, the cell is full when it is
read, and is never written again. So the read may as well wait until every cell is.
"""

from collections.abc import Collection

from matrixlog.draft.plan.editing import arrays_used, edited
from matrixlog.draft.plan.slices import sliced
from matrixlog.draft.plan.winners.gates import gate_of
from matrixlog.draft.ranges import Ranges
from matrixlog.program.liveness import read_before_set
from matrixlog.program.nodes import Array, Call, For, If, Load
from matrixlog.program.walk import (
    arrays_made,
    arrays_read,
    arrays_written,
    assigned,
    blocks,
    expressions,
    jumps,
    statements,
    variables,
)


def without_readers(root: For, arrays: Collection[Array], ranges: Ranges) -> tuple[For, For] | None:
    """The loop up to a gate, and a loop of what followed. The gate's store must fill its cell."""
    found = [
        (gate, block[block.index(stmt) + 1 :])
        for outer in statements([root])
        for block in blocks(outer)
        for stmt in block
        if isinstance(stmt, If) and (gate := gate_of(stmt, root)) and gate.store.array in arrays
    ]
    if len(found) != 1:
        return None
    ((gate, rest),) = found
    if (
        gate.contest
        or gate.test is not gate.branch.test
        or gate.store.array not in arrays_read(rest)
    ):
        return None
    moved = list(statements(rest))
    (first,) = edited((root,), lambda stmt: () if stmt in rest else None)
    assert isinstance(first, For)
    second, written = sliced(root, moved), arrays_written(first.body) - arrays_made(first.body)
    parts = [part for stmt in statements(second.body) for part in expressions(stmt)]
    cells = [part for part in parts if isinstance(part, Load) and part.array in written]
    is_apart = (
        all(each == Load(gate.store.array, gate.store.index) for each in cells)
        and len(cells) == sum(p in cells for stmt in moved for p in expressions(stmt))
        and not any(isinstance(p, Call) and arrays_read(p.function.body) & written for p in parts)
        and not arrays_written(rest) & {*arrays_used(first.body)}
        and not assigned(rest) & (assigned(first.body) | variables(*gate.store.index))
        and not assigned(rest) & read_before_set(first.body)
        and not read_before_set(second.body) & assigned(first.body)
        and not assigned(second.body) & assigned(first.body) & ranges.judge.live[root]
        and not any(jumps(rest))
    )
    return (first, second) if is_apart else None
