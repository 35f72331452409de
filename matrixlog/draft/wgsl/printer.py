"""Prints all the kernels of a plan as one WGSL file."""

from matrixlog.draft.plan.editing import arrays_used
from matrixlog.draft.plan.kernels import Kernel
from matrixlog.draft.plan.planner import Plan
from matrixlog.draft.wgsl.entries import Entry
from matrixlog.draft.wgsl.launch import Launch
from matrixlog.draft.wgsl.module import Module
from matrixlog.draft.wgsl.names import comment_text
from matrixlog.program.nodes import Call, For, Store
from matrixlog.program.walk import assigned, expressions, statements


def print_kernels(plan: Plan) -> tuple[Module, dict[For, Launch]]:
    every = list(statements(plan.kernels, helpers=True))
    own = assigned(every) | {
        p.name
        for s in every
        for c in expressions(s)
        if isinstance(c, Call)
        for p in c.function.parameters
    }
    module, launches = Module(plan, own), {}
    short = "params" if "p" in own | {array.name for array in arrays_used(plan.kernels)} else "p"
    for number, (root, kernel) in enumerate(plan.kernels.items(), 1):
        name = module.name((root, "entry"), _entry_name(kernel))
        uniform = module.name((root, "uniform"), short + str(number) * (len(plan.kernels) > 1))
        comment = [comment_text(line) for line in describe(kernel)]
        launches[root] = Entry(module, kernel, name, uniform).print(comment)
    return module, launches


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


def _entry_name(kernel: Kernel) -> str:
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
    along = f", with {kernel.axes[0].index.name} varying fastest" * (len(kernel.loops) > 1)
    sentences.append(f"One invocation for each {each}{along}.")
    if kernel.private:
        sentences[-1] += f" Each has its own {listed([array.name for array in kernel.private])}."
    if kernel.is_reduction:
        sentences.append(
            "A tree combines the results of a workgroup, and the host those of all workgroups."
        )
    return sentences
