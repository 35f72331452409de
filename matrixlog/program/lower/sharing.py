"""Makes sure that a copy stands for a view only where nothing can tell them apart."""

import itertools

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
        made = 0 if copy.is_list else made  # A list of arrays may be made only when it is returned.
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
    binds = [
        pair
        for s in every
        if isinstance(s, Bind)
        for pair in zip(s.sources, s.targets, strict=True)
    ]
    if copy.is_list or any({*originals, copy} & set(pair) for pair in binds):
        either_way = [*binds, *((target, source) for source, target in binds)]
        return _can_tell_ever(every, _reached(originals, either_way), _reached({copy}, binds))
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


def _reached(arrays: set[Array], steps: list[tuple[Array, Array]]) -> set[Array]:
    more = {target for source, target in steps if source in arrays} - arrays
    return _reached(arrays | more, steps) if more else arrays


def _can_tell_ever(every: list[Stmt], originals: set[Array], copies: set[Array]) -> bool:
    """The same where the copy can outlast an iteration. Only a new array may then be written."""
    fillings = {
        inner
        for stmt, after in itertools.pairwise(every)
        if isinstance(stmt, Allocate) and isinstance(after, For) and after.is_implicit
        for inner in statements([after])
        if isinstance(inner, Store) and inner.array is stmt.array
    }
    stores = [s for s in every if isinstance(s, Store) and s not in fillings]
    if any(isinstance(s, Opaque) for s in every) or {s.array for s in stores} & (
        originals | copies
    ):
        return True
    returned = {each for s in every if isinstance(s, Return) for each in operands(s)}
    return bool(copies & returned) and any(each.is_given or each in returned for each in originals)
