"""Moves float inputs to just either side of the reference's thresholds.

A threshold, a bin's edge or a clamp that is slightly off shows only in the few values between the
right and the wrong one, and a small random input has none there. So for each such decision in the
code a few inputs are put close to where it turns, though well clear of a close call.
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
_MOST_SITES = 24  # Solving takes about 5 ms for each decision in the code.
_NEAREST = 2.0**-12
_DISTANCES = [side * share for share in (_NEAREST, _NEAREST, 2.0**-9, 2.0**-7) for side in (1, -1)]
"""From a threshold, as shares of the input, for a few executions of each decision. The nearest is
2,000 ULP away and meets a slip in digit 4. Where two formulas join smoothly, only the others do."""
_PAST = 1 / 16
"""How far past a clamp, as a share of the input's range. Right beside it, it changes nothing."""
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
        nodes = np.flatnonzero(decides & from_data)
        sites = recording.site[nodes]
        moved: dict[int, float] = {}
        for site in self._rng.permutation(np.unique(sites))[:_MOST_SITES].tolist():
            executions = self._rng.permutation(nodes[sites == site])
            for node, distance in zip(executions, _DISTANCES, strict=False):
                if values := self._beside(int(node), distance, moved):
                    moved |= values
                    yield Tie(recording.sites[site], values)

    def _beside(self, node: int, distance: float, moved: dict[int, float]) -> dict[int, float]:
        """A new value for one input that lies `distance` from where `node` turns, or none."""
        recording = self._recording
        op = recording.site_of(node).op
        left, right, offset = int(recording.left[node]), int(recording.right[node]), 0.0
        if op in _ROUNDINGS:
            x = recording.value[left]
            offset = float(np.floor(x) + 0.5 if op == "rint" else np.rint(x))
        crossing = _Crossing(recording, (left, right, offset), self._room, moved)
        if not (floats := [at for at, room in crossing.unknowns.items() if not room.is_whole]):
            return {}
        unknown = floats[self._rng.integers(len(floats))]
        room = crossing.unknowns[unknown]
        width = room.high - room.low
        if op in _CLAMPS:
            room = self._widened(unknown, room)
        elif op in _ORDERS and not self._graph.from_data[[left, right]].all():
            wide = self._widened(unknown, room)
            room = Room(min(room.low, wide.low), max(room.high, wide.high), room.is_whole)
        if (root := crossing.root(unknown, room)) is None:
            return {}
        # At zero the input has no size to go by, so a small share of the range stands in.
        scale = float(np.clip(abs(root), width * _NEAREST, width))
        value = root + (
            math.copysign(width * _PAST, distance) if op in _CLAMPS else scale * distance
        )
        return {unknown: value} if room.low <= value <= room.high else {}

    def _widened(self, node: int, room: Room) -> Room:
        """An input's room with more at both ends. Positive values and fractions stay so."""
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
        return Room(low, high, room.is_whole)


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

    def root(self, unknown: int, room: Room) -> float | None:
        """The value of one input, nearest its old one, at which the gap changes its sign."""
        old = self._recording.value[list(self.unknowns)]
        column, (low, high, _) = list(self.unknowns).index(unknown), room
        table: Floats = np.tile(old, (_POINTS, 1))
        for _zoom in range(_ZOOMS):
            table[:, column] = points = np.linspace(low, high, _POINTS)
            with np.errstate(all="ignore"):
                signs = np.sign(np.broadcast_to(self._gap(self._values(table)), _POINTS))
            if not len(changes := np.flatnonzero(np.abs(np.diff(signs)) > 0)):
                return None
            at = changes[np.abs(points[changes] - old[column]).argmin()]
            low, high = points[at], points[at + 1]
        return float(low + high) / 2
