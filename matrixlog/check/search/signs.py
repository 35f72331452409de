"""Gives all cells of an input the same sign, where the reference picks an extreme from it.

A running maximum that starts at 0, or a largest magnitude that lacks its `abs`, is right whenever
the winner is positive, as it is among many random values of both signs.
"""

from collections.abc import Iterator

import numpy as np

from matrixlog.analysis.cells.needs import upstream
from matrixlog.check.reference import Reference, sources
from matrixlog.check.search.close_calls import settled
from matrixlog.check.search.trials import Trial, Trials
from matrixlog.check.search.variation import FEW
from matrixlog.model.evidence import Changes
from matrixlog.model.recording import Ints, Site

_EXTREMES = ("maximum", "minimum", "fmax", "fmin")
_ORDERS = ("less", "less_equal", "greater", "greater_equal")
_MOST_ARRAYS = 2
"""Each costs a run. Scores seldom come from more than two, such as queries and keys."""


def with_one_sign(trials: Trials) -> tuple[Trial, Site] | None:
    """A trial that fails, with a place where the reference picks an extreme; or None."""
    reference = trials.first.reference
    if not len(contests := _signed_contests(reference)):
        return None
    for changes in _changed_inputs(trials, contests):
        if changes and not trials.surely_agree(changes) and (trial := trials.run(changes)):
            trial = settled(trials, trial)
            if trial.fails:
                return trial, reference.recording.site_of(contests[0])
    return None


def _signed_contests(reference: Reference) -> Ints:
    """The steps of running maxima and minima over values of both signs, or their magnitudes."""
    recording, from_data = reference.recording, reference.graph.from_data
    is_extreme = recording.nodes_with(_EXTREMES)
    nodes = np.flatnonzero(is_extreme | recording.nodes_with(_ORDERS))
    nodes = nodes[from_data[recording.left[nodes]] & from_data[recording.right[nodes]]]
    if not len(nodes):
        return nodes.astype(np.int32)
    sides = sources(recording)[np.stack([recording.left[nodes], recording.right[nodes]])]
    # The leader so far is the result of an earlier step, or is compared again and again.
    is_leader = is_extreme[sides] | (np.bincount(sides.ravel())[sides] > 2)
    is_magnitude = recording.nodes_with(["absolute", "fabs"])[sides]
    values = recording.value[np.where(is_magnitude, recording.left[sides], sides)]
    sites, chosen = recording.site[nodes], np.zeros(len(nodes), bool)
    for site in np.unique(sites[is_leader.any(axis=0)]):
        own = sites == site
        chosen |= own & (values[:, own] < 0).any() & (values[:, own] > 0).any()
    return nodes[chosen].astype(np.int32)


def _changed_inputs(trials: Trials, contests: Ints) -> Iterator[Changes]:
    """The inputs behind the contests all made positive, and then each in turn negative."""
    graph, variation = trials.first.reference.graph, trials.variation
    recording = graph.recording
    behind = upstream(recording, contests, branches=False) & recording.nodes_with(["input"])
    signed = {
        name: both
        for name, array in variation.arrays.items()
        if array.size > FEW
        and (graph.positions(name)[recording.address[behind]] >= 0).any()
        and (both := variation.of_one_sign(name))
    }
    positive = {name: both[1] for name, both in signed.items()}
    for name in list(signed)[:_MOST_ARRAYS]:
        yield positive | {name: signed[name][0]}
    yield positive
