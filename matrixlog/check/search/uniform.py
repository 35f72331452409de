"""Tests whether the two sides agree only because an argument holds a single value.

On an output that is all zeros, `out[i] += x` and `out[i] = x` give the same, and so do `x * w[i]`
and `x / w[i]` on weights that are all ones. So such an array is given other values. Two habits of
right code need a cleared output, and get only a note: a reference that builds a sum up in its
output, and a kernel that does so with atomics.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from matrixlog.check.cells import as_array, cell_at, find
from matrixlog.check.inconclusive import all_zeros, inconclusive
from matrixlog.check.reference import MOVES, Reference, sources
from matrixlog.check.search.close_calls import settled
from matrixlog.check.search.dependency_diff import Suspicions
from matrixlog.check.search.describe import number_text
from matrixlog.check.search.trials import Trial, Trials
from matrixlog.check.search.variation import FEW
from matrixlog.model.evidence import Evidence
from matrixlog.model.recording import Mask
from matrixlog.render.phrases import cell_name
from matrixlog.tracer.shadows import AnyArray
from matrixlog.wgsl.float_bits import has_atomic_words

_ARITHMETIC = ("add", "subtract", "multiply", "divide", "true_divide", "join", "dot", "norm")
"""A first value that meets anything else may be a flag or a cursor, which has to start as it is."""
_SETTINGS = 4
"""An array no longer than a vec4 may be one setting, such as an equal spacing along each axis."""


class Uniform:
    """The arguments of one check that hold a single number on entry."""

    def __init__(self, trials: Trials, suspicions: Suspicions) -> None:
        self._trials, self._suspicions = trials, suspicions
        self.notes: list[str] = []
        """The outputs that are taken to be always cleared. Filled in by `findings`."""

    def findings(self) -> Iterator[Evidence]:
        """A warning for each of them on which the sides part when it holds other values."""
        reference, named = self._trials.first.reference, self._trials.given.named()
        for name in reference.graph.inputs():
            before = as_array(find(named, name))
            if (
                before is None
                or before.dtype.kind not in "iuf"
                or not before.size
                or before.shape != reference.graph.array(name).shape
                or not (np.isfinite(before) & (before == before.flat[0])).all()
            ):
                continue
            if name in reference.outputs:
                if before.shape == reference.values[name].shape and reference.written(name).any():
                    yield from self._of_output(name, before)
            elif before.dtype.kind == "f" and before.size > _SETTINGS:
                yield from self._of_input(name, before)

    def _of_output(self, name: str, before: AnyArray) -> Iterator[Evidence]:
        trials, reference = self._trials, self._trials.first.reference
        function, first = reference.recording.name, number_text(before.ravel()[:1])
        is_ignored, is_heeded = (bool(each.any()) for each in self._suspicions.of_input(name))
        if (uses := _uses_of_first_values(reference, name)).any():
            is_tested = _only_computes(reference, uses) and _updates_once(reference, name)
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
        yield from self._difference(
            trials.run({name: dict.fromkeys(cells, other)}),
            f"{name} is all {first} on entry: {cause}, as with `+=` on one side and `=` on the "
            f"other. If it starts as {other}",
            f"Make them alike, or clear {name} on both sides.",
        )

    def _of_input(self, name: str, before: AnyArray) -> Iterator[Evidence]:
        trials, reference = self._trials, self._trials.first.reference
        uses = _uses_of_first_values(reference, name)
        # A cell that is missing on the GPU, and results that are all zero, have their own warnings.
        is_warned = self._suspicions.of_input(name)[0].any() or any(all_zeros(reference))
        if is_warned or not _only_computes(reference, uses):
            return
        first = float(before.flat[0])
        picked = np.random.default_rng(0).permutation(before.size) < before.size // 2
        cells = list(map(tuple, np.argwhere(picked.reshape(before.shape)).tolist()))
        # Zeros and ones may be a mask, and so stay one, unless the reference divides by them.
        for other in dict.fromkeys([1 - first] * (first in (0, 1)) + [first / 2 or 1]):
            trial = trials.run({name: dict.fromkeys(cells, other)})
            if trial and not any(map(trial.reference.computes, ("inf", "nan"))):
                yield from self._difference(
                    trial,
                    f"{name} is all {number_text(before.ravel()[:1])}. With {other:g} in half of "
                    "its cells",
                    f"Give {name} varied values.",
                )
                return

    def _difference(self, trial: Trial | None, reason: str, advice: str) -> Iterator[Evidence]:
        """A warning about the first output that differs in the trial, if any does."""
        for name, compared in settled(self._trials, trial).arrays.items() if trial else ():
            if compared.wrong.any() and not compared.misfit:
                cell = cell_at(compared.wrong.shape, compared.wrong.argmax())
                message = (
                    f"The two sides agree only because {reason}, {cell_name(name, cell)} is "
                    f"{number_text(compared.expected[cell])} on the CPU and "
                    f"{number_text(compared.actual[cell])} on the GPU. {advice}"
                )
                source, lines = self._trials.logged.stores(name, compared.wrong)
                finding = inconclusive(message, name, compared.wrong)
                yield replace(finding, source=source, lines=lines)
                return


def _only_computes(reference: Reference, uses: Mask) -> bool:
    """Whether there are such operations, and all are arithmetic."""
    return bool(uses.any() and reference.recording.nodes_with(_ARITHMETIC)[uses].all())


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
