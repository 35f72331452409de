"""Private bins: a workgroup gathers its atomic updates in its own memory, and adds them up once.

Condition: the array's cells are chosen by the data and not by the iteration, and it is not known to
be too large. Whether it fits is decided at each launch; if not, the updates go straight to it.
"""

from matrixlog.draft.plan.editing import definitions
from matrixlog.draft.plan.kernels import Kernel
from matrixlog.draft.precision import bytes_of
from matrixlog.draft.shape.room import free_bytes
from matrixlog.draft.shape.teams import Teams
from matrixlog.draft.storage import wgsl_type
from matrixlog.program.nodes import Array, Store, Var
from matrixlog.program.walk import statements, substituted

_FEWEST = 64
"""Less room than this would seldom hold the bins, and is not worth the code."""


def bins_of(kernel: Kernel, teams: Teams | None) -> dict[Array, int]:
    """The arrays that get private bins, each with the most that there is room for."""
    arrays = [each for each in kernel.atomics if not _follows_iterations(each, kernel)]
    share = free_bytes(kernel, teams) // max(len(arrays), 1)
    room = {each: share // bytes_of(word_of(each)) // _FEWEST * _FEWEST for each in arrays}
    return {array: cells for array, cells in room.items() if cells}


def word_of(array: Array) -> str:
    """The type of a bin. That of a 64-bit integer holds the low word; carries go to the array."""
    carrier = wgsl_type(array.type.dtype)
    return {"i32": "i32", "f64": "u64"}.get(carrier, "u32")


def _follows_iterations(array: Array, kernel: Kernel) -> bool:
    """Whether a subscript is the outermost index: there are then as many cells as iterations."""
    known = definitions(kernel.root)
    return any(
        isinstance(at := substituted(position, known), Var) and at.name == kernel.root.index.name
        for stmt in statements(kernel.body)
        if isinstance(stmt, Store) and stmt.array is array
        for position in stmt.index
    )
