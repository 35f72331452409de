"""Makes one loop of two that follow each other inside an invocation.

Condition: they have the same range, neither uses a variable that the other hands on, and wherever
one writes a cell that the other touches, both do so in the same iteration.
"""

from dataclasses import replace

from matrixlog.draft.plan.editing import with_blocks
from matrixlog.draft.plan.kernels import long_loops
from matrixlog.draft.tune.cells import Indices, cells_in, is_a_store, read_unseen
from matrixlog.draft.tune.effects import effects
from matrixlog.draft.tune.joining import Match, follow_alike, joined
from matrixlog.draft.tune.tuning import Tuning, body_of, in_kernels
from matrixlog.program.build import ZERO
from matrixlog.program.liveness import read_before_set
from matrixlog.program.nodes import Assign, Block, For, Stmt, Store
from matrixlog.program.walk import assigned, jumps


def merged(tuning: Tuning) -> Block:
    return in_kernels(tuning.body, lambda root: _in_block(tuning, root, body_of(root)))


def _in_block(tuning: Tuning, root: For, block: Block) -> Block:
    aliases = tuning.aliases.within(root)
    for position, first in enumerate(block):
        if not isinstance(first, For):
            continue
        for later, second in enumerate(block[position + 1 :], position + 1):
            if isinstance(second, For) and (loop := _merged(tuning, root, first, second)):
                return *block[:position], *block[position + 1 : later], loop, *block[later + 1 :]
            is_free = isinstance(second, Assign | Store)
            if not (is_free and effects(second).commutes_with(effects(first), aliases)):
                break
    return tuple(with_blocks(s, lambda inner: _in_block(tuning, root, inner)) for s in block)


def _handed_on(tuning: Tuning, loop: For) -> set[str]:
    """The variables whose values outlive an iteration."""
    return assigned(loop.body) & (tuning.live[loop] | read_before_set(loop.body))


def _merged(tuning: Tuning, root: For, first: For, second: For) -> Stmt | None:
    mine, its = effects(first), effects(second)
    if (
        (first.start, first.step) != (second.start, second.step)
        or any(any(jumps(each.body)) or long_loops(each.body) for each in (first, second))
        or mine.sets & its.reads
        or its.sets & mine.reads
        or _handed_on(tuning, first) & its.sets
        or _handed_on(tuning, second) & mine.sets
        or mine.binds & its.mentions
        or its.binds & mine.mentions
        or read_unseen((first, second)) & (mine.stores | its.stores)
    ):
        return None
    indices, match = Indices(tuning, root), Match(first, second, ZERO)
    if not all(
        follow_alike(indices, a, indices, b, match) or indices.differ(a, b, indices.is_fixed)
        for a in cells_in([first])
        for b in cells_in([second])
        if a.array is b.array and is_a_store(a, b)
    ):
        return None
    runs = tuning.ranges.runs
    if not tuning.equal(runs[second].when, runs[first].trips, runs[second].trips):
        return None
    body = joined(tuning, [match], first.body, second.body, _handed_on(tuning, second))
    return replace(first, body=body)
