"""Decides which differences between two results rounding can explain, without a trace.

A float may be off by a few ULP of itself. Where that is not enough, the reference is run again with
noise in its arithmetic (see `noise`), and each cell may be off by as much as it moves there. Every
cell goes by its own moves, and the runs end as soon as they explain nothing more.
"""

import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np

from matrixlog.analysis.tolerance import Accuracy
from matrixlog.check.cells import parts_of, whole_parts
from matrixlog.check.compare import Margin, apart
from matrixlog.check.values.noise import UPWARD, Noise, splitter
from matrixlog.check.values.outputs import BLOCK, UNSET, numbers_at
from matrixlog.check.values.precision import Precision
from matrixlog.check.values.reference import Roots
from matrixlog.model.recording import Mask
from matrixlog.tracer.shadows import AnyArray

_NOISE_ULPS = 8
"""The largest move of one operation. It is 16 times a correct rounding's, so that a few runs are
enough to outdo the errors of both sides in each of millions of cells."""
_NEAREST_SLACK = 4
"""On the moves of the one run that only rounds. It shows errors that all lean one way."""
_SAME_JUMP = 1.01
"""The GPU and a noisy run that take the same other branch still differ a little."""
_UNSTABLE = 0.01
"""A cell that noise moves by this share of a typical value is chaotic, or follows a close call."""
VISIBLE = 0.001
"""A difference of this share of a typical value is reported even though rounding explains it."""
_FRUITLESS_PAIRS, _FRUITLESS_SLOW_PAIRS = 4, 2
"""One pair of runs leaves a rounding error unexplained about one time in ten."""
_SLOW_RUN = 5.0
"""Seconds."""
_MOST_RUNS = 40

NoisyRun = Callable[[Noise], tuple[Roots, int] | None]


class Differences:
    """The numbers of one array that are further apart than its first tolerance allows.

    `expected` and `actual` have a last axis for the fields of a record. The other columns have an
    entry for each number in `at`.
    """

    def __init__(
        self,
        name: str,
        expected: AnyArray,
        actual: AnyArray,
        precision: Precision,
        margin: Margin | None = None,
    ) -> None:
        self.name, self.shape = name, expected.shape
        self.expected, self.actual = parts_of(expected), parts_of(actual)
        parts = self.expected.shape[-1]
        ours, theirs = self.expected.reshape(-1, parts), self.actual.reshape(-1, parts)
        is_float = ~whole_parts(expected.dtype)
        if expected.dtype.name in ("float32", "complex64"):
            precision = precision.of_singles()
        self._largest = float(np.finfo(precision.accuracy.widest_type).max)
        first = partial(
            precision.first_tolerance,
            is_half=np.float16 in (expected.dtype, actual.dtype),
            margin=margin,
        )
        found = [np.zeros(0, np.intp)]
        for start in range(0, len(ours), BLOCK):
            a, b = ours[start : start + BLOCK], theirs[start : start + BLOCK]
            if apart(a, b).any():
                differs = apart(a, b, first(a) * is_float)
                found.append(np.flatnonzero(differs) + start * parts)
        self.at = np.concatenate(found)
        self.cpu, self.gpu = _wide(ours.ravel()[self.at]), _wide(theirs.ravel()[self.at])
        self.allowed = np.zeros(0)
        if len(self.at):
            self.allowed = first(self.cpu) * is_float[self.at % parts]
        self._first = self.allowed.copy()
        self._is_whole = ~is_float[self.at % parts]
        self.unexplained = np.ones(len(self.at), bool)
        self.unset = np.zeros(len(self.at), bool)
        """Left as `np.empty` made it, so any value is right."""
        self._typical = self._low = self._high = 0.0
        if len(self.at):
            is_finite = np.isfinite(self.expected)
            finite = self.expected if is_finite.all() else self.expected[is_finite]
            finite = np.abs(finite) if finite.dtype.kind == "c" else finite
            if finite.size:
                self._typical = float(np.abs(finite).mean(dtype=float))
                self._low, self._high = float(finite.min()), float(finite.max())

    def explain(self, noisy: AnyArray | None, given_up: int, slack: float, is_capped: bool) -> None:
        """Accept the differences that are no larger than those of this noisy run's result.

        A run that `is_capped` explains no difference that is `VISIBLE`.
        """
        if noisy is None or noisy.shape != self.shape or not self.unexplained.any():
            return
        other = _wide(parts_of(noisy).ravel()[self.at])
        is_marked = (other == UNSET) & (self.cpu != UNSET)
        distance, move = np.abs(self.gpu - self.cpu), np.abs(other - self.cpu)
        # A mark may also be what an iteration that was given up left behind.
        move[is_marked | ~np.isfinite(move)] = 0
        if is_capped:
            move = np.minimum(move, VISIBLE * np.abs(self.cpu) / _SAME_JUMP / slack)
        self.unset |= is_marked & (given_up == 0)
        reach = np.maximum(self.allowed, self._first + slack * _SAME_JUMP * move)
        self.allowed = np.where(self.unexplained, reach, self.allowed)
        size = np.abs(self.gpu) if self.gpu.dtype.kind == "c" else self.gpu
        is_possible = (self._low <= size) & (size <= self._high)
        is_unstable = move > _UNSTABLE * np.maximum(np.abs(self.cpu), self._typical)
        is_lost = np.isnan(other) & np.isnan(self.gpu)
        fits = ~(np.abs(self.cpu) > self._largest)
        # Without the second test, integers too large for a double could count as equal.
        is_near = (distance <= self.allowed) & (self.allowed > 0)
        explained = is_near | is_unstable & is_possible | is_lost
        self.unexplained &= ~(explained & fits | self.unset)

    def is_repeated(self, again: AnyArray | None) -> bool:
        """Whether a second plain run agrees with the first in the numbers that noise explained."""
        if again is None or again.shape != self.shape:
            return False
        differs = apart(self.cpu, _wide(parts_of(again).ravel()[self.at]), self._first)
        return not (differs & self.explained).any()

    @property
    def explained(self) -> Mask:
        return ~self.unexplained & ~self.unset

    @property
    def excused(self) -> Mask:
        """Explained, but by more than the last digits: an integer's change, or a visible one."""
        limit = VISIBLE * np.maximum(np.abs(self.cpu), self._typical)
        with np.errstate(all="ignore"):
            is_small = np.abs(self.gpu - self.cpu) <= limit
        return np.asarray(self.explained & (self._is_whole | ~is_small))

    def cells(self, numbers: Mask) -> Mask:
        """The cells of the array that hold any of these entries of `at`."""
        cells = np.zeros(self.shape, bool)
        cells.reshape(-1)[self.at[numbers] // self.expected.shape[-1]] = True
        return cells


def _wide(values: AnyArray) -> AnyArray:
    return values.astype(complex if values.dtype.kind == "c" else float)


def explain_by_noise(arrays: Mapping[str, Differences], run: NoisyRun, accuracy: Accuracy) -> int:
    """Make noisy runs for as long as they explain differences, and return how many were made."""
    runs, fruitless, seconds = 0, 0, 0.0

    def unexplained() -> int:
        return sum(int(each.unexplained.sum()) for each in arrays.values())

    def attempt(noise: Noise, slack: float = 1) -> None:
        nonlocal runs, seconds
        start = time.process_time()
        roots, given_up = run(noise) or ({}, 0)
        runs, seconds = runs + 1, time.process_time() - start
        with np.errstate(all="ignore"):
            for name, each in arrays.items() if roots else ():
                each.explain(numbers_at(roots, name), given_up, slack, noise[1] == UPWARD)

    for width, salt, factor in _noises(accuracy):
        enough = _FRUITLESS_SLOW_PAIRS if seconds > _SLOW_RUN else _FRUITLESS_PAIRS
        if not (before := unexplained()) or fruitless >= enough or runs >= _MOST_RUNS:
            break
        attempt((width, salt, factor))
        # Noise turns a close call half the time, and the opposite noise the other half. On a
        # smooth result the opposite tells nothing new, but there one run explains most cells.
        if unexplained() > before / 4:
            attempt((-width, salt, factor))
        if unexplained() > 0.9 * before:
            fruitless += 1
            if fruitless == 1:
                attempt((0.0, 0.0, factor), _NEAREST_SLACK)
            elif fruitless == 2:
                # Another form of a formula has other constants, whose roundings lean the same way
                # at every step of an iteration.
                attempt((2 * accuracy.ulp, UPWARD, factor))
    return runs


def noise_ulps(accuracy: Accuracy) -> float:
    """The largest move of one operation. In f16 the usual one would soon leave no digit."""
    return _NOISE_ULPS if accuracy.ulp <= Accuracy.ulp else _NOISE_ULPS / 4


def _noises(accuracy: Accuracy) -> Iterator[Noise]:
    """The same endless series each time, so that a check's outcome repeats."""
    rng = np.random.default_rng(0)
    factor = splitter(1 + np.finfo(accuracy.float_type).nmant)
    while True:
        # `noise.moved` multiplies this by a number below 2**-24, and keeps the fraction.
        yield 2 * noise_ulps(accuracy) * accuracy.ulp, float(rng.uniform(1, 2) * 2.0**44), factor
