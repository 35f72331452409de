"""Solves for input values at which two values of a trace are exactly equal.

The few operations behind the two values are evaluated again with NumPy, on many candidate inputs at
once. A solution counts only if float32 computes it with no rounding, so that every right kernel
must see the same tie.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from matrixlog.check.reference import MOVES
from matrixlog.check.search.variation import Room
from matrixlog.model.recording import Number, Recording

Floats = NDArray[np.float64]

_GIVEN = ("input", "outside", "parameter", "constant")
_EXACT = "add subtract multiply divide square power negative absolute fabs floor_divide remainder"
"""Operations that a GPU gets exactly right on simple numbers, unlike `sqrt` or `exp`."""
_MOST_NODES = 96
"""Enough for two distances in three dimensions. Values further back are taken as they were."""
_CANDIDATES = 512
_GRID = 32
"""Candidates are multiples of a power of two, about this many across an input's range. Sums and
products of a few such numbers are exact."""


class Equation:
    """`left == right + offset`, for two nodes of a recording, as a function of the inputs behind.

    `room_of` gives the values that an input node may take, or None if it must stay as it is.
    `moved` has the inputs that already have new values, by node. They stay too.
    """

    def __init__(
        self,
        recording: Recording,
        sides: tuple[int, int, float],
        room_of: Callable[[int], Room | None],
        moved: dict[int, float],
    ) -> None:
        self._recording, self._sides = recording, sides
        self._steps: dict[int, tuple[Callable[..., Any], tuple[int, ...]]] = {}
        self._fixed: dict[int, float] = {0: 0.0}
        self.unknowns: dict[int, Room] = {}
        self._is_known = True
        queue = [node for node in dict.fromkeys(sides[:2]) if node]
        for node in queue:
            op = recording.site_of(node).op
            if op == "input" and node not in moved and (room := room_of(node)):
                self.unknowns[node] = room
            elif len(queue) < _MOST_NODES and (step := self._step(node, op)):
                self._steps[node] = step
                queue += [each for each in dict.fromkeys(step[1]) if each not in queue]
            else:
                value = self._fixed[node] = moved.get(node, float(recording.value[node]))
                # A float that was computed out of sight may be rounded otherwise on the GPU.
                self._is_known &= op in _GIVEN or value.is_integer()
        is_whole = all(recording.number[node] < Number.FLOAT for node in queue)
        self._narrow: type[np.floating[Any]] = np.float64 if is_whole else np.float32

    def _step(self, node: int, op: str) -> tuple[Callable[..., Any], tuple[int, ...]] | None:
        """The function that made a node, and its operands; None if it cannot be done again."""
        recording = self._recording
        left, right = int(recording.left[node]), int(recording.right[node])
        if not left or recording.number[node] in (Number.NONE, Number.COMPLEX):
            return None
        if op in MOVES:
            truncates = recording.number[node] < Number.FLOAT <= recording.number[left]
            return (np.trunc if truncates else np.positive), (left,)
        if op in ("maximum", "minimum", "fmax", "fmin"):  # Small moves leave the winner the same.
            return np.positive, (left if recording.value[left] == recording.value[node] else right,)
        if op not in _EXACT.split():
            return None
        function = getattr(np, op)
        operands = (left, right)[: function.nin]
        return (function, operands) if all(operands) else None

    def _values(self, table: Floats, *types: type[np.floating[Any]]) -> dict[int, Floats]:
        """Every node's value for each row of `table`, with the inputs converted to `types`."""
        values: dict[int, Any] = {**self._fixed, **dict(zip(self.unknowns, table.T, strict=True))}
        for each in types:
            values = {node: np.asarray(value, each) for node, value in values.items()}
        for node, (function, operands) in sorted(self._steps.items()):
            values[node] = function(*(values[each] for each in operands))
        return values

    def _gap(self, values: dict[int, Floats]) -> Floats:
        left, right, offset = self._sides
        return values[left] - values[right] - offset

    def solve(self, rng: np.random.Generator) -> dict[int, float] | None:
        """Values for the unknown inputs, by node, as near the old ones as were found; or None."""
        if not self.unknowns or not self._is_known:
            return None
        old = self._recording.value[list(self.unknowns)]
        low, high, is_whole = map(np.array, zip(*self.unknowns.values(), strict=True))
        with np.errstate(all="ignore"):
            step = 2.0 ** np.ceil(np.log2((high - low) / _GRID + np.finfo(np.float32).tiny))
            step = np.where(is_whole, 1, step)
            table = self._candidates(old, step, rng)
            table = np.where(is_whole, np.rint(table), table)
            table = table[((low <= table) & (table <= high)).all(axis=1)]
            narrow, wide = (
                self._values(table, self._narrow),
                self._values(table, self._narrow, np.float64),
            )
            is_tie = np.broadcast_to(self._gap(narrow) == 0, len(table))
            for node in self._steps:
                is_tie = is_tie & (narrow[node] == wide[node])
        if not is_tie.any():
            return None
        table = table[is_tie]
        nearest = table[(np.abs(table - old) / step).sum(axis=1).argmin()]
        return dict(zip(self.unknowns, nearest.tolist(), strict=True))

    def _candidates(self, old: Floats, step: Floats, rng: np.random.Generator) -> Floats:
        """Rows of values: grid points near the old ones, and others with one value solved for."""
        count = len(old)
        grid = (np.rint(old / step) + rng.integers(-3, 4, (_CANDIDATES, count))) * step
        starts = np.concatenate([np.tile(old, (count, 1)), grid])
        along = np.eye(count)[np.arange(len(starts)) % count] * step
        # Where the equation is linear in the chosen value, one secant step lands on the solution.
        gap = self._gap(self._values(starts))
        slope = self._gap(self._values(starts + along)) - gap
        solved = np.where(along > 0, starts - along * np.reshape(gap / slope, (-1, 1)), starts)
        # The step rounds, so a value that is compared as it stands is set to its rival instead.
        rivals = [*self._fixed.values(), *old]
        direct = [np.where(np.arange(count) == at, x, old) for at in range(count) for x in rivals]
        snapped = np.where(along > 0, np.rint(solved / step) * step, starts)
        return np.concatenate([direct, grid, solved, snapped])
