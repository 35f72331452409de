"""Prints a kernel in which each invocation runs one iteration, and shares nothing."""

from matrixlog.draft.wgsl.bodies import Body
from matrixlog.draft.wgsl.comments import describe
from matrixlog.draft.wgsl.entries import Entry
from matrixlog.draft.wgsl.entry_text import EntryText


def entry_text(entry: Entry) -> EntryText:
    kernel, body = entry.kernel, Body(entry, None)
    lines, outside = entry.indices(body)
    if outside is not None:
        lines += [f"if {outside.text} {{", "    return;", "}"]
    lines += body.block(kernel.body)
    if kernel.is_single:
        return EntryText(describe(kernel), [1], [], lines)
    return EntryText(describe(kernel), entry.workgroup(len(kernel.loops)), ["id"], lines)
