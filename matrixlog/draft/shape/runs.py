"""Has the stores of a scan's last pass go through workgroup memory.

An invocation that runs a chunk writes a run of neighbouring cells, one at a time, so the stores
that a subgroup makes together lie a chunk apart. Gathered first, they can leave side by side:
30M floats then took 0.10 ms on an H100, and not 0.33.
"""

from dataclasses import dataclass

from matrixlog.draft.plan.editing import definitions
from matrixlog.draft.plan.kernels import Form, Kernel
from matrixlog.draft.plan.scans.chunks import CHUNK
from matrixlog.draft.precision import bytes_of
from matrixlog.draft.ranges import Ranges
from matrixlog.draft.runtime.grid import LANES
from matrixlog.draft.runtime.storage import wgsl_type
from matrixlog.draft.shape.room import WORKGROUP_BYTES
from matrixlog.program.build import as_int, terms, value_of
from matrixlog.program.folds import update_of
from matrixlog.program.nodes import Array, Assign, For, Store
from matrixlog.program.proofs.scratch import never_reads_own_write
from matrixlog.program.walk import statements, substituted, variables

_LANES_OF_ONE_AXIS = 128
"""Half as many as usual, which leaves room for runs of 64-bit cells."""


@dataclass(frozen=True)
class Runs(Form):
    directions: dict[Array, int]
    """The arrays whose stores are gathered. With -1, a run goes down from its first cell."""
    lanes: int


def runs_of(kernel: Kernel, ranges: Ranges) -> Runs | None:
    """For a loop over chunks that folds nothing. No invocation may read what it has written."""
    inner = [each for each in kernel.body if isinstance(each, For)]
    if not kernel.loops[-1].role or len(inner) != 1 or kernel.is_reduction or kernel.bins:
        return None
    lanes = _LANES_OF_ONE_AXIS if len(kernel.loops) == 1 else LANES
    stores: dict[Array, list[Store]] = {}
    for stmt in statements(inner[0].body):
        if isinstance(stmt, Store) and stmt.array not in (*kernel.private, *kernel.atomics):
            stores.setdefault(stmt.array, []).append(stmt)
    directions, room = {}, WORKGROUP_BYTES
    for array, own in stores.items():
        found = {_direction(each, inner[0], is_alone=len(stores) == 1) for each in own}
        size = lanes * ((CHUNK + 1) * bytes_of(wgsl_type(array.type.dtype)) + 2 * 4)
        if found not in ({1}, {-1}) or size > room:
            continue
        if never_reads_own_write(ranges.symbols, ranges.runs[kernel.loops[-1]], array):
            directions[array], room = found.pop(), room - size
    return Runs(directions, lanes) if directions else None


def _direction(store: Store, loop: For, *, is_alone: bool) -> int:
    """How far the next store is likely to lie from this one. A wrong guess would only be slow."""
    last = substituted(store.index[-1], definitions(loop))
    if count := terms(as_int(last)).get(loop.index):
        return count * int(value_of(loop.step) or 0)
    if not is_alone:  # Two lists that kept a fifth of 30M items took 0.33 ms so, and 0.14 without.
        return 0
    for stmt in statements(loop.body):
        if isinstance(stmt, Assign) and stmt.target.name in variables(last):
            update = update_of(stmt.target, stmt.value)
            if update and update.operator == "add":
                return int(value_of(update.term) or 0)
    return 0
