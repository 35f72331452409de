"""Cuts a loop's range where its iterations change their nature, as at `if i == 0`.

The pieces run in the same order as before, so this is right wherever the cuts fall. An iteration
that writes what all others read becomes a piece of its own.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from matrixlog.draft.plan.editing import definitions, invariance
from matrixlog.draft.plan.guards import host_guards
from matrixlog.draft.plan.host_loops import in_one_invocation
from matrixlog.draft.plan.kernels import long_loops
from matrixlog.draft.plan.rearrange.common import (
    afresh,
    carried,
    is_harmless,
    is_stepping,
    may_be_rearranged,
    not_for_the_host,
    with_values,
)
from matrixlog.draft.plan.rearrange.needs import without_jumps
from matrixlog.draft.plan.rearrange.settling import (
    flags_of,
    without_settled_flags,
    without_settled_tests,
)
from matrixlog.draft.plan.state import Planning, replaced
from matrixlog.draft.ranges import Ranges
from matrixlog.program.build import (
    TRUE,
    ZERO,
    all_of,
    apply,
    as_int,
    const,
    from_terms,
    minus,
    plus,
    terms,
    times,
    value_of,
)
from matrixlog.program.liveness import read_before_set
from matrixlog.program.nodes import (
    Append,
    Assign,
    Block,
    Const,
    Dim,
    Expr,
    For,
    If,
    Load,
    Op,
    Stmt,
    Store,
    Var,
)
from matrixlog.program.operators import COMPARISONS
from matrixlog.program.text import text
from matrixlog.program.walk import (
    assigned,
    expressions,
    jumps,
    statements,
    substituted,
)

_MAX_CUTS = 3
"""Each makes another copy of the body."""


@dataclass(frozen=True)
class _Cut:
    index: Expr
    """That of the first iteration after the cut."""
    is_alone: bool
    """Whether that iteration is a piece by itself."""


def peeled(state: Planning, loop: For) -> Block | None:
    """The pieces, if the cuts do away with some dependence."""
    return None if is_stepping(loop) else _in_pieces(state, loop, must_help=True)


def peeled_for_other_plans(state: Planning, loop: For) -> Block | None:
    """The pieces in any case: a recurrence may be plain once its first step is gone."""
    return _in_pieces(state, loop, must_help=False)


def _in_pieces(state: Planning, loop: For, *, must_help: bool) -> Block | None:
    body, step = without_jumps(loop.body), value_of(loop.step)
    if body is None or any(jumps(body)) or not step:
        return None
    cuts = list(dict.fromkeys(_cuts(loop, state.ranges)))
    if not 0 < len(cuts) <= _MAX_CUTS or not may_be_rearranged(state, loop):
        return None
    before, live = state.ranges, state.ranges.judge.live[loop]
    pieces = state.swap(loop, afresh(*_pieces(replace(loop, body=body), cuts, loop, before)))
    # The first round finds the flags that are then constant, and the second the tests that are.
    for simplify in (without_settled_flags, without_settled_tests):
        ranges = state.ranges
        for old, new in [(each, simplify(each, ranges)) for each in pieces]:
            pieces = replaced(pieces, old, state.swap(old, new))
    loops = [each for each in pieces if isinstance(each, For) and each.index == loop.index]
    if must_help:
        least = min((len(state.ranges.judgement(each).hazards) for each in loops), default=0)
        if least >= len(before.judgement(loop).hazards):
            return None
    for each in loops:
        not_for_the_host(state, each)
    for piece in pieces:
        if isinstance(piece, If):
            body = piece.then
            if _suits_one_invocation(piece, live, pieces):
                root = in_one_invocation(body)
                state.swap(piece, (replace(piece, then=(root,)),))
                body = *host_guards(root, state.ranges), root
            new = body if piece.test == TRUE else (replace(piece, then=body),)
            pieces = replaced(pieces, piece, new)
    ends = {loop.start: "the first iteration", minus(loop.stop, loop.step): "the last iteration"}
    alone = [each.index for each in cuts if each.is_alone]
    words = [ends.get(each, f"{loop.index.name} = {text(each)}") for each in alone]
    words = [f"{' and '.join(words)} apart"] if words else []
    words += [f"cut at {text(each.index)}" for each in cuts if not each.is_alone]
    state.label(loop.at, "", ", ".join(words))
    return pieces


def _cuts(loop: For, ranges: Ranges) -> Iterator[_Cut]:
    known, is_invariant, step = definitions(loop), invariance(loop), value_of(loop.step)
    every = list(statements(loop.body))

    def solved(left: Expr, right: Expr) -> tuple[Expr, int] | None:
        """The index at which the sides are equal, and whether the left then rises or falls."""
        difference = terms(minus(substituted(left, known), substituted(right, known)))
        sign, rest = difference.pop(loop.index, 0), from_terms(difference)
        if abs(sign) != 1 or not is_invariant(rest) or not is_harmless(rest):
            return None
        return times(const(-sign), rest), sign

    def cut(index: Expr, *, is_alone: bool) -> Iterator[_Cut]:
        if not is_alone and index == plus(loop.start, loop.step):
            index, is_alone = loop.start, True
        elif not is_alone and index == minus(loop.stop, loop.step):
            is_alone = True
        if abs(step) == 1 or (is_alone and index == loop.start):
            yield _Cut(index, is_alone)

    for test in (part for stmt in every for part in expressions(stmt)):
        if isinstance(test, Op) and test.meaning in COMPARISONS:
            is_plain = all(arg.type.family == "int" for arg in test.args)
            if is_plain and (found := solved(*test.args)):
                index, is_alone = found[0], test.meaning in ("eq", "ne")
                changes_after = (test.meaning in ("le", "gt")) == (found[1] * step > 0)
                index = plus(index, loop.step) if changes_after and not is_alone else index
                yield from cut(index, is_alone=is_alone)
    for store in (each for each in every if isinstance(each, Store)):
        loads = (p for s in every for p in expressions(s) if isinstance(p, Load))
        for load in (each for each in loads if each.array is store.array):
            for axis, (mine, theirs) in enumerate(zip(store.index, load.index, strict=True)):
                read = as_int(substituted(theirs, known))
                if is_invariant(read) and is_invariant(length := Dim(store.array, axis)):
                    if not ranges.holds_before(loop, apply("ge", read, ZERO)):
                        wrapped, is_negative = plus(read, length), apply("lt", read, ZERO)
                        read = (
                            wrapped
                            if is_negative == TRUE
                            else apply("if", is_negative, wrapped, read)
                        )
                    if found := solved(mine, read):
                        yield from cut(found[0], is_alone=True)
                elif (middle := _middle(mine, read, loop, known)) is not None:
                    yield from cut(middle, is_alone=False)
    if any(name not in ranges.judgement(loop).folds for name in _set_in_branches(loop)):
        yield _Cut(loop.start, is_alone=True)


def _middle(written: Expr, read: Expr, loop: For, known: dict[str, Expr]) -> Expr | None:
    """The first index past the point where two subscripts cross, as `i` and `n - 1 - i` do."""
    difference = terms(minus(substituted(written, known), read))
    slope, rest = difference.pop(loop.index, 0), from_terms(difference)
    if abs(slope) != 2 or loop.index not in terms(read):
        return None
    middle = apply("floor_divide", times(const(-slope // 2), rest), const(2))
    is_fixed = invariance(loop)(middle) and is_harmless(middle)
    return plus(middle, const(int(value_of(loop.step) > 0))) if is_fixed else None


def _set_in_branches(loop: For) -> frozenset[str]:
    """The carried variables that may be flags, or be set once under a flag."""
    inner = assigned(each for each in loop.body if isinstance(each, If))
    return carried(loop) & (inner | flags_of(loop).keys())


def _pieces(loop: For, cuts: list[_Cut], original: For, ranges: Ranges) -> Iterator[Stmt]:
    """A loop for each stretch, and an `if` for each iteration that is alone."""
    up_to, before = ("le", "lt") if value_of(loop.step) > 0 else ("ge", "gt")

    def holds(name: str, first: Expr, second: Expr) -> bool:
        return ranges.holds_before(original, apply(name, first, second))

    def ordered(first: Expr, second: Expr) -> tuple[Expr, Expr]:
        """The one that the loop reaches sooner, and the other."""
        if holds(up_to, first, second) or holds(up_to, second, first):
            return (first, second) if holds(up_to, first, second) else (second, first)
        least, most = apply("min", first, second), apply("max", first, second)
        return (least, most) if up_to == "le" else (most, least)

    def rank(cut: _Cut) -> int:
        tests = (apply(before, each.index, cut.index) for each in cuts)
        return sum(ranges.holds_in_example(original, test) for test in tests)

    start = loop.start
    for cut in sorted(cuts, key=rank):
        stop = ordered(cut.index, loop.stop)[0]
        if not holds(up_to, cut.index, start):
            yield replace(loop, start=start, stop=stop)
        if cut.is_alone:
            tests = [(up_to, start, cut.index), (before, cut.index, loop.stop)]
            is_there = all_of(*(apply(*each) for each in tests if not holds(*each)))
            if isinstance(cut.index, Const | Var):
                body = with_values(loop.body, {loop.index.name: cut.index})
            else:
                body = (Assign(loop.index, cut.index, loop.at), *loop.body)
            yield If(is_there, body, (), loop.at)
        start = ordered(start, plus(cut.index, loop.step) if cut.is_alone else cut.index)[1]
    if not holds(up_to, loop.stop, start):
        yield replace(loop, start=start)


def _suits_one_invocation(piece: If, live: frozenset[str], pieces: Block) -> bool:
    """Whether an iteration is little work, and leaves nothing but cells behind."""
    later = pieces[pieces.index(piece) :]
    return (
        not long_loops(piece.then)
        and not assigned([piece]) & (live | read_before_set(later[1:]) | read_before_set((piece,)))
        and any(isinstance(each, Store) for each in statements([piece]))
        and not any(isinstance(each, Append) for each in statements([piece]))
    )
