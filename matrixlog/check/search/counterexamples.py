"""Looks for a changed input on which a suspicion turns into a disagreement."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from matrixlog.check.cells import cell_at
from matrixlog.check.compare import apart
from matrixlog.check.search.close_calls import settle
from matrixlog.check.search.dependency_diff import Suspicions
from matrixlog.check.search.trials import Trial, Trials
from matrixlog.check.search.variation import FEW, How, Picks
from matrixlog.model.findings import Kind
from matrixlog.model.recording import Mask

_NODES = 2_000_000
"""How much of the reference is traced in all, over the changed inputs."""
_FEWEST_RUNS, _MOST_RUNS = 4, 20
_SHRINKING_RUNS = 24
_CONTESTS = ["maximum", "minimum", "fmax", "fmin", "logical_or", "logical_and", "branch"]


@dataclass(frozen=True, eq=False)
class Counterexample:
    kind: Kind
    name: str
    cell: int
    trial: Trial
    wrong: Mask
    """The cells that disagreed before the changes were cut down to those that this cell needs."""
    picks: Picks


class Search:
    def __init__(self, trials: Trials, suspicions: Suspicions, seed: int) -> None:
        self._trials, self._suspicions = trials, suspicions
        self._base = trials.first
        """The trial that changes start from."""
        self._rng = np.random.default_rng(seed)
        affordable = _NODES // len(trials.first.reference.recording)
        self._runs = min(max(affordable, _FEWEST_RUNS), _MOST_RUNS)
        self._shrinking = min(max(affordable, 2), _SHRINKING_RUNS)

    def run(self, known_wrong: bool) -> list[Counterexample]:
        """Those of the first changed input that gives any. `known_wrong`: the given input fails."""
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
        """Whether it says why values are wrong.

        A cell that only takes part in decisions can seem ignored when a tie is broken otherwise.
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
        suspicions, rng = self._suspicions, self._rng
        groups = suspicions.groups(max(1, (self._runs - 4) // 2), rng)
        if not groups:
            return
        for bits in groups:
            yield suspicions.cells(bits), "high"
            yield suspicions.cells(bits), "low"
        # Index arrays change only from here on. So do cells that are not suspect, but whose values,
        # such as zero weights, can hide a fault.
        suspects = suspicions.cells(sum(groups))
        arrays = self._trials.variation.arrays
        everything = {
            n: np.arange(x.size) for n, x in arrays.items() if x.size > FEW or n in suspects
        }
        yield from self._past_extremes(everything)
        rounds = [(suspects, 1.0), (everything, 0.5), (suspects, 0.2), (everything, 1.0)]
        for picks, share in rounds[: self._runs - 2 * len(groups)]:
            yield {n: x[rng.random(len(x)) < share] for n, x in picks.items()}, "other"

    def _past_extremes(self, everything: Picks) -> Iterator[tuple[Picks, How]]:
        """No value in range beats the largest, so a maximum over all cells hides those it misses.

        These rounds start from an input in which the extreme cells have stepped back.
        """
        trials, sets = self._trials, self._suspicions
        if not trials.first.reference.recording.nodes_with(_CONTESTS).any():
            return
        steps: tuple[tuple[How, How], ...] = (("below high", "high"), ("above low", "low"))
        for back, how in steps:
            changes = trials.variation.changes(everything, back, 0, {})
            shapes = {name: trials.variation.arrays[name].shape for name in changes}
            stepped = {
                n: np.ravel_multi_index(np.array([*x]).T, shapes[n]) for n, x in changes.items()
            }
            targets = sets.beside(sets.bits(stepped))
            if not targets or (base := trials.run(changes)) is None:
                continue
            if base.fails:  # Stepping back may be a counterexample by itself.
                yield stepped, back
            self._base = base
            for bits in targets:
                yield sets.cells(bits), how
            self._base = trials.first

    def _try(self, picks: Picks, how: How, seed: int) -> Trial | None:
        """The trial, if both sides accept the changes and then disagree."""
        changes = self._trials.variation.changes(picks, how, seed, self._base.changes)
        if changes == self._base.changes or self._trials.surely_agree(changes):
            return None
        if (trial := self._trials.run(changes)) is None:
            return None
        trial, _ = settle(self._trials, trial)
        return trial if trial.fails else None

    def _kinds(self, trial: Trial, name: str) -> dict[Kind, Mask]:
        """The wrong cells, by which side alone has moved."""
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
        sets = self._suspicions
        missing = sets.missing(name, cell) if kind != "extra-dependency" else 0
        return missing | (sets.extra(name, cell) if kind != "missing-dependency" else 0)

    def _witness(self, trial: Trial, name: str, picks: Picks) -> Counterexample | None:
        changed = self._suspicions.bits(picks)
        for kind, cells in self._kinds(trial, name).items():
            for cell in np.flatnonzero(cells).tolist():
                if kind == "value" or self._suspects(kind, name, cell) & changed:
                    return Counterexample(kind, name, cell, trial, trial.arrays[name].wrong, picks)
        if trial.arrays[name].misfit and not self._base.arrays[name].misfit:
            return Counterexample("value", name, 0, trial, trial.arrays[name].wrong, picks)
        return None

    def _shrunk(self, found: Counterexample, how: How, seed: int) -> Counterexample:
        """With as few changed cells as a few more runs can bring it to."""
        name, cell, sets = found.name, found.cell, self._suspicions
        if len(self._kinds(found.trial, name)) == 1 or found.trial.arrays[name].misfit:
            return found
        hints = [self._suspects(found.kind, name, cell), sets.cpu[name][cell]]
        if name in sets.gpu:
            hints[1] |= sets.gpu[name][cell]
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
    return {name: np.intersect1d(x, others[name]) for name, x in picks.items() if name in others}


def _halves(picks: Picks) -> list[Picks]:
    """The first and second half, and then every other cell."""
    total, start = _count(picks), 0
    halves: list[Picks] = [{}, {}, {}, {}]
    for name, cells in picks.items():
        place = start + np.arange(len(cells))
        start += len(cells)
        masks = (2 * place < total, 2 * place >= total, place % 2 == 0, place % 2 == 1)
        for half, mask in zip(halves, masks, strict=True):
            half[name] = cells[mask]
    return halves
