"""Makes the values that the reference sorts repeat.

A kernel that ranks each value by counting smaller ones is right until two are equal, and random
floats never are.
"""

import re

import numpy as np

from matrixlog.check.reference import Reference, sources
from matrixlog.check.search.close_calls import settled
from matrixlog.check.search.trials import Trial, Trials
from matrixlog.model.evidence import Changes
from matrixlog.model.recording import Mask, Number, Site

_RANKS = ("median", "nanmedian", "percentile", "quantile", "unique", "argsort")
_STABLE = re.compile(r"""["'](stable|mergesort)["']|\bstable\s*=\s*True|\blexsort\(""")
"""The trace does not hold a call's options. Without one of these, ties may come in any order."""
_LEVELS = 4
"""So few different values that even a window of five has a tie."""


def with_equal_keys(trials: Trials) -> tuple[Trial, list[Site]] | None:
    """A trial that fails, with the places where the reference sorts; or None."""
    reference = trials.first.reference
    recording = reference.recording
    for site in np.unique(recording.site[recording.nodes_with(["argsort", "argpartition"])]):
        if not _STABLE.search(recording.sites[site].text):
            return None
    if not (joins := _sorting_joins(reference)).any():
        return None
    keys = sources(recording)[np.concatenate([recording.left[joins], recording.right[joins]])]
    addresses = recording.address[keys[recording.nodes_with(["input"])[keys]]]
    changes: Changes = {}
    for name, array in trials.variation.arrays.items():
        flat = np.unique(reference.graph.positions(name)[addresses])
        flat = flat[flat >= 0]
        if not len(flat) or array.dtype.kind not in "iuf":
            continue
        # Indices must stay distinct, but a key beyond the length of every array is none.
        if not trials.variation.room(name, 0, 0) and not array.max() > len(recording.final):
            continue
        flat = flat[np.isfinite(array.flat[flat])]
        order = flat[np.argsort(array.flat[flat], kind="stable")]
        for group in np.array_split(order, min(_LEVELS, len(order) // 2) or 1):
            for at in group[1:]:
                cell = tuple(map(int, np.unravel_index(at, array.shape)))
                value = array.flat[group[0]]
                new = float(str(value)) if array.dtype.kind == "f" else int(value)
                changes.setdefault(name, {})[cell] = new
    if not changes or trials.surely_agree(changes) or (trial := trials.run(changes)) is None:
        return None
    trial = settled(trials, trial)
    return (trial, [recording.site_of(int(joins.argmax()))]) if trial.fails else None


def _sorting_joins(reference: Reference) -> Mask:
    """The nodes that gather the keys of a sort or a median.

    A sort is recorded as loads whose index is such a join. Unlike a join of real indices, it holds
    floats, or the very values that are loaded.
    """
    recording, source = reference.recording, sources(reference.recording)
    left, right, is_join = recording.left, recording.right, recording.nodes_with(["join"])
    ranks = recording.nodes_with(_RANKS) & is_join[left]
    loads = recording.nodes_with(["load"]) & is_join[right]
    is_key = recording.number == Number.FLOAT
    is_key[source[left[loads]]] = True
    of_loads = is_join & np.isin(recording.site, recording.site[right[loads]])
    sites = [recording.site[left[ranks]], recording.site[of_loads & is_key[source[left]]]]
    return is_join & np.isin(recording.site, np.concatenate(sites))
