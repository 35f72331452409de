"""Keeps matrices of two rows out of uniform bindings, where wgpu cannot compile them.

For Vulkan, wgpu takes such a matrix apart into its columns, and its code for putting it together
again is faulty: depending on how the matrix is nested and read, making the pipeline loses the
device or aborts the process. A read-only storage binding has the same layout and no such step.
"""

from matrixlog.wgsl import syntax as s
from matrixlog.wgsl import types as t
from matrixlog.wgsl.lexer import Text, tokenize


def has_two_row_matrix(kind: t.Type) -> bool:
    if isinstance(kind, t.Struct):
        return any(has_two_row_matrix(field.type) for field in kind.fields)
    if isinstance(kind, t.Array):
        return has_two_row_matrix(kind.element)
    return isinstance(kind, t.Matrix) and kind.element.count == 2


def uniform_pointers(module: s.Module) -> list[int]:
    """The offset of the word `uniform` in each pointer type."""
    types = (node for node in s.walk(module) if isinstance(node, s.Name) and node.name == "ptr")
    spaces = (space for node in types for space in node.template[:1])
    return [space.start for space in spaces if getattr(space, "name", "") == "uniform"]


def as_storage(code: str, variables: list[s.Value], pointers: list[int]) -> str:
    """`code` with these uniform variables and pointer types in the storage space.

    The two words are equally long, so every character keeps its offset.
    """
    starts = list(pointers)
    for node in variables:
        tokens = tokenize(Text(code[node.start : node.name_start]))
        starts.append(node.start + max(each.start for each in tokens if each.text == "uniform"))
    for start in starts:
        code = code[:start] + "storage" + code[start + len("uniform") :]
    return code
