"""Looks for a changed input on which a suspicion turns into a disagreement.

A *suspicion* is an input cell that can reach an output cell on one side only. It proves nothing,
since a kernel may read a cell and ignore it. So suspect cells are changed, many at a time, and both
sides run again. If they then disagree, the change is cut down to as few cells as possible.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import numpy as np

from matrixlog.check.cells import cell_at
from matrixlog.check.compare import apart
from matrixlog.check.search.close_calls import settled
from matrixlog.check.search.dependency_diff import Suspicions
from matrixlog.check.search.trials import Trial, Trials
from matrixlog.check.search.variation import FEW, How, Picks
from matrixlog.model.findings import Kind
from matrixlog.model.recording import Mask

_NODES = 2_000_000
"""How many nodes of the reference may be traced over all changed inputs: a few seconds' worth."""
_FEWEST_RUNS, _MOST_RUNS = 4, 20
"""Four runs raise and lower the suspects, and draw new values twice. The rest split them finer."""
_SHRINKING_RUNS = 24
"""Enough to halve thousands of changed cells down to one, at two tries a halving."""
_CONTESTS = ["maximum", "minimum", "fmax", "fmin", "logical_or", "logical_and", "branch"]
"""Operations in which one operand can win, and so hide a change in the other."""


@dataclass(frozen=True, eq=False)
class Counterexample:
    """A changed input, in `trial`, on which the flat cell `cell` of the output `name` is wrong."""

    kind: Kind
    name: str
    cell: int
    trial: Trial
    wrong: Mask
    """The cells that disagreed before the changes were cut down to those that this cell needs."""
    picks: Picks


class Search:
    """Tries changed inputs for one check, within a budget of runs."""

    def __init__(self, trials: Trials, suspicions: Suspicions, seed: int) -> None:
        self._trials, self._suspicions = trials, suspicions
        self._base = trials.first
        """The trial that changes start from."""
        self._rng = np.random.default_rng(seed)
        affordable = _NODES // len(trials.first.reference.recording)
        self._runs = min(max(affordable, _FEWEST_RUNS), _MOST_RUNS)
        self._shrinking = min(max(affordable, 2), _SHRINKING_RUNS)

    def run(self, known_wrong: bool) -> list[Counterexample]:
        """Try each changed input in turn, and return the counterexamples of the first that shows
        any.

        `known_wrong` says that the unchanged input already fails. Then only a few are tried, and
        only counterexamples that explain the failure are returned.
        """
        for picks, how in islice(self._rounds(), _FEWEST_RUNS if known_wrong else None):
            seed = int(self._rng.integers(2**32))
            if (trial := self._try(picks, how, seed)) is None:
                continue
            witnesses = filter(None, (self._witness(trial, name, picks) for name in trial.arrays))
            found = [
                self._shrunk(each, how, seed)
                for each in witnesses
                if not known_wrong or self._explains(each)
            ]
            if found := [each for each in found if not known_wrong or each.kind != "value"]:
                return found
        return []

    def _explains(self, found: Counterexample) -> bool:
        """Whether the counterexample shows a wrong dependency that can account for wrong values.

        An input that the cell needs only through comparisons does not count: it can seem to be
        ignored just because the kernel breaks a tie the other way.
        """
        reference, name = self._trials.first.reference, found.name
        if found.kind == "value" or not reference.written(name).flat[found.cell]:
            return False
        if found.kind == "extra-dependency":
            return True
        cell = cell_at(reference.graph.array(name).shape, found.cell)
        needed = reference.graph.sources(name, cell, ("data", "index"))
        return any(needed.get(n, set()) & x.keys() for n, x in found.trial.changes.items())

    def _rounds(self) -> Iterator[tuple[Picks, How]]:
        """Yield the cells to change in each run, and how to change them."""
        suspicions, rng = self._suspicions, self._rng
        groups = suspicions.groups(max(1, (self._runs - 4) // 2), rng)
        if not groups:
            return
        for bits in groups:
            yield suspicions.suspect_cells(bits), "high"
            yield suspicions.suspect_cells(bits), "low"
        # Index arrays change only from here on. So do cells that are not suspect, but whose values,
        # such as zero weights, can hide a fault.
        suspects = suspicions.suspect_cells(sum(groups))
        arrays = self._trials.variation.arrays
        everything = {
            n: np.arange(x.size) for n, x in arrays.items() if x.size > FEW or n in suspects
        }
        yield from self._past_extremes(everything)
        rounds = [(suspects, 1.0), (everything, 0.5), (suspects, 0.2), (everything, 1.0)]
        for picks, share in rounds[: self._runs - 2 * len(groups)]:
            yield {n: x[rng.random(len(x)) < share] for n, x in picks.items()}, "other"
        # A suspect may count only when its neighbours pass a test too, as at the end of a run.
        if self._has_contests:
            yield everything, "high"
            yield everything, "low"

    @cached_property
    def _has_contests(self) -> bool:
        return bool(self._trials.first.reference.recording.nodes_with(_CONTESTS).any())

    def _past_extremes(self, everything: Picks) -> Iterator[tuple[Picks, How]]:
        """Yield rounds that can show a cell that a maximum or minimum leaves out.

        Changed values stay within the array's range, so raising a cell cannot change a maximum over
        the whole array. These rounds first lower the largest cells to the next value, and then
        raise the suspects to the old maximum; and likewise for the smallest.
        """
        trials, sets = self._trials, self._suspicions
        if not self._has_contests:
            return
        steps: tuple[tuple[How, How], ...] = (("below high", "high"), ("above low", "low"))
        for back, how in steps:
            changes = trials.variation.changes(everything, back, 0, {})
            shapes = {name: trials.variation.arrays[name].shape for name in changes}
            stepped = {
                n: np.ravel_multi_index(np.array([*x]).T, shapes[n]) for n, x in changes.items()
            }
            targets = sets.beside(stepped)
            if not targets or (base := trials.run(changes)) is None:
                continue
            if base.fails:  # Stepping back may be a counterexample by itself.
                yield stepped, back
            self._base = base
            for picks in targets:
                yield picks, how
            self._base = trials.first

    def _try(self, picks: Picks, how: How, seed: int) -> Trial | None:
        """Change the picked cells and run both sides. Return the trial only if they disagree."""
        changes = self._trials.variation.changes(picks, how, seed, self._base.changes)
        if changes == self._base.changes or self._trials.surely_agree(changes):
            return None
        if (trial := self._trials.run(changes)) is None:
            return None
        trial = settled(self._trials, trial)
        return trial if trial.fails else None

    def _kinds(self, trial: Trial, name: str) -> dict[Kind, Mask]:
        """Sort the wrong cells of an output by the finding that they suggest.

        If the change moved only the CPU's value, the kernel misses a dependency; if only the GPU's,
        it has an extra one. Any newly wrong cell is also listed under "value".
        """
        old, new = self._base.arrays[name], trial.arrays[name]
        if old.wrong.shape != new.wrong.shape or old.misfit or name not in self._suspicions.cpu:
            return {"value": new.wrong}
        allowed = np.maximum(old.allowed, new.allowed)
        cpu = apart(old.expected, new.expected, allowed).any(axis=-1)
        gpu = apart(old.actual, new.actual, allowed).any(axis=-1)
        return {
            "missing-dependency": new.wrong & cpu & ~gpu,
            "extra-dependency": new.wrong & gpu & ~cpu,
            "value": new.wrong & ~old.wrong,
        }

    def _suspects(self, kind: Kind, name: str, cell: int) -> int:
        """The set of the inputs of an output cell that could cause a finding of this kind."""
        sets = self._suspicions
        missing = sets.missing(name, cell) if kind != "extra-dependency" else 0
        return missing | (sets.extra(name, cell) if kind != "missing-dependency" else 0)

    def _witness(self, trial: Trial, name: str, picks: Picks) -> Counterexample | None:
        """Pick a wrong cell of the output, if possible one that had a changed cell among its
        suspects.
        """
        changed = self._suspicions.bits(picks)
        for kind, cells in self._kinds(trial, name).items():
            for cell in np.flatnonzero(cells).tolist():
                if kind == "value" or self._suspects(kind, name, cell) & changed:
                    return Counterexample(kind, name, cell, trial, trial.arrays[name].wrong, picks)
        if trial.arrays[name].misfit and not self._base.arrays[name].misfit:
            return Counterexample("value", name, 0, trial, trial.arrays[name].wrong, picks)
        return None

    def _shrunk(self, found: Counterexample, how: How, seed: int) -> Counterexample:
        """Undo as many of the changes as possible while the same output cell stays wrong."""
        name, cell, sets = found.name, found.cell, self._suspicions
        if len(self._kinds(found.trial, name)) == 1 or found.trial.arrays[name].misfit:
            return found
        hints = [self._suspects(found.kind, name, cell), sets.cpu[name][cell]]
        if name in sets.followed:
            hints[1] |= sets.extra(name, cell)
        waiting = [_within(found.picks, sets.cells(bits)) for bits in hints] + _halves(found.picks)
        for _ in range(self._shrinking):
            waiting = [picks for picks in waiting if 0 < _count(picks) < _count(found.picks)]
            if not waiting:
                break
            picks = waiting.pop(0)
            trial = self._try(picks, how, seed)
            kinds = self._kinds(trial, name) if trial else {}
            kind = next((k for k, x in kinds.items() if len(kinds) > 1 and x.flat[cell]), None)
            if trial and kind and (kind != "value" or found.kind == "value"):
                found, waiting = replace(found, kind=kind, trial=trial, picks=picks), _halves(picks)
        if found.kind != "value" and not self._suspects(found.kind, name, cell) & sets.bits(
            found.picks
        ):
            return replace(found, kind="value")
        return found


def _count(picks: Picks) -> int:
    return sum(map(len, picks.values()))


def _within(picks: Picks, others: Picks) -> Picks:
    """The cells that both picks hold."""
    return {name: np.intersect1d(x, others[name]) for name, x in picks.items() if name in others}


def _halves(picks: Picks) -> list[Picks]:
    """Four ways to keep half of the cells: the first half, the second, the even and the odd."""
    total, start = _count(picks), 0
    halves: list[Picks] = [{}, {}, {}, {}]
    for name, cells in picks.items():
        place = start + np.arange(len(cells))
        start += len(cells)
        masks = (2 * place < total, 2 * place >= total, place % 2 == 0, place % 2 == 1)
        for half, mask in zip(halves, masks, strict=True):
            half[name] = cells[mask]
    return halves
