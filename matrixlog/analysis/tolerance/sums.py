"""The rounding error of sums, whatever their order.

Additions that feed one another make one sum. A kernel may add its n terms in any order, so a
partial sum can be as large as M, the greater of the positive and the negative total, and the error
is at most (n - 1) u M. Terms that vary round up as often as down, which leaves about sqrt(n) u M.
Terms that all sit alike between two neighbouring floats near M, as equal or tiny ones do, round the
same way each time: those are counted in full.
"""

import numpy as np

from matrixlog.analysis.tolerance.arithmetic import Arithmetic, Floats, fits
from matrixlog.model.recording import Mask

_LONG = 16  # Below this many terms the worst case is as tight as the estimate.
_FREQUENCIES = (0.25, 0.5, 1, 1.37, 2, 3, 4)
"""In cycles per ULP of M. Terms that round alike line up at a whole number of cycles, or at a power
of two where partial sums are smaller or larger. 1.37 is no such ratio: only equal terms show there.
"""


def grain(values: Floats) -> Floats:
    """The largest power of two that divides each value; infinite for zero."""
    fraction, exponent = np.frexp(np.where(np.isfinite(values), values, 0))
    bits = (np.abs(fraction) * 2.0**53).astype(np.int64)
    return np.where(bits, np.ldexp((bits & -bits).astype(float), exponent - 53), np.inf)


class Sums:
    """Groups a trace's float additions and subtractions into sums, and bounds each sum's error.

    `nodes` lists those operations, and every other array has one entry for each of them.
    """

    def __init__(self, math: Arithmetic, ulp: float, float_type: type[np.floating]) -> None:
        is_sum = math.has("add subtract") & math.is_computed
        self.nodes = nodes = np.flatnonzero(is_sum)
        self.sign = np.where(math.has("subtract")[nodes] & ~math.is_complex[nodes], -1.0, 1.0)
        operands = np.stack([math.left[nodes], math.right[nodes]])
        # A partial sum that several additions use is a term to each, or counts would double.
        uses = np.bincount(operands.ravel(), minlength=len(math))
        row = np.cumsum(is_sum) - 1
        self._inner = np.where(is_sum[operands] & (uses[operands] == 1), row[operands], -1)
        self.is_whole = ~np.isin(np.arange(len(nodes)), self._inner, kind="table")
        """Whether an addition completes its sum."""
        terms = np.nan_to_num(math.value[operands], posinf=0, neginf=0) * (self._inner < 0)
        terms[1] *= self.sign

        count, mass, finest = self._totals(terms)
        alike = self._rounding_alike(terms, count, mass, ulp)
        in_step = np.minimum(count - 1, 2 * np.sqrt(count) + alike)
        self._bound = np.maximum(in_step, 1) * ulp / 2 * mass
        own = math.value[operands[0]] + self.sign * math.value[operands[1]]
        self.exact: Mask = np.where(count <= 2, fits(own, float_type), mass <= finest * 2 / ulp)
        """Whether exact terms give an exact sum in every order."""

    def _totals(self, terms: Floats) -> tuple[Floats, Floats, Floats]:
        """For the sum so far at each addition: its nonzero terms, M, and their smallest `grain`."""
        count = np.count_nonzero(terms, axis=0).tolist()
        above, below = (np.maximum(side, 0).sum(axis=0).tolist() for side in (terms, -terms))
        finest = grain(terms).min(axis=0).tolist()
        rows, sides = np.nonzero(self._inner.T >= 0)
        flipped = (sides == 1) & (self.sign[rows] < 0)
        for row, part, flip in zip(
            rows.tolist(), self._inner[sides, rows].tolist(), flipped.tolist(), strict=True
        ):
            count[row] += count[part]
            above[row] += below[part] if flip else above[part]
            below[row] += above[part] if flip else below[part]
            if finest[part] < finest[row]:
                finest[row] = finest[part]
        return np.array(count, float), np.maximum(above, below), np.array(finest)

    def _rounding_alike(self, terms: Floats, count: Floats, mass: Floats, ulp: float) -> Floats:
        """Estimate how many terms of each addition's whole sum round in the same direction.

        A term's place between two floats near M is taken as an angle. Unit vectors at those angles
        cancel if the places vary, and add up to the number of terms if they are all alike.
        """
        whole = np.arange(len(count))
        sides, rows = np.nonzero(self._inner >= 0)
        whole[self._inner[sides, rows]] = rows
        while not np.array_equal(further := whole[whole], whole):
            whole = further
        sides, rows = np.nonzero((terms != 0) & (count[whole] > _LONG))
        owner = whole[rows]
        turns = terms[sides, rows] / np.ldexp(ulp / 2, np.frexp(mass[owner])[1])
        peak = np.where(count > _LONG, 0, count)
        for frequency in _FREQUENCIES:
            angle = (2 * np.pi * (turns * frequency % 1)).astype(np.float32)
            parts = (np.bincount(owner, wave(angle), len(count)) for wave in (np.cos, np.sin))
            peak = np.maximum(peak, np.hypot(*parts))
        return peak[whole]

    def added(self, rounds: Mask) -> tuple[Floats, Floats]:
        """Share each sum's bound out among its additions, of which `rounds` marks the inexact.

        Returns shares that add up to the bound, and shares whose squares add up to its square.
        """
        bound = self._bound * rounds
        parts = np.where(self._inner >= 0, bound[self._inner], 0)
        squares = bound**2 - (parts**2).sum(axis=0)
        return np.maximum(bound - parts.sum(axis=0), 0), np.sqrt(np.maximum(squares, 0))
