"""Fits a kernel's workgroups to the sizes of one launch.

A drafted kernel leaves the shape of its workgroups to WGSL's `override` constants, since no one
shape suits both a (3, n) and an (n, 3) array. Nearly every length here is a power of two, so a
kernel is compiled for only a few shapes, however many sizes it meets.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np

from matrixlog.gpu import DeviceArray, Kernel, device
from matrixlog.model.errors import DraftError

LANES = 256
"""The invocations of a workgroup: the most that every adapter allows."""
LARGE_BLOCK = 8
"""The longest side of the block of cells that an invocation of a product keeps in registers."""
_BLOCK = 4
"""The side where large blocks would be too few to fill the GPU."""
_BLOCK_ROW = 8
"""Blocks along x in a workgroup. A subgroup then covers 8 x 4, and so touches the fewest rows."""
_FULL = 2**18
"""Invocations that fill a large GPU. An H100 holds 270,336 at a time."""
_ROW = 32
"""Neighbours along x whose accesses the memory system serves as one."""
_ROWS = 2
"""The cells of a stencil that an invocation takes. More gain nothing on an H100."""
_SECTOR = 8
"""The fewest neighbours along x that waste nothing: memory is fetched 32 bytes at a time."""
_MOST_ALONG_Z = 64
_MOST_STRIDDEN = 2**31 - 8 * _FULL
"""An index goes a few strides past its loop's end, and must not leave `i32` there."""
_SMALL = 2**14
"""Launches of so few iterations take no time in any shape, and so all get the same one. That saves
compiling others, and has small tests run the trees and blocks that large launches rely on."""
_MOST_FIXED = 32
"""The greatest size that a kernel is compiled for. A loop of 64 gained nothing by it."""
_LEAST_TERMS = 8
"""Of an invocation that shares a loop. With fewer, combining the shares costs what it saves."""
_LEAST_TERMS_OF_A_PIECE = 32
"""The same where workgroups share a loop, which takes a second dispatch."""
_LEAST_TERMS_OF_A_BLOCK = 128
"""The same for large blocks, which take longer to hand on."""
_MOST_TERMS = 2048
"""More than these are shared even if the GPU is full. A shorter sum loses fewer digits, and a block
of 16 such sums stays under the 65,535 turns at which Mesa 22 cuts a loop."""
_FEWEST_PIECES = 4
"""Fewer would gain less than that dispatch costs."""

Axis = Literal["x", "y"]
Counts = tuple[int, ...]


@dataclass(frozen=True)
class Dispatch:
    overrides: tuple[tuple[str, int], ...]
    invocations: Counts


@dataclass(frozen=True)
class Grid:
    dispatches: tuple[Dispatch, ...] = ()
    workgroups: int = 0
    """Those of the first dispatch."""
    handed_on: int = 0
    """How many results of each fold a first dispatch leaves for a second."""

    def pieces(self, dtype: type[np.generic], folds: int = 1) -> DeviceArray:
        """An array for those results, or with a single dispatch one that is never touched."""
        if self.handed_on:
            return DeviceArray.empty(self.handed_on * folds, dtype)
        return _untouched(device(), dtype.__name__)


@lru_cache(maxsize=16)
def _untouched(_: object, dtype: str) -> DeviceArray:
    """One for each device and type: a new array costs about as much as a launch."""
    return DeviceArray.empty(1, dtype)


@lru_cache(maxsize=1024)
def variant(kernel: Kernel, overrides: tuple[tuple[str, int], ...]) -> Kernel:
    return kernel.entry(**dict(overrides)) if overrides else kernel


@lru_cache(maxsize=4096)
def fitted(
    *counts: int,
    strides: bool = False,
    rows: bool = False,
    teams: Axis | None = None,
    pieces: bool = False,
    blocks: int = 0,
    **fixed: int,
) -> Grid:
    """The grid for so many iterations along x, y and z, to give to `launch` and `partials`.

    With `strides` the kernel loops over its iterations, so that few workgroups will do, and with
    `rows` over a few along y. `teams` is the axis whose count is that of an inner loop, which as
    many invocations share as seems best. With `pieces` several workgroups may share it, and with
    `blocks` an invocation may work out a square of cells with up to that side. Any other keyword is
    an override that takes a size, such as the length of an inner loop, if that is small enough to
    unroll.
    """
    counts = tuple(map(int, counts))
    axis = "xy".index(teams) if teams else None
    if min(count for each, count in enumerate(counts) if each != axis) < 1:
        return Grid()
    if strides and max(counts) > _MOST_STRIDDEN:
        raise DraftError(f"A loop of {max(counts):,} iterations is too long for 32-bit indices.")
    is_small = math.prod(max(count, 1) for count in counts) <= _SMALL
    is_small &= len(counts) == 1 or max(counts) <= _SMALL // _ROW
    more = {name: int(n) for name, n in fixed.items() if 0 < n <= _MOST_FIXED and not is_small}
    if axis is not None:
        terms, outputs = max(counts[axis], 0), (*counts[:axis], *counts[axis + 1 :])
        if is_small and blocks:
            sides, few = [_BLOCK_ROW, LANES // _BLOCK_ROW], _groups(outputs, [_BLOCK] * 2)
            return _then_gathered(outputs, tuple(few), sides, axis, 1, {"BLOCK": _BLOCK})
        if is_small:
            sides = _sides((LANES,) * len(outputs), LANES // _SECTOR, _SECTOR)
            return _then_gathered(outputs, outputs, sides, axis, _SECTOR, {})
        if blocks and min(outputs) >= _ROW:
            return _for_blocks(outputs, terms, blocks, more)
        # With a long loop inside the shared one, a subgroup of few outputs touches fewer rows.
        least = _ROW if any(size > _MOST_FIXED for size in fixed.values()) else 1
        return _for_teams(outputs, terms, axis, pieces, least, more)
    if rows and (is_small or (counts[1] >= _ROW and math.prod(counts) >= _ROWS * _FULL)):
        counts, more = (counts[0], -(-counts[1] // _ROWS), *counts[2:]), more | {"ROWS": _ROWS}
    sides = _sides((LANES,) * len(counts) if is_small else counts, LANES)
    groups = _fewer(_groups(counts, sides)) if strides else _groups(counts, sides)
    return Grid((_dispatch(sides, groups, more),), math.prod(groups))


def _power_above(count: int) -> int:
    return 1 << max(count - 1, 0).bit_length()


def _groups(counts: Counts, sides: list[int]) -> list[int]:
    return [-(-count // side) for count, side in zip(counts, sides, strict=True)]


def _fewer(groups: list[int]) -> list[int]:
    """No more workgroups than fill the GPU, with about as many strides for each to make."""
    fewer = list(groups)
    while (excess := math.prod(fewer) * LANES / _FULL) > 1:
        longest = fewer.index(max(fewer))
        fewer[longest] = int(fewer[longest] / min(excess, 2))
    return [-(-count // -(-count // few)) for count, few in zip(groups, fewer, strict=True)]


def _sides(counts: Counts, lanes: int, row: int = _ROW) -> list[int]:
    """Lays `lanes` over the axes: a row along x, then what each axis can use, and the rest on x."""
    sides = [1] * len(counts)
    for axis, most in [(0, row), (1, LANES), (2, _MOST_ALONG_Z)][: len(counts)]:
        sides[axis] = min(_power_above(counts[axis]), most, lanes // math.prod(sides))
    sides[0] *= lanes // math.prod(sides)
    return sides


def _dispatch(sides: list[int], groups: list[int], more: dict[str, int]) -> Dispatch:
    """The last side is left out: the kernel works it out from the others."""
    shape = dict(zip(("LANES_X", "LANES_Y"), sides[:-1], strict=False))
    invocations = tuple(side * count for side, count in zip(sides, groups, strict=True))
    return Dispatch(tuple((shape | more).items()), invocations)


def _for_teams(
    outputs: Counts, terms: int, axis: int, may_split: bool, least: int, more: dict[str, int]
) -> Grid:
    team, pieces = _team(outputs, terms, axis, may_split)
    team = max(team, min(least, _power_above(terms + 1) // 2))
    more = more | ({"PIECES": pieces} if pieces > 1 else {})
    return _then_gathered(outputs, outputs, _beside(outputs, team), axis, team, more)


def _for_blocks(outputs: Counts, terms: int, largest: int, more: dict[str, int]) -> Grid:
    """Blocks go without teams: barriers among its cells keep a block out of registers."""
    is_large = (
        min(outputs) >= _ROW * largest
        and math.prod(outputs) * (terms // _LEAST_TERMS_OF_A_BLOCK) >= _FULL * largest**2 // 4
        and not device().cuts_loops
    )
    block = largest if is_large else _BLOCK
    blocks = tuple(-(-count // block) for count in outputs)
    sides = _beside(blocks, 1, _BLOCK_ROW)
    # As many pieces as the GPU can run at once. Registers allow it fewer of the larger blocks.
    room = _FULL // LANES * _BLOCK**2 // block**2 // math.prod(_groups(blocks, sides))
    pieces = max(min(room, terms // _LEAST_TERMS_OF_A_PIECE), 1)
    pieces = pieces if pieces <= _FEWEST_PIECES else _power_above(pieces + 1) // 2
    if device().cuts_loops:
        pieces = max(pieces, _power_above(-(-terms // _MOST_TERMS)))
    more = more | {"BLOCK": block} | ({"PIECES": pieces} if pieces > 1 else {})
    return _then_gathered(outputs, blocks, sides, 1, 1, more)


def _then_gathered(
    outputs: Counts, blocks: Counts, sides: list[int], axis: int, team: int, more: dict[str, int]
) -> Grid:
    """A dispatch over `blocks`, which may be single outputs, and one to gather any pieces."""
    pieces = more.get("PIECES", 1)
    first = _with_teams(blocks, sides, axis, team, pieces, more)
    workgroups = pieces * math.prod(_groups(blocks, sides))
    if pieces == 1:
        return Grid((first,), workgroups)
    team, _ = _team(outputs, pieces, axis, may_split=False)
    gathers = {"PIECES": pieces, "GATHERS": True}
    second = _with_teams(outputs, _beside(outputs, team), axis, team, 1, gathers)
    return Grid((first, second), workgroups, math.prod(outputs) * pieces)


def _beside(outputs: Counts, team: int, row: int = _ROW) -> list[int]:
    """A workgroup's sides along the axes of the outputs, with teams of this size."""
    sides = _sides(outputs, LANES // team, row)
    if len(outputs) == 2 and sides[1] > _MOST_ALONG_Z:
        return [sides[0] * sides[1] // _MOST_ALONG_Z, _MOST_ALONG_Z]
    return sides


def _with_teams(
    outputs: Counts, sides: list[int], axis: int, team: int, pieces: int, more: dict[str, int]
) -> Dispatch:
    groups = _groups(outputs, sides)
    groups.insert(axis, pieces)
    return _dispatch([*sides[:axis], team, *sides[axis:]], groups, more)


def _team(outputs: Counts, terms: int, axis: int, may_split: bool) -> tuple[int, int]:
    """How many invocations of a workgroup share each output's loop, and how many workgroups."""
    # The invocations for each output: enough to fill the GPU, if there are terms for so many.
    most = _power_above(terms // _LEAST_TERMS + 1) // 2 or 1
    wanted = min(most, _power_above(-(-_FULL // math.prod(outputs))))
    wanted, pieces = max(wanted, min(_power_above(-(-terms // _MOST_TERMS)), _ROW)), 1
    if axis == 0:  # The terms lie side by side, so a team reads them faster than one lane does.
        team = min(max(wanted, min(most, _ROW)), LANES)
    else:  # The outputs lie side by side, so a large team leaves little of each fetch used.
        beside = math.prod(min(_SECTOR, _power_above(count)) for count in outputs)
        team = min(wanted, max(LANES // beside, _SECTOR))
    if may_split:
        pieces = min(wanted, _power_above(terms // _LEAST_TERMS_OF_A_PIECE + 1) // 2) // team
    if pieces < _FEWEST_PIECES:
        pieces = 1
        while team < min(wanted, LANES) and team * math.prod(outputs) < _FULL // _SECTOR:
            team *= 2
    return team, pieces
