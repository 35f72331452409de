"""Asks the prover how far each row, and each plane, must stay behind the one before it."""

from collections.abc import Iterator

from matrixlog.draft.plan.wavefronts.nests import Nest, direction
from matrixlog.draft.ranges import Ranges
from matrixlog.program.nodes import Array, For
from matrixlog.program.proofs.conflicts import TwoIterations, by_array, questions
from matrixlog.program.proofs.solver import Term, number_in
from matrixlog.program.walk import arrays_made

MAX_SKEW = 16
"""Enough for a stencil of radius 15. Dependences that reach further do so with the size, as a rule,
and then no skew will do."""


class Dependences:
    """Of a nest that stands in the program of `ranges`, as `root`."""

    def __init__(self, nest: Nest, root: For, ranges: Ranges) -> None:
        self.nest, self.root, self.ranges = nest, root, ranges
        self.row, self.column = nest.loops_in(root)[-2:]
        self.shared: set[Array] = set()
        """The arrays through which rows depend on each other. `least_skew` finds them."""

    def _meetings(self, pair: TwoIterations) -> Iterator[tuple[Array, Term]]:
        """Each way for two iterations to touch one cell, with at least one of them writing."""
        aliases, private = self.ranges.judge.aliases.within(self.root), arrays_made(self.nest.cell)
        groups = {
            a: found for a, found in by_array(pair.run.accesses()).items() if a not in private
        }
        for first, earlier in groups.items():
            for second, later in groups.items():
                if aliases.may_be_one(first, second):
                    yield from ((first, pair.meet(each)) for each in questions(earlier, later))

    def _distances(self, pair: TwoIterations) -> tuple[Term, Term]:
        """In rows and in columns, from the earlier iteration to the later."""
        rows, columns = (
            direction(loop) * (pair.later(index) - index)
            for loop in (self.row, self.column)
            for index in [self.ranges.runs[loop].index]
        )
        return rows, columns

    def share_columns(self) -> bool:
        """Whether two rows can have a column in common. If not, they are one loop cut in blocks."""
        pair = TwoIterations(self.ranges.symbols, self.ranges.runs[self.row])
        (rows, columns), inside = self._distances(pair), self.ranges.runs[self.column].inside
        return not self.ranges.symbols.is_impossible(
            inside, pair.later(inside), rows > 0, columns == 0
        )

    def least_skew(self) -> int | None:
        """The least skew that puts whatever must come later on a later diagonal, at any size."""
        symbols = self.ranges.symbols
        pair = TwoIterations(symbols, self.ranges.runs[self.row])
        (rows, columns), skew = self._distances(pair), 1
        for array, meet in self._meetings(pair):
            if symbols.is_impossible(meet):
                continue
            self.shared.add(array)
            while not isinstance(found := symbols.solve(meet, skew * rows + columns <= 0), str):
                skew = -number_in(found, columns) // number_in(found, rows) + 1
                if skew > MAX_SKEW:
                    return None
            if found == "open":
                return None
        return skew

    def least_lag(self, skew: int, height: int, steps: int) -> int | None:
        """By how many fronts of tiles a plane must follow the one before, for tiles of this size.

        One will do if nothing points back. A dependence that may point back into the neighbouring
        tile, along rows or along diagonals, adds one for each.
        """
        symbols = self.ranges.symbols
        pair = TwoIterations(symbols, self.ranges.runs[self.root])
        planes = pair.later(pair.run.iteration) - pair.run.iteration
        rows, columns = self._distances(pair)
        meet, lag = symbols.either(*(each for _, each in self._meetings(pair))), 1
        for distance, size in ((rows, height), (skew * rows + columns, steps)):
            if not symbols.implies(meet, distance >= 0):
                if not symbols.implies(meet, distance >= -size * planes):
                    return None
                lag += 1
        return lag
