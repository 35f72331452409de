"""Prints a kernel whose workgroups have a result to hand over: folds, or private bins.

Handing it over costs as much as many iterations do. So only as many workgroups are launched as fill
the GPU, and they stride over the iterations.
"""

from matrixlog.draft.wgsl import bins, reductions
from matrixlog.draft.wgsl.bodies import Body, indented
from matrixlog.draft.wgsl.code import Code, binary, call
from matrixlog.draft.wgsl.comments import dependence, gathering, indices_of
from matrixlog.draft.wgsl.entries import Entry
from matrixlog.draft.wgsl.entry_text import EntryText
from matrixlog.program.nodes import For


def entry_text(entry: Entry) -> EntryText:
    kernel, module, body = entry.kernel, entry.module, Body(entry, None)
    sides = entry.workgroup(len(kernel.loops), strides=True)
    starts, ends = reductions.around(entry)
    counts = [entry.count(body, loop) for loop in kernel.loops]
    numbers = [_number(entry, body, loop) for loop in kernel.loops]
    strides, lines = [], []
    for loop in kernel.loops:
        axis = kernel.axes.index(loop)
        strides.append(module.local(f"stride_{'xyz'[axis]}" if len(sides) > 1 else "stride"))
        lines.append(f"let {strides[-1]} = i32(workgroups.{'xyz'[axis]}) * {sides[axis]};")
    parameters = [entry.bind(body, loop).text for loop in kernel.loops]
    if kernel.choices:
        parameters.append(reductions.ORDER)
    name = module.name((entry.launch.entry, "iteration"), f"{entry.launch.entry}_iteration")
    head = f"fn {name}({', '.join(f'{each}: i32' for each in parameters)}) {{"
    function = "\n".join([head, *indented(body.block(kernel.body)), "}"])

    def run(at: list[Code]) -> str:
        args = [entry.index(body, *each) for each in zip(kernel.loops, at, strict=True)]
        args += [reductions.flat(at, counts)] * bool(kernel.choices)
        return f"{call(name, '', *args).text};"

    # The nest keeps the loops' order, which is the order that ties fall in.
    nest = [run(numbers)]
    levels = list(zip(kernel.loops, numbers, counts, strides, strict=True))
    for loop, number, count, stride in reversed(levels):
        own = number.text
        first = f"var {own} = i32(id.{'xyz'[kernel.axes.index(loop)]})"
        rest = f"{own} < {count.text}; {own} += {stride}"
        if loop is not kernel.loops[-1] or (together := kernel.unrolled) == 1:
            nest = [f"for ({first}; {rest}) {{", *indented(nest), "}"]
            continue
        k, has_all = module.local("ahead"), f"{own} + {together - 1} * {stride} < {count.text}"
        ahead = binary(number, "+", binary(Code(k, "i32"), "*", Code(stride, "i32")))
        nest = [
            f"{first};",
            f"// While {together} are left, they are run together, so that their loads overlap.",
            f"for (; {has_all}; {own} += {together} * {stride}) {{",
            f"    for (var {k} = 0; {k} < {together}; {k}++) {{",
            f"        {run([*numbers[:-1], ahead])}",
            "    }",
            "}",
            *[f"for (; {rest}) {{", *indented(nest), "}"],
        ]
    lines += nest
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


def _number(entry: Entry, body: Body, loop: For) -> Code:
    """The variable that counts a loop's iterations from 0: its index, if that does the same."""
    index = Code(body.spelling(loop.index.name), "i32")
    if entry.index(body, loop, index) is index:
        return index
    return Code(entry.module.local(f"{loop.index.name}_number"), "i32")
