"""Private bins: a workgroup gathers its atomic updates in its own memory, and adds them up once.

Condition: the array's cells are chosen by the data and not by the iteration, and it is not known to
be too large. Whether it fits is decided at each launch; if not, the updates go straight to it.
"""

from functools import reduce

from matrixlog.draft.intervals import is_inside
from matrixlog.draft.plan.editing import definitions
from matrixlog.draft.plan.kernels import Bins, Kernel
from matrixlog.draft.precision import bytes_of
from matrixlog.draft.ranges import Ranges
from matrixlog.draft.runtime.storage import wgsl_type
from matrixlog.draft.shape.room import free_bytes
from matrixlog.draft.shape.teams import Teams
from matrixlog.program.build import ONE, apply, const, times, value_of
from matrixlog.program.folds import update_of
from matrixlog.program.nodes import Array, Dim, Expr, For, Load, Op, Store, Var, While
from matrixlog.program.walk import expressions, statements, substituted

_MOST_COPIES = 32
"""Of a bin: one for each lane of a subgroup, so that no two of them meet in a word."""


def bins_of(kernel: Kernel, teams: Teams | None, ranges: Ranges) -> dict[Array, Bins]:
    """The arrays that get private bins. They share the room equally."""
    lengths, free = ranges.runs[kernel.root].entry.lengths, free_bytes(kernel, teams)
    sizes: dict[Array, Expr] = {}
    for array in kernel.atomics:
        known = [ranges.constant(each) for each in lengths[array]]
        sides: list[Expr] = [
            Dim(array, axis) if n is None else const(n) for axis, n in enumerate(known)
        ]
        size = reduce(times, sides)
        if not _follows_iterations(array, kernel) and (value_of(size) or 0) * 4 <= free:
            sizes[array] = size
    found = {}
    for array, size in sizes.items():
        room = free // len(sizes) // bytes_of(word_of(array))
        copies = apply(
            "min", const(_MOST_COPIES), apply("floor_divide", const(room), apply("max", size, ONE))
        )
        if (count := value_of(copies)) is not None:
            copies, room = const(count), count * value_of(size)
        if room:
            found[array] = Bins(room, copies, _may_carry(array, kernel, ranges))
    return found


def _may_carry(array: Array, kernel: Kernel, ranges: Ranges) -> bool:
    """Counts cannot, with one for each iteration of a single loop, or for each cell of an array."""
    if array.type.family != "int" or array.type.dtype.itemsize < 8:
        return False
    every = list(statements(kernel.body))
    store, *others = (each for each in every if isinstance(each, Store) and each.array is array)
    update, spread = (
        update_of(Load(array, store.index), store.value),
        {e.index for e in kernel.loops},
    )
    is_one_for_each_cell = any(
        isinstance(cell, Load) and spread <= set(cell.index) for cell in _always_read(kernel)
    )
    return not (
        update
        and not others
        and is_inside(ranges.intervals(update.term, None), (0, 1))
        and not any(isinstance(each, For | While) for each in every)
        and (len(spread) == 1 or is_one_for_each_cell)
    )


def _always_read(kernel: Kernel) -> list[Expr]:
    """What the first statement of the body is made of, if it has no choice of what to read."""
    found = list(expressions(kernel.body[0]))
    return (
        [] if any(isinstance(e, Op) and e.meaning in ("if", "and", "or") for e in found) else found
    )


def word_of(array: Array) -> str:
    """The type of a bin. That of a 64-bit integer holds the low word; carries go to the array."""
    carrier = wgsl_type(array.type.dtype)
    return {"i32": "i32", "f64": "u64"}.get(carrier, "u32")


def _follows_iterations(array: Array, kernel: Kernel) -> bool:
    """Whether a subscript is an outer index over the data: the cells are then as many as that."""
    known, root = definitions(kernel.root), kernel.root
    return root not in kernel.narrow and any(
        isinstance(at := substituted(position, known), Var) and at.name == root.index.name
        for stmt in statements(kernel.body)
        if isinstance(stmt, Store) and stmt.array is array
        for position in stmt.index
    )
