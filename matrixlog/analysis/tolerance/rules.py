"""Each operation's own rounding error, and how it passes on the errors of its operands.

The accuracies are those of the WGSL specification ("Floating Point Accuracy"), with room for the
CPU's own rounding. A fused multiply-add only leaves a rounding out.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from matrixlog.analysis.passes import downstream
from matrixlog.analysis.tolerance.arithmetic import (
    COPIES,
    Arithmetic,
    Floats,
    Nodes,
    fits,
    is_power_of_two,
    largest_by,
)
from matrixlog.analysis.tolerance.sums import Leaves, Sums, grain
from matrixlog.model.recording import Mask, Number

FALLBACK = 2.0**-15
"""The relative error of a call with no rule: 256 ULP, enough for a small, well-posed solve."""
LINEAR, MIXED = 0, 1
"""How a node passes on its operands' errors: times known slopes, or slopes of unknown sign.

Any higher number is a key of `Steps.functions`: the function is evaluated at moved operands.
"""
_FLUSHED = 2.0**-126  # The smallest normal float32. A GPU may turn anything smaller into zero.


@dataclass(frozen=True)
class Accuracy:
    """What the GPU's arithmetic is good to. The defaults are the specification's, for f32."""

    ulp: float = 2.0**-23
    sine: float = 2.0**-11
    """The absolute error of sin and cos from -pi to pi."""
    arcsine: float = 2.0**-10
    """The absolute error of asin and acos."""
    arctangent: float = 2.0**-10
    computes_angles: bool = False
    """Whether the kernel calls sin or cos, and so may compute what the reference has in a table."""
    least: float = 8
    """The ULPs that any computed value may be off by."""


_Own = Callable[[Floats, Floats, Floats], Floats]
"""Takes the operands x and y and the result's size v. Gives the error, over `Accuracy.ulp`."""
_ULPS: dict[str, _Own] = {
    op: rule
    for ops, rule in {
        "negative absolute maximum minimum fmax fmin copysign": lambda x, y, v: 0 * v,
        "conj conjugate real imag nan_to_num": lambda x, y, v: 0 * v,
        "multiply square " + COPIES: lambda x, y, v: v,
        "divide reciprocal degrees radians deg2rad rad2deg": lambda x, y, v: 3 * v,
        "sqrt hypot": lambda x, y, v: 6 * v,
        "remainder fmod": lambda x, y, v: np.abs(x) + v,
        "exp exp2": lambda x, y, v: (5 + 2 * np.abs(x)) * v,
        "expm1 sinh cosh": lambda x, y, v: (5 + 2 * np.abs(x)) * (v + 1),
        "log log2 log10 log1p arctanh": lambda x, y, v: 5 * (v + 1),
        "logaddexp logaddexp2": lambda x, y, v: 12 * (v + 1),
        "power float_power": lambda x, y, v: (5 + np.abs(y) * (4 + 5 * _octaves(x))) * v,
        "cbrt": lambda x, y, v: (7 + 2 * _octaves(x)) * v,
        "tanh": lambda x, y, v: 84 + v,
        "arcsinh": lambda x, y, v: 8 * (1 + v + np.minimum(x, 0) ** 2),
        "arccosh": lambda x, y, v: 8 * (1 + v) + 1 / np.maximum(v, 2.0**-12),
        "sin cos tan": lambda x, y, v: 2 * np.abs(x) + v,
        "arctan arctan2": lambda x, y, v: 4 * v,
        "arcsin arccos": lambda x, y, v: 4 * v + 1 / np.sqrt(np.maximum(1 - x * x, 2.0**-23)),
    }.items()
    for op in ops.split()
}
_SLOPES: dict[str, Callable[[Floats, Floats, Floats], tuple[Floats | int, Floats | int]]] = {
    op: rule
    for ops, rule in {
        "conj conjugate real imag nan_to_num " + COPIES: lambda x, y, v: (1, 0),
        "negative": lambda x, y, v: (-1, 0),
        "multiply": lambda x, y, v: (y, x),
        "divide": lambda x, y, v: (1 / y, -v / y),
        "remainder fmod": lambda x, y, v: (1, (v - x) / y),
        "sin": lambda x, y, v: (np.cos(x), 0),
        "cos": lambda x, y, v: (-np.sin(x), 0),
        "tan": lambda x, y, v: (1 + v * v, 0),
    }.items()
    for op in ops.split()
}
"""The derivatives by each operand. Other operations are evaluated at the moved operands."""
_EXACT: dict[str, Callable[[Floats, Floats, Floats], Mask]] = {
    "multiply": lambda x, y, v: fits(x * y),
    "square": lambda x, y, v: fits(x * x),
    "power": lambda x, y, v: (y == 2) & fits(x * x),
    "divide": lambda x, y, v: is_power_of_two(y) & fits(v),
    "remainder": lambda x, y, v: is_power_of_two(y) & fits(v),
    "fmod": lambda x, y, v: is_power_of_two(y) & fits(v),
    **dict.fromkeys(COPIES.split(), lambda x, y, v: fits(x)),
}
"""Where exact operands give an exact result on every GPU."""
_IN_OPERANDS_UNITS = ("nan", "median", "percentile", "quantile", "ptp", "interp", "fsum")


def _octaves(x: Floats) -> Floats:
    """|log2 |x||. WGSL computes powers through that logarithm, so their error grows with it."""
    return np.abs(np.log2(np.abs(np.where(x == 0, 1, x))))


class Steps:
    """How each node's error arises. Every array has one entry for each node.

    A node's error is `by_left` times that of its `left` operand, plus `by_right` times that of its
    `right`, plus `own`, which bounds the rounding of the operation itself.
    """

    def __init__(self, math: Arithmetic, accuracy: Accuracy) -> None:
        self._math, self._accuracy = math, accuracy
        self.own, self.by_left, self.by_right = np.zeros((3, len(math)))
        self.kind = np.zeros(len(math), np.int8)
        self.functions: dict[int, np.ufunc] = {}
        self.unruled = np.zeros(len(math), bool)
        self._rounds = np.zeros(len(math), bool)

        valueless = (math.recording.number == Number.NONE) & ~math.is_leaf & ~math.is_copy
        is_norm = math.has("norm")
        asked = math.is_computed | math.is_whole
        joins = valueless & (valueless[math.left[asked]] | valueless[math.right[asked]]).any()
        trees = np.flatnonzero(joins | is_norm)
        self._leaves = Leaves.under(math, trees)
        self.by_left[trees] = self.by_right[trees] = np.where(is_norm[trees], 1, 0.5**0.5)
        self.kind[trees] = MIXED
        self.passes_on = math.is_computed | joins

        self._add_leaves()
        sums = Sums(math, accuracy.ulp)
        self.by_left[sums.nodes], self.by_right[sums.nodes] = 1, sums.sign
        self._rounds[sums.nodes] = ~sums.exact
        products = math.is_computed & (math.has("dot") | math.has("absolute") & is_norm[math.left])
        self._add_products(np.flatnonzero(products))
        for op, nodes in math.by_op(math.is_computed & ~products & ~math.has("add subtract norm")):
            self._add_unruled(op, self._add_ruled(op, nodes) if op in _ULPS else nodes)

        self.kind[math.is_complex & (self.kind == LINEAR)] = MIXED
        self.left, self.right = math.left * self.passes_on, math.right * self.passes_on
        self.inexact = downstream(
            math.recording, self._rounds | math.is_complex, self.left, self.right
        )
        """Whether a correct kernel can get another value than the CPU did."""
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
        self.own[self.inexact & math.is_real] += _FLUSHED
        for column in (self.own, self.scatter, self.bias, self.by_left, self.by_right):
            column[~np.isfinite(column) | np.isinf(math.value)] = 0

    def _add_leaves(self) -> None:
        """Set the errors of inputs and constants.

        An input rounds once, if float32 cannot hold it. A place in the code that has many different
        constants got them from a formula that was not traced, which the kernel evaluates itself.
        """
        math, ulp = self._math, self._accuracy.ulp
        nodes = np.flatnonzero(~self.passes_on & ~math.is_copy)
        rounds = ~fits(math.value[nodes]) | math.is_complex[nodes]
        self._rounds[nodes] = rounds
        self.own[nodes] = ulp * math.size[nodes] * rounds
        is_constant = math.is_leaf & math.is_real & ~math.has("input outside parameter empty")
        self.is_formula = np.zeros(len(math), bool)
        """Whether a constant is one of many at its place, such as the weights of a window."""

        place = math.recording.site.copy()
        users = np.flatnonzero(math.is_computed)
        for operands in (math.left[users], math.right[users]):
            shared = math.recording.site[operands] == 0
            place[operands[shared]] = math.recording.site[users[shared]]
        nodes = np.flatnonzero(is_constant)
        long = nodes[grain(math.value[nodes]) < math.size[nodes] * 2.0**-16]
        self.own[long], self._rounds[long] = 4 * ulp * math.size[long], True
        distinct = np.unique(place[long] + 1j * math.value[long]).real.astype(int)
        varied = np.bincount(distinct, minlength=len(math.recording.sites)) >= 3
        nodes = nodes[varied[place[nodes]] & (place[nodes] != 0)]
        if self._accuracy.computes_angles:
            share = self._accuracy.sine + 128 * ulp
            self.own[nodes] = share * largest_by(place[nodes], math.size[nodes])
        else:
            self.own[nodes] = ulp * (8 + 2 * _octaves(math.size[nodes])) * math.size[nodes]
        self._rounds[nodes] = self.is_formula[nodes] = True

    def _add_products(self, nodes: Nodes) -> None:
        """Set the errors of inner products and vector lengths, whose terms have no nodes."""
        math, leaves, ulp = self._math, self._leaves, self._accuracy.ulp
        left, right = math.left[nodes], math.right[nodes]
        is_dot = right != 0
        # No partial sum exceeds the product of the two lengths.
        mass = np.maximum(math.size[left] * np.where(is_dot, math.size[right], 1), math.size[nodes])
        count = np.maximum(leaves.count[left], leaves.count[right])
        self.own[nodes] = (count / 4 + np.where(is_dot, 2, 6)) * ulp * mass
        self.by_left[nodes] = np.where(is_dot, leaves.peak[right], 1)
        self.by_right[nodes] = leaves.peak[left] * is_dot
        self.kind[nodes] = MIXED
        finest = leaves.grain[left] * leaves.grain[right]
        self._rounds[nodes] = ~is_dot | (count == 1) | (mass > finest * 2 / ulp)

    def _add_ruled(self, op: str, nodes: Nodes) -> Nodes:
        """Apply the rule of `op`. Returns the nodes that it cannot serve: an operand is missing."""
        math, accuracy = self._math, self._accuracy
        function = getattr(np, op, None)
        is_binary = isinstance(function, np.ufunc) and function.nin == 2
        numbers = math.recording.number
        known = (numbers[math.left[nodes]] != 0) & ((numbers[math.right[nodes]] != 0) == is_binary)
        if op in COPIES.split():
            known &= math.is_whole[math.left[nodes]] & math.is_real[nodes]
        others, nodes = nodes[~known], nodes[known]
        x, y, v = (math.value[each] for each in (math.left[nodes], math.right[nodes], nodes))

        own = _ULPS[op](x, y, np.abs(v)) * accuracy.ulp
        if op in ("sin", "cos", "tan"):
            own = (own + accuracy.sine) * (2 + 2 * v * v if op == "tan" else 1)
        elif op in ("arcsin", "arccos"):
            own += accuracy.arcsine
        elif op in ("arctan", "arctan2"):
            own += accuracy.arctangent
        self.own[nodes] = own
        self._rounds[nodes] = ~_EXACT[op](x, y, v) if op in _EXACT else own > 0
        if op in _SLOPES:
            self.by_left[nodes], self.by_right[nodes] = _SLOPES[op](x, y, v)
        elif isinstance(function, np.ufunc):
            self.kind[nodes] = kind = MIXED + 1 + len(self.functions)
            self.functions[kind] = function
        return np.asarray(others)

    def _add_unruled(self, op: str, nodes: Nodes) -> None:
        """Errors relative to the largest result at this place, and operands' in proportion."""
        math, peak = self._math, self._leaves.peak
        scale = largest_by(math.recording.site[nodes], math.size[nodes])
        if op.startswith(_IN_OPERANDS_UNITS):
            scale = np.maximum(scale, peak[math.left[nodes]])
        self.own[nodes] = max(FALLBACK, 4 * self._accuracy.ulp) * scale
        self.by_left[nodes] = scale / peak[math.left[nodes]]
        self.by_right[nodes] = scale / peak[math.right[nodes]]
        self.kind[nodes] = MIXED
        self._rounds[nodes] = self.unruled[nodes] = True
