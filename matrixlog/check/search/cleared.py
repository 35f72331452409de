"""Tests whether the two sides agree only because an output was cleared on entry.

On an output that is all zeros, `out[i] += x` and `out[i] = x` give the same. So such an output is
given other first values. Two habits of right code need a cleared output, and get only a note: a
reference that builds a sum up in its output, and a kernel that does so with atomics.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from matrixlog.check.cells import as_array, cell_at, find
from matrixlog.check.inconclusive import inconclusive
from matrixlog.check.reference import MOVES, Reference, sources
from matrixlog.check.search.close_calls import settled
from matrixlog.check.search.dependency_diff import Suspicions
from matrixlog.check.search.describe import number_text
from matrixlog.check.search.trials import Trials
from matrixlog.check.search.variation import FEW
from matrixlog.model.evidence import Evidence
from matrixlog.model.recording import Mask
from matrixlog.render.phrases import cell_name
from matrixlog.tracer.shadows import AnyArray
from matrixlog.wgsl.float_bits import has_atomic_words

_ARITHMETIC = ("add", "subtract", "multiply", "divide", "true_divide")
"""A first value that meets anything else may be a flag or a cursor, which has to start as it is."""


class Cleared:
    """The outputs of one check that hold a single number on entry."""

    def __init__(self, trials: Trials, suspicions: Suspicions) -> None:
        self._trials, self._suspicions = trials, suspicions
        self.notes: list[str] = []
        """The outputs that are taken to be always cleared. Filled in by `findings`."""

    def findings(self) -> Iterator[Evidence]:
        """A warning for each output on which the sides part when it starts with other values."""
        reference, named = self._trials.first.reference, self._trials.given.named()
        for name in reference.outputs:
            before = as_array(find(named, name)) if name in reference.graph.inputs() else None
            if (
                before is not None
                and before.dtype.kind in "iuf"
                and before.shape == reference.values[name].shape
                and reference.written(name).any()
                and (before == before.flat[0]).all()
                and np.isfinite(before.flat[0])
            ):
                yield from self._of_output(name, before)

    def _of_output(self, name: str, before: AnyArray) -> Iterator[Evidence]:
        trials, reference = self._trials, self._trials.first.reference
        function, first = reference.recording.name, number_text(before.ravel()[:1])
        is_ignored, is_heeded = (each.any() for each in self._suspicions.of_input(name))
        if (uses := _uses_of_first_values(reference, name)).any():
            is_arithmetic = reference.recording.nodes_with(_ARITHMETIC)[uses].all()
            is_tested = is_arithmetic and _updates_once(reference, name)
            is_assumed = is_ignored
            cause = f"{function} uses what {name} held, and the GPU does not use it alike"
        else:
            has_atomics = any(
                has_atomic_words(binding.type)
                for dispatch in trials.logged.capture.dispatches
                for binding in dispatch.entry_point.bindings
                if binding.space == "storage"
            )
            is_tested, is_assumed = is_heeded and not has_atomics, is_heeded and has_atomics
            cause = f"the GPU uses what {name} held, and {function} overwrites it"
        if not is_tested:
            if is_assumed:
                self.notes.append(
                    f"Only one side uses the first values of {name}, which are all {first}. If it "
                    "is not always cleared like that, check it with random values in it too."
                )
            return

        other = 1 if before.flat[0] == 0 else 0
        cells = map(tuple, np.argwhere(reference.written(name)).tolist())
        if (trial := trials.run({name: dict.fromkeys(cells, other)})) is None:
            return
        compared = settled(trials, trial).arrays[name]
        if compared.wrong.any():
            cell = cell_at(before.shape, compared.wrong.argmax())
            message = (
                f"The two sides agree only because {name} is all {first} on entry: {cause}, as "
                f"with `+=` on one side and `=` on the other. If it starts as {other}, "
                f"{cell_name(name, cell)} is {number_text(compared.expected[cell])} on the CPU and "
                f"{number_text(compared.actual[cell])} on the GPU. Make them alike, or clear "
                f"{name} on both sides."
            )
            source, lines = trials.logged.stores(name, compared.wrong)
            yield replace(inconclusive(message, name, compared.wrong), source=source, lines=lines)


def _in_array(reference: Reference, name: str) -> Mask:
    """The nodes that lie in a cell of this array."""
    address = reference.recording.address
    return np.asarray((address >= 0) & (reference.graph.positions(name)[address] >= 0))


def _uses_of_first_values(reference: Reference, name: str) -> Mask:
    """The operations that compute with a value that the array held on entry."""
    recording = reference.recording
    is_first = (_in_array(reference, name) & recording.nodes_with(["input"]))[sources(recording)]
    hands_on = recording.nodes_with(MOVES)
    return np.asarray(
        is_first[recording.left] & ~hands_on
        | is_first[recording.right] & ~recording.nodes_with(["merge"])
    )


def _updates_once(reference: Reference, name: str) -> bool:
    """Whether each of many cells is stored to once. A few may be a sum that has only one term."""
    recording = reference.recording
    stores = _in_array(reference, name) & ~recording.nodes_with(["input", "merge"])
    _, counts = np.unique(recording.address[stores], return_counts=True)
    return len(counts) > FEW and bool((counts == 1).all())
