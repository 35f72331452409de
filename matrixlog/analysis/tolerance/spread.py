"""Carries rounding errors forward through a trace, in two ways at once.

The worst case adds up every error at its full size. It is safe, and tight for short formulas, but
it grows exponentially where errors really cancel, as in the steps of a diffusion. So a few samples
of random errors, with their signs, go through the same operations. The smaller answer counts.
"""

import numpy as np
from numpy.typing import NDArray

from matrixlog.analysis.tolerance.arithmetic import Arithmetic, Floats, Nodes
from matrixlog.analysis.tolerance.rules import DOT, MIXED, PRODUCT, Steps
from matrixlog.analysis.tolerance.sources import Sources
from matrixlog.model.recording import Mask

_SAMPLES = 16  # Their root mean square is within a factor 2 of the truth 999 times in 1,000.
_DEVIATIONS = 4  # Of errors that are each drawn at their bound: about 18 of the real ones.
_BATCH = 1 << 14  # Rows handled at a time, so that their samples (1 MB) stay in the cache.


class Spread:
    """The accumulated error of every node.

    Only nodes that have an error get a row, and operands come before their users. All other nodes
    share row 0, which is zero.
    """

    def __init__(self, math: Arithmetic, steps: Steps, sources: Sources) -> None:
        self._math, self._steps, self._factor = math, steps, sources.factor
        self._combine = np.maximum if sources.once else np.add
        self._flushed = 2 * float(np.finfo(steps.float_type).tiny)  # The samples leave it out.
        self._type = steps.accuracy.widest_type
        """Of the samples, which must have the range of the values."""
        self._rng = np.random.default_rng(0)
        depth = _depths(steps, sources.worst > 0)
        self.reaches = depth > 0
        """For each node, whether it has an error."""
        nodes = np.flatnonzero(depth)
        batch = depth[nodes] * 256 + steps.kind[nodes]
        order = np.argsort(batch, kind="stable")
        self._nodes = nodes = np.concatenate([[0], nodes[order]])
        self._row = np.zeros(len(math), np.intp)
        self._row[nodes] = np.arange(len(nodes))
        self._left, self._right = self._row[steps.left[nodes]], self._row[steps.right[nodes]]
        self._worst = sources.worst[nodes]
        self._samples = self._own_errors(sources)

        changes = np.flatnonzero(np.diff(batch[order], prepend=-1)) + 1
        starts = np.union1d(changes, np.arange(1, len(nodes), _BATCH))
        self._carry(starts.tolist(), steps.kind[nodes[starts]].tolist())

    def _own_errors(self, sources: Sources) -> NDArray[np.floating]:
        """Draw each operation's own errors: a random part, and a bias that its site shares."""
        math, nodes = self._math, self._nodes
        drawn = self._rng.standard_normal((len(nodes), _SAMPLES), np.float32)
        samples: NDArray[np.floating] = drawn.astype(self._type, copy=False)
        biases = self._rng.standard_normal((len(math.recording.sites), _SAMPLES), np.float32)
        for start in range(0, len(nodes), _BATCH):
            some, rows = nodes[start : start + _BATCH], samples[start : start + _BATCH]
            leaning = np.copysign(sources.bias[some], math.value[some]).astype(self._type)
            rows *= sources.scatter[some, None].astype(self._type)
            rows += biases[math.recording.site[some]] * leaning[:, None]
        return samples

    def _carry(self, starts: list[int], kinds: list[int]) -> None:
        """Add the operands' errors to each row. Rows between two starts are independent."""
        worst, samples, steps = self._worst, self._samples, self._steps
        by_left, by_right = steps.by_left[self._nodes], steps.by_right[self._nodes]
        a, b = by_left[:, None].astype(self._type), by_right[:, None].astype(self._type)
        by_left, by_right = np.abs(by_left), np.abs(by_right)
        for start, end, kind in zip(starts, [*starts[1:], len(worst)], kinds, strict=False):
            rows = slice(start, end)
            if kind == DOT:
                self._multiply_out(rows)
                continue
            if kind > DOT:
                self._evaluate(steps.functions[kind], rows)
                continue
            left, right = self._left[rows], self._right[rows]
            inherited = by_left[rows] * worst[left] + by_right[rows] * worst[right]
            of_left, of_right = samples.take(left, 0), samples.take(right, 0)
            passed = a[rows] * of_left
            if kind == MIXED:
                passed *= self._signs(passed.shape)
            passed += b[rows] * of_right
            if kind == MIXED:
                passed *= self._signs(passed.shape)
            elif kind == PRODUCT:  # This stays where slopes cancel, as at the top of x (1 - x).
                inherited += worst[left] * worst[right]
                passed += of_left * of_right
            worst[rows] = self._combine(worst[rows], inherited)
            samples[rows] += passed

    def _multiply_out(self, rows: slice) -> None:
        """Pass errors through inner products: that of each factor, times the other factor."""
        if not (self._left[rows].any() or self._right[rows].any()):
            return
        value, factors = self._math.value, self._steps.factors
        products, worst, samples = self._nodes[rows], self._worst[rows], self._samples[rows]
        for chunk in factors.chunks(products):
            a, b, starts = factors.pairs(products[chunk])
            inherited = np.zeros(len(starts))
            for at, other in ((self._row[a], value[b]), (self._row[b], value[a])):
                inherited += np.add.reduceat(self._worst[at] * np.abs(other), starts)
                passed = self._samples.take(at, 0) * other[:, None].astype(self._type)
                samples[chunk] += np.add.reduceat(passed, starts)
            worst[chunk] = self._combine(worst[chunk], inherited)

    def _signs(self, shape: tuple[int, ...]) -> NDArray[np.int8]:
        """Random signs, for slopes of which only the size is known."""
        return np.asarray(self._rng.integers(0, 2, shape, np.int8) * 2 - 1)

    def _evaluate(self, function: np.ufunc, rows: slice) -> None:
        """Pass errors through `function` by evaluating it at the operands plus their errors.

        Unlike a derivative, this is also right at a kink (`max`) or a domain's edge (`sqrt` at 0).
        """
        math, nodes = self._math, self._nodes[rows]
        sides = [(math.left, self._left, (1, 1, -1, -1)), (math.right, self._right, (1, -1, 1, -1))]
        values, moves = [], []
        for operands, their_rows, corners in sides[: function.nin]:
            at = their_rows[rows]
            values.append(math.value[operands[nodes], None])
            moves.append(np.hstack([self._worst[at, None] * corners, self._samples[at]]))
        centre = function(*values)
        change = function(*(x + move for x, move in zip(values, moves, strict=True))) - centre
        if not np.isfinite(change).all():
            mirrored = function(*(x - move for x, move in zip(values, moves, strict=True)))
            change = np.where(np.isfinite(change), change, centre - mirrored)
            change[~np.isfinite(centre[:, 0])] = 0
        # Of a complex number the trace has only the size, so the function's slope there is unknown.
        of_complex = math.is_complex[nodes]
        if of_complex.any():
            slope = math.size[nodes, None] * np.maximum(1, 2 / np.maximum(values[0], 1e-30))
            change[of_complex] = (slope * moves[0])[of_complex]
        self._worst[rows] = self._combine(self._worst[rows], np.abs(change[:, :4]).max(axis=1))
        self._samples[rows] += change[:, 4:]

    def of(self, nodes: Nodes, others: Nodes | None = None) -> Floats:
        """How far each of `nodes` may be off; with `others`, how far each difference may be.

        The nodes must be sources, not copies. Errors that a pair shares cancel in its difference.
        """
        rows = self._row[nodes]
        worst, samples = self._worst[rows], self._samples[rows].astype(float)
        if others is not None:
            worst = worst + self._worst[self._row[others]]
            samples -= self._samples[self._row[others]]
        with np.errstate(all="ignore"):
            # In units of the worst case, since the square of a double's error may be out of range.
            unit = np.where((worst > 0) & np.isfinite(worst) & (self._type is np.float64), worst, 1)
            samples /= unit[..., None]
            sampled = _DEVIATIONS * unit * np.sqrt(np.mean(samples * samples, axis=-1))
            bound = np.fmin(self._factor * worst, sampled + np.where(worst > 0, self._flushed, 0))
        return np.where(np.isnan(bound), np.inf, bound)

    def worst(self, nodes: Nodes) -> Floats:
        """An upper bound of `of` that is cheaper to get."""
        return self._factor * np.nan_to_num(self._worst[self._row[nodes]], nan=np.inf)


def _depths(steps: Steps, has_own: Mask) -> NDArray[np.int64]:
    """For each node, the length of the longest chain of errors that ends in it."""
    depth = has_own.astype(np.int64)
    depths = depth.data
    nodes = np.flatnonzero(steps.passes_on)
    columns = (nodes, steps.left[nodes], steps.right[nodes])
    for node, left, right in zip(*(column.tolist() for column in columns), strict=True):
        left, right = depths[left], depths[right]
        if left or right:
            depths[node] = (left if left > right else right) + 1
    return depth
