"""Warns of the suspicions that no changed input could put to the test."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from matrixlog.analysis.cells.needs import upstream
from matrixlog.check.cells import as_array, cell_at, find, parts_of
from matrixlog.check.inconclusive import inconclusive
from matrixlog.check.reference import Reference
from matrixlog.check.search.dependency_diff import Suspicions
from matrixlog.check.search.trials import Trials
from matrixlog.check.search.variation import FEW
from matrixlog.model.evidence import Evidence
from matrixlog.model.recording import Mask
from matrixlog.render.phrases import cell_name, count


def untried(trials: Trials, suspicions: Suspicions) -> Iterator[Evidence]:
    """A warning for each input that has suspect cells, none of which was ever changed."""
    reference, variation = trials.first.reference, trials.variation
    for name in reference.graph.inputs():
        missing, extra = suspicions.of_input(name)
        if not missing.any() and not extra.any():
            continue
        array = as_array(find(trials.given.named(), name))
        is_uniform = (
            array is not None
            and len(np.unique(parts_of(array).reshape(array.size, -1), axis=0)) == 1
        )
        # A cleared output has a test of its own, in `uniform`.
        if is_uniform and name in reference.outputs:
            continue
        # The log lets sizes, settings and indices reach whatever they guard, needed or not.
        use = variation.uses.get(name)
        if len(extra) <= FEW or (use and (use.indexes or use.bounds)):
            extra = np.zeros_like(extra)
        # The GPU's graph lacks a read that only kept a write from happening, as at a list's end.
        if use and (use.indexes or use.bounds) and missing.any():
            missing = missing & _used_as_values(reference, name)
        # The first and last of a table of offsets are 0 and a length, which a kernel may know.
        # Any other is a start and an end, and a loop that runs backwards only stops at its start.
        if use and use.bounds and len(missing) > 2 and missing.any():
            missing = np.pad(missing[1:-1], 1) & ~_reaching_outputs(trials, name)
        # There are many ways to search a sorted table, and each reads other cells of it.
        is_table = use and use.is_searched and name in variation.kept_sorted
        if is_table and _reaching_outputs(trials, name)[1:-1].any():
            missing, extra = np.zeros((2, len(missing)), bool)
        shape = reference.graph.array(name).shape
        for cells, claim in ((missing, "ignore"), (extra, "heed")):
            suspects = [cell_at(shape, flat) for flat in np.flatnonzero(cells)]
            if suspects and trials.tried[name].isdisjoint(suspects):
                message = (
                    f"For some outputs the GPU seems to {claim} {count(len(suspects), 'cell')} of "
                    f"{name}, such as {cell_name(name, suspects[0])}, and the CPU does not. That "
                    f"could not be tried: {_obstacle(trials, name, is_uniform)}"
                )
                yield replace(inconclusive(message, name, number=len(suspects)), cell=suspects[0])
                break


def _used_as_values(reference: Reference, name: str) -> Mask:
    """For each flat cell of an input, whether it reaches an output other than through a branch."""
    recording, graph = reference.recording, reference.graph
    outputs = np.concatenate([reference.nodes(each).ravel() for each in reference.outputs])
    used = upstream(recording, outputs, branches=False) & recording.nodes_with(["input"])
    return np.isin(graph.array(name).addresses, recording.address[used]).any(axis=-1).ravel()


def _reaching_outputs(trials: Trials, name: str) -> Mask:
    """For each flat cell of an input, whether it reaches any output on the GPU."""
    graph, reference = trials.logged.graph, trials.first.reference
    shape = reference.graph.array(name).shape
    if graph is None or not trials.logged.follows(name, shape):
        return np.zeros(shape, bool).ravel()
    recording = graph.recording
    finals = [graph.final_nodes(x).ravel() for x in reference.outputs if x in recording.arrays]
    used = upstream(recording, np.concatenate(finals)) & recording.nodes_with(["input"])
    return np.isin(graph.array(name).addresses, recording.address[used]).any(axis=-1).ravel()


def _obstacle(trials: Trials, name: str, is_uniform: bool) -> str:
    """Why the input's suspect cells were not changed, and what the user can do."""
    if is_uniform:
        return f"{name} holds a single value, so it has no range to vary in. Give it varied values."
    if name not in trials.variation.arrays:
        return f"the cells of {name} cannot be set. Pass it as an array."
    if trials.refusal:
        return f"changed inputs were refused ({trials.refusal}). Check it with other seeds."
    return f"those cells give {name} its structure, so they must stay. Check it with other seeds."
