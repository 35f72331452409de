"""Grouping voxels into windows."""

import math
import operator
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gpu_ports.common.errors import InputError
from gpu_ports.common.kernels import ceil_div
from gpu_ports.common.word_arrays import empty
from gpu_ports.compaction import compact
from gpu_ports.scan import scan
from gpu_ports.sort import argsort, sort_pairs
from gpu_ports.window_attention.arrays import Array, voxels
from gpu_ports.window_attention.launch import for_each
from matrixlog import DeviceArray

PerAxis = int | Sequence[int]
"""One integer for all three axes, or one for each."""

_MAX_WIDTH = 64
_LANES = 128  # As in partition.wgsl.
_WORD = 1 << 32
_ALWAYS_COUNTED = 1 << 18  # Windows in the bounding box: a counter for each costs microseconds.


def per_axis(name: str, value: PerAxis) -> tuple[int, int, int]:
    try:
        a, b, c = map(operator.index, value if isinstance(value, Iterable) else (value,) * 3)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be an integer or three integers, not {value!r}") from None
    return a, b, c


def window_widths(window: PerAxis) -> tuple[int, int, int]:
    widths = per_axis("window", window)
    if not 1 <= min(widths) <= max(widths) <= _MAX_WIDTH:
        raise InputError(f"window must be from 1 to {_MAX_WIDTH} voxels wide, not {window!r}")
    return widths


def bias_rows(widths: Sequence[int]) -> int:
    """How many offsets there are between two voxels of a window."""
    return math.prod(2 * width - 1 for width in widths)


class Windows:
    """The rows `(batch, c0, c1, c2)` of `coords`, grouped by batch and `(c - shift) // window`.

    Windows are sorted by batch and then by axis, and so are the voxels within each. Making one
    waits for the device; using it again does not. Raises InputError for a duplicate voxel.
    """

    order: DeviceArray
    """The rows of `coords`, window after window."""

    def __init__(self, coords: Array, window: PerAxis = 7, shift: PerAxis = 0) -> None:
        self.window, self.shift = window_widths(window), per_axis("shift", shift)
        cells = voxels("coords", coords)
        count = len(cells)
        self.order, self._slots = empty(count), DeviceArray.empty((count, 4), np.uint32)
        if count == 0:
            return
        grid, windows_across = _layout(cells, (1, *self.window), (0, *self.shift))
        marks, duplicates = empty(count), empty(1)
        few = math.prod(windows_across) <= max(4 * count, _ALWAYS_COUNTED)
        tokens = (_counted if few else _sorted)(cells, grid, windows_across)
        both = {"grid": grid, "sorted": tokens, "duplicates": duplicates}
        for_each(count, "partition", "mark_windows", coords=cells, out=marks, **both)
        for_each(
            count, "partition", "fill_slots", marks=marks, out=self.order, slots=self._slots, **both
        )
        if duplicates.numpy()[0]:
            raise _duplicate(cells.numpy())

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __repr__(self) -> str:
        return f"<Windows of {self.window}, shifted by {self.shift}: {len(self.order):,} tokens>"

    @cached_property
    def starts(self) -> DeviceArray:
        """Window `w` holds `order[starts[w]:starts[w + 1]]`."""
        if len(self.order) == 0:
            return DeviceArray.zeros(1, np.uint32)
        return compact(self._from_slots("flag_starts", len(self.order) + 1), indices=True)

    @cached_property
    def pairs(self) -> int:
        """The cells of all blocks together: a window of n tokens has n * n."""
        sizes = np.diff(self.starts.numpy()).astype(np.int64)
        return int(sizes @ sizes)

    @cached_property
    def _rows(self) -> DeviceArray:
        """For each position in `order`, the first pair of its row."""
        return scan(self._from_slots("row_lengths", len(self.order)))

    def _from_slots(self, entry: str, count: int) -> DeviceArray:
        out = empty(count)
        for_each(count, "partition", entry, slots=self._slots, out=out)
        return out


def windows_of(coords: Array | Windows, window: PerAxis, shift: PerAxis) -> Windows:
    """The partition of `coords`, or `coords` itself if it is that partition already."""
    if not isinstance(coords, Windows):
        return Windows(coords, window, shift)
    if (coords.window, coords.shift) != (window_widths(window), per_axis("shift", shift)):
        raise InputError(
            f"the Windows have window={coords.window} and shift={coords.shift}, "
            f"not window={window} and shift={shift}"
        )
    return coords


Grid = dict[str, tuple[int, ...]]


def _layout(
    coords: DeviceArray, widths: tuple[int, ...], shifts: tuple[int, ...]
) -> tuple[Grid, list[int]]:
    """Where the windows lie, and how many of them span the coordinates along each axis."""
    workgroups = min(ceil_div(len(coords), 4 * _LANES), 256)
    boxes = DeviceArray.empty((2 * workgroups, 4), np.int32)
    for_each(workgroups * _LANES, "partition", "bound", coords=coords, boxes=boxes)
    corners = boxes.numpy()
    least, greatest = corners.min(axis=0).tolist(), corners.max(axis=0).tolist()
    phase = [(least[axis] - shifts[axis]) % widths[axis] for axis in range(4)]
    across = [(greatest[axis] - least[axis] + phase[axis]) // widths[axis] + 1 for axis in range(4)]
    return {"least": tuple(least), "phase": tuple(phase), "width": widths}, across


def _counted(coords: DeviceArray, grid: Grid, windows_across: list[int]) -> DeviceArray:
    """The tokens by window, with a counter for every window of their bounding box.

    That takes three dispatches, where the radix sort takes three for each byte of its keys.
    """
    count, [(weights, windows)] = len(coords), _key_words(windows_across)
    sizes, arrivals, tokens = DeviceArray.zeros(windows, np.uint32), empty(count), empty(count)
    both = {"coords": coords, "grid": grid, "weights": tuple(weights)}
    for_each(count, "partition", "count_tokens", sizes=sizes, out=arrivals, **both)
    starts = scan(sizes)
    for_each(
        count, "partition", "place_tokens", starts=starts, arrivals=arrivals, out=tokens, **both
    )
    return tokens


def _sorted(coords: DeviceArray, grid: Grid, windows_across: list[int]) -> DeviceArray:
    """The tokens by window. One sort does, unless their bounding box has over 2**32 windows."""
    count, order = len(coords), None
    for weights, values in _key_words(windows_across):
        keys = empty(count)
        bindings = {"coords": coords, "grid": grid, "weights": tuple(weights), "out": keys}
        bits = (values - 1).bit_length()
        if order is None:
            for_each(count, "partition", "first_keys", **bindings)
            order = argsort(keys, bits=bits)
        else:
            for_each(count, "partition", "later_keys", sorted=order, **bindings)
            _, order = sort_pairs(keys, order, bits=bits)
    assert order is not None
    return order


def _key_words(radices: list[int]) -> list[tuple[list[int], int]]:
    """Packs digits into 32-bit words, the last digits first.

    For each word, the weight of every digit in it and the number of values that it can take.
    """
    words = []
    weights, values = [0] * len(radices), 1
    for digit in reversed(range(len(radices))):
        if values * radices[digit] > _WORD:
            words.append((weights, values))
            weights, values = [0] * len(radices), 1
        if radices[digit] > 1:
            weights[digit] = values
            values *= radices[digit]
    return [*words, (weights, values)]


def _duplicate(coords: NDArray[np.int32]) -> InputError:
    order = np.lexsort(coords.T)
    position = (coords[order[1:]] == coords[order[:-1]]).all(axis=1).argmax()
    first, second = order[position : position + 2]
    voxel = tuple(coords[first].tolist())
    return InputError(f"duplicate voxel {voxel}: it stands in rows {first} and {second}")
