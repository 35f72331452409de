"""The host's part in telling an overflow from the function's own infinities. See `overflows`."""

import cmath
import weakref
from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from matrixlog.draft.runtime.faults import POLE
from matrixlog.gpu import DeviceArray
from matrixlog.model.errors import DraftError

_FIRST_CELLS = 1 << 16
"""Fewer would be read back no sooner."""


class Causes:
    """Whether the host has given the kernels of one call an infinity or a NaN.

    Arguments are searched only if a kernel reports such a result, so other calls pay nothing.
    """

    _latest: ClassVar["weakref.ref[Causes] | None"] = None

    def __init__(self) -> None:
        self._is_found = False
        self._arguments: list[weakref.ref[NDArray[Any] | DeviceArray]] = []
        self._held: list[NDArray[Any] | DeviceArray] = []
        """The same, kept until the read-back or the next call. A long run of calls with no
        read-back would otherwise keep all its arrays in memory."""

    def argument(self, given: NDArray[Any] | DeviceArray, *, is_written: bool) -> None:
        """An array to search if need be. What a kernel overwrites cannot be, and so is trusted."""
        if given.dtype.kind not in "fc":
            return
        self._is_found |= is_written and isinstance(given, DeviceArray)
        self._arguments.append(weakref.ref(given))
        if not self._held:
            if earlier := Causes._latest and Causes._latest():
                earlier._held = []
            Causes._latest = weakref.ref(self)
        self._held.append(given)

    def array(self, made: NDArray[Any]) -> None:
        if made.dtype.kind in "fc" and not self._is_found:
            self._is_found = not np.isfinite(made).all()

    def scalar(self, argument: Any) -> None:
        self._is_found |= not cmath.isfinite(argument)

    def scalars(self, values: Iterable[Any]) -> None:
        """What the host has worked out. An infinity is no cause: it mostly starts a search."""
        self._is_found = self._is_found or any(each != each for each in values)

    def judge(self, report: int, source: str) -> None:
        """Raise if `report`, a fault word of kind 0, tells of a result that nothing explains."""
        self._is_found |= report == POLE
        while self._arguments and not self._is_found:
            given = self._arguments.pop()()
            self._is_found = given is None or _has_any(given)
        if not self._is_found:
            raise DraftError(
                f"{source}, line {report}: a result is infinite or NaN, since a value on the way "
                "is beyond the range of 32-bit floats. Draft again with --float64."
            )


def _has_any(given: NDArray[Any] | DeviceArray) -> bool:
    """Whether some cell is not finite. Data with gaps has one early, so the pieces start small."""
    start, rows = 0, max(1, _FIRST_CELLS * len(given) // max(1, given.size))
    while start < len(given):
        piece = given[start : start + rows]
        if not np.isfinite(piece.numpy() if isinstance(piece, DeviceArray) else piece).all():
            return True
        start, rows = start + rows, 4 * rows
    return False
