"""What the passes look at in a kernel: its loads and stores, their subscripts, and its size."""

from matrixlog.draft.plan.editing import definitions
from matrixlog.draft.plan.kernels import Kernel
from matrixlog.program.nodes import Block, For, Load, Store, While
from matrixlog.program.walk import expressions, statements, substituted, variables


def cells_in(block: Block) -> list[Load | Store]:
    """The loads and stores at every depth, without those of helpers."""
    every = (each for stmt in statements(block) for each in (stmt, *expressions(stmt)))
    return [each for each in every if isinstance(each, Load | Store)]


def size_of(block: Block) -> int:
    """How many parts the block's expressions have, with those of helpers: a measure of its code."""
    return sum(1 for stmt in statements(block, helpers=True) for _ in expressions(stmt))


def is_light(block: Block, most_parts: int) -> bool:
    """Whether the block has no loops, and its expressions have no more than so many parts."""
    has_loops = any(isinstance(each, For | While) for each in statements(block, helpers=True))
    return not has_loops and size_of(block) <= most_parts


def subscripts(cell: Load | Store, kernel: Kernel, loop: For | None = None) -> list[set[str]]:
    """The variables behind each subscript. The index of `loop` brings those of its start along."""
    known = definitions(kernel.root)
    found = [variables(substituted(position, known)) for position in cell.index]
    if loop is None:
        return found
    start = variables(substituted(loop.start, known))
    return [names | start if loop.index.name in names else names for names in found]
