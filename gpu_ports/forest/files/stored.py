"""An image as its file holds it, and a view of it with the axes in another order."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

UNNAMED = "q"
"""The letter of an axis that is none of t, z, y, x and c, or whose meaning is not known."""
_MICROMETRES = {
    **dict.fromkeys(("um", "µm", "μm", "\\u00b5m", "micron", "microns", "micrometer"), 1.0),
    **{"nm": 1e-3, "nanometer": 1e-3, "mm": 1e3, "millimeter": 1e3, "cm": 1e4, "centimeter": 1e4},
    **{"m": 1e6, "meter": 1e6, "inch": 25400.0, "å": 1e-4, "angstrom": 1e-4},
}


def micrometres(unit: str) -> float | None:
    """The length of a unit, as files spell it, or None if it is not known."""
    return _MICROMETRES.get(unit.lower())


@dataclass(frozen=True)
class Spacing:
    """The size of a pixel along those of z, y and x for which a file gives one."""

    sizes: Mapping[str, float] = field(default_factory=dict)
    unit: str = ""

    @classmethod
    def of(cls, lengths: Mapping[str, tuple[Any, str]]) -> "Spacing":
        """From a size and a unit for each axis. Sizes that are missing or 0 are left out."""
        given = {a: (float(n), u) for a, (n, u) in lengths.items() if a in "zyx" and n}
        given = {axis: pair for axis, pair in given.items() if 0 < pair[0] < math.inf}
        units = {unit for _, unit in given.values()}
        if len(units) <= 1:
            return cls({axis: size for axis, (size, _) in given.items()}, "".join(units))
        known = {axis: size * (micrometres(unit) or 0) for axis, (size, unit) in given.items()}
        return cls({axis: size for axis, size in known.items() if size}, "um")

    def along(self, axes: str) -> tuple[float, ...] | None:
        """The sizes along `axes`, if all are known."""
        return tuple(self.sizes[a] for a in axes) if set(axes) <= set(self.sizes) else None


@dataclass(frozen=True)
class Stored:
    """`cells` slices like a NumPy array, and may lie on disk."""

    cells: Any
    axes: str | None
    """A letter of "tzyxc", or UNNAMED, for each axis. None if the file does not name them."""
    spacing: Spacing = field(default_factory=Spacing)
    samples: bool = False
    """Whether the axis c is the samples of a colour image, as in RGB."""
    alpha: bool = False
    """Whether the last channel is opacity."""
    lossy: bool = False
    palette: NDArray[np.uint8] | None = None
    """If the cells are indices, the RGB or RGBA of each."""
    is_lookup_table: bool = False
    """Whether the cells are measured intensities, and the palette only tints them for display."""
    white: int | None = None
    """Where 0 stands for white: the value that does in other files."""


class Arranged:
    """A view of `cells` whose axis n is their axis `order[n]`, or a new one of length 1 for None.

    It takes integers, slices and `...`, and reads or writes only the cells asked for. What is read
    passes through `convert`. With `channels`, only so many cells of the last axis are seen.
    """

    def __init__(
        self,
        cells: Any,
        order: list[int | None],
        convert: Callable[[NDArray[Any]], NDArray[Any]] = np.asarray,
        channels: int | None = None,
    ) -> None:
        self._cells, self._order, self._convert = cells, order, convert
        shape = [1 if axis is None else int(cells.shape[axis]) for axis in order]
        self.shape = (*shape[:-1], shape[-1] if channels is None else channels)
        self.dtype: np.dtype[Any] = cells.dtype

    def first_channels(self, count: int) -> "Arranged":
        return Arranged(self._cells, self._order, self._convert, min(count, self.shape[-1]))

    def close(self) -> None:
        """Let go of the cells, and so of a mapped file, wherever this view is still held."""
        self._cells = None

    def _parts(self, index: Any) -> tuple[list[range], tuple[Any, ...], tuple[slice, ...]]:
        """The range along each axis, an index that drops the integers' axes, and one for cells."""
        given = list(index) if isinstance(index, tuple) else [index]
        at = given.index(...) if ... in given else len(given)
        given[at : at + 1] = [slice(None)] * (len(self.shape) - len(given) + (... in given))
        picked = [range(length)[each] for length, each in zip(self.shape, given, strict=True)]
        spans = [each if isinstance(each, range) else range(each, each + 1) for each in picked]
        dropped = tuple(slice(None) if isinstance(each, range) else 0 for each in picked)
        own = (spans[self._order.index(axis)] for axis in range(len(self._cells.shape)))
        return spans, dropped, tuple(slice(each.start, each.stop, each.step) for each in own)

    @property
    def _moved(self) -> list[int]:
        return [axis for axis in self._order if axis is not None]

    def __getitem__(self, index: Any) -> NDArray[Any]:
        spans, dropped, own = self._parts(index)
        block = np.transpose(self._cells[own], self._moved).reshape([len(s) for s in spans])
        return self._convert(block[dropped])

    def __setitem__(self, index: Any, values: NDArray[Any]) -> None:
        spans, _, own = self._parts(index)
        lengths = [len(s) for s, axis in zip(spans, self._order, strict=True) if axis is not None]
        self._cells[own] = np.reshape(values, lengths).transpose(np.argsort(self._moved))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[...], dtype)
