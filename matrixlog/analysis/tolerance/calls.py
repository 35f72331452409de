"""Rounding rules for calls whose inner steps are not in the trace: `median`, `fft`, SciPy's.

Each result's error comes from its own size and its own operands, never from the other results.
"""

from dataclasses import dataclass

import numpy as np

from matrixlog.analysis.tolerance.arithmetic import Arithmetic, Floats, Nodes, largest_by
from matrixlog.analysis.tolerance.precision import Accuracy
from matrixlog.analysis.tolerance.trees import Operands, Totals
from matrixlog.model.recording import Mask, Number

FALLBACK = 256
"""The ULPs that a call with no rule may be off by: enough for a small, well-posed solve."""
_AT_LEAST = 16  # The ULPs that such a call may be off by, however alike its results are.
_OF_OPERAND = 4  # The ULPs of its largest operand that it may lose: a few terms of that size.
_RANKS = ("median", "percentile", "quantile")
_SUMS = ("nansum", "fsum", "nanmean", "nanstd", "nanvar")


@dataclass(frozen=True)
class Rule:
    """For some nodes: error = `by_left` * `left`'s + `by_right` * `right`'s + `own`."""

    own: Floats
    left: Nodes
    by_left: Floats | float
    right: Nodes | int = 0
    by_right: Floats | float = 0
    is_fallback: bool = False


def rule_for(op: str, nodes: Nodes, math: Arithmetic, totals: Totals, accuracy: Accuracy) -> Rule:
    """The rule for `nodes`, which are results of `op` at one place in the code."""
    if op == "fft":
        return _transform(nodes, math, totals, accuracy)
    valueless = (math.recording.number == Number.NONE) & ~math.is_leaf
    if valueless[math.left[nodes]].all():
        operands = Operands(math, nodes, valueless)
        is_alone = not math.right[nodes].any()
        unknown = np.isnan(math.value[nodes])
        # A median filter or a sort in another library shows itself by giving only what it got.
        if is_alone and op not in _SUMS and (operands.is_picked | unknown).all():
            return Rule(np.zeros(len(nodes)), operands.above, 1)
        known = (operands.count > 0) | unknown
        if known.all() and (rule := _statistic(op, nodes, math, totals, operands, accuracy.ulp)):
            return rule
    return _fallback(nodes, math, totals, accuracy)


def _statistic(
    op: str, nodes: Nodes, math: Arithmetic, totals: Totals, operands: Operands, ulp: float
) -> Rule | None:
    value, size, count = math.value, math.size, operands.count
    left, right = math.left[nodes], math.right[nodes]
    if op.removeprefix("nan") in _RANKS:
        below, above = operands.below, operands.above
        gap = value[above] - value[below]
        weight = np.where(gap > 0, (value[nodes] - value[below]) / gap, 0)
        # The weight is the fraction of a position among `count`, and is rounded as that position.
        own = 2 * np.maximum(size[below], size[above]) + count * gap * ("median" not in op)
        return Rule(own * ulp * ~operands.is_picked, below, 1 - weight, above, weight)
    if op == "ptp":
        return Rule(ulp * size[nodes], operands.highest, 1, operands.lowest, 1)
    if op == "interp":
        # The weight comes from a difference of positions, which cancels more in a longer table.
        gap = value[operands.highest] - value[operands.lowest]
        own = 4 * ulp * (totals.peak[left] + gap * totals.count[right])
        return Rule(own, left, 2, right, gap * totals.count[right] / totals.peak[right])
    if op not in _SUMS:
        return None
    roundings = (count / 4 + 2) * ulp  # As for an inner product.
    of_mean = roundings * operands.mass / np.maximum(count, 1)
    if op == "nanmean":
        return Rule(of_mean, left, 1)
    if op == "nanstd":
        return Rule(roundings * size[nodes] + np.fmin(of_mean, of_mean**2 / size[nodes]), left, 1)
    if op == "nanvar":
        return Rule(roundings * size[nodes] + of_mean**2, left, 2 * np.sqrt(size[nodes]))
    return Rule(roundings * operands.mass, left, count.astype(float))


def _transform(nodes: Nodes, math: Arithmetic, totals: Totals, accuracy: Accuracy) -> Rule:
    """Every frequency sums all samples of its lane, so its error scales with their length.

    That length, times the transform's normalization, is the root mean square of the results.
    """
    left, size = math.left[nodes], math.size[nodes]
    lane = np.unique(left, return_inverse=True)[1]
    length = np.sqrt(np.bincount(lane, size**2) / np.bincount(lane))[lane]
    count = np.maximum(totals.count[left], np.bincount(lane)[lane])
    own = (2 + np.sqrt(count)) * accuracy.ulp * (length + size)
    own += accuracy.sine * np.sqrt(np.log2(count)) * length  # A twiddle factor for each stage.
    # Half, since a real transform has half the results. An FFT makes far fewer accesses.
    if accuracy.wide_angles and accuracy.accesses >= count.sum() / 2:
        own += 2 * np.pi * count * accuracy.ulp * length  # The rounding of the largest angle.
    return Rule(own, left, length / math.size[left])


def _calls(nodes: Nodes, math: Arithmetic) -> Nodes:
    """Number the nodes so that the results of one call share a number."""
    return np.unique(math.left[nodes] + 1j * math.right[nodes], return_inverse=True)[1]


def _range(nodes: Nodes, math: Arithmetic) -> Floats:
    """For each result, the range of its call's results; infinite where that says nothing."""
    call, value = _calls(nodes, math), np.nan_to_num(math.value[nodes], posinf=0, neginf=0)
    high, low = np.full(len(nodes), -np.inf), np.full(len(nodes), np.inf)
    np.maximum.at(high, call, value)
    np.minimum.at(low, call, value)
    width = (high - low)[call]
    return np.where((width > 0) & ~math.is_complex[nodes], width, np.inf)


def _fallback(nodes: Nodes, math: Arithmetic, totals: Totals, accuracy: Accuracy) -> Rule:
    """A share of the result, and the operands' errors in proportion.

    Results that lie close together far from zero, as pressures do, get that share of their range.
    """
    size = math.size[nodes]
    scale = np.minimum(size, _range(nodes, math))
    left, right = math.left[nodes], math.right[nodes]
    own = np.maximum(FALLBACK * accuracy.widest_ulp * scale, _AT_LEAST * accuracy.ulp * size)
    return Rule(own, left, size / totals.peak[left], right, size / totals.peak[right], True)


def cancellation(unruled: Mask, math: Arithmetic, totals: Totals, ulp: float) -> Floats:
    """The error of each result with no rule, should it be a small difference of large terms.

    The terms are not in the trace. They are taken to be as large as the call's largest result, or
    its largest operand.
    """
    own, nodes = np.zeros(len(math)), np.flatnonzero(unruled)
    call = _calls(nodes, math)
    operand = totals.peak[math.left[nodes]]
    largest = np.minimum(largest_by(call, math.size[nodes]), _range(nodes, math))
    own[nodes] = ulp * np.maximum(FALLBACK * largest, _OF_OPERAND * operand)
    return own
