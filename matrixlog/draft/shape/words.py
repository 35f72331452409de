"""Lets a kernel write an array of 8 or 16 bits packed: each invocation makes whole words of it.

That spares a pass to narrow the result, and up to three quarters of the bytes written.
The condition: the kernel runs once, on a new array that no kernel reads and no other writes; each
iteration stores to the cell that its indices name; and it writes nothing else. It must also be
light, since fewer invocations would slow down a kernel that has long loops inside.
"""

from dataclasses import dataclass

from matrixlog.draft.plan.kernels import Form, Kernel, long_loops
from matrixlog.draft.plan.planner import Plan
from matrixlog.program import nodes
from matrixlog.program.build import value_of
from matrixlog.program.nodes import Array, Block, For, If, Store, Var
from matrixlog.program.walk import arrays_read, arrays_written, jumps, operands, statements


@dataclass(frozen=True)
class Words(Form):
    array: Array
    loops: tuple[For, ...]
    """The spread loops, in the order of the array's axes."""


def words_of(kernel: Kernel, plan: Plan) -> Words | None:
    """The form, if the condition holds. The kernel has no other form, and no bins."""
    written = arrays_written(kernel.body) - set(kernel.private)
    if len(written) != 1 or kernel.is_reduction or kernel.atomics or long_loops(kernel.body):
        return None
    (array,) = written
    if not _is_new_result(array, kernel, plan) or not _always_stores(kernel.body, array):
        return None
    stores = [s for s in statements(kernel.body) if isinstance(s, Store) and s.array is array]
    named = {tuple(i.name if isinstance(i, Var) else "" for i in each.index) for each in stores}
    loops, names = {loop.index.name: loop for loop in kernel.loops}, min(named)
    if len(named) > 1 or sorted(names) != sorted(loops) or any(jumps(kernel.body)):
        return None
    if not all(plan.ranges.is_in_bounds(s, axis) for s in stores for axis in range(array.ndim)):
        return None
    if not all(map(_counts_up, kernel.loops)) or kernel.axes[0].index.name != names[-1]:
        return None
    return Words(array, tuple(loops[name] for name in names))


def is_written_packed(plan: Plan, array: Array) -> bool:
    return any(isinstance(k.form, Words) and k.form.array is array for k in plan.kernels.values())


def _counts_up(loop: For) -> bool:
    start = value_of(loop.start)
    return start is not None and start >= 0 and value_of(loop.step) == 1 and loop.role is None


def _is_new_result(array: Array, kernel: Kernel, plan: Plan) -> bool:
    dtype, body = array.type.dtype, plan.program.body
    if dtype.kind not in "iu" or dtype.itemsize >= 4 or array.is_list or array.is_given:
        return False
    others = [each for each in body if each is not kernel.root]
    if len(others) == len(body) or array in arrays_written(others) | arrays_read(plan.kernels):
        return False
    made = [s for s in statements(body) if isinstance(s, nodes.Allocate) and s.array is array]
    if len(made) != 1 or isinstance(made[0].fill, Array):
        return False
    return (made[0].fill is None or value_of(made[0].fill) == 0) and not any(
        array in (*each.targets, *each.sources)
        if isinstance(each, nodes.Bind)
        else isinstance(each, nodes.HostCall) and array in (each.target, *operands(each))
        for each in statements(body)
    )


def _always_stores(block: Block, array: Array) -> bool:
    """If so, and the stores are in bounds, the loops do not reach past the array."""
    return any(
        each.array is array
        if isinstance(each, Store)
        else isinstance(each, If)
        and all(_always_stores(branch, array) for branch in (each.then, each.otherwise))
        for each in block
    )
