"""The words for a kernel: its name, and the comment that opens it."""

from matrixlog.draft.plan.kernels import Kernel
from matrixlog.program.nodes import Store
from matrixlog.program.walk import statements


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


def listed(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def describe(kernel: Kernel) -> list[str]:
    """The dependence that shaped a kernel, in a sentence or two."""
    if kernel.is_single:
        return [
            f"Line {kernel.root.at.line} is too little work to share, so one invocation does it."
        ]
    numbers = [str(line) for line in dict.fromkeys(loop.at.line for loop in kernel.loops)]
    lines = f"Line{'s' * (len(numbers) > 1)} {listed(numbers)}"
    indices = ", ".join(loop.index.name for loop in kernel.loops)
    each = f"({indices})" if len(kernel.loops) > 1 else indices
    ties = [f"folding into {listed(_folded(kernel))}"] * kernel.is_reduction
    ties += [f"atomic updates of {listed([a.name for a in kernel.atomics])}"] * bool(kernel.atomics)
    apart = f", apart from {listed(ties)}" * bool(ties)
    sentences = [f"{lines}: at every size, no iteration touches a cell that another writes{apart}."]
    if roles := [loop.role for loop in kernel.loops if loop.role]:
        sentences = [*roles[0].comment, *[f"What is left in common is {listed(ties)}."] * bool(ties)]
    along = f", with {kernel.axes[0].index.name} varying fastest" * (len(kernel.loops) > 1)
    sentences.append(f"One invocation for each {each}{along}.")
    if kernel.private:
        sentences[-1] += f" Each has its own {listed([array.name for array in kernel.private])}."
    if kernel.is_reduction:
        sentences.append(
            "A tree combines the results of a workgroup, and the host those of all workgroups."
        )
    return sentences
