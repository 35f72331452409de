"""In a step loop, turns copies between two arrays into a change of names.

`old = u.copy()` before a kernel that writes nearly all of `u`, and a temporary that is copied back
into the `u` that it was computed from, both become: `old` is what `u` was, and `u` is a new copy of
it. `fills` and `fusion` then leave one kernel, which reads `old` and writes each cell of `u` once.

Condition: `u` has no other name, and the kernel gives each of its cells to one invocation. An
argument must keep its memory, so the loop works on a copy, which is written back after it.
"""

from dataclasses import replace
from functools import partial
from itertools import takewhile

from matrixlog.draft.plan.editing import WriteBack, edited
from matrixlog.draft.plan.kernels import spread_loops
from matrixlog.draft.tune.cells import shape_of
from matrixlog.draft.tune.effects import effects, with_arrays
from matrixlog.draft.tune.fills import covers_of
from matrixlog.draft.tune.fusion import Pair
from matrixlog.draft.tune.joining import partners
from matrixlog.draft.tune.tuning import (
    Tuning,
    has_only_plain_loops,
    host_blocks,
    is_host_loop,
    is_kernel,
    is_plain,
    nested,
)
from matrixlog.program.build import ONE, ZERO
from matrixlog.program.nodes import (
    Allocate,
    Array,
    Bind,
    Block,
    For,
    Load,
    Place,
    Return,
    Role,
    Stmt,
    Var,
)
from matrixlog.program.scalars import INT
from matrixlog.program.walk import statements

Edit = dict[Stmt, Block]
_INDEX_NAMES = {1: ["cell"], 2: ["row", "column"], 3: ["plane", "row", "column"]}


def swapped(tuning: Tuning) -> Block:
    """Makes one such change, since the proofs that the next needs are about the result."""
    for loop in (s for block in host_blocks(tuning.body) for s in block if is_host_loop(s)):
        for block in host_blocks(loop.body):
            for position, stmt in enumerate(block):
                rest = block[position + 1 :]
                found = _before_a_kernel(tuning, stmt, rest) or _copied_back(tuning, stmt, rest)
                if found is None:
                    continue
                array, edit = found
                if not array.is_given:
                    return edited(tuning.body, edit.get)
                if (block_ := _on_a_copy(tuning, loop, array)) is not None:
                    return edited(tuning.body, {loop: block_}.get)  # type: ignore[arg-type]
    return tuning.body


def _may_move(tuning: Tuning, array: Array) -> bool:
    return array not in tuning.bound and not array.is_list and array.origin != "constant"


def _renaming(old: Array, array: Array, at: Place) -> Block:
    return Bind((old,), (array,), at), Allocate(array, shape_of(old), old, at)


def _is_rewritten(tuning: Tuning, root: For, array: Array) -> bool:
    """Whether the kernel stores into the array, with an invocation for nearly each cell."""
    return (
        array in effects(root).stores
        and len(spread_loops(root)) == array.ndim
        and covers_of(tuning, root, array) is not None
    )


def _before_a_kernel(tuning: Tuning, stmt: Stmt, rest: Block) -> tuple[Array, Edit] | None:
    if not (isinstance(stmt, Allocate) and isinstance(array := stmt.fill, Array)):
        return None
    old = stmt.array
    if not (_may_move(tuning, array) and tuning.is_own(old) and old.type == array.type):
        return None
    # Until the array is written the two are alike, so it can stand in for its copy.
    for position, root in enumerate(rest):
        own = effects(root)
        if own.may_leave or old in own.stores or {old, array} & own.binds:
            break
        if not has_only_plain_loops((root,)):
            break
        if array in own.stores:
            if not (is_plain(root) and _is_rewritten(tuning, root, array)):
                break
            edit: Edit = {each: with_arrays((each,), {old: array}) for each in rest[:position]}
            return array, edit | {stmt: (), root: (*_renaming(old, array, stmt.at), root)}
    return None


def _copied_back(tuning: Tuning, first: Stmt, rest: Block) -> tuple[Array, Edit] | None:
    if not is_plain(first):
        return None
    mine = effects(first)
    for second, before, after in partners(tuning, first, list(rest)):
        its = effects(second)
        for array in sorted(its.stores & mine.loads - mine.stores, key=lambda each: each.name):
            if (
                mine.stores & its.loads
                and _may_move(tuning, array)
                and _is_rewritten(tuning, second, array)
            ):
                old = Array(
                    f"{array.name.removesuffix('_now')}_before", array.type, array.ndim, "temporary"
                )
                if not (root := Pair(tuning, first, second, {array: old}).over_the_same_range()):
                    continue
                edit: Edit = dict.fromkeys((first, *before, *after), ())
                edit[second] = (*before, *_renaming(old, array, second.at), root, *after)
                return array, edit
    return None


def _on_a_copy(tuning: Tuning, loop: Stmt, array: Array) -> Block | None:
    """The loop, working on a copy of an argument."""
    leaves = any(isinstance(each, Return) for each in statements([loop]))
    if leaves or not has_only_plain_loops((loop,)) or array.ndim not in _INDEX_NAMES:
        return None
    copy = replace(array, name=tuning.fresh(f"{array.name}_now"), origin="local", source="")
    index = tuple(Var(tuning.fresh(name), INT) for name in _INDEX_NAMES[array.ndim])
    loops = [
        For(each, ZERO, length, ONE, (), loop.at, is_implicit=True, is_spread=True)
        for each, length in zip(index, shape_of(array), strict=True)
    ]
    why = f"The steps of line {loop.at.line} swap buffers, and so use a copy of {array.name}."
    back = nested(loops, (WriteBack(array, index, Load(copy, index, loop.at), loop.at),))
    back = replace(back, role=Role(f"write_back_{array.name}", (why,)))
    return (
        Allocate(copy, shape_of(array), array, loop.at),
        *with_arrays((loop,), {array: copy}),
        back,
    )


def with_names_given_late(tuning: Tuning) -> Block:
    """Moves `u = new` below the kernels that follow, which then say `new` and may join its own.

    If it gets as far as the next `u = ...`, it goes.
    """
    for block in host_blocks(tuning.body):
        for position, stmt in enumerate(block):
            if not (isinstance(stmt, Bind) and len(stmt.targets) == 1):
                continue
            (target,), (source,) = stmt.targets, stmt.sources
            if not any(is_kernel(s) and source in effects(s).stores for s in block[:position]):
                continue
            rest = block[position + 1 :]
            passed = tuple(takewhile(partial(_can_pass, {target, source}), rest))
            match rest[len(passed) :]:
                case Bind(targets, sources), *_ if target in set(targets) - set(sources):
                    last: Block = ()
                case _:
                    kernels = [k for k, each in enumerate(passed, 1) if is_kernel(each)]
                    if not kernels:
                        continue
                    passed, last = passed[: kernels[-1]], (stmt,)
            edit: Edit = dict.fromkeys(passed, ())
            edit[stmt] = (*with_arrays(passed, {target: source}), *last)
            return edited(tuning.body, edit.get)
    return tuning.body


def _can_pass(arrays: set[Array], stmt: Stmt) -> bool:
    """Whether a binding of these arrays can move below the statement."""
    own, is_bind = effects(stmt), any(isinstance(each, Bind) for each in statements([stmt]))
    is_a_barrier = is_bind or own.may_leave or own.binds & arrays or is_host_loop(stmt)
    return has_only_plain_loops((stmt,)) and not is_a_barrier
