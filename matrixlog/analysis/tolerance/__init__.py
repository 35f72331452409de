"""How far rounding can take a 32-bit kernel from each value of a CPU trace.

`arithmetic` reads the trace as operations on numbers, `sums` bounds sums in any order, `rules` has
each operation's own error, `spread` carries the errors forward, and `decisions` finds the
comparisons and roundings that they could turn.
"""

from functools import cached_property

import numpy as np

from matrixlog.analysis.tolerance.arithmetic import Arithmetic, Floats
from matrixlog.analysis.tolerance.decisions import close_calls, hidden_calls
from matrixlog.analysis.tolerance.rules import FALLBACK, Accuracy, Steps
from matrixlog.analysis.tolerance.spread import SLACK, Spread
from matrixlog.model.recording import Ints, Mask, Recording

__all__ = ["UNRULED_TOLERANCE", "Accuracy", "Tolerance"]

UNRULED_TOLERANCE = SLACK * FALLBACK
"""What an operation with no rule may be off by, as a share of the largest of its results."""


class Tolerance:
    """The rounding errors that a correct kernel may show against one run of the reference."""

    def __init__(self, recording: Recording, accuracy: Accuracy) -> None:
        self._accuracy = accuracy
        with np.errstate(all="ignore"):
            self._math = Arithmetic(recording)
            self._steps = Steps(self._math, accuracy)
            self._spread = Spread(self._math, self._steps)

    def of(self, nodes: Ints) -> Floats:
        """How far each value may be off while all decisions fall as they did on the CPU.

        `nodes` are those of one array, with a last axis of parts.
        """
        math, source = self._math, self._math.source[nodes]
        size = math.size[source]
        # Another form of the formula, such as `a + (b - a) * t` for `a * (1 - t) + b * t`, cancels
        # in other places. So no computed cell is held to more digits than a typical one has.
        typical = np.median(size.reshape(-1, size.shape[-1]), axis=0) if size.size else 0
        floor = self._accuracy.least * self._accuracy.ulp * np.maximum(size, typical)
        bound = np.maximum(self._spread.of(source), floor * ~math.is_leaf[source])
        return np.where(math.is_real[nodes], bound, 0)

    @cached_property
    def close_calls(self) -> Mask:
        """The comparisons, roundings and orderings that lie within rounding of another outcome."""
        with np.errstate(all="ignore"):
            return close_calls(self._math, self._steps, self._spread)

    @cached_property
    def hidden_calls(self) -> Mask:
        """The calls on rounded values that could make a close call inside, out of sight."""
        return hidden_calls(self._math, self._steps)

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
