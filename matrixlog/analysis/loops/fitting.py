"""Finds index expressions that reproduce a relation between cells exactly.

Candidates are guessed from a sample. None is given out before it has been checked on every pair.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from matrixlog.analysis.columns import distinct
from matrixlog.analysis.walk import Longs
from matrixlog.model.planes import is_channel_last
from matrixlog.model.recording import Mask

_SAMPLE = 400
"""How many cells guesses are made from: enough for the interior to outvote the borders."""
_MAX_OFFSETS = 128
"""The largest stencil that is looked for; 5x5x5 fits."""
_MAX_TERMS = 12
"""A stencil that fills no box is listed term by term, and more than this many are unreadable."""
_MAX_GUESSES = 16
"""Two likely steps for each of four axes; every guess is checked against the whole relation."""
_MAX_ANCHORS = 8
"""Two likely anchors for each axis of a 3D stencil."""

_BORDERS: dict[str, Callable[[Longs, int], Longs]] = {
    "": lambda at, size: at,
    "clamp": lambda at, size: at.clip(0, size - 1),
    "wrap": lambda at, size: at % size,
    "mirror": lambda at, size: size - 1 - abs(at % max(1, 2 * size - 2) - (size - 1)),
    "reflect": lambda at, size: np.minimum(at % (2 * size), 2 * size - 1 - at % (2 * size)),
}
"""What an index outside the array stands for. `mirror` does not repeat the edge; `reflect` does."""


def axis_names(shape: tuple[int, ...]) -> list[str]:
    """The letters that stand for the indices of an output's cell in a formula."""
    rank = len(shape)
    if rank == 1:
        return ["i"]
    if rank <= 4 and is_channel_last(shape):
        return ["z", "y", "x", "c"][4 - rank :]
    return ["z", "y", "x"][3 - rank :] if rank <= 3 else [f"i{axis}" for axis in range(rank)]


def coordinates(flat: Longs, shape: tuple[int, ...]) -> list[Longs]:
    """Flat indices into an array of `shape`, as one column of indices for each axis."""
    return [axis.astype(np.int64) for axis in np.unravel_index(flat, shape)] if shape else []


@dataclass(frozen=True)
class Affine:
    """An index expression such as `2y+x-1`: the sum of `constant` and each factor times its name.

    A name is an axis of the output, or its quotient or remainder such as `i//8`. `values` holds the
    expression's value at each cell of the domain that it was made for.
    """

    names: tuple[str, ...]
    factors: tuple[int, ...]
    constant: int
    values: Longs

    def shifted(self, offset: int) -> "Affine":
        """This expression plus `offset`."""
        return Affine(self.names, self.factors, self.constant + offset, self.values + offset)

    def __str__(self) -> str:
        text = ""
        for name, factor in zip(self.names, self.factors, strict=True):
            if factor:
                is_alone = factor == 1 and sum(map(bool, (*self.factors, self.constant))) == 1
                name = name if name.isalnum() or is_alone else f"({name})"
                text += (
                    f"{'-' if factor < 0 else '+'}{abs(factor) if abs(factor) > 1 else ''}{name}"
                )
        if text.startswith("-") and self.constant > 0:
            return f"{self.constant}{text}"
        return (text + f"{self.constant:+}" * bool(self.constant)).removeprefix("+") or "0"


class Domain:
    """The cells of an output that a formula is about, as sorted flat indices."""

    def __init__(self, cells: Longs, shape: tuple[int, ...]) -> None:
        self.cells, self.shape = cells, shape
        self.axes, self.names = coordinates(cells, shape), axis_names(shape)

    def __str__(self) -> str:
        """Say which cells these are, such as `for y = 1 .. 6`; the empty string if they are all."""
        size = math.prod(self.shape)
        if len(self.cells) == size:
            return ""
        spans = [(int(axis.min()), int(axis.max())) for axis in self.axes]
        if math.prod(high - low + 1 for low, high in spans) != len(self.cells):
            return self.share()
        limits = zip(self.names, spans, self.shape, strict=True)
        return "for " + ", ".join(
            f"{name} = {low}" + f" .. {high}" * (high > low)
            for name, (low, high), extent in limits
            if high - low + 1 < extent
        )

    def share(self) -> str:
        """Say how many cells these are, and not which."""
        return f"for {len(self.cells):,} of {math.prod(self.shape):,} cells"

    @cached_property
    def _sample(self) -> Longs:
        """The positions in `cells` that guesses are made from; the same on every run."""
        if len(self.cells) <= _SAMPLE:
            return np.arange(len(self.cells))
        return np.random.default_rng(0).integers(len(self.cells), size=_SAMPLE)

    def _steps(self, values: Longs, axis: int, stride: int) -> list[int]:
        """The commonest amounts by which `values` change between cells `stride` apart along an
        axis.
        """
        at = self._sample
        at = at[self.axes[axis][at] + stride < self.shape[axis]]
        for multiple in (1, 2, 3, 4):  # Only every other cell may have been written.
            wanted = self.cells[at] + multiple * stride * math.prod(self.shape[axis + 1 :])
            found = np.searchsorted(self.cells, wanted).clip(max=len(self.cells) - 1)
            exists = self.cells[found] == wanted
            exists &= self.axes[axis][found] == self.axes[axis][at] + multiple * stride
            if exists.any():
                return _commonest((values[found] - values[at])[exists] // multiple, 2)
        return [0, 1, -1] if np.ptp(self.axes[axis]) else [0]

    def _period(self, values: Longs, axis: int) -> int:
        """The index along `axis` at which `values` first stop changing evenly, or 0 if they never
        do.

        For `i//8` and `i%8` that is 8, which makes it the divisor to try.
        """
        others = [other == other[0] for k, other in enumerate(self.axes) if k != axis]
        line = np.flatnonzero(np.logical_and.reduce([np.ones(len(values), bool), *others]))
        steps = np.diff(values[line])
        breaks = np.flatnonzero(steps != steps[:1])
        return int(self.axes[axis][line[breaks[0] + 1]]) if len(breaks) else 0

    def bears_out(self, guess: Affine, unbent: Mask, is_span: bool) -> bool:
        """Whether there are enough cells to tell this expression from a coincidence.

        Any two points lie on a line, and a few more on a broken one. `unbent` marks the cells whose
        index no border rule has changed. `is_span` says that the index is one end of a range.
        """
        factors = dict(zip(guess.names, guess.factors, strict=True))
        for name, axis in zip(self.names, self.axes, strict=True):
            own = {
                key: factor for key, factor in factors.items() if _axis_of(key) == name and factor
            }
            periods = [int(key.lstrip(name + "/%")) for key in own if key != name]
            if periods:
                needed = max(2 * periods[0], len(own) + 3)
            else:
                needed = 3 if abs(own.get(name, 0)) > 1 and not (is_span and unbent.all()) else 0
            if needed and np.count_nonzero(np.bincount(axis[unbent])) < needed:
                return False
        return True

    def guesses(self, values: Longs, split: bool = False) -> Iterator[Affine]:
        """Index expressions that are likely to give `values`, which has one entry for each cell.

        With `split`, they may use `i//k` and `i%k`.
        """
        names, features, options = list[str](), list[Longs](), list[list[int]]()
        for axis, (name, column) in enumerate(zip(self.names, self.axes, strict=True)):
            period = self._period(values, axis) if split else 0
            names += [f"{name}//{period}", f"{name}%{period}"] if period else [name]
            features += np.divmod(column, period) if period else [column]
            options += [self._steps(values, axis, period)] if period else []
            options.append(self._steps(values, axis, 1))
        for factors in itertools.islice(itertools.product(*options), _MAX_GUESSES):
            line = sum(
                (f * x for f, x in zip(factors, features, strict=True) if f), np.zeros_like(values)
            )
            for constant in _commonest((values - line)[self._sample], 2):
                yield Affine(tuple(names), factors, constant, line + constant)


def _axis_of(feature: str) -> str:
    """`i` for `i`, `i//8` and `i%8`."""
    return feature.replace("%", "/").partition("/")[0]


def _commonest(values: Longs, count: int) -> list[int]:
    """The `count` most frequent values, the most frequent first."""
    found, counts = np.unique(values, return_counts=True)
    return [int(value) for value in found[np.argsort(-counts, kind="stable")[:count]]]


def _bordered(border: str, text: str) -> str:
    """An index expression inside its border rule, such as `clamp(i+1)`."""
    return f"{border}({text})" if border else text


def _fit(
    domain: Domain, values: Longs, size: int, split: bool, border: str, is_span: bool
) -> Affine | None:
    """An expression that gives exactly `values` under the rule `border` on an axis of `size`, if
    any.
    """
    for guess in domain.guesses(values, split):
        # An index far outside the array is no border case, whatever it comes out as.
        is_near = not border or (-size <= guess.values.min() and guess.values.max() < 2 * size)
        is_exact = is_near and np.array_equal(_BORDERS[border](guess.values, size), values)
        if is_exact and domain.bears_out(guess, guess.values == values, is_span):
            return guess
    return None


def fit_span(domain: Domain, low: Longs, high: Longs, size: int, step: int = 1) -> str | None:
    """Write the index range that each cell reads along one axis, such as `2y .. 2y+1`.

    `low` and `high` give its ends for each cell of the domain, and `size` is the length of the
    axis. Returns None if no expression matches them all.
    """
    is_point = np.array_equal(low, high)
    for split, border in itertools.product((False, True), _BORDERS if is_point else ("", "clamp")):
        ends = [
            _fit(domain, end, size, split, border, not is_point) for end in (low, high)[is_point:]
        ]
        if all(ends):
            return _bordered(border, " .. ".join(map(str, ends)) + f" step {step}" * (step > 1))
    return None


def fit_boxes(
    domain: Domain,
    lows: list[Longs],
    highs: list[Longs],
    shape: tuple[int, ...],
    steps: list[int] | None = None,
) -> list[str] | None:
    """`fit_span` for every axis of a source of `shape`; None unless all of them fit."""
    spans = [
        fit_span(domain, *axis)
        for axis in zip(lows, highs, shape, steps or [1] * len(shape), strict=True)
    ]
    return None if None in spans else [span for span in spans if span]


class CellPairs:
    """Which cells of a source each cell of an output reads, and the search for a formula for that.

    The pairs are sorted by output cell. For each cell of `domain`, `firsts` and `counts` locate its
    pairs, and `lows` and `highs` bound what it reads along each axis of the source.
    """

    def __init__(self, keys: Longs, out_shape: tuple[int, ...], shape: tuple[int, ...]) -> None:
        """Each key is one pair of flat indices, as `output cell * source size + source cell`."""
        self.keys, self.shape, self.size = distinct(keys), shape, max(1, math.prod(shape))
        owners, cells = np.divmod(self.keys, self.size)
        self.firsts = np.flatnonzero(np.diff(owners, prepend=-1))
        self.counts = np.diff(self.firsts, append=len(owners))
        self.domain = Domain(owners[self.firsts], out_shape)
        self.axes = coordinates(cells, shape)
        self.lows = [np.minimum.reduceat(axis, self.firsts) for axis in self.axes]
        self.highs = [np.maximum.reduceat(axis, self.firsts) for axis in self.axes]

    def fit(self) -> list[list[str]] | None:
        """A formula for the pairs, or None: a list of terms, each with an index text for every
        axis.

        `a[y-1, x], a[y, x+1]` has two terms.
        """
        box = self.fit_box()
        return [box] if box is not None else self._fit_stencil()

    def fit_box(self) -> list[str] | None:
        """An index text for each axis, if every output cell reads one evenly spaced box."""
        extents = [high - low for low, high in zip(self.lows, self.highs, strict=True)]
        steps = [1] * len(extents)
        if not (math.prod(extent + 1 for extent in extents) == self.counts).all():  # type: ignore[union-attr]
            if self.counts.max() < 3:  # Any two cells are evenly spaced.
                return None
            steps = [
                max(1, int(np.gcd.reduce(axis - np.repeat(low, self.counts))))
                for axis, low in zip(self.axes, self.lows, strict=True)
            ]
            volume = math.prod(
                extent // step + 1 for extent, step in zip(extents, steps, strict=True)
            )
            if not np.all(volume == self.counts):
                return None
        return fit_boxes(self.domain, self.lows, self.highs, self.shape, steps)

    def _fit_stencil(self) -> list[list[str]] | None:
        """The terms, if every output cell reads the same offsets around an anchor that moves with
        it.
        """
        if not 1 < self.counts.max() <= _MAX_OFFSETS:
            return None
        # The model must be a cell whose neighbourhood no border has touched. Wrapping spreads a
        # neighbourhood out, and clamping and mirroring draw it in.
        spread = np.sum(np.subtract(self.highs, self.lows), axis=0)
        models = dict.fromkeys(
            int(np.lexsort((sign * spread, -self.counts))[0]) for sign in (1, -1)
        )
        choices = [
            {
                guess.factors: guess
                for guess in self.domain.guesses(low)
                if self.domain.bears_out(guess, np.ones(len(low), bool), is_span=True)
            }.values()
            for low in self.lows
        ]
        tries = itertools.product(
            itertools.islice(itertools.product(*choices), _MAX_ANCHORS), models
        )
        for anchors, model in tries:
            around = slice(self.firsts[model], self.firsts[model] + self.counts[model])
            offsets = [
                axis[around] - anchor.values[model]
                for axis, anchor in zip(self.axes, anchors, strict=True)
            ]
            points = [
                anchor.values[:, None] + offset
                for anchor, offset in zip(anchors, offsets, strict=True)
            ]
            for border, place in _BORDERS.items():
                placed = [place(at, size) for at, size in zip(points, self.shape, strict=True)]
                if self._equals(placed):
                    crossed = [(at != raw).any(0) for at, raw in zip(placed, points, strict=True)]
                    return _stencil_terms(anchors, offsets, border, crossed)
        return None

    def _equals(self, points: list[Longs]) -> bool:
        """Whether `points` are exactly the cells that were read, ignoring those outside the source.

        It holds one array for each axis of the source, with a row for each output cell.
        """
        inside = np.logical_and.reduce(
            [(at >= 0) & (at < size) for at, size in zip(points, self.shape, strict=True)]
        )
        if inside.sum() < len(self.keys):
            return False
        cells = np.ravel_multi_index(points, self.shape, mode="clip")
        return np.array_equal(
            distinct((self.domain.cells[:, None] * self.size + cells)[inside]), self.keys
        )


def _stencil_terms(
    anchors: tuple[Affine, ...], offsets: list[Longs], border: str, crossed: list[Mask]
) -> list[list[str]] | None:
    """Write a stencil as one box if its offsets fill one, or else as a term for each offset.

    `crossed` says for each axis which offsets needed the rule `border`.
    """
    spans = [(int(offset.min()), int(offset.max())) for offset in offsets]
    if math.prod(high - low + 1 for low, high in spans) == len(offsets[0]):
        rows = [[sorted(set(span)) for span in spans]]
        bent = [[axis.any() for axis in crossed]]
    elif len(offsets[0]) <= _MAX_TERMS:
        rows = [[[int(at)] for at in point] for point in zip(*offsets, strict=True)]
        bent = np.transpose(crossed).tolist()
    else:
        return None
    return [
        [
            _bordered(border * bool(is_bent), " .. ".join(str(anchor.shifted(end)) for end in ends))
            for anchor, ends, is_bent in zip(anchors, row, flags, strict=True)
        ]
        for row, flags in zip(rows, bent, strict=True)
    ]
