"""Makes one kernel of two.

Condition: wherever one writes a cell that the other touches, both do so in the same iteration, and
neither reads a variable that the other folds. What stands between them must be free to move before
the first or after the second. There are three forms:

- `over_the_same_range`: the loops have the same counts, after a shift or in another order.
- `along_rows`: one kernel folds each row, and the other has an invocation for each cell of the same
  rows. The second then walks its row too, so that a chain such as softmax is one kernel.
- `over_nearly_the_same_range`: the ends differ by a few iterations, as on a staggered grid. The
  kernel covers both ranges, and each part tests its own.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

from matrixlog.draft.plan.editing import arrays_used
from matrixlog.draft.plan.kernels import long_loops, seems_narrow, spread_loops
from matrixlog.draft.tune.cells import (
    Cell,
    Indices,
    cells_in,
    end_test,
    is_a_store,
    read_unseen,
    within,
)
from matrixlog.draft.tune.effects import effects, with_arrays
from matrixlog.draft.tune.joining import Match, follow_alike, joined, joining
from matrixlog.draft.tune.tuning import Tuning, is_single, nested, taking_over
from matrixlog.program.build import ONE, ZERO, all_of, apply, const, minus, value_of
from matrixlog.program.nodes import Array, Block, Expr, For, If
from matrixlog.program.proofs.aliases import Aliases
from matrixlog.program.walk import (
    arrays_made,
    jumps,
    statements,
    variables,
)

NEAR = 8
"""The most by which the ends of two ranges may differ: a stencil's margin on both sides."""
_MAX_ARRAYS = 16
"""Of one kernel. With the results of folds, this stays under the 31 buffers that Metal binds."""
_MAX_STATEMENTS = 80
"""Of one kernel. A longer one is hard to read, and begins to run out of registers."""


def with_their_readers(tuning: Tuning) -> Block:
    """Only kernels that pass cells to each other: joining others first could keep these apart."""
    return in_pairs(tuning, lambda pair: pair.over_the_same_range() if pair.meetings else None)


def over_the_same_range(tuning: Tuning) -> Block:
    return in_pairs(tuning, Pair.over_the_same_range)


def along_rows(tuning: Tuning) -> Block:
    return in_pairs(tuning, Pair.along_rows)


def over_nearly_the_same_range(tuning: Tuning) -> Block:
    return in_pairs(tuning, Pair.over_nearly_the_same_range)


def in_pairs(tuning: Tuning, join: Callable[["Pair"], For | None], *, edges: bool = False) -> Block:
    return joining(tuning, lambda first, second: join(Pair(tuning, first, second)), edges=edges)


class Pair:
    """Two kernels, of which the second runs right after the first."""

    def __init__(
        self, tuning: Tuning, first: For, second: For, copies: dict[Array, Array] | None = None
    ) -> None:
        """With `copies`, the first is to read each of those arrays from a copy."""
        self.tuning, self.first, self.second, self._copies = tuning, first, second, copies or {}
        self.outer, self.inner = spread_loops(first), spread_loops(second)
        self.bodies = self.outer[-1].body, self.inner[-1].body
        self.has_results = bool(tuning.results(first) | tuning.results(second))
        self._has_single = is_single(first) or is_single(second)
        self.is_long = [bool(long_loops(each)) for each in self.bodies]

    def _kernel(self, loops: list[For], body: Block) -> For:
        return taking_over(nested(loops, body), self.first, self.second)

    def over_the_same_range(self) -> For | None:
        if len(self.outer) != len(self.inner) or not self.are_free():
            return None
        if self._has_single:
            if is_single(self.first) != is_single(self.second):
                return None
            return self._kernel(self.outer, self._joined([], *self.bodies))
        if self._would_lose_its_form():
            return None
        for order in self._orders():
            matches = [_from_the_start(a, b) for a, b in zip(self.outer, order, strict=True)]
            if self._meet_in_step(matches) and all(map(self._has_same_count, matches)):
                return self._kernel(self.outer, self._joined(matches, *self.bodies))
        return None

    def along_rows(self) -> For | None:
        rows, cells = sorted((self.outer, self.inner), key=len)
        if len(cells) != len(rows) + 1 or self.has_results or self._has_single:
            return None
        if not self.are_free():
            return None
        matches = [_from_the_start(a, b) for a, b in zip(self.outer, self.inner, strict=False)]
        if not (
            self._is_row_chain(rows, cells)
            and self._meet_in_step(matches)
            and all(map(self._has_same_count, matches))
        ):
            return None
        first, second = (
            (replace(loops[-1], is_spread=False),) if loops is cells else loops[-1].body
            for loops in (self.outer, self.inner)
        )
        return self._kernel(self.outer[: len(rows)], self._joined(matches, first, second))

    def over_nearly_the_same_range(self) -> For | None:
        if len(self.outer) != len(self.inner) or any(self.is_long) or not self.are_free():
            return None
        if self._has_single or any(each.step != ONE for each in (*self.outer, *self.inner)):
            return None
        matches = [self._by_the_cells(a, b) for a, b in zip(self.outer, self.inner, strict=True)]
        if not self._meet_in_step(matches):
            return None
        loops: list[For] = []
        tests: tuple[list[Expr], list[Expr]] = [], []
        for match in matches:
            if (loop := self._covering(match, tests)) is None:
                return None
            loops.append(loop)
        first, second = (
            (If(all_of(*own), body, (), body[0].at),) if own and body else body
            for own, body in zip(tests, self.bodies, strict=True)
        )
        return self._kernel(loops, self._joined(matches, first, second))

    def _would_lose_its_form(self) -> bool:
        """Whether the two would be printed in different ways, which one kernel cannot be.

        A fold of the whole range, a product, and a fold along rows or along columns each have one.
        """
        if not all(self.is_long):
            return any(self.is_long) and self.has_results
        loops = long_loops((*self.bodies[0], *self.bodies[1]))
        return (
            self.has_results
            or any(map(_is_product, (self.outer, self.inner)))
            or any(long_loops(each.body) for each in loops)
            or len({isinstance(each, For) and _is_contiguous(each) for each in loops}) > 1
        )

    def are_free(self) -> bool:
        """Whether nothing but the cells that they share could keep the two apart."""
        tuning, both = self.tuning, (self.first, self.second)
        first, second = effects(self.first), effects(self.second)
        return not (
            any(jumps(self.bodies[0]))  # `continue` would skip the second.
            or tuning.results(self.first) & (second.reads | second.sets)
            or tuning.results(self.second) & (first.reads | first.sets)
            or len(arrays_used(both)) > _MAX_ARRAYS
            or len(list(statements(both))) > _MAX_STATEMENTS
            or arrays_made([self.first]) & second.mentions
            or any(
                a is not b and self._aliases.may_be_one(a, b)
                for a in first.stores | second.stores
                for b in arrays_used(both)
            )
        )

    @property
    def _aliases(self) -> Aliases:
        return self.tuning.aliases.within(self.second)

    def _orders(self) -> Iterator[tuple[For, ...]]:
        """The second's loops as they stand, then in other orders if an array ties them so."""
        yield tuple(self.inner)
        if not self.has_results and self.meetings:  # The order settles a fold's ties.
            yield from list(itertools.permutations(self.inner))[1:]

    @cached_property
    def meetings(self) -> list[tuple[Cell, Cell]]:
        """Each access of the first and of the second to one array, of which one is a store."""
        later = cells_in([self.second])
        return [
            (a, b)
            for a in cells_in([self.first])
            for b in later
            if a.array is b.array and a.array not in self._copies and is_a_store(a, b)
        ]

    def _meet_in_step(self, matches: list[Match]) -> bool:
        """Whether two accesses that reach one cell are always in the same iteration."""
        if (read_unseen([self.first]) - set(self._copies)) & effects(self.second).stores:
            return False
        if read_unseen([self.second]) & effects(self.first).stores:
            return False
        mine, its = Indices(self.tuning, self.first), Indices(self.tuning, self.second)
        return all(
            all(follow_alike(mine, a, its, b, match) for match in matches)
            or mine.differ(a, b, lambda e: mine.is_fixed(e) and its.is_fixed(e))
            for a, b in self.meetings
        )

    def _has_same_count(self, match: Match) -> bool:
        runs, first, second = self.tuning.ranges.runs, match.first, match.second
        return value_of(first.step) == value_of(second.step) and self.tuning.equal(
            runs[self.second].when, runs[first].trips, runs[second].trips
        )

    def _is_row_chain(self, rows: list[For], cells: list[For]) -> bool:
        """Whether `rows` already walks the contiguous axis that the last of `cells` spreads."""
        walks = [each for each in rows[-1].body if isinstance(each, For)]
        if any(long_loops(each.body) for each in (cells[-1], *walks)) or not self.meetings:
            return False
        ranges = self.tuning.ranges
        return (
            _is_contiguous(cells[-1])
            and not all(seems_narrow(each, ranges) for each in rows)
            and any(
                _is_contiguous(each) and self._has_same_count(Match(each, cells[-1], ZERO))
                for each in walks
            )
        )

    def _by_the_cells(self, first: For, second: For) -> Match:
        """Two loops, shifted so that they reach the cells of a shared array together."""
        mine, its = Indices(self.tuning, self.first), Indices(self.tuning, self.second)
        for a, b in self.meetings:
            later = its.offsets(b, second.index)
            for axis, offset in mine.offsets(a, first.index).items():
                if axis in later and (shift := value_of(minus(offset, later[axis]))) is not None:
                    return Match(first, second, const(shift))
        return Match(first, second, ZERO)

    def _covering(self, match: Match, tests: tuple[list[Expr], list[Expr]]) -> For | None:
        """A loop over both ranges. Adds to `tests` what keeps each kernel to its own."""
        tuning, shift, pair = self.tuning, value_of(match.shift), (match.first, match.second)
        when, ends = tuning.ranges.runs[self.second].when, {}
        for end, sign, widest in (("start", -1, "min"), ("stop", 1, "max")):
            mine, its = (getattr(each, end) for each in pair)
            beyond = sign * (tuning.term(its) - shift - tuning.term(mine))
            if not tuning.shows(when, within(beyond, -NEAR, NEAR)):
                return None
            is_wider = [not tuning.shows(when, test) for test in (beyond >= 0, beyond <= 0)]
            shifted = minus(its, match.shift)
            ends[end] = apply(widest, mine, shifted) if is_wider[0] else shifted
            ends[end] = ends[end] if is_wider[1] else mine
            for own, loop, is_narrower in zip(tests, pair, is_wider[::-1], strict=True):
                own += [end_test(loop, end, loop.index, ZERO)] * is_narrower
        return replace(match.first, start=ends["start"], stop=ends["stop"])

    def _joined(self, matches: list[Match], first: Block, second: Block) -> Block:
        first = with_arrays(first, self._copies) if self._copies else first
        return joined(self.tuning, matches, first, second, self.tuning.results(self.second))


def _from_the_start(first: For, second: For) -> Match:
    return Match(first, second, minus(second.start, first.start))


def _is_product(loops: list[For]) -> bool:
    """Whether the invocations along some axis all read the same cells in a long loop."""
    indices = {each.index.name for each in loops}
    cells = [cell for each in long_loops(loops[-1].body) for cell in cells_in(each.body)]
    return len(loops) > 1 and any(indices - variables(*each.index) for each in cells)


def _is_contiguous(loop: For) -> bool:
    """Whether the loop's index moves along the last axis of every array that it indexes."""
    return not any(loop.index.name in variables(*c.index[:-1]) for c in cells_in(loop.body))
