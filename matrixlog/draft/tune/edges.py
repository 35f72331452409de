"""Lets the kernel that writes an array also write its edge, or one cell, and so saves a dispatch.

Condition: the kernel gives each cell of the array to one invocation. The smaller statement, before
or after it, touches one cell of that array at a time and nothing else that the kernel changes.
"""

from dataclasses import replace

from matrixlog.draft.plan.kernels import spread_loops
from matrixlog.draft.tune.cells import Indices, cells_in, end_test, may_fail, read_unseen
from matrixlog.draft.tune.fills import Cover, covers_of, widened
from matrixlog.draft.tune.fusion import Pair, in_pairs
from matrixlog.draft.tune.joining import Match, joined
from matrixlog.draft.tune.tuning import Tuning, body_of, is_single, nested, taking_over
from matrixlog.program.build import ONE, ZERO, all_of, apply, minus, plus, value_of
from matrixlog.program.liveness import read_before_set
from matrixlog.program.nodes import Block, Dim, Expr, For, If, Load, Store
from matrixlog.program.walk import (
    arrays_read,
    arrays_written,
    assigned,
    jumps,
    rewritten,
    with_expressions,
)


def by_the_kernel_beside(tuning: Tuning) -> Block:
    return in_pairs(tuning, _with_its_edge)


def with_each_other(tuning: Tuning) -> Block:
    """The edges that no larger kernel has taken."""
    return in_pairs(
        tuning, lambda p: p.over_the_same_range() or p.over_nearly_the_same_range(), edges=True
    )


def _with_its_edge(pair: Pair) -> For | None:
    tuning = pair.tuning
    small, large = sorted((pair.first, pair.second), key=lambda each: len(_loops(each)))
    stores = [each for each in cells_in([small]) if isinstance(each, Store)]
    if len(stores) != 1 or any(pair.is_long) or tuning.results(small) or not pair.are_free():
        return None
    (store,) = stores
    array, written = store.array, arrays_written([large])
    if (
        not len(_loops(small)) < len(_loops(large)) == array.ndim
        or body_of(small)[-1] is not store
        or array not in written
        or any(jumps(body_of(small)))
        or assigned([large]) & read_before_set((small,))
        or (arrays_read([small]) - {array} | read_unseen([small])) & written
        or any(c.array is array and c.index != store.index for c in cells_in([small]))
        or not all(tuning.ranges.is_in_bounds(store, axis) for axis in range(array.ndim))
        or not (covers := covers_of(tuning, large, array))
    ):
        return None
    own = tuple(each.loop.index for each in sorted(covers, key=lambda each: each.axis))
    if (found := _placed(tuning, small, store, covers)) is None:
        return None
    loops, body = widened(covers, array, large)
    tests, matches = found
    *first, last = joined(tuning, matches, (nested(loops, body),), body_of(small), set())[1:]
    assert isinstance(last, Store)

    def at_its_own(part: Expr) -> Expr | None:
        is_ours = isinstance(part, Load) and part.array is array
        return Load(array, own, store.at) if is_ours else None

    edge = (*first, replace(last, index=own))
    edge = tuple(with_expressions(each, lambda e: rewritten(e, at_its_own)) for each in edge)
    branch = If(all_of(*tests), edge, (), store.at)
    body = (branch, *body) if small is pair.first else (*body, branch)
    return taking_over(nested(loops, body), large, small)


def _loops(root: For) -> list[For]:
    return [] if is_single(root) else spread_loops(root)


def _placed(
    tuning: Tuning, small: For, store: Store, covers: list[Cover]
) -> tuple[list[Expr], list[Match]] | None:
    """The tests by which an invocation finds that its cell is the store's, and when."""
    indices, entry = Indices(tuning, small), tuning.ranges.runs[small].entry
    tests: list[Expr] = []
    matches: list[Match] = []
    for cover in covers:
        index, position = cover.loop.index, store.index[cover.axis]
        along = [(s, c) for s in _loops(small) if (c := indices.offset(position, s.index))]
        if along:
            ((loop, offset),) = along
            if loop.step != ONE or value_of(offset) is None:
                return None
            matches.append(Match(cover.loop, loop, shift := minus(ZERO, offset)))
            length = entry.lengths[store.array][cover.axis]
            is_whole = tuning.equal(entry.when, tuning.term(loop.stop) + value_of(offset), length)
            tests += [end_test(loop, "start", index, shift)] * (plus(loop.start, offset) != ZERO)
            tests += [end_test(loop, "stop", index, shift)] * (cover.overhangs or not is_whole)
        elif (value_of(position) or 0) < 0:
            tests.append(apply("eq", index, plus(Dim(store.array, cover.axis), position)))
        elif (
            indices.is_fixed(position) and not may_fail(position) and indices.never_wraps(position)
        ):
            tests.append(apply("eq", index, position))
        else:
            return None
    is_one_each = sorted(id(each.second) for each in matches) == sorted(map(id, _loops(small)))
    return (tests, matches) if is_one_each else None
