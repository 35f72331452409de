"""Makes sure that a copy stands for a view only where nothing can tell them apart."""

from matrixlog.program.lower.context import Context
from matrixlog.program.nodes import (
    Allocate,
    Array,
    Bind,
    For,
    HostCall,
    Opaque,
    Return,
    Stmt,
    Store,
    While,
)
from matrixlog.program.walk import arrays_read, arrays_written, operands, statements


def check(ctx: Context) -> None:
    """Starts again without any copy that a real view would differ from."""
    every = list(statements(ctx.block, helpers=True))
    for lesson, original, copy in ctx.reshaped:
        made = next((k for k, stmt in enumerate(every) if _makes(stmt, copy)), None)
        if made is not None and _can_tell(every, made, _with_originals(original), copy):
            ctx.learn(lesson)


def _makes(stmt: Stmt, array: Array) -> bool:
    if isinstance(stmt, HostCall):
        return stmt.target is array
    return isinstance(stmt, Allocate) and stmt.array is array


def _with_originals(array: Array) -> set[Array]:
    return {array, *(_with_originals(array.stands_for) if array.stands_for else ())}


def _can_tell(every: list[Stmt], made: int, originals: set[Array], copy: Array) -> bool:
    """Whether the copy, which statement `made` makes, is written, outlives or misses a change."""
    if any(isinstance(s, Bind) and {*originals, copy} & {*s.sources, *s.targets} for s in every):
        return True
    filling = (
        set(statements(every[made + 1 : made + 2])) if isinstance(every[made], Allocate) else ()
    )
    later = [stmt for stmt in every[made + 1 :] if stmt not in filling]
    if any(isinstance(s, Opaque) or (isinstance(s, Store) and s.array is copy) for s in later):
        return True
    returned = {each for s in later if isinstance(s, Return) for each in operands(s)}
    if copy in returned and any(each.is_given or each in returned for each in originals):
        return True
    # A loop around `made` makes the copy afresh before it is read, so only later loops repeat.
    for k, stmt in enumerate(later):
        is_loop = isinstance(stmt, While) or (isinstance(stmt, For) and not stmt.is_implicit)
        if (is_loop or isinstance(stmt, Store)) and arrays_written([stmt]) & originals:
            return copy in arrays_read(later[k + 1 :])
    return False
