"""What the kernels' text says about their precision, where no log says which values met what."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from matrixlog.analysis.tolerance import Accuracy
from matrixlog.check.accuracy import accuracy_of_entries
from matrixlog.check.compare import Margin
from matrixlog.tracer.shadows import AnyArray
from matrixlog.wgsl.entry import EntryPoint
from matrixlog.wgsl.facts.precision import HALF, SAMPLED, STEPS, narrow_routes

HALF_ULP = float(np.finfo(np.float16).eps)
_HALF_FLUSHED = float(np.finfo(np.float16).smallest_normal)
"""A GPU may take any smaller number for zero."""


@dataclass(frozen=True)
class Precision:
    accuracy: Accuracy = field(default_factory=Accuracy)
    half_inputs: bool = False
    """Whether arguments are narrowed to f16 before any arithmetic."""
    half_results: bool = False
    step: float = 0
    """The distance between two values of the coarsest normalized format that a result is in."""
    is_sampled: bool = False
    """Whether a result comes through a sampler, whose filter has an error of its own."""

    def of_singles(self) -> "Precision":
        """For what the reference has in float32, if the kernels have both that and doubles."""
        return replace(self, accuracy=self.accuracy.single or self.accuracy)

    def first_tolerance(self, values: AnyArray, is_half: bool, margin: Margin | None) -> AnyArray:
        """What each float may be off by before any noisy run: a few ULP, or the user's margin.

        `is_half` says that either side's result is an array of float16.
        """
        size = np.nan_to_num(np.abs(values).astype(float), posinf=0)
        if margin:
            allowed = margin.atol + margin.rtol * size
        else:
            flushed = float(np.finfo(self.accuracy.widest_type).smallest_normal)
            allowed = self.accuracy.least * self.accuracy.ulp * size + flushed + self.step
        if is_half or (self.half_results and not margin):
            allowed += HALF_ULP * size + _HALF_FLUSHED
        return np.asarray(allowed)


def precision_of(dispatched: Sequence[EntryPoint]) -> Precision:
    """The precision of a run, given the entry point of each of its dispatches."""
    entries = list(dict.fromkeys(dispatched))
    accuracy = accuracy_of_entries(entries)
    stores = [
        (name, route)
        for entry in entries
        for name, routes in narrow_routes(entry).items()
        for route in routes.stores.values()
        if route
    ]
    halves = [route for name, route in stores if name == HALF]
    writable = {each.name for entry in entries for each in entry.bindings if each.writable}
    # What is stored may be computed with again, by the next dispatch or in a loop.
    is_reread = len(dispatched) > 1 or any(route.converted & writable for route in halves)
    if any(route.between or (route.result and is_reread) for route in halves):
        accuracy = accuracy.in_half_precision()
    return Precision(
        accuracy,
        is_sampled=any(name == SAMPLED for name, _ in stores),
        half_inputs=any(route.converted for route in halves),
        half_results=any(route.result for route in halves),
        step=max(
            (STEPS[name] for name, route in stores if name in STEPS and route.result), default=0
        ),
    )
