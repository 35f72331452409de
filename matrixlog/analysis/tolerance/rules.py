"""Applies the rounding rules to a trace: each node's own error, and how it passes errors on."""

import numpy as np

from matrixlog.analysis.passes import downstream
from matrixlog.analysis.tolerance.arithmetic import (
    COPIES,
    Arithmetic,
    Nodes,
    fits,
    largest_by,
)
from matrixlog.analysis.tolerance.calls import rule_for
from matrixlog.analysis.tolerance.operations import (
    EXACT,
    PICKS,
    SLOPES,
    TANH,
    ULPS,
    octaves,
    own_error,
)
from matrixlog.analysis.tolerance.precision import HALF, Accuracy
from matrixlog.analysis.tolerance.sums import Sums, grain
from matrixlog.analysis.tolerance.trees import Factors, Totals
from matrixlog.model.recording import Mask, Number

LINEAR, PRODUCT, MIXED, DOT = range(4)
"""How a node passes on its operands' errors: times known slopes, that and times each other,
times slopes of unknown sign, or pair by pair as an inner product.

Any higher number is a key of `Steps.functions`: the function is evaluated at moved operands.
"""
_CONSTANT = 4  # The ULPs of a constant, which a kernel may spell with 7 digits or work out itself.
_SHORT = 2.0**-16  # A constant with no finer bits than this share of itself is taken to be exact.
_TABLE = 3  # From this many different constants at one place on, they come from a formula.
_ANGLE, _WIDE_ANGLE = 16, 512
"""The rounding of an angle, in ULPs of 1: within a turn, and within the 64 of a small transform."""


class Steps:
    """How each node's error arises. Every array has one entry for each node.

    A node's error is `by_left` times that of its `left` operand, plus `by_right` times that of its
    `right`, plus `own`, which bounds the rounding of the operation itself.
    """

    def __init__(self, math: Arithmetic, accuracy: Accuracy) -> None:
        self._math, self.accuracy = math, accuracy
        self.float_type = accuracy.float_type
        self.own, self.by_left, self.by_right = np.zeros((3, len(math)))
        self.kind = np.zeros(len(math), np.int8)
        self.functions: dict[int, np.ufunc] = {}
        self.unruled = np.zeros(len(math), bool)
        self._rounds = np.zeros(len(math), bool)
        self._picks = math.has(PICKS) & ~(math.has("absolute") & math.is_complex[math.left])

        valueless = (math.recording.number == Number.NONE) & ~math.is_leaf & ~math.is_copy
        is_norm = math.has("norm")
        asked = math.is_computed | math.is_whole
        joins = valueless & (valueless[math.left[asked]] | valueless[math.right[asked]]).any()
        trees = np.flatnonzero(joins | is_norm)
        self.totals = Totals.under(math, trees)
        self.by_left[trees] = self.by_right[trees] = np.where(is_norm[trees], 1, 0.5**0.5)
        self.kind[trees] = MIXED
        self.passes_on = math.is_computed | joins
        self.left, self.right = math.left * self.passes_on, math.right * self.passes_on

        self._add_leaves()
        sums = Sums(math, accuracy.ulp, accuracy.float_type)
        self.by_left[sums.nodes], self.by_right[sums.nodes] = 1, sums.sign
        self._rounds[sums.nodes] = ~sums.exact
        products = math.is_computed & (math.has("dot") | math.has("absolute") & is_norm[math.left])
        self._add_products(np.flatnonzero(products))
        for op, nodes in math.by_op(math.is_computed & ~products & ~math.has("add subtract norm")):
            self._add_calls(op, self._add_elementwise(op, nodes) if op in ULPS else nodes)
        self._add_logistic()
        self.kind[math.has("multiply") & math.is_computed & (self.kind == LINEAR)] = PRODUCT
        self.kind[math.is_complex & (self.kind < MIXED)] = MIXED
        self._rounds |= math.half_error > 0

        self.inexact = self.downstream(self._rounds | math.is_complex)
        """Whether a correct kernel can get another value than the CPU did."""
        self.is_worked_out = self.downstream(math.is_computed & ~self._picks & ~math.has(COPIES))
        """Whether arithmetic went into the value, and not only picking and moving."""
        self.is_worked_out |= self.unruled
        self.own[products & ~self.inexact] = 0
        self.scatter = self.own.copy()
        """As `own`, for errors that add up as independent ones do."""
        self.bias = self.own.copy()
        """The error that may lean the same way in every operation at one place in the code."""
        whole = sums.nodes[sums.is_whole & self.inexact[sums.nodes]]
        self.bias[whole] = accuracy.ulp / 2 * math.size[whole]
        self.own[sums.nodes], self.scatter[sums.nodes] = sums.added(self.inexact[sums.nodes])
        self.is_sum = np.zeros(len(math), bool)
        self.is_sum[sums.nodes] = True
        self.own += math.half_error
        self.bias += math.half_error
        # A GPU may turn anything below the smallest normal number into zero.
        tiny = float(np.finfo(accuracy.float_type).tiny)
        self.own[self.inexact & math.is_real & (math.size < tiny)] += tiny
        for column in (self.own, self.scatter, self.bias, self.by_left, self.by_right):
            column[~np.isfinite(column) | np.isinf(math.value)] = 0
        if accuracy.single:
            self._add_singles(Steps(math, accuracy.single))

    def _add_singles(self, single: "Steps") -> None:
        """Give the errors of `single` to each operation that may have been one in float32.

        A trace has no types, so that is any whose result float32 holds. The partial sums of a NumPy
        call are traced in doubles, and count as float32 unless a term is not.
        """
        math = self._math
        is_sum = self.is_sum & ~math.is_complex
        is_long = math.is_real & ~math.is_complex & ~fits(math.value) & ~is_sum
        is_double = downstream(math.recording, is_long, self.left * is_sum, self.right * is_sum)
        is_single = math.is_computed & (~is_double | fits(math.value))
        for name in ("own", "scatter", "bias"):
            column = getattr(self, name)
            np.maximum(column, getattr(single, name) * is_single, out=column)
        self.inexact |= single.inexact & self.downstream(is_single)

    def downstream(self, seeds: Mask) -> Mask:
        """The seeds, and every node that their errors reach."""
        return downstream(self._math.recording, seeds, self.left, self.right)

    def _add_leaves(self) -> None:
        """Set the errors of inputs and constants.

        An input rounds once, if the float type cannot hold it. A place in the code that has many
        different constants got them from a formula, such as `np.hanning`, which the kernel may
        evaluate itself. So may a table outside the function, if only the kernel has sines.
        """
        math, accuracy, ulp = self._math, self.accuracy, self.accuracy.ulp
        nodes = np.flatnonzero(~self.passes_on & ~math.is_copy)
        rounds = ~fits(math.value[nodes], accuracy.float_type) | math.is_complex[nodes]
        self._rounds[nodes] = rounds
        self.own[nodes] = ulp * math.size[nodes] * rounds
        hides_angles = accuracy.computes_angles and not math.has("sin cos").any()
        given = "input parameter empty" if hides_angles else "input parameter empty outside"
        is_constant = math.is_leaf & math.is_real & ~math.has(given)
        self.is_formula = np.zeros(len(math), bool)
        """Whether a constant is one of many at its place, such as the weights of a window."""

        place = math.recording.site.copy()
        users = np.flatnonzero(math.is_computed)
        for operands in (math.left[users], math.right[users]):
            shared = math.recording.site[operands] == 0
            place[operands[shared]] = math.recording.site[users[shared]]
        nodes = np.flatnonzero(is_constant)
        long = nodes[grain(math.value[nodes]) < math.size[nodes] * _SHORT]
        share = _CONSTANT * accuracy.widest_ulp
        self.own[long] = np.maximum(self.own[long], share * math.size[long])
        self._rounds[long] = True
        distinct = np.unique(place[long] + 1j * math.value[long]).real.astype(int)
        varied = np.bincount(distinct, minlength=len(math.recording.sites)) >= _TABLE
        nodes = nodes[varied[place[nodes]] & (place[nodes] != 0)]
        # As for exp, the likeliest formula.
        self.own[nodes] = ulp * (8 + 2 * octaves(math.size[nodes])) * math.size[nodes]
        if hides_angles:
            share = accuracy.sine + (_WIDE_ANGLE if accuracy.wide_angles else _ANGLE) * ulp
            amplitude = np.minimum(largest_by(place[nodes], math.size[nodes]), 1)
            self.own[nodes] += share * np.maximum(amplitude, math.size[nodes])
        self._rounds[nodes] = self.is_formula[nodes] = True

    def _add_products(self, nodes: Nodes) -> None:
        """Set the errors of inner products and vector lengths, whose terms have no nodes."""
        math, totals, ulp = self._math, self.totals, self.accuracy.ulp
        left, right = math.left[nodes], math.right[nodes]
        is_dot = right != 0
        self.by_left[nodes] = np.where(is_dot, totals.peak[right], 1)
        self.by_right[nodes] = totals.peak[left] * is_dot
        self.kind[nodes], self._picks[nodes] = MIXED, False
        # No partial sum exceeds the sum of the terms' sizes, nor that the product of the lengths.
        mass = math.size[left] * np.where(is_dot, math.size[right], 1)
        self.factors = factors = Factors(math, totals, nodes[is_dot])
        for chunk in factors.chunks(factors.products):
            some = factors.products[chunk]
            a, b, starts = factors.pairs(some)
            terms = math.value[a] * math.value[b]
            sizes = np.add.reduceat(np.abs(terms), starts)
            # The pairs of an einsum over several axes, or of three operands, may be other ones.
            miss = np.abs(np.add.reduceat(terms, starts) - math.value[some])
            is_half = fits(math.value[some], np.float16)
            paired = miss <= sizes * np.where(is_half, 2.0**-10, 2.0**-16)
            mass[np.searchsorted(nodes, some[paired])] = sizes[paired]
            self.kind[some[paired]] = DOT
            math.half_error[some[paired & is_half]] = miss[paired & is_half]
        mass = np.maximum(mass, math.size[nodes])
        count = np.maximum(totals.count[left], totals.count[right])
        self.own[nodes] = (count / 4 + np.where(is_dot, 2, 6)) * ulp * mass
        finest = totals.grain[left] * totals.grain[right]
        self._rounds[nodes] = ~is_dot | (count == 1) | (mass > finest * 2 / ulp)

    def _add_elementwise(self, op: str, nodes: Nodes) -> Nodes:
        """Apply the rule of `op`. Returns the nodes that it cannot serve: an operand is missing."""
        math, accuracy = self._math, self.accuracy
        function = getattr(np, op, None)
        is_binary = isinstance(function, np.ufunc) and function.nin == 2
        numbers = math.recording.number
        known = (numbers[math.left[nodes]] != 0) & ((numbers[math.right[nodes]] != 0) == is_binary)
        if op in COPIES.split():
            converts = math.is_whole[math.left[nodes]] | (math.half_error[nodes] > 0)
            known &= converts & math.is_real[nodes]
        others, nodes = nodes[~known], nodes[known]
        x, y, v = (math.value[each] for each in (math.left[nodes], math.right[nodes], nodes))

        own = own_error(op, x, y, v, accuracy)
        if op in ("exp", "power"):  # Of a complex number, these take a sine and a cosine.
            own = own + accuracy.sine * math.size[nodes] * math.is_complex[nodes]
        elif op == "absolute":
            own = own_error("hypot", x, y, v, accuracy) * ~self._picks[nodes]
        self._rounds[nodes] = (
            ~fits(EXACT[op](x, y, v), accuracy.float_type) if op in EXACT else own > 0
        )
        self.own[nodes] = own * self._rounds[nodes] if op in COPIES.split() else own
        if op in SLOPES:
            self.by_left[nodes], self.by_right[nodes] = SLOPES[op](x, y, v)
        elif isinstance(function, np.ufunc):
            self.kind[nodes] = kind = DOT + 1 + len(self.functions)
            self.functions[kind] = function
        return np.asarray(others)

    def _add_calls(self, op: str, nodes: Nodes) -> None:
        """Set the errors of results whose inner steps are not in the trace."""
        recording, value = self._math.recording, self._math.value
        sites = recording.site[nodes]
        has_halves = any(each.dtype == "float16" for each in recording.arrays.values())
        for site in np.unique(sites):
            some = nodes[sites == site]
            rule = rule_for(op, some, self._math, self.totals, self.accuracy)
            self.own[some], self.kind[some] = rule.own, MIXED
            self.left[some], self.by_left[some] = rule.left, rule.by_left
            self.right[some], self.by_right[some] = rule.right, rule.by_right
            self.unruled[some] = rule.is_fallback
            self._rounds[some] = (rule.own > 0) | rule.is_fallback
            self._picks[some] = ~self._rounds[some]
            # The call's own loss cannot be measured. In float16 it is at least its last rounding.
            if has_halves and (value[some].astype(np.float16) == value[some]).all():
                self._math.half_error[some] = HALF.error(value[some]) * self._rounds[some]

    def _add_logistic(self) -> None:
        """A kernel may write `x / (1 + exp(t))` as `x (1 - tanh(t / 2)) / 2`, with tanh's error."""
        math = self._math
        if not self.accuracy.calls_tanh or self.accuracy.is_double or math.has("tanh").any():
            return
        is_exp, below = math.has("exp"), math.right
        has_exp = math.has("add") & (is_exp[math.left] | is_exp[math.right])
        nodes = np.flatnonzero(math.has("divide") & has_exp[below])
        above = math.left[nodes]
        self.own[nodes] += TANH / 2 * np.where(is_exp[above], 1, math.size[above])
