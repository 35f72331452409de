"""Arguments of 8 or 16 bits that kernels only read stay packed, several cells to a word.

That spares each call a pass to widen them, and the kernels up to three quarters of their reads.
"""

from matrixlog.draft.wgsl.code import Code, call
from matrixlog.draft.wgsl.module import Module
from matrixlog.program import nodes
from matrixlog.program.nodes import Array, Program, Stmt
from matrixlog.program.walk import arrays_written, statements


def stays_packed(program: Program, array: Array) -> bool:
    """Whether it is such an argument: never written, and never known by another name."""
    dtype = array.type.dtype
    if array.origin != "argument" or dtype.kind not in "iu" or dtype.itemsize >= 4:
        return False
    return array not in arrays_written(program.body) and not any(
        _passes_on(stmt, array) for stmt in statements(program.body, helpers=True)
    )


def _passes_on(stmt: Stmt, array: Array) -> bool:
    if isinstance(stmt, nodes.Bind):
        return array in (*stmt.targets, *stmt.sources)
    return isinstance(stmt, nodes.HostCall) and stmt.on_device and array in stmt.values


def load(module: Module, array: Array, binding: str, cell: Code) -> Code:
    """The cell at a flat index. `binding` is the array's, which is declared as words here."""
    module.bindings[binding].type = "array<u32>"
    dtype, name = array.type.dtype, module.name((array, "unpack"), f"{binding}_at")
    bits, per_word = 8 * dtype.itemsize, 4 // dtype.itemsize
    # On an H100 these shifts take half the time of `extractBits`.
    shifted = f"{binding}[u32(cell) / {per_word}] >> (u32(cell) % {per_word} * {bits})"
    signed = f"i32(shifted << {32 - bits}) >> {32 - bits}"
    module.functions[name] = "\n".join(
        [
            f"// {binding} holds {dtype.name}, {per_word} cells to a word.",
            f"fn {name}(cell: i32) -> i32 {{",
            f"    let shifted = {shifted};",
            f"    return {signed if dtype.kind == 'i' else f'i32(shifted & {2**bits - 1:#x})'};",
            "}",
        ]
    )
    return call(name, "i32", cell)
