"""The questions of whether two iterations of a loop touch one cell."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from matrixlog.program.nodes import Array
from matrixlog.program.proofs.events import Access, Run
from matrixlog.program.proofs.library import z3
from matrixlog.program.proofs.solver import Symbols, Term, replaced
from matrixlog.program.walk import arrays_made, arrays_written

Kind = Literal["flow", "anti", "output", "fold"]
"""What an earlier and a later iteration do to the cell: write then read, read then write, write
both, or update it with the same operator."""


@dataclass(frozen=True)
class Question:
    """Can one of the `earlier` accesses meet one of the `later` ones, in a later iteration?"""

    kind: Kind
    earlier: tuple[Access, ...]
    later: tuple[Access, ...]


class TwoIterations:
    """A loop's symbols, and a second copy of them for a later iteration."""

    def __init__(self, symbols: Symbols, run: Run) -> None:
        self.symbols, self.run = symbols, run
        self._touches: dict[tuple[Access, bool], Term] = {}
        self._cell: list[Term] = []

    @cached_property
    def _twins(self) -> list[tuple[Term, Term]]:
        return self.symbols.twins(self.run.own)

    def later(self, term: Term) -> Term:
        return replaced(term, self._twins)

    def cell(self, ndim: int) -> list[Term]:
        self._cell += [self.symbols.new("index") for _ in range(ndim - len(self._cell))]
        return self._cell[:ndim]

    def touches(self, access: Access, *, is_later: bool) -> Term:
        """That the access happens, to the cell in question. One out of bounds raises instead."""
        if (access, is_later) not in self._touches:
            if is_later:
                found = self.later(self.touches(access, is_later=False))
            else:
                pairs = zip(self.cell(len(access.cell)), access.cell, strict=True)
                found = z3.And(access.when, access.is_inside(), *(a == b for a, b in pairs))
            self._touches[access, is_later] = found
        return self._touches[access, is_later]

    @cached_property
    def _same_cells_agree(self) -> list[Term]:
        """Both iterations read the same value from a cell of a temporary that the loop never sets.

        Only a temporary is certain to have no other name.
        """
        changing = arrays_written(self.run.loop.body) | arrays_made(self.run.loop.body)
        reads = [
            each
            for each in self.run.accesses()
            if each.value is not None
            and each.array.origin == "temporary"
            and each.array not in changing
        ]
        return [
            z3.Implies(
                z3.And([x == self.later(y) for x, y in zip(a.cell, b.cell, strict=True)]),
                a.value == self.later(b.value),
            )
            for a in reads
            for b in reads
            if a.array is b.array
        ]

    def meet(self, question: Question) -> Term:
        either = self.symbols.either
        return z3.And(
            self.run.iteration < self.later(self.run.iteration),
            *self._same_cells_agree,
            either(*(self.touches(each, is_later=False) for each in question.earlier)),
            either(*(self.touches(each, is_later=True) for each in question.later)),
        )

    def meet_within(self, question: Question) -> Term:
        """The same as `meet`, for two statements in one iteration of each loop around them both."""
        sides = (question.earlier, question.later)
        either = self.symbols.either
        return z3.And([either(*(self.touches(a, is_later=False) for a in side)) for side in sides])


def questions(first: list[Access], second: list[Access]) -> Iterator[Question]:
    """Every way in which an access of `first` could conflict with a later one of `second`."""
    for earlier_fold in dict.fromkeys(each.fold for each in first):
        earlier = [each for each in first if each.fold == earlier_fold]
        alike = [each for each in second if earlier_fold and each.fold == earlier_fold]
        others = [each for each in second if each not in alike]
        rows: list[tuple[Kind, bool, list[Access], bool]] = [
            ("flow", True, others, False),
            ("output", True, others, True),
            ("anti", False, others, True),
            ("fold", True, alike, True),
            ("fold", True, alike, False),
            ("fold", False, alike, True),
        ]
        # An update reads and writes one cell, so unless it is conditional its writes say it all.
        is_plain = all(any(w.is_write and w.when is r.when for w in alike) for r in alike)
        for kind, first_writes, later, second_writes in rows[: 4 if is_plain else 6]:
            question = Question(
                kind,
                tuple(each for each in earlier if each.is_write == first_writes),
                tuple(each for each in later if each.is_write == second_writes),
            )
            if question.earlier and question.later:
                yield question


def by_array(accesses: list[Access]) -> dict[Array, list[Access]]:
    found: dict[Array, list[Access]] = {}
    for access in accesses:
        found.setdefault(access.array, []).append(access)
    return found
