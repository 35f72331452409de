"""Removes stores that nothing reads, and then the arrays that nothing is left to use.

Condition: the function made the array and it has no other name, no path from the store reaches a
read before the array is made anew, and the store cannot raise.
"""

import math
from collections.abc import Iterator

from matrixlog.draft.plan.editing import arrays_used, edited, with_blocks
from matrixlog.draft.plan.nests import may_raise
from matrixlog.draft.plan.tidy import in_every_function
from matrixlog.draft.tune.cells import Indices, as_stored, cells_in, may_fail, read_unseen
from matrixlog.draft.tune.effects import effects, mentioned, without
from matrixlog.draft.tune.fills import cannot_raise
from matrixlog.draft.tune.tuning import (
    Tuning,
    body_of,
    host_blocks,
    in_kernels,
    is_kernel,
    is_plain,
)
from matrixlog.program.build import as_int, value_of
from matrixlog.program.liveness import dead_assignments
from matrixlog.program.nodes import (
    Allocate,
    Array,
    Assign,
    Block,
    Dim,
    Expr,
    For,
    If,
    Stmt,
    Store,
    Var,
    While,
)
from matrixlog.program.scalars import INT
from matrixlog.program.walk import (
    arrays_made,
    arrays_read,
    blocks,
    expressions,
    jumps,
    parts,
    rewritten,
    statements,
    variables,
    variables_read,
    with_expressions,
)

_MAX_PARTS = 5
"""Of a length that is repeated at each use, as in `max(n - 2, 0)`. A longer one gets a name."""


def without_unread_stores(tuning: Tuning) -> Block:
    def change(root: For) -> Block:
        stores = [each for each in statements([root]) if isinstance(each, Store)]
        return without(body_of(root), *(s for s in stores if _is_unread(tuning, s, root)))

    body = in_kernels(tuning.body, change)
    while unread := _unread_assignments(tuning, body):
        body = without(body, *unread)
    return _without_empty(tuning, body)


def _unread_assignments(tuning: Tuning, body: Block) -> list[Assign]:
    """Those that nothing reads, and those of a variable that only feeds itself, as a sum may."""
    sites = [each for each in statements(body) if isinstance(each, Assign)]
    raising = {each for each in sites if _may_raise(tuning, each)}
    needed = {
        name
        for stmt in statements(body)
        for name in variables_read(stmt)
        if not isinstance(stmt, Assign) or stmt in raising or stmt.target.name != name
    }
    idle = [each for each in sites if each.target.name not in needed]
    return [each for each in (*idle, *dead_assignments(body)) if each not in raising]


def _may_raise(tuning: Tuning, stmt: Assign) -> bool:
    return may_fail(stmt.value) and may_raise(stmt, tuning.ranges)


def _is_read_after(indices: Indices, block: Block, store: Store) -> bool:
    """Whether the block, which holds the store, may go on to read what it stored."""
    array = store.array
    position, stmt = next((k, s) for k, s in enumerate(block) if store in statements([s]))
    if array in arrays_read(block[position + 1 :]):
        return True
    if isinstance(stmt, For | While) and array in arrays_read([stmt]):
        cells = [each for each in cells_in([stmt]) if each.array is array]
        if isinstance(stmt, While) or array in read_unseen([stmt]):
            return True
        if stmt.index.name and indices.owners(cells, [stmt]) is None:
            return True  # A later iteration may.
    inner = (each for each in blocks(stmt) if store in statements(each))
    return any(_is_read_after(indices, each, store) for each in inner)


def _is_unread(tuning: Tuning, store: Store, root: For) -> bool:
    array = store.array
    if not tuning.is_own(array) or _is_read_after(Indices(tuning, root), (root,), store):
        return False
    if any(_reads_first(each, array) for each in _paths_after(tuning.body, root, array)):
        return False
    ranges = tuning.ranges
    return (
        all(ranges.is_in_bounds(store, axis) for axis in range(array.ndim))
        and not may_raise(store, ranges)
        and as_stored(tuning, store.value, array) is not None
    )


def _paths_after(block: Block, target: Stmt, array: Array) -> Iterator[Block]:
    """The stretches of the host's code that may see the array as `target` left it.

    The last of them is empty if the array has certainly been made anew by the end of the block.
    """
    for position, stmt in enumerate(block):
        if stmt is not target and target not in statements([stmt]):
            continue
        inside = [p for each in blocks(stmt) for p in _paths_after(each, target, array)]
        yield from inside
        if inside and not inside[-1]:
            return
        if stmt is not target and isinstance(stmt, For | While):
            yield (with_blocks(stmt, lambda _: ()), *stmt.body)
        rest = block[position + 1 :]
        if rest:
            yield rest
        if not any(jumps([stmt])) and _remade_at(rest, array) is not None:
            yield ()


def _remade_at(block: Block, array: Array) -> int | None:
    for position, stmt in enumerate(block):
        if isinstance(stmt, Allocate) and stmt.array is array:
            return position + 1
        if any(jumps([stmt])):
            break
    return None


def _reads_first(block: Block, array: Array) -> bool:
    return array in arrays_read(block[: _remade_at(block, array)])


def _without_empty(tuning: Tuning, block: Block) -> Block:
    """Drops the loops, branches and kernels that have nothing left to do."""

    def pruned(stmt: Stmt) -> Block:
        if is_kernel(stmt) and not is_plain(stmt):
            return (stmt,)
        new = with_blocks(stmt, lambda inner: _without_empty(tuning, inner))
        if isinstance(new, For) and not new.body and value_of(new.step):
            return (new,) if any(map(may_fail, (new.start, new.stop))) else ()
        if isinstance(new, If) and not new.then and not new.otherwise:
            return (new,) if may_raise(new, tuning.ranges) else ()
        return (new,)

    return tuple(each for stmt in block for each in pruned(stmt))


def without_unused_arrays(tuning: Tuning) -> Block:
    """Where only an array's lengths are used, those that it was made with take their place."""
    body = tuning.body
    others = without(body, *(s for s in statements(body) if isinstance(s, Allocate)))
    copied = {s.fill for s in statements(body) if isinstance(s, Allocate)}
    used = {*arrays_used(others), *arrays_read(others), *arrays_made(others), *copied}
    unused = [
        s.array
        for block in host_blocks(body)
        for s in block
        if isinstance(s, Allocate) and s.array not in used and tuning.is_own(s.array)
        if _cannot_raise(tuning, s)
    ]
    for array in dict.fromkeys(unused):
        body = _without_array(tuning, body, array)
    return body


def _cannot_raise(tuning: Tuning, stmt: Allocate) -> bool:
    return cannot_raise(tuning, stmt) and all(
        not may_fail(each) and tuning.ranges.is_within(each, (0, math.inf), None)
        for each in stmt.shape
    )


def _without_array(tuning: Tuning, body: Block, array: Array) -> Block:
    made = [s for s in statements(body) if isinstance(s, Allocate) and s.array is array]
    block = next(each for each in host_blocks(body) if set(made) & set(each))
    if len(made) > 1:
        return body
    (stmt,) = made
    rest = block[block.index(stmt) + 1 :]
    users = [each for each in rest if array in mentioned([each])]
    if array in mentioned(without(body, stmt, *users)):
        return body
    in_helpers = [s for s in statements(users, helpers=True) if s not in statements(users)]
    is_seen_by_helpers = array in mentioned(in_helpers)  # They do not see the caller's variables.
    if users:
        between, needs = effects(*rest[: rest.index(users[-1]) + 1]), effects(stmt)
        if between.sets & needs.reads or arrays_made(rest) & needs.mentions:
            return body
        if is_seen_by_helpers and variables(*stmt.shape):
            return body
    shape, named = list(stmt.shape), []
    for axis, each in enumerate(shape):
        is_used = any(Dim(array, axis) in expressions(s) for s in statements(users))
        if is_used and len(list(parts(each))) > _MAX_PARTS and not is_seen_by_helpers:
            shape[axis] = name = Var(tuning.fresh(f"{array.name}_shape_{axis}"), INT)
            named.append(Assign(name, as_int(each), stmt.at))

    def length(part: Expr) -> Expr | None:
        return as_int(shape[part.axis]) if isinstance(part, Dim) and part.array is array else None

    def change(inner: Block) -> Block:
        return tuple(with_expressions(each, lambda e: rewritten(e, length)) for each in inner)

    new = {user: in_every_function((user,), change) for user in users}
    return edited(body, lambda each: named if each is stmt else new.get(each))
