"""Prints a kernel whose workgroups have a result to hand over: folds, or private bins.

Handing it over costs as much as many iterations do. So only as many workgroups are launched as fill
the GPU, and they stride over the iterations.
"""

from matrixlog.draft.wgsl import bins, reductions
from matrixlog.draft.wgsl.bodies import Body, indented
from matrixlog.draft.wgsl.code import Code
from matrixlog.draft.wgsl.comments import dependence, gathering, indices_of
from matrixlog.draft.wgsl.entries import Entry
from matrixlog.draft.wgsl.entry_text import EntryText


def entry_text(entry: Entry) -> EntryText:
    kernel, module, body = entry.kernel, entry.module, Body(entry, None)
    sides = entry.workgroup(len(kernel.loops), strides=True)
    starts, ends = reductions.around(entry)
    numbers, counts, args, heads = [], [], [], []
    for loop in kernel.loops:  # In the loops' order, which is the order that ties fall in.
        axis = kernel.axes.index(loop)
        number = Code(body.spelling(loop.index.name), "i32")
        if entry.index(body, loop, number) is not number:
            number = Code(module.local(f"{loop.index.name}_number"), "i32")
        count, name, along = entry.count(body, loop), number.text, "xyz"[axis]
        stride = f"i32(workgroups.{along}) * {sides[axis]}"
        heads.append(
            f"for (var {name} = i32(id.{along}); {name} < {count.text}; {name} += {stride})"
        )
        numbers.append(number)
        counts.append(count)
        args.append(entry.index(body, loop, number).text)
    parameters = [entry.bind(body, loop).text for loop in kernel.loops]
    if kernel.choices:
        parameters.append(reductions.ORDER)
        args.append(reductions.flat(numbers, counts).text)
    name = module.name((entry.launch.entry, "iteration"), f"{entry.launch.entry}_iteration")
    head = f"fn {name}({', '.join(f'{each}: i32' for each in parameters)}) {{"
    function = "\n".join([head, *indented(body.block(kernel.body)), "}"])
    lines = [f"{name}({', '.join(args)});"]
    for each in reversed(heads):
        lines = [f"{each} {{", *indented(lines), "}"]
    return EntryText(
        [
            *dependence(kernel),
            f"Each invocation strides over {indices_of(kernel)}",
            *gathering(kernel),
        ],
        sides,
        ["id", "lane", *["group"] * kernel.is_reduction, "workgroups"],
        [*starts, *bins.clearing(entry), *lines, *bins.flushing(entry), *ends],
        [function],
    )
