"""Where errors come from, besides float32 arithmetic: narrow formats, and regrouped formulas."""

from dataclasses import dataclass

import numpy as np

from matrixlog.analysis.tolerance.arithmetic import Arithmetic, Floats
from matrixlog.analysis.tolerance.calls import cancellation
from matrixlog.analysis.tolerance.precision import (
    HALF,
    Format,
    Narrowing,
    Stage,
    filter_error,
)
from matrixlog.analysis.tolerance.rules import Steps

SLACK = 2
"""On the worst case of arithmetic: the kernel may use a formula with a few more roundings."""
_REGROUPED = 4  # The roundings by which another form of a formula may move one of its values.
_TYPICAL = 1 / 3  # Of a conversion's largest error, its standard deviation: 1 / sqrt(12), and more.


@dataclass(frozen=True)
class Sources:
    """Errors that arise at the nodes of a trace, before they are carried forward."""

    worst: Floats
    """For each node, a bound on its error."""
    scatter: Floats
    """The deviation of the part that is independent of every other node's."""
    bias: Floats
    """The deviation of the part that all nodes of one place in the code share."""
    factor: float = 1
    """What the worst case is multiplied by in the end."""
    once: bool = False
    """Whether the worst case counts only the costliest node on each path, and not all."""


def of_arithmetic(steps: Steps) -> Sources:
    """The rounding of every operation."""
    return Sources(steps.own, steps.scatter, steps.bias, SLACK)


def of_regrouping(math: Arithmetic, steps: Steps) -> Sources:
    """What another form of the formula may lose where this one cancels exactly.

    `(a - b) * c` is good to its last digit, and `a * c - b * c` only to the last digit of `a * c`.
    So one value on each path, even an exact input, is moved by a few ULPs. A product of two sums
    may be multiplied out, as `(a - b)**2` is in distances by a matrix product.
    """
    recording, is_sum = math.recording, math.has("add subtract")
    terms = np.where(is_sum, math.size[recording.left] + math.size[recording.right], 0)
    is_square = math.has("square") | math.has("power") & (math.value[math.right] == 2)
    expanded = terms[math.left] * np.where(is_square, terms[math.left], terms[math.right])
    own = np.where(math.is_real, math.size, terms)
    ulp = steps.accuracy.widest_ulp
    own = ulp * np.maximum(own, expanded * (is_square | math.has("multiply")))
    own += cancellation(steps.unruled, math, steps.totals, ulp) * SLACK / _REGROUPED
    own[math.is_copy | math.has("norm")] = 0
    return Sources(own, own, own, _REGROUPED, once=True)


def of_narrowing(math: Arithmetic, steps: Steps, narrowing: Narrowing) -> Sources:
    """The conversions or the filtering of a narrowing at the stage INPUT, FILTER or BETWEEN."""
    if narrowing.stage == Stage.FILTER:
        own = _filtering(math, narrowing)
        return Sources(own, own, own)
    own = narrowing.format.error(math.value) * (math.is_real & ~math.is_copy)
    if narrowing.stage == Stage.BETWEEN:
        own *= steps.is_worked_out & ~math.has("norm")
        return Sources(own, own * _TYPICAL, own * _TYPICAL, narrowing.count, once=True)
    own *= math.is_leaf & ~narrowing.format.holds(math.value)
    if narrowing.source:
        given = math.recording.arrays[narrowing.source].addresses
        own *= math.has("input") & np.isin(math.recording.address, given)
    elif narrowing.source is not None:
        own *= ~math.has("input")
    return Sources(own, own * _TYPICAL, own * _TYPICAL)


def _filtering(math: Arithmetic, narrowing: Narrowing) -> Floats:
    """The error of sampling an input, charged to its texels."""
    recording, own, stored = math.recording, np.zeros(len(math)), narrowing.format
    inputs = np.flatnonzero(math.has("input"))
    node_at = np.zeros(len(recording.final), np.intp)
    node_at[recording.address[inputs]] = inputs
    nodes = node_at[recording.arrays[str(narrowing.source)].addresses]
    if stored.step and math.is_whole[nodes].any():  # The reference sees the texels as integers.
        stored = Format(stored.name, 1)
    is_narrow = stored.step or stored == HALF
    own[nodes] = filter_error(math.value[nodes], narrowing.count, stored if is_narrow else None)
    own[0] = 0
    return own
