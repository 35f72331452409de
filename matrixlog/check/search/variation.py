"""Changes cells of the inputs so that they stay valid inputs.

New values lie within each array's range. The trace shows how an array is used. If it serves as an
index or a loop bound, or is searched, it keeps whichever of these properties it had: being sorted,
with steps of the same sizes; having no repeats; pointing only backwards or only forwards. An array
that indexes itself, as a tree does, is left alone.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from matrixlog.analysis.cells.uses import Use, uses_of
from matrixlog.check.cells import as_array, find, parts_of, whole_parts
from matrixlog.check.reference import Reference
from matrixlog.model.evidence import Changes
from matrixlog.model.recording import Cell, Mask
from matrixlog.tracer.shadows import AnyArray

How = Literal["high", "low", "other", "nudge", "below high", "above low"]
"""How a cell changes: to the array's largest value, its smallest, any of its values, or a value
nearby; or, if it holds the largest or smallest, to the next one."""
Picks = dict[str, np.ndarray[Any, np.dtype[np.intp]]]
"""Flat cells of some inputs."""

FEW = 8
"""An array of up to this many cells probably holds settings, and a row as short is a record."""
_MARGIN = 0.1
"""Random floats never quite reach the ends of their range, such as 0. A cell that is moved onto a
border may lie this share of the range beyond them."""


class Room(NamedTuple):
    """The range in which a number of an input may move."""

    low: float
    high: float
    is_whole: bool


class Variation:
    """Makes changed inputs for one call. `roots` has its arguments by name."""

    def __init__(self, roots: Mapping[str, Any], reference: Reference) -> None:
        self._reference = reference
        self.arrays: dict[str, AnyArray] = {}
        """The inputs that have a range to vary in."""
        self.kept_sorted: set[str] = set()
        self._rooms: dict[tuple[str, int], tuple[AnyArray, AnyArray, bool] | None] = {}
        for name in reference.graph.inputs():
            value = find(roots, name)
            array = None if _is_frozen(value) else as_array(value)
            if (
                array is not None
                and array.size
                and array.shape == reference.graph.array(name).shape
            ):
                table = parts_of(array).reshape(array.size, -1)
                if (table != table[0]).any() and reference.graph.array(name).addresses.all():
                    self.arrays[name] = array

    @cached_property
    def uses(self) -> dict[str, Use]:
        return uses_of(self._reference.graph, list(self.arrays))

    def changes(self, picks: Picks, how: How, seed: int, start: Changes) -> Changes:
        """Add new values for the picked cells to the changes in `start`, and return them all.

        For one `seed`, a cell gets the same value whatever else is picked, so a failing change can
        be cut down cell by cell.
        """
        changes = dict(start)
        for name, cells in picks.items():
            if name not in self.arrays or not len(cells):
                continue
            array, rng = self.arrays[name], np.random.default_rng(seed)
            picked = np.zeros(array.shape, bool)
            picked.flat[cells] = True
            given, old = parts_of(array), parts_of(array).copy()
            for cell, value in start.get(name, {}).items():
                old[cell] = value
            new = np.stack(
                [
                    self._vary(name, given[..., part], old[..., part], is_whole, picked, how, rng)
                    for part, is_whole in enumerate(whole_parts(array.dtype))
                ],
                axis=-1,
            )
            differs = ((new != old) & (old == old)).any(axis=-1)
            values = new[differs] if array.dtype.names else _short(new[differs][:, 0])
            if differs.any():
                at = map(tuple, np.argwhere(differs).tolist())
                changes[name] = start.get(name, {}) | dict(zip(at, values.tolist(), strict=True))
        return changes

    def of_one_sign(self, name: str) -> tuple[dict[Cell, Any], dict[Cell, Any]] | None:
        """The changes that leave no cell of an input positive, and those that leave none negative.

        Values are mirrored at zero, and shrunk only if they would leave the array's range, so that
        lengths usually stay. None if the input has one sign already, or must stay as it is.
        """
        array = self.arrays[name]
        if array.dtype.kind not in "if" or _sorted_rows(array) is not None:
            return None
        if (room := self.room(name, 0, 0)) is None:
            return None
        values = np.where(np.isfinite(array), array, 0).astype(float)
        if not values.min() < 0 < values.max():
            return None

        def mirrored(cells: Mask, limit: float) -> dict[Cell, Any]:
            new = -values[cells] * min(1, limit / np.abs(values[cells]).max())
            new = (np.trunc(new) if room.is_whole else new).astype(array.dtype)
            at = map(tuple, np.argwhere(cells).tolist())
            return dict(zip(at, _short(new).tolist(), strict=True))

        return mirrored(values > 0, -room.low), mirrored(values < 0, room.high)

    def room(self, name: str, flat: int, part: int) -> Room | None:
        """The values to which one number of an input may be set; None if it must stay."""
        if (name, part) not in self._rooms:
            self._rooms[name, part] = self._rooms_of(name, part)
        if (rooms := self._rooms[name, part]) is None:
            return None
        low, high, is_whole = rooms
        return Room(float(low.flat[flat]), float(high.flat[flat]), is_whole)

    def _rooms_of(self, name: str, part: int) -> tuple[AnyArray, AnyArray, bool] | None:
        array, use = self.arrays[name], self.uses[name]
        given = parts_of(array)[..., part]
        if given.dtype.kind in "bc" or not len(seen := given[np.isfinite(given)].astype(float)):
            return None
        # Floats that hold labels, counts or a mask stay whole.
        is_whole = bool((seen == np.rint(seen)).all())
        low, high = seen.min(), seen.max()
        is_permutation = is_whole and len(np.unique(seen)) == len(seen) == high - low + 1
        # Bytes that index something are pixels or text in a table, and have no structure to keep.
        is_structure = use.bounds or (use.indexes and (given.itemsize > 1 or use.indexes_itself))
        if is_whole and (is_structure or is_permutation):
            return None
        margin = 0 if is_whole else _MARGIN * (high - low)
        lows, highs = np.full(given.shape, low - margin), np.full(given.shape, high + margin)
        if (rows := _sorted_rows(given)) is not None:
            padded = np.pad(rows, ((0, 0), (1, 1)), "edge")
            ends = padded[:, :-2], padded[:, 2:]
            lows, highs = np.minimum(*ends), np.maximum(*ends)
        return lows, highs, is_whole

    def _vary(
        self,
        name: str,
        given: AnyArray,
        old: AnyArray,
        is_whole: bool,
        picked: Mask,
        how: How,
        rng: np.random.Generator,
    ) -> AnyArray:
        """One part of every cell of an input, with new values in the `picked` cells.

        `given` is the user's array, which sets the range, and `old` that array after earlier
        changes.
        """
        use = self.uses[name]
        is_index = is_whole and (use.indexes or use.bounds)
        is_linked = use.indexes_itself and old.max() < old.size
        if is_index and (how != "other" or old.size <= FEW or is_linked):
            return old
        # The identity is sorted only by the way, as the simplest permutation.
        is_identity = is_index and np.array_equal(old.ravel(), np.arange(old.size))
        needs_order = (
            use.bounds
            or use.is_searched
            or (use.indexes and not is_identity and not use.moves_itself)
        )
        rows = _sorted_rows(old) if needs_order else None
        if rows is not None:
            self.kept_sorted.add(name)
        if rows is not None and how != "nudge":
            return _between(rows, picked.reshape(rows.shape), is_whole, how, rng).reshape(old.shape)
        if is_index and (lists := _distinct_rows(old)) is not None:
            return _swapped(lists, picked.reshape(lists.shape), rng).reshape(old.shape)
        is_records = is_whole and old.ndim > 1 and old.shape[-1] <= FEW < old.size // old.shape[-1]
        width = old.shape[-1] if is_records else 1
        columns = zip(given.reshape(-1, width).T, old.reshape(-1, width).T, strict=True)
        new = np.stack([_drawn(*x, is_whole, how, rng) for x in columns], axis=1).reshape(old.shape)
        if rows is not None:
            ordered = np.sort(np.where(picked, new, old).reshape(rows.shape))
            return (ordered if (rows[:, 0] <= rows[:, -1]).all() else ordered[:, ::-1]).reshape(
                old.shape
            )
        if is_index and old.ndim == 1:
            place = np.arange(len(old))
            for points in (np.less, np.less_equal, np.greater, np.greater_equal):
                if points(old, place)[1:-1].all():
                    picked = picked & points(new, place)
        return np.where(picked, new, old)


def _is_frozen(value: Any) -> bool:
    """Whether the cells lie in tuples, and so cannot be set."""
    return isinstance(value, tuple) or (
        isinstance(value, list) and bool(value) and _is_frozen(value[0])
    )


def _short(values: AnyArray) -> AnyArray:
    """Float32 values as the shortest decimals that give them back."""
    return values.astype(str).astype(float) if values.dtype == np.float32 else values


def _drawn(
    given: AnyArray, column: AnyArray, is_whole: bool, how: How, rng: np.random.Generator
) -> AnyArray:
    """A new value for each cell of `column`, in the range of `given`. NaNs and infinities stay."""
    finite = np.isfinite(column)
    seen = given[np.isfinite(given)]
    if not len(seen):
        return column
    size = np.abs(seen) if seen.dtype.kind == "c" else seen
    low, high = seen[size.argmin()], seen[size.argmax()]
    if how == "nudge" and column.dtype.kind not in "bc":
        # About 0.1%: far more than float32's rounding, and too little to change the input's nature.
        # Of values far from zero that could be the whole range, and all would land on one end.
        scale = np.minimum(np.abs(column), 64 * (float(high) - float(low)))
        step = 1 if is_whole else scale * rng.uniform(2.0**-11, 2.0**-9, len(column))
        up, down = column.astype(float) + step, column.astype(float) - step
        moved = np.where((rng.random(len(column)) < 0.5) & (up <= high) | (down < low), up, down)
        new = np.clip(np.where(finite, moved, low), low, high).astype(column.dtype)
    elif how in ("below high", "above low"):
        extreme = high if how == "below high" else low
        others = np.sort(seen[seen != extreme])
        inner = others[-1 if how == "below high" else 0] if len(others) else extreme
        new = np.where(column == extreme, inner, column)
    elif how in ("high", "low"):
        new = np.full_like(column, high if how == "high" else low)
    else:
        new = rng.choice(seen, len(column))
    return np.where(finite, new, column)


def _sorted_rows(array: AnyArray) -> AnyArray | None:
    """The array as one row, or as its own rows, if those all ascend or all descend; else None."""
    if array.dtype.kind in "bc" or array.size < 3:
        return None
    for rows in (array.reshape(1, -1), array.reshape(-1, array.shape[-1])):
        ahead, behind = rows[:, 1:], rows[:, :-1]
        if ahead.size and ((ahead >= behind).all() or (ahead <= behind).all()):
            return rows
    return None


def _between(
    rows: AnyArray, picked: Mask, is_whole: bool, how: How, rng: np.random.Generator
) -> AnyArray:
    """Move picked cells of sorted rows so that the rows stay sorted.

    Only every second cell moves, and never the ends, so its neighbours stay put. Its distances to
    them stay between the smallest and the largest step in the array.
    """
    wide = rows.astype(float)
    steps = np.diff(wide)
    if how in ("below high", "above low"):
        return rows
    before, after = wide[:, :-2], wide[:, 2:]
    low = np.maximum(before + steps.min(), after - steps.max())
    high = np.minimum(before + steps.max(), after - steps.min())
    share = {"high": 1.0, "low": 0.0}.get(how, rng.random(low.shape))
    moved = low + share * (high - low)
    movable = (
        picked[:, 1:-1] & (np.arange(low.shape[1]) % 2 == rng.integers(2)) & np.isfinite(moved)
    )
    new = rows.copy()
    new[:, 1:-1][movable] = (np.rint(moved) if is_whole else moved)[movable]
    return new


def _distinct_rows(array: AnyArray) -> AnyArray | None:
    """The array as one row, or as its own rows, if none of those repeats a value; else None."""
    for rows in (array.reshape(1, -1), array.reshape(-1, array.shape[-1])):
        ordered = np.sort(rows)
        if rows.shape[1] > 1 and (ordered[:, 1:] != ordered[:, :-1]).all():
            return rows
    return None


def _swapped(rows: AnyArray, picked: Mask, rng: np.random.Generator) -> AnyArray:
    """Swap each picked cell with a random cell of its row, which keeps a permutation one."""
    new, partners = rows.copy(), rng.integers(rows.shape[1], size=rows.shape)
    for row, a in np.argwhere(picked).tolist():
        b = partners[row, a]
        new[row, a], new[row, b] = new[row, b], new[row, a]
    return new
