"""Which two axes of an array are its picture: the rows and the columns that a map draws."""

from collections.abc import Sequence

Plane = tuple[int, int]
"""The axis that runs down a drawing, and the one that runs across it."""

_FEW_CHANNELS = 4
"""Colours with alpha, and the components of a vector or quaternion, are at most this many."""
_LATTICE_DIRECTIONS = 9
"""The directions of the usual 2D lattice-Boltzmann grid, and the cells of a 3x3 tensor."""


def is_channel_last(shape: Sequence[int]) -> bool:
    """Whether the last axis looks like the channels of an image, as in `image[y, x, 3]`."""
    if len(shape) < 3:
        return False
    *_, height, width, channels = shape
    side = min(height, width)
    if channels == _LATTICE_DIRECTIONS:
        return side > _FEW_CHANNELS and channels not in (height, width)
    return channels < side and (channels <= _FEW_CHANNELS or 2 * channels <= side)


def plane_of(shape: Sequence[int], chosen: Plane | None = None) -> Plane:
    """The plane to draw, as non-negative axes. A number or a row counts as having two axes.

    That is `chosen` for an array of three or more axes that has both of them. Otherwise it is the
    last two axes, or the two before the channels.
    """
    rank = max(2, len(shape))
    if chosen and rank > 2 and all(-rank <= axis < rank for axis in chosen):
        down, across = (axis % rank for axis in chosen)
        if down != across:
            return down, across
    last = rank - 1 - is_channel_last(shape)
    return last - 1, last
