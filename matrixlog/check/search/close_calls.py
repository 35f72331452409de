"""Tells a wrong cell from one that a close call explains.

A comparison or a `floor` within rounding of its threshold may fall either way, and then the results
differ by any amount. Such a difference is not held against the kernel. Instead the inputs behind
the close calls are moved a little, and the kernel has to agree there.
"""

import numpy as np

from matrixlog.analysis.passes import downstream
from matrixlog.analysis.walk import Paths
from matrixlog.check.compare import Compared
from matrixlog.check.search.trials import Trial, Trials
from matrixlog.check.search.variation import Picks
from matrixlog.model.evidence import Changes
from matrixlog.model.recording import Mask

_ATTEMPTS = 3  # Nudges. A call that falls at random falls alike in all four runs one time in 8.
_FEWEST = 2  # A single cell can keep its error by chance.
_DRIFT = 1 / 4
"""An error that changes by less than this share of itself counts as the same. A nudge of 0.1% moves
a fault's error far less, and a call that falls the other way removes the error or doubles it."""
_MOST = 0.75
"""The share of the wrong cells that must keep their error. Close calls leave at most half of them
so, when they fall at random; a fault leaves nearly all."""


class _Doubt:
    """Divides one trial's wrong cells into those that a close call can explain, and the rest."""

    def __init__(self, trial: Trial) -> None:
        self._reference = reference = trial.reference
        recording, tolerance = reference.recording, reference.tolerance
        close, hidden = tolerance.close_calls, tolerance.hidden_calls
        self.firm = self._firm(trial, close)
        """The wrong cells that depend on no close call."""
        # No nudge moves a call on loop indices, and one such call can lie behind every cell. So
        # that it cannot hide any fault at all, it must then be shown to fall the other way.
        if (fixed := close & ~reference.graph.from_data).any():
            likely = close & ~fixed | tolerance.turned(fixed)
            firm = self._firm(trial, likely)
            if any(2 * np.sum(x) > reference.written(name).sum() > 0 for name, x in firm.items()):
                close, self.firm = likely, firm
        self._close, self.calls = close, close | hidden
        reach = downstream(recording, close)
        self.any_firm = trial.only(self.firm).fails
        # The arm that a branch did not take could have written anywhere.
        self.turns_branch = bool((reach & recording.nodes_with(["branch"])).any())
        self.is_complete = not self.turns_branch and not hidden.any()
        """Whether the trace shows all that the close calls can affect, so that `firm` is sure."""

    def _firm(self, trial: Trial, close: Mask) -> dict[str, Mask | bool]:
        """By array, the wrong cells that none of the calls `close` can explain."""
        reference, recording = self._reference, self._reference.recording
        reach = direct = downstream(recording, close)
        # If a call decides the index of a write, any cell of that array could have got it instead.
        astray = recording.nodes_with(["store"]) & direct[recording.right]
        if astray.any():
            hit, doubted = np.zeros((2, len(recording.final) + 1), bool)
            hit[recording.address[astray]] = True
            for array in recording.arrays.values():
                doubted[array.addresses] |= hit[array.addresses].any()
            reach = downstream(recording, direct | doubted[recording.address])
        firm: dict[str, Mask | bool] = {}
        for name, each in trial.arrays.items():
            if each.misfit:
                firm[name] = not close.any()
                continue
            nodes = reference.nodes(name)
            firm[name] = each.wrong & ~reach[nodes].any(-1)
            # But one such write spoils only one other cell, of those that its statement fills.
            beside = np.isin(recording.site[nodes], recording.site[astray]) & ~direct[nodes]
            if (spoiled := each.wrong & beside.all(-1)).sum() > astray.sum():
                firm[name] |= spoiled
        return firm

    def all_depend_on(self, changes: Changes) -> bool:
        """Whether every close call depends on a changed cell, and so has been made afresh."""
        graph, recording = self._reference.graph, self._reference.recording
        changed = np.zeros(len(recording.final) + 1, bool)
        for name, cells in changes.items():
            changed[graph.array(name).addresses[tuple(np.array([*cells]).T)]] = True
        seeds = changed[recording.address] & recording.nodes_with(["input"])
        return bool(downstream(recording, seeds)[self._close].all())

    def inputs(self, trials: Trials) -> Picks:
        """The input cells to nudge: the floats that feed a close call, or else the integers."""
        graph, recording = self._reference.graph, self._reference.recording
        nodes = np.flatnonzero(self.calls)
        arrivals = graph.walker.walk(
            Paths.starting(np.zeros_like(nodes), nodes),
            stop=recording.nodes_with(["input"]),
            alive=graph.from_data,
            kinds="data",
        )
        addresses = recording.address[Paths.joined(list(arrivals)).node]
        arrays, picks = trials.variation.arrays, {}
        for name in arrays:
            cells = graph.positions(name)[addresses]
            if (cells >= 0).any():
                picks[name] = np.unique(cells[cells >= 0]).astype(np.intp)
        return {n: cells for n, cells in picks.items() if arrays[n].dtype.kind in "fV"} or picks


def settled(trials: Trials, trial: Trial) -> Trial:
    """Excuse the wrong cells of `trial` that close calls explain, nudging its inputs to find out.

    Returns a trial whose wrong cells are surely wrong: this one, or a nudged one that shows the
    fault.
    """
    if not trial.fails or not trial.reference.has_floats:
        return trial
    doubt = first = _Doubt(trial)
    if not doubt.calls.any() or (doubt.any_firm and doubt.is_complete):
        return trial

    moved, history = trial, [trial]
    for attempt in range(_ATTEMPTS):
        changes = trials.variation.changes(doubt.inputs(trials), "nudge", attempt, moved.changes)
        if changes == moved.changes or (further := trials.run(changes)) is None:
            break
        if not further.fails:
            return trial.only({})
        moved, doubt = further, _Doubt(further)
        history.append(moved)
        both = {name: _both(first.firm[name], doubt.firm[name]) for name in first.firm}
        if trial.only(both).fails:
            return trial.only(first.firm)
        if doubt.any_firm and not doubt.turns_branch:
            return trial if _same_cells(trial, moved) else moved.only(doubt.firm)
    if len(history) > _ATTEMPTS and doubt.all_depend_on(moved.changes):
        kept = {name: _same_error([each.arrays[name] for each in history]) for name in trial.arrays}
        if trial.only(kept).fails:
            return trial.only(kept)
    return trial.only(first.firm if moved is trial else {})


def _same_error(history: list[Compared]) -> Mask | bool:
    """The cells that are off by the same amount on all nearby inputs, if most wrong cells are.

    A loop that runs to convergence ends on a close call every time, and it matters to no result.
    A call that did matter would fall now this way and now that.
    """
    first = history[0]
    if any(each.misfit or each.wrong.shape != first.wrong.shape for each in history):
        return False
    with np.errstate(all="ignore"):
        errors = np.array([each.actual.astype(complex) - each.expected for each in history])
        drift = np.abs(errors - errors[0]).max(axis=(0, -1))
    same = np.logical_and.reduce([each.wrong for each in history])
    same &= drift < _DRIFT * np.abs(errors[0]).max(axis=-1)
    return np.asarray(same) if same.sum() >= max(_FEWEST, _MOST * first.wrong.sum()) else False


def _both(a: Mask | bool, b: Mask | bool) -> Mask | bool:
    """The cells in both masks; none if the array changed its shape between them."""
    return a & b if np.shape(a) == np.shape(b) else False


def _same_cells(trial: Trial, moved: Trial) -> bool:
    """Whether every cell that was wrong is still wrong."""
    pairs = ((each.wrong, moved.arrays[name].wrong) for name, each in trial.arrays.items())
    return all(np.array_equal(_both(old, new), old) for old, new in pairs)
