"""How far rounding can take a correct kernel from each value of a CPU trace.

`precision` describes the GPU side. `arithmetic` reads the trace as operations on numbers. `rules`
gives each its own error, from `operations`, `sums` and `calls`, and `sources` adds the errors of
narrow formats. `spread` carries them forward, and `decisions` finds the comparisons and roundings
that they could turn, and `replay` those that they probably do.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from matrixlog.analysis.tolerance import replay, sources
from matrixlog.analysis.tolerance.arithmetic import Arithmetic, Floats, Nodes
from matrixlog.analysis.tolerance.calls import FALLBACK
from matrixlog.analysis.tolerance.decisions import (
    Errors,
    close_calls,
    hidden_calls,
    rounding_behind,
)
from matrixlog.analysis.tolerance.precision import (
    CONVERSION,
    HALF,
    Accuracy,
    Format,
    Narrowing,
    Stage,
)
from matrixlog.analysis.tolerance.rules import Steps
from matrixlog.analysis.tolerance.spread import Spread
from matrixlog.model.recording import Ints, Mask, Recording

__all__ = ["HALF", "UNRULED_ULPS", "Accuracy", "Format", "Narrowing", "Stage", "Tolerance"]

UNRULED_ULPS = sources.SLACK * FALLBACK
"""What the result of a call with no rule may be off by."""


class Tolerance:
    """The rounding errors that a correct kernel may show against one run of the reference.

    The bound of a value comes from its own operands and operations. No other cell can widen it.
    """

    def __init__(self, recording: Recording, accuracy: Accuracy) -> None:
        self._accuracy = accuracy
        with np.errstate(all="ignore"):
            self._math = math = Arithmetic(recording)
            self._steps = steps = Steps(math, accuracy)
            self._spread = Spread(math, steps, sources.of_arithmetic(steps))
            self._narrowed = {
                each: self._spread_of(each)
                for each in accuracy.narrowings
                if each.stage != Stage.RESULT
            }

    def _spread_of(self, narrowing: Narrowing) -> Spread:
        math = self._math
        if narrowing.stage == Stage.THROUGHOUT:
            steps = Steps(math, self._accuracy.in_half_precision())
            return Spread(math, steps, sources.of_arithmetic(steps))
        return Spread(math, self._steps, sources.of_narrowing(math, self._steps, narrowing))

    def of(self, nodes: Ints, output: str = "") -> Floats:
        """How far each value may be off while all decisions fall as they did on the CPU.

        `nodes` are those of the array `output`, with a last axis of parts.
        """
        math, source = self._math, self._math.source[nodes]
        with np.errstate(all="ignore"):
            bound = self._before_result(source, output)
            of_integers = np.zeros(nodes.shape)
            for each, cells in self._narrowings(output, nodes.shape, Stage.RESULT):
                value = math.value[source]
                bound += each.format.error(value) * (
                    cells & ((bound > 0) | ~each.format.holds(value))
                )
                if each.format.step:
                    of_integers = np.where(cells, self._of_levels(source, output), of_integers)
        return np.where(math.is_real[nodes], bound, of_integers)

    def _narrowings(
        self, output: str, shape: tuple[int, ...], *stages: Stage
    ) -> Iterator[tuple[Narrowing, Mask]]:
        """Each narrowing at these stages that touches `output`, with the numbers that it does."""
        for each in self._accuracy.narrowings:
            cells = np.asarray(each.cells.get(output, False))
            if each.stage in stages and cells.any():
                yield each, cells[..., None] if cells.shape == shape[:-1] else np.array(True)

    def _before_result(self, source: Nodes, output: str) -> Floats:
        """The bound of each value, before it is converted to the output's format."""
        accuracy, size = self._accuracy, self._math.size[source]
        floor = accuracy.least * accuracy.ulp * size * self._steps.is_worked_out[source]
        bound = np.maximum(self._spread.of(source), floor)
        for each, cells in self._narrowings(output, source.shape, *set(Stage) - {Stage.RESULT}):
            bound += np.where(cells, self._narrowed[each].of(source), 0)
        return bound

    def _of_levels(self, source: Nodes, output: str) -> Floats:
        """By how many levels integers may be off that the GPU got from a normalized format.

        The reference rounds a float to get each. The GPU's float has its error, and a conversion
        may go the other way near a half.
        """
        math = self._math
        rounding = rounding_behind(math, source)
        unrounded = math.left[rounding]
        x = math.value[unrounded] + np.where(math.has("rint")[rounding], 0.5, 0)
        slack = self._before_result(unrounded, output) + CONVERSION - 0.5
        levels = np.maximum(np.floor(x + slack) - np.floor(x), np.floor(x) - np.floor(x - slack))
        return np.where(rounding > 0, np.nan_to_num(levels), 0)

    def of_regrouping(self, nodes: Ints) -> Floats:
        """What another form of each value's formula may lose besides, where its terms cancel."""
        source = self._math.source[nodes]
        applies = self._math.is_real[nodes] & self._steps.is_worked_out[source]
        return np.where(applies, self._regrouped.of(source), 0)

    @cached_property
    def _regrouped(self) -> Spread:
        with np.errstate(all="ignore"):
            return Spread(self._math, self._steps, sources.of_regrouping(self._math, self._steps))

    @cached_property
    def _errors(self) -> Errors:
        return Errors(self._math, self._steps, self._spread, list(self._narrowed.values()))

    @cached_property
    def close_calls(self) -> Mask:
        """The comparisons, roundings and orderings that lie within rounding of another outcome."""
        with np.errstate(all="ignore"):
            return close_calls(self._math, self._errors, self._accuracy.position)

    @cached_property
    def hidden_calls(self) -> Mask:
        """The calls on rounded values that could make a close call inside, out of sight."""
        return hidden_calls(self._math, self._errors, self._steps.unruled)

    def turned(self, calls: Mask) -> Mask:
        """Which of these close calls fall the other way in float32 or in exact arithmetic."""
        with np.errstate(all="ignore"):
            is_coarser = self._narrowed or self._accuracy.position
            in_float32 = bool(self._accuracy.single) or not self._accuracy.is_double
            return calls if is_coarser else replay.turned(self._math, calls, in_float32)

    def rests_on_fallback(self, nodes: Ints) -> Mask:
        """Which of these values come from a call that has no rounding rule."""
        return np.asarray(self._steps.downstream(self._steps.unruled)[self._math.source[nodes]])

    @property
    def unruled(self) -> list[str]:
        """The names of the calls in the trace that have no rounding rule of their own."""
        math = self._math
        nodes = np.flatnonzero(self._steps.unruled)
        nodes = nodes[np.unique(math.recording.site[nodes], return_index=True)[1]]
        names = set()
        for node in nodes.tolist():
            site, parent = (math.recording.site_of(n) for n in (node, math.left[node]))
            names.add(parent.variable if parent.op == "gap" else site.op)
        return sorted(names)
