"""Runs both sides again, on changed inputs."""

import warnings
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from matrixlog.check.accuracy import accuracy_of
from matrixlog.check.arguments import Arguments
from matrixlog.check.cells import find
from matrixlog.check.compare import Compared, Margin, compare, still_close
from matrixlog.check.logged import Logged, run_plainly
from matrixlog.check.reference import Reference
from matrixlog.check.search.variation import Variation
from matrixlog.model.evidence import Changes
from matrixlog.model.gpu_errors import DeviceError, LoopCutError
from matrixlog.model.recording import Cell, Mask, Recording
from matrixlog.tracer.shadows import AnyArray


@dataclass(frozen=True, eq=False)
class Trial:
    """Both sides' results for one input."""

    changes: Changes
    reference: Reference
    arrays: dict[str, Compared]
    undecided: int = 0
    """How many cells differ because of a decision that rounding could turn."""

    @property
    def fails(self) -> bool:
        return any(each.fails for each in self.arrays.values())

    @property
    def wrong_cells(self) -> int:
        return sum(int(each.wrong.sum()) + bool(each.misfit) for each in self.arrays.values())

    def only(self, cells: Mapping[str, Mask | bool]) -> "Trial":
        """A copy in which only `cells` stay wrong. The other wrong cells count as undecided."""
        kept = {name: each.only(cells.get(name, False)) for name, each in self.arrays.items()}
        trial = replace(self, arrays=kept)
        return replace(trial, undecided=self.undecided + self.wrong_cells - trial.wrong_cells)


class Trials:
    """Holds the comparison on the given input, `first`, and makes more on changed inputs."""

    def __init__(
        self, given: Arguments, reference: Reference, logged: Logged, margin: Margin | None
    ) -> None:
        self.given, self.logged, self._margin = given, logged, margin
        reference.accuracy = accuracy_of(logged, reference)
        self.first = Trial({}, reference, compare(reference, logged.roots, margin))
        self.runs = 0
        """Of the GPU function on changed inputs."""
        self.tried: dict[str, set[Cell]] = defaultdict(set)
        """The cells of each input that were changed in a run that both sides accepted."""
        self.refusal = ""
        """Why the latest changed input that was dropped was dropped."""

    @cached_property
    def variation(self) -> Variation:
        return Variation(self.given.named(), self.first.reference)

    def run_gpu(self, changes: Changes, reference: Reference) -> dict[str, Any] | None:
        """Run only the GPU function. Return its arguments and result, or None if it raises."""
        try:
            with warnings.catch_warnings(action="ignore"):
                roots = run_plainly(self.given.copy(changes), reference.expected)
        except Exception as error:
            if isinstance(error, DeviceError) and not isinstance(error, LoopCutError):
                raise
            self.refusal = f"the GPU function raised {type(error).__name__}"
            return None
        self.runs += 1
        return roots

    def surely_agree(self, changes: Changes) -> bool:
        """Whether both sides agree on the changed input, judged without tracing the reference.

        It is several times as quick as `run`, but borrows the first trial's tolerance. So False
        means only that `run` must decide.
        """
        first = self.first
        if self._has_branches:  # Only the tracer can stop an endless loop.
            return False
        call = self.given.copy(changes)
        try:
            with warnings.catch_warnings(action="ignore"):
                expected = call.call(call.cpu)
        except (Exception, SystemExit):
            return False
        if (actual := self.run_gpu(changes, first.reference)) is None:
            return False
        agree = all(
            still_close(each, find(expected, name), find(actual, name))
            for name, each in first.arrays.items()
        )
        self.runs -= not agree  # The same input is about to be run again.
        if agree:
            self._note_tried(changes)
        return agree

    def _note_tried(self, changes: Changes) -> None:
        for name, cells in changes.items():
            self.tried[name].update(cells)

    @cached_property
    def _has_branches(self) -> bool:
        return bool(self.first.reference.recording.nodes_with(["branch", "gap"]).any())

    def run(self, changes: Changes) -> Trial | None:
        """Trace the reference and run the GPU function on the changed input, and compare them.

        Return None if the input seems invalid: either side raises, or the reference runs far longer
        than before or starts to use negative indices.
        """
        first = self.first.reference
        try:
            with warnings.catch_warnings(action="ignore"):
                # The limit ends a loop that the changes have made endless.
                budget = min(20 * len(first.recording) + 100_000, 2**30)
                reference = Reference(self.given.copy(changes), budget)
            if reference.values.keys() != first.values.keys():
                return None
        except (Exception, SystemExit) as error:
            self.refusal = f"{first.recording.name} raised {type(error).__name__}"
            return None
        if _wraps(reference.recording) and not _wraps(first.recording):
            self.refusal = f"{first.recording.name} used a negative index"
            return None
        reference.accuracy = first.accuracy.on_other_inputs()
        if (roots := self.run_gpu(changes, reference)) is None:
            return None
        arrays = compare(reference, roots, self._margin)
        for name, each in arrays.items():
            if each.wrong.any() and _fit(first.values[name]).all():
                arrays[name] = each.only(np.asarray(_fit(each.expected).all(axis=-1)))
        self._note_tried(changes)
        return Trial(changes, reference, arrays)

    def compared(self, roots: Mapping[str, Any]) -> Trial:
        """Compare another run of the GPU function on the given input with the reference."""
        reference = self.first.reference
        return Trial({}, reference, compare(reference, roots, self._margin))


def _wraps(recording: Recording) -> bool:
    """Whether the run used a negative index."""
    return any(note.kind == "negative-index" for note in recording.notes)


def _fit(values: AnyArray) -> Mask:
    """Which numbers are finite in 32 bits. WGSL promises nothing about the others."""
    if values.dtype.kind in "iu":
        return np.asarray((values >= -(2**31)) & (values < 2**32))
    if values.dtype.kind in "fc":
        return np.asarray(np.abs(values) <= np.finfo(np.float32).max)
    return np.ones(values.shape, bool)
