"""The parts of an entry point, as each form of kernel hands them over."""

from collections.abc import Sequence
from dataclasses import dataclass

from matrixlog.draft.wgsl.bodies import indented
from matrixlog.draft.wgsl.names import comment_text

BUILTINS = {
    "id": "@builtin(global_invocation_id) id: vec3u",
    "lane": "@builtin(local_invocation_index) lane: u32",
    "group": "@builtin(workgroup_id) group: vec3u",
    "workgroups": "@builtin(num_workgroups) workgroups: vec3u",
}
"""The parameters that an entry point can have, by their names, which no variable is given."""


@dataclass(frozen=True)
class EntryText:
    comment: Sequence[str]
    """The dependence that shaped the kernel, and the plan: a sentence or two for each item."""
    workgroup: Sequence[int | str]
    builtins: Sequence[str]
    """Keys of `BUILTINS`."""
    lines: Sequence[str]
    functions: Sequence[str] = ()
    """Functions that only this kernel calls. They are printed just above it."""

    def text(self, name: str) -> str:
        parameters = [BUILTINS[each] for each in self.builtins]
        head = [f"fn {name}({''.join(parameters)}) {{"]
        if len(parameters) > 1:
            head = [f"fn {name}(", *indented([f"{each}," for each in parameters]), ") {"]
        lines = [
            *(f"// {comment_text(line)}" for line in self.comment),
            f"@compute @workgroup_size({', '.join(map(str, self.workgroup))})",
            *head,
            *indented(list(self.lines)),
            "}",
        ]
        return "\n\n".join([*self.functions, "\n".join(lines)])
