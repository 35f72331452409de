"""A view of a recording in which each operation points straight at the numbers that it used.

A recording has a node for every copy, load and store. Those add no rounding error, so here the
operands skip them and name the node that made the value.
"""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from matrixlog.analysis.passes import downstream, skip
from matrixlog.model.recording import INDEXED_OPS, Mask, Number, Recording

Floats = NDArray[np.float64]
Nodes = NDArray[np.integer]

COPIES = "copy cast load store merge select positive"
"""Operations that hand on their operand, at most converted to another type."""
STAIRS = "floor ceil trunc rint floor_divide sign"
"""Step functions. A small error in the operand changes nothing, or else a whole step."""
_SAME = 1 / 256
"""A "copy" that differs from its operand by more than this share is the result of some call."""
_SINGLE = 2.0**-21  # A relative error above this, 4 ULP, is not that of float32.
_SHORT_BITS = 36  # A rounded double ends in the other 17 bits as zeros once in 130,000.


class Arithmetic:
    """What each node of a recording is as a number. Every attribute has one entry for each node.

    `source` is the node that made a value, and `left` and `right` are the sources of its operands.
    `size` is the absolute value, or 0 for a NaN or an infinity. `is_real` marks floats and complex
    numbers, and `is_whole` integers and booleans. A leaf has no operands: an input or a constant.
    """

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        value, number, parent = recording.value, recording.number, recording.left
        self.value = value
        self.size = np.where(np.isfinite(value), np.abs(value), 0)
        # `max(0, x)` is a float's outcome even where it gives the integer, and so are its copies.
        picks = self.has("maximum minimum fmax fmin") & (number == Number.INT)
        self.is_real = number >= Number.FLOAT
        if picks.any():
            follows = picks | self.has(COPIES) & (number == Number.INT) & (number[parent] == number)
            columns = (parent * follows, recording.right * picks)
            self.is_real = downstream(recording, self.is_real, *columns)
        self.is_complex = number == Number.COMPLEX
        self.is_whole = (number != Number.NONE) & ~self.is_real

        # A NumPy sum's own result can be far from that of its tree, where the terms cancel.
        same = ~(np.abs(value - value[parent]) > self.size * _SAME) | self.has("add")[parent]
        alike = (self.is_real == self.is_real[parent]) & (self.is_whole == self.is_whole[parent])
        copies = self.has(COPIES) & (parent != 0) & alike
        self._may_be_half = (number == Number.FLOAT) & (value.astype(np.float16) == value)
        self.half_error = np.zeros(len(value))
        """What the reference itself lost in each operation, if that was one in float16."""
        self._measure(np.flatnonzero(copies & ~self.is_complex[parent]), value[parent])
        self.half_error[~same & (self.half_error > 2.0**-24)] = 0  # No conversion is that far off.
        self.is_copy = copies & same & (self.half_error == 0)
        self.source = skip(recording, self.is_copy)
        self.left = self.source[parent]
        self.right = self.source[recording.right] * ~recording.nodes_with(INDEXED_OPS)
        cancels = self.has("subtract") & (self.left == self.right) & (value == 0)
        self.left[cancels] = self.right[cancels] = 0
        self.is_leaf = (self.left == 0) & (self.right == 0)
        self.is_computed = self.is_real & ~self.is_copy & ~self.is_leaf & ~self.has(STAIRS)
        """Whether the node is a float that its operands' errors reach."""
        of_reals = ~self.is_complex[self.left] & ~self.is_complex[self.right]
        for op, nodes in self.by_op(self.is_computed & self._may_be_half & of_reals):
            function = getattr(np, op, None)
            if isinstance(function, np.ufunc) and function.nout == 1 and not function.signature:
                exact = np.full(len(value), np.nan)
                operands = (value[side[nodes]] for side in (self.left, self.right)[: function.nin])
                with suppress(TypeError):  # It takes no floats, as `ldexp` does not.
                    exact[nodes] = function(*operands)
                self._measure(nodes, exact)

    def _measure(self, nodes: Nodes, exact: Floats) -> None:
        """Set the `half_error` of `nodes`, from the value that each node would ideally have."""
        error = np.abs(self.value[nodes] - exact[nodes])
        is_half = self._may_be_half[nodes] & (error > _SINGLE * self.size[nodes])
        self.half_error[nodes[is_half]] = error[is_half]

    def __len__(self) -> int:
        return len(self.value)

    def has(self, ops: str) -> Mask:
        """For each node, whether its operation is among the space-separated `ops`."""
        return self.recording.nodes_with(ops.split())

    def by_op(self, mask: Mask) -> Iterator[tuple[str, Nodes]]:
        """Group the nodes of `mask` by operation, and yield each name with its nodes."""
        nodes = np.flatnonzero(mask)
        ops, of_site = np.unique([site.op for site in self.recording.sites], return_inverse=True)
        codes = of_site[self.recording.site[nodes]]
        for code in np.flatnonzero(np.bincount(codes)):
            yield str(ops[code]), nodes[codes == code]


def fits(values: Floats, float_type: type[np.floating] = np.float32) -> Mask:
    """Which values the type holds exactly, with no subnormal that a GPU could flush to zero.

    A trace is in doubles itself, so there only digits to spare show that nothing was rounded off.
    """
    if float_type is np.float64:
        fraction = np.ldexp(np.frexp(values)[0], _SHORT_BITS)
        return np.asarray((fraction == np.rint(fraction)) | np.isnan(values))
    normal = (np.abs(values) >= float(np.finfo(float_type).tiny)) | (values == 0)
    return np.asarray((values.astype(float_type) == values) & normal | np.isnan(values))


def is_power_of_two(values: Floats) -> Mask:
    """Which values are a power of two, of either sign. Dividing by one is exact."""
    return np.asarray(np.abs(np.frexp(values)[0]) == 0.5)


def largest_by(groups: NDArray[np.integer], values: Floats) -> Floats:
    """For each of the non-negative values, the largest in its group."""
    largest = np.zeros(int(groups.max(initial=0)) + 1)
    np.maximum.at(largest, groups, values)
    return np.asarray(largest[groups])
