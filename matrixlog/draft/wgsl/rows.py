"""Prints a stencil in which each invocation works out a few cells, one below the other."""

from matrixlog.draft.wgsl.bodies import Body, indented
from matrixlog.draft.wgsl.code import SUM, Code
from matrixlog.draft.wgsl.comments import dependence, indices_of
from matrixlog.draft.wgsl.entries import Entry
from matrixlog.draft.wgsl.entry_text import EntryText


def entry_text(entry: Entry) -> EntryText:
    kernel, body, row = entry.kernel, Body(entry, None), entry.module.local("nth")
    lines, outside = entry.indices(body, y=Code(f"i32(id.y) * ROWS + {row}", "i32", SUM))
    assert outside is not None
    lines += [f"if {outside.text} {{", "    return;", "}", *body.in_a_loop(kernel.body)]
    down = kernel.axes[1].index.name
    plan = (
        f"Invocations cover {indices_of(kernel)} "
        f"Each takes a few {down} in a row, since those read some of the same cells."
    )
    return EntryText(
        [*dependence(kernel), plan],
        entry.workgroup(len(kernel.loops), rows=True),
        ["id"],
        [f"for (var {row} = 0; {row} < ROWS; {row}++) {{", *indented(lines), "}"],
    )
