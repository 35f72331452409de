"""The words for a kernel: its name, and the comment that opens it."""

from matrixlog.draft.plan.kernels import Kernel
from matrixlog.program.build import value_of
from matrixlog.program.nodes import Store
from matrixlog.program.walk import statements
from matrixlog.render.phrases import listed


def _written(kernel: Kernel) -> list[str]:
    stores = [
        s.array
        for s in statements(kernel.body)
        if isinstance(s, Store) and s.array not in kernel.private
    ]
    return list(dict.fromkeys(array.name for array in stores))


def _folded(kernel: Kernel) -> list[str]:
    return [each.variable.name for each in kernel.sums] + [
        each.variables[0].name for each in kernel.choices
    ]


def entry_name(kernel: Kernel) -> str:
    if roles := [loop.role.name for loop in kernel.loops if loop.role and loop.role.name]:
        return roles[0]
    written, folded = _written(kernel), _folded(kernel)
    return f"write_{written[0]}" if written else f"reduce_{folded[0]}" if folded else "check"


def describe(kernel: Kernel) -> list[str]:
    """The comment of a kernel with one invocation for each iteration."""
    if kernel.is_single:
        return [
            f"Line {kernel.root.at.line} is too little work to share, so one invocation does it."
        ]
    return [*dependence(kernel), f"One invocation for each {indices_of(kernel)}"]


def dependence(kernel: Kernel) -> list[str]:
    """What ties the iterations of the spread loops together, if anything."""
    own = {loop.at.line for loop in kernel.loops}
    numbers = [str(line) for line in sorted(own | {at.line for at in kernel.root.fused})]
    lines = f"Line{'s' * (len(numbers) > 1)} {listed(numbers)}"
    lines += ", fused" * (len(numbers) > len(own))
    ties = [f"folding into {listed(_folded(kernel))}"] * kernel.is_reduction
    ties += [f"atomic updates of {listed([a.name for a in kernel.atomics])}"] * bool(kernel.atomics)
    if roles := [loop.role for loop in kernel.loops if loop.role]:
        return [*roles[0].comment, *[f"What is left in common is {listed(ties)}."] * bool(ties)]
    apart = f", apart from {listed(ties)}" * bool(ties)
    return [f"{lines}: at every size, no iteration touches a cell that another writes{apart}."]


def indices_of(kernel: Kernel) -> str:
    """Ends a sentence with the spread loops' indices, and names the arrays that are private."""
    indices = ", ".join(loop.index.name for loop in kernel.loops)
    if len(kernel.loops) > 1:
        indices = f"({indices}), with {kernel.axes[0].index.name} varying fastest"
    private = listed([array.name for array in kernel.private])
    return f"{indices}." + f" Each has its own {private}." * bool(private)


def gathering(kernel: Kernel) -> list[str]:
    """How a workgroup hands over what its invocations have in common."""
    binned = listed([array.name for array in kernel.bins])
    proviso = ", if they fit" * any(value_of(e.copies) is None for e in kernel.bins.values())
    bins = f"A workgroup gathers its updates of {binned} in bins of its own{proviso}."
    tree = "A tree combines the folds of a workgroup, which leaves one result for each."
    return [bins] * bool(binned) + [tree] * kernel.is_reduction
