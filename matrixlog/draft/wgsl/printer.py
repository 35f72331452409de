"""Prints all the kernels of a plan as one WGSL file."""

from matrixlog.draft.plan.editing import arrays_used
from matrixlog.draft.plan.planner import Plan
from matrixlog.draft.wgsl.comments import entry_name
from matrixlog.draft.wgsl.entries import Entry
from matrixlog.draft.wgsl.forms import printer_of
from matrixlog.draft.wgsl.launch import Launch
from matrixlog.draft.wgsl.module import Module
from matrixlog.program.nodes import Call, For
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
    module = Module(plan, own)
    short = "params" if "p" in own | {array.name for array in arrays_used(plan.kernels)} else "p"
    for number, (root, kernel) in enumerate(plan.kernels.items(), 1):
        name = module.name((root, "entry"), entry_name(kernel))
        uniform = module.name((root, "uniform"), short + str(number) * (len(plan.kernels) > 1))
        module.launches[root] = Entry(module, kernel, name, uniform).print(printer_of(kernel))
    return module, module.launches
