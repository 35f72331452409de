"""Shows that an array is scratch space: each iteration writes every cell before it reads it."""

import itertools
from collections.abc import Callable

from matrixlog.program.nodes import Array, For
from matrixlog.program.proofs.conflicts import Question, TwoIterations
from matrixlog.program.proofs.events import Access, Run
from matrixlog.program.proofs.library import z3
from matrixlog.program.proofs.solver import Symbols, Term, replaced


def is_written_first(symbols: Symbols, run: Run, array: Array) -> bool:
    """Whether every read of `array` in the loop follows a write of that cell in its iteration."""
    return _Coverage(symbols, array).reads_follow_writes(run.events, symbols.false)


def never_reads_own_write(symbols: Symbols, run: Run, array: Array) -> bool:
    """Whether no iteration reads a cell of `array` that it has itself written before."""

    def are_apart(events: list[Access | Run]) -> bool:
        writes: list[Access] = []
        for event in events:
            found = event.accesses() if isinstance(event, Run) else [event]
            own = [each for each in found if each.array is array]
            for write, read in itertools.product(writes, (a for a in own if not a.is_write)):
                same = (mine == its for mine, its in zip(write.cell, read.cell, strict=True))
                if not symbols.is_impossible(write.when, read.when, read.is_inside(), *same):
                    return False
            writes += [each for each in own if each.is_write]
            if isinstance(event, Run):
                pair = TwoIterations(symbols, event)
                stores, loads = (tuple(a for a in own if a.is_write == w) for w in (True, False))
                is_carried = not symbols.is_impossible(pair.meet(Question("flow", stores, loads)))
                if is_carried or not are_apart(event.events):
                    return False
        return True

    return are_apart(run.events)


class _Coverage:
    """Builds conditions on one symbolic cell that say that it has certainly been written."""

    def __init__(self, symbols: Symbols, array: Array) -> None:
        self.symbols, self.array = symbols, array
        self.cell = [symbols.new("index") for _ in range(array.ndim)]
        self._loops: dict[Run, tuple[Term, Term]] = {}

    def reads_follow_writes(self, events: list[Access | Run], written: Term) -> bool:
        symbols = self.symbols
        for event in events:
            if isinstance(event, Run):
                earlier = symbols.either(written, self._by_loop(event)[0])
                if not self.reads_follow_writes(event.events, earlier):
                    return False
            elif event.array is self.array and not event.is_write:
                here = symbols.both(event.when, event.is_inside(), self._is(event))
                if not symbols.implies(here, written):
                    return False
            written = symbols.either(written, self._by(event))
        return True

    def _is(self, access: Access) -> Term:
        return z3.And([mine == its for mine, its in zip(self.cell, access.cell, strict=True)])

    def _by(self, event: Access | Run) -> Term:
        if isinstance(event, Run):
            return self._by_loop(event)[1]
        if event.array is self.array and event.is_write:
            return self.symbols.both(event.when, self._is(event))
        return self.symbols.false

    def _by_loop(self, run: Run) -> tuple[Term, Term]:
        """The cells that the iterations before the current one wrote, and that all of them did."""
        if run not in self._loops:
            symbols = self.symbols
            body = symbols.either(*map(self._by, run.events))
            found = (
                []
                if body is symbols.false
                else [*self._by_cursor(run, body), *self._by_index(run, body)]
            )
            self._loops[run] = (
                symbols.either(*(earlier for earlier, _ in found)),
                symbols.either(*(every for _, every in found)),
            )
        return self._loops[run]

    def _by_cursor(self, run: Run, body: Term) -> list[tuple[Term, Term]]:
        """For `a[n] = x; n += 1`: if each iteration writes the cells that `n` passes, all do."""
        if self.array.ndim > 1 or not run.runs_whole:
            return []
        (cell,) = self.cell

        def between(start: Term, stop: Term) -> Term:
            return z3.And(run.when, start <= cell, cell < stop, start >= 0)

        return [
            (between(each.before, each.head), between(each.before, each.after))
            for each in run.cursors.values()
            if self.symbols.implies(
                z3.And(run.inside, each.head <= cell, cell < each.end, cell >= 0), body
            )
        ]

    def _by_index(self, run: Run, body: Term) -> list[tuple[Term, Term]]:
        """Guesses which iteration writes the cell. Any guess is sound: `body` tests it."""
        symbols, found = self.symbols, []
        changing = set(run.own) - symbols.within(run.iteration)
        if not isinstance(run.loop, For) or symbols.behind([body]) & changing:
            return []
        for guess in self._guesses(run):
            then = replaced(body, [(run.iteration, guess)])
            found.append((z3.And(then, guess < run.iteration), then))
        return found

    def _guesses(self, run: Run) -> list[Term]:
        symbols, guesses = self.symbols, {}
        at: Callable[[Term, int], Term] = lambda term, k: replaced(  # noqa: E731
            term, [(run.iteration, symbols.integer(k))]
        )
        changing = set(run.own) - symbols.within(run.iteration)
        for access in run.accesses():
            if access.array is self.array and access.is_write:
                for mine, its in zip(self.cell, access.cell, strict=True):
                    if (
                        symbols.within(run.iteration) <= symbols.within(its)
                        and not symbols.behind([its]) & changing
                    ):
                        for guess in (mine - at(its, 0), at(its, 0) - mine):
                            guesses[guess.get_id()] = guess
        return list(guesses.values())
