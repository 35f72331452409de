"""Finds the close calls of a trace: the decisions that a rounding error could turn.

A comparison, a `floor` or an `argmax` has a discrete outcome. Where its operand lies within
rounding of the threshold, a correct kernel may decide otherwise, and then differ by any amount.
"""

import numpy as np

from matrixlog.analysis.tolerance.arithmetic import (
    COPIES,
    STAIRS,
    Arithmetic,
    Floats,
    Nodes,
    is_power_of_two,
)
from matrixlog.analysis.tolerance.rules import Steps
from matrixlog.analysis.tolerance.spread import Spread
from matrixlog.analysis.tolerance.trees import leaves_of
from matrixlog.model.recording import Mask

_COMPARISONS = "less less_equal greater greater_equal equal not_equal"
_AT_ZERO = "sign signbit truth branch logical_not sqrt log log2 log10"
"""Operations that jump, or stop being defined, where their operand crosses zero."""
_QUOTIENTS = "floor_divide remainder fmod"
_ORDERINGS = "argmax argmin argsort"
_TREES = {"argmax": "maximum", "argmin": "minimum", "argsort": "join"}
"""For each ordering, the operation of the tree by which the tracer gathers its candidates."""
_KNOWN = f"{_COMPARISONS} {_AT_ZERO} {_ORDERINGS} {STAIRS} {COPIES} isnan isinf isfinite size type"
_FLUSHING = 64  # A bound of this many smallest normal numbers only allows for flushing.
_DIVISION = 4  # The 2.5 ULP that WGSL allows a quotient, rounded up to a power of two.


class Errors:
    """The errors of float32 arithmetic and of all narrow formats, taken together."""

    def __init__(
        self, math: Arithmetic, steps: Steps, arithmetic: Spread, narrowed: list[Spread]
    ) -> None:
        self._spreads = [arithmetic, *narrowed]
        is_narrowed = np.zeros(len(math), bool)
        for spread in narrowed:
            is_narrowed |= spread.reaches
        self.inexact = steps.inexact | is_narrowed
        """For each node, whether a correct kernel can get another value than the CPU did."""
        self.is_given = ~self.inexact | math.is_leaf & ~steps.is_formula & ~is_narrowed
        """Whether its value on the GPU is known: the CPU's, at most converted to float32."""
        self.is_sum, self.accuracy = steps.is_sum, steps.accuracy
        self.nothing = _FLUSHING * float(np.finfo(self.accuracy.widest_type).tiny)
        """A value whose bound is under this is a true zero."""

    def of(self, nodes: Nodes, others: Nodes | None = None) -> Floats:
        """As `Spread.of`."""
        return np.asarray(np.sum([each.of(nodes, others) for each in self._spreads], axis=0))

    def worst(self, nodes: Nodes) -> Floats:
        """As `Spread.worst`."""
        return np.asarray(np.sum([each.worst(nodes) for each in self._spreads], axis=0))


def close_calls(math: Arithmetic, errors: Errors, position: float) -> Mask:
    """For each node, whether it is a decision that a correct kernel could make otherwise.

    `position` is what any number that is rounded to an integer may be off by, on top of its error.
    """
    close = np.zeros(len(math), bool)
    of_floats = (math.is_real[math.left] | math.is_real[math.right]) & ~math.is_copy
    rounded = of_floats & (errors.inexact[math.left] | errors.inexact[math.right])

    for op, nodes in math.by_op(rounded & math.has(_COMPARISONS)):
        left, right = math.left[nodes], math.right[nodes]
        converted = (math.value[x].astype(errors.accuracy.widest_type) for x in (left, right))
        on_gpu = getattr(np, op)(*converted)
        given = errors.is_given[left] & errors.is_given[right]
        settled = given & (on_gpu == (math.value[nodes] != 0))
        close[nodes] = ~settled & _near(math, errors, left, right)

    nodes = np.flatnonzero(rounded & math.has(_AT_ZERO))
    bound = errors.of(math.left[nodes])
    close[nodes] = np.abs(math.value[math.left[nodes]]) < bound - errors.nothing

    truncates = math.has(COPIES) & math.is_whole
    doubted = of_floats if position else rounded
    for op, nodes in math.by_op(doubted & (math.has("floor ceil trunc rint") | truncates)):
        x = math.value[math.left[nodes]]
        edge = np.floor(x) + 0.5 if op == "rint" else np.rint(x)
        is_edge = (edge != 0) | (op in ("floor", "ceil"))
        bound = errors.of(math.left[nodes]) + position
        close[nodes] = is_edge & (np.abs(x - edge) < bound - errors.nothing)

    nodes = np.flatnonzero(of_floats & math.has(_QUOTIENTS))
    left, right = math.left[nodes], math.right[nodes]
    x, y = math.value[left], math.value[right]
    of_division = _DIVISION * errors.accuracy.widest_ulp
    bound = errors.of(left) + np.abs(x / y) * errors.of(right) + np.abs(x) * of_division
    exact = ~rounded[nodes] & is_power_of_two(y)
    close[nodes] = ~exact & (np.abs(x - y * np.rint(x / y)) < bound - errors.nothing)

    for op, nodes in math.by_op(math.has(_ORDERINGS) & errors.inexact[math.left]):
        close[nodes] = _ordering(math, errors, op, nodes)
    return close


def hidden_calls(math: Arithmetic, errors: Errors, unruled: Mask) -> Mask:
    """For each node, whether it is a call on rounded values whose decisions were not traced.

    `searchsorted` and a call into SciPy are examples. Any of their results may rest on a near tie.
    """
    rounded = errors.inexact[math.left] | errors.inexact[math.right]
    of_integers = math.is_whole[math.left] & (math.is_whole[math.right] | (math.right == 0))
    unknown = math.is_whole & ~math.is_copy & ~math.has(_KNOWN) & ~of_integers
    from_gap = math.is_whole & math.has("gap")[math.left]
    return np.asarray(rounded & (unknown | from_gap | unruled))


def rounding_behind(math: Arithmetic, nodes: Nodes) -> Nodes:
    """For each node, the `rint`, `floor` or `trunc` that made its integer value, or 0.

    Clipping is looked through, and so is converting a float that has been rounded already.
    """
    truncates = math.has(COPIES) & math.is_whole & math.is_real[math.left]
    rounds, clips = math.has("rint floor trunc") | truncates, math.has("minimum maximum")
    found = np.zeros_like(nodes)
    while (passes := rounds[nodes] | clips[nodes]).any():
        found = np.where(rounds[nodes], nodes, found)
        left, right = math.left[nodes], math.right[nodes]
        nodes = np.where(clips[nodes] & math.is_leaf[left], right, left) * passes
    return found


def _near(math: Arithmetic, errors: Errors, a: Nodes, b: Nodes) -> Mask:
    """For each pair of nodes, whether rounding could swap them, or make equal ones unequal."""
    gap = np.abs(math.value[a] - math.value[b])
    near = (gap < errors.worst(a) + errors.worst(b)) & (errors.inexact[a] | errors.inexact[b])
    at = np.flatnonzero(near)
    a, b, gap = a[at], b[at], gap[at]
    # One operation on the same known operands gives the same result twice, however it rounds.
    twins = (gap == 0) & ~errors.is_sum[a] & ~math.is_leaf[a] & _same_op(math, a, b)
    for operands in (math.left, math.right):
        x, y = operands[a], operands[b]
        equal = (x == y) | (math.value[x] == math.value[y])
        twins &= equal & errors.is_given[x] & errors.is_given[y]
    twins |= (gap == 0) & errors.is_given[a] & errors.is_given[b]
    near[at] = ~twins & (gap < errors.of(a, b) - errors.nothing)
    return np.asarray(near)


def _same_op(math: Arithmetic, a: Nodes, b: Nodes) -> Mask:
    """For each pair of nodes, whether one kind of operation made both."""
    ops = np.array([site.op for site in math.recording.sites])
    return np.asarray(ops[math.recording.site[a]] == ops[math.recording.site[b]])


def _ordering(math: Arithmetic, errors: Errors, op: str, nodes: Nodes) -> Mask:
    """For each result of `argmax`, `argmin` or `argsort`, whether another cell nearly took it."""
    roots, lane = np.unique(math.left[nodes], return_inverse=True)
    if (listed := leaves_of(math, roots, math.has(_TREES[op]))) is None:
        return np.ones(len(nodes), bool)
    owner, leaf = listed
    order = np.lexsort((math.value[leaf] * (-1 if op == "argmax" else 1), owner))
    owner, leaf = owner[order], leaf[order]
    first = np.searchsorted(owner, np.arange(len(roots)))
    if op != "argsort":
        rivals = _near(math, errors, leaf, leaf[first[owner]])
        return np.asarray(np.bincount(owner, rivals)[lane] > 0)

    tied = (owner[1:] == owner[:-1]) & _near(math, errors, leaf[1:], leaf[:-1])
    # Equal values stand or fall together.
    run = np.cumsum(
        np.append(True, np.diff(math.value[leaf]) != 0) | (np.diff(owner, prepend=0) != 0)
    )
    tied = (np.bincount(run, np.append(tied, False) | np.append(False, tied)) > 0)[run]
    if not np.array_equal(np.bincount(lane), np.bincount(owner)):
        return np.asarray(np.bincount(owner, tied)[lane] > 0)
    close = np.empty(len(nodes), bool)
    close[np.argsort(lane, kind="stable")] = tied
    return close
