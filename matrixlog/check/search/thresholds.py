"""Moves inputs to just either side of the reference's thresholds.

A threshold, a bin's edge or a clamp that is slightly off shows only in the few values between the
right and the wrong one, and a small random input has none there. So for each such decision in the
code a few inputs are put close to where it turns, though well clear of a close call. Others
go past each clamp, and past both ends of each table that is searched.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from matrixlog.check.cells import parts_of
from matrixlog.check.reference import MOVES
from matrixlog.check.search.borders import Borders, Tie
from matrixlog.check.search.equation import Equation, Floats
from matrixlog.check.search.variation import Room
from matrixlog.model.recording import Number

_ORDERS = ("less", "less_equal", "greater", "greater_equal")
_ROUNDINGS = ("floor", "ceil", "trunc", "rint")
_CLAMPS = ("maximum", "minimum", "fmax", "fmin")
_SEARCHES = ("searchsorted", "digitize")
_SHORTEST_TABLE = 5  # Five random values ascend by chance once in 120 times.
_MOST_SITES = 24  # Solving takes about 5 ms for each decision in the code.
_NEAREST = 2.0**-12
_DISTANCES = [side * share for share in (_NEAREST, _NEAREST, 2.0**-9, 2.0**-7) for side in (1, -1)]
"""From a threshold, as shares of the input, for a few executions of each decision. The nearest is
2,000 ULP away and meets a slip in digit 4. Where two formulas join smoothly, only the others do."""
_PAST = 1 / 16
"""How far past a clamp or a table, as a share of the input's range. At it, nothing changes."""
_REACH = 1 / 4
"""How far outside the range a clamp or threshold is looked for. It shows that the code expects
such values."""
_POINTS, _ZOOMS = 65, 4  # The crossing is found to 64**-4 of the range, float32's resolution.


class Thresholds(Borders):
    """As `Borders`, but with values beside the borders in place of exact ties."""

    def _ties(self) -> Iterator[Tie]:
        recording, from_data = self._recording, self._graph.from_data
        left, right = recording.left, recording.right
        is_float = recording.number == Number.FLOAT
        decides = recording.nodes_with([*_ORDERS, *_ROUNDINGS]) & (is_float[left] | is_float[right])
        decides |= recording.nodes_with(_CLAMPS) & (from_data[left] != from_data[right])
        moved: dict[int, float] = {}
        for chosen, move in (
            (recording.nodes_with([*_SEARCHES, *_ORDERS]), self._off_the_table),
            (decides, self._beside),
        ):
            nodes = np.flatnonzero(chosen & from_data)
            sites = recording.site[nodes]
            for site in self._rng.permutation(np.unique(sites))[:_MOST_SITES].tolist():
                executions = self._rng.permutation(nodes[sites == site])
                for node, distance in zip(executions, _DISTANCES, strict=False):
                    if values := move(int(node), distance, moved):
                        moved |= values
                        yield Tie(recording.sites[site], values)

    def _beside(self, node: int, distance: float, moved: dict[int, float]) -> dict[int, float]:
        """A new value for one input that lies `distance` from where `node` turns, or none."""
        recording, from_data = self._recording, self._graph.from_data
        op = recording.site_of(node).op
        left, right, offset = int(recording.left[node]), int(recording.right[node]), 0.0
        if op in _CLAMPS:
            sides = (left, right, offset) if from_data[left] else (right, left, offset)
            return self._past(sides, -1 if "max" in op else 1, moved, may_touch_end=True)
        if op in _ROUNDINGS:
            x = recording.value[left]
            offset = float(np.floor(x) + 0.5 if op == "rint" else np.rint(x))
        crossing = _Crossing(recording, (left, right, offset), self._room, moved)
        if not (floats := [at for at, room in crossing.unknowns.items() if not room.is_whole]):
            return {}
        unknown = floats[self._rng.integers(len(floats))]
        room = crossing.unknowns[unknown]
        width = room.high - room.low
        if op in _ORDERS and from_data[left] != from_data[right]:
            wide = self._widened(unknown, room)
            room = Room(min(room.low, wide.low), max(room.high, wide.high), room.is_whole)
        if (found := crossing.root(unknown, room)) is None:
            return {}
        root, slope = found
        # At zero the input has no size to go by, so a small share of the range stands in.
        value = root + slope * distance * float(np.clip(abs(root), width * _NEAREST, width))
        return {unknown: value} if room.low <= value <= room.high else {}

    def _off_the_table(
        self, node: int, distance: float, moved: dict[int, float]
    ) -> dict[int, float]:
        """If `node` searches a sorted table, an input that puts the key past one of its ends."""
        recording = self._recording
        key, table = int(recording.left[node]), int(recording.right[node])
        entries: Floats | None
        if recording.site_of(node).op in _SEARCHES:
            entries = recording.value[self._leaves(table)]
        elif (entries := self._table_of(table)) is None:
            key, entries = table, self._table_of(key)
        if entries is None or not self._graph.from_data[key] or self._table_of(key) is not None:
            return {}
        end = float(entries.max() if distance > 0 else entries.min())
        return self._past((key, 0, end), 1 if distance > 0 else -1, moved, may_touch_end=False)

    def _leaves(self, tree: int) -> list[int]:
        recording, nodes, leaves = self._recording, [tree], []
        for node in nodes:
            if recording.site_of(node).op == "join":
                nodes += filter(None, (int(recording.left[node]), int(recording.right[node])))
            else:
                leaves.append(node)
        return leaves

    def _table_of(self, node: int) -> Floats | None:
        """The input whose cell this node holds, if that is a vector in ascending order."""
        source = int(self._source[node])
        if self._recording.site_of(source).op != "input" or not (place := self._place(source)):
            return None
        array = self._trials.variation.arrays[place[0]]
        if array.ndim != 1 or array.dtype.kind not in "iuf" or array.size < _SHORTEST_TABLE:
            return None
        return array.astype(float) if (array[1:] >= array[:-1]).all() else None

    def _past(
        self, sides: tuple[int, int, float], side: int, moved: dict[int, float], may_touch_end: bool
    ) -> dict[int, float]:
        """A new value for one input that gives the gap between `sides` the sign `side`.

        With `may_touch_end` it may be the very end of the room, as 1 is for `min(int(8 * x), 7)`.
        """
        crossing = _Crossing(self._recording, sides, self._room, moved)
        if not crossing.unknowns:
            return {}
        unknown = list(crossing.unknowns)[self._rng.integers(len(crossing.unknowns))]
        room = crossing.unknowns[unknown]
        step = max(_PAST * (room.high - room.low), room.is_whole)
        room = self._widened(unknown, room)
        if (found := crossing.first_past(unknown, room, side)) is None:
            return {}
        value = found[0] + found[1] * step
        if not may_touch_end and not room.low <= value <= room.high:
            return {}
        value = float(np.clip(value, room.low, room.high))
        return {unknown: float(np.rint(value)) if room.is_whole else value}

    def _widened(self, node: int, room: Room) -> Room:
        """An input's room with more at both ends. Positive values, fractions and bytes stay so."""
        place = self._place(node)
        assert place is not None
        given = parts_of(self._trials.variation.arrays[place[0]])[..., place[2]]
        least, most = np.nanmin(given), np.nanmax(given)
        if room.low > least or room.high < most:  # It must stay between its neighbours.
            return room
        reach = _REACH * (room.high - room.low)
        low, high = room.low - reach, room.high + reach
        if least >= 0:
            low, high = max(low, 0), min(high, 1) if most <= 1 else high
        if room.is_whole:
            limits = np.iinfo(given.dtype if given.dtype.kind in "iu" else np.int64)
            top = 255 if least >= 0 and most <= 255 else 2**31 - 1
            low = min(least, math.ceil(max(low, limits.min, -(2**31))))
            high = max(most, math.floor(min(high, limits.max, top)))
        return Room(float(low), float(high), room.is_whole)


class _Crossing(Equation):
    """Finds where the two sides cross, through any elementwise function, and not exactly."""

    def _step(self, node: int, op: str) -> tuple[Callable[..., Any], tuple[int, ...]] | None:
        function, recording = getattr(np, op, None), self._recording
        if op in MOVES or not isinstance(function, np.ufunc):
            return super()._step(node, op)
        operands = (int(recording.left[node]), int(recording.right[node]))[: function.nin]
        is_real = all(recording.number[x] in (Number.INT, Number.FLOAT) for x in (node, *operands))
        takes_floats = "d" * function.nin + "->d" in function.types
        return (function, operands) if is_real and takes_floats else None

    def _gaps(self, unknown: int, points: Floats) -> Floats:
        """The gap at each of these values of one input."""
        table: Floats = np.tile(self._recording.value[list(self.unknowns)], (len(points), 1))
        table[:, list(self.unknowns).index(unknown)] = points
        with np.errstate(all="ignore"):
            return np.broadcast_to(self._gap(self._values(table)), len(points))

    def first_past(self, unknown: int, room: Room, side: int) -> tuple[float, int] | None:
        """Roughly where one input gives the gap the sign `side`, and in which direction.

        A gap of zero is not past: behind a `floor` it stays zero for a whole step.
        """
        points = np.linspace(room.low, room.high, _POINTS)
        turns = np.diff((side * self._gaps(unknown, points) > 0).astype(int))
        if not len(changes := np.flatnonzero(turns)):
            return None
        at = changes[np.abs(points[changes] - self._recording.value[unknown]).argmin()]
        return float(points[at + (turns[at] > 0)]), int(turns[at])

    def root(self, unknown: int, room: Room) -> tuple[float, int] | None:
        """The value of one input, nearest its old one, at which the gap changes its sign.

        With it comes 1 if the gap rises there, and -1 if it falls.
        """
        low, high, _ = room
        for _zoom in range(_ZOOMS):
            points = np.linspace(low, high, _POINTS)
            signs = np.sign(self._gaps(unknown, points))
            if not len(changes := np.flatnonzero(np.abs(np.diff(signs)) > 0)):
                return None
            at = changes[np.abs(points[changes] - self._recording.value[unknown]).argmin()]
            low, high = points[at], points[at + 1]
        return float(low + high) / 2, 1 if signs[at + 1] > signs[at] else -1
