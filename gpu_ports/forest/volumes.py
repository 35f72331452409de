"""Runs a volume through the device in tiles, with halos along all three axes.

In 3D a wide halo holds several times as many voxels as its tile. So each response filters only the
box that it needs, and only the tile's own voxels are kept. As in 2D, every voxel gets the same bits
as in one piece.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

import matrixlog as ml
from gpu_ports.common.errors import InputError
from gpu_ports.common.kernels import ceil_div
from gpu_ports.forest import filters, lazy, pieces
from gpu_ports.forest.filters import Box, Response, Slots
from gpu_ports.forest.samples import Output, Samples

_MEMORY = 3 << 30  # For one tile on the device. An adapter with small bindings gets less.
_AXES = (-3, -2, -1)
_WORKGROUPS = 65535  # Along one axis of a dispatch.
_ROWS_A_WORKGROUP, _COLUMNS_A_WORKGROUP = 8, 32  # Of the trees' kernel, and of a pass along z.
_WIDEST = 1 << 18  # Of a tile along x, for the workgroups of the trees' kernel.


def over_volume(
    volume: Any,
    responses: Sequence[Response],
    output: Output,
    tile: int | None = None,
    out: Any = None,
    progress: pieces.Progress | None = None,
    wanted: Callable[[tuple[Any, ...]], bool] | None = None,
) -> Any:
    """As `tiles.over_image`, for the axes (z, y, x) or (..., z, y, x, channel)."""
    tile, shape = pieces.checked_tile(tile), pieces.grid_of(volume, 3)
    halos = tuple(max(response.halo(axis) for response in responses) for axis in _AXES)
    out = pieces.result_array(volume, shape, output, out)
    if out is None and lazy.is_dask(volume):
        block = partial(over_volume, responses=responses, output=output, tile=tile)
        volume = volume[..., None] if volume.ndim == 3 else volume
        return lazy.over_blocks(volume, block, output, halos)

    stack, grid = shape[:-3], shape[-3:]
    on_device = isinstance(volume, ml.DeviceArray)
    fits = partial(_fits, responses, pieces.channels(volume, 3), output)
    boxes = _plan(grid, halos, fits, tile, slabs=on_device)

    def samples_of(*piece: Any) -> Samples:
        which, core = piece[:-3], piece[-3:]
        padded = _grown(core, halos, grid)
        if on_device:
            block = volume
            for index in (*which, *pieces.index_of(padded[:1])):
                block = block[index]
        else:
            block = np.asarray(volume[pieces.index_of((*which, *padded))])
        planes = _respond(pieces.upload_planes(block, 3), responses, _within(core, padded))
        columns, depth, height, width = planes.shape
        rows = planes.reshape(columns, depth * height, width)
        return Samples.of_planes(rows, range(depth * height), range(width))

    parts = [(*which, *box) for which in np.ndindex(*stack) for box in boxes]
    parts = [part for part in parts if wanted is None or wanted(pieces.index_of(part))]
    return pieces.gather(parts, samples_of, shape, output, out, progress)


def _grown(box: Box, halos: Sequence[int], grid: Sequence[int]) -> Box:
    """`box` with its halos, cut off at the borders of `grid`."""
    return tuple(
        range(max(span.start - halo, 0), min(span.stop + halo, length))
        for span, halo, length in zip(box, halos, grid, strict=True)
    )


def _within(box: Box, outer: Box) -> Box:
    """`box`, counted from the corner of `outer`."""
    pairs = zip(box, outer, strict=True)
    return tuple(
        range(span.start - around.start, span.stop - around.start) for span, around in pairs
    )


def _respond(volume: ml.DeviceArray, responses: Sequence[Response], core: Box) -> ml.DeviceArray:
    """Planes (column, z, y, x) for the box `core` of the planes `volume`."""
    channels, *grid = volume.shape
    columns = channels * sum(each.columns for each in responses)
    planes = ml.DeviceArray.empty((columns, *map(len, core)))
    for before, group in filters.by_smoothing(responses, channels).items():
        source, held = volume, tuple(map(range, grid))
        if before:
            held = _grown(core, [max(each.halo(a) for each, _ in group) for a in _AXES], grid)
            source = before(filters.crop(volume, held))
        for response, first in group:
            needed = _grown(core, [response.own_halo(axis) for axis in _AXES], grid)
            result = ml.DeviceArray.empty((channels * response.columns, *map(len, needed)))
            part = filters.crop(source, _within(needed, held))
            response.kind.compute(part, response.gaussian, Slots(result, 0, response.columns))
            filters.crop(result, _within(core, needed), Slots(planes, first))
            del part, result  # Back to the pool before the next response needs as much.
    return planes


def _fits(
    responses: Sequence[Response],
    channels: int,
    output: Output,
    core: Sequence[int],
    padded: Sequence[int],
) -> bool:
    """Whether the device can take a tile with these sides, without and with its halos."""
    if (
        channels * padded[0] > _WORKGROUPS
        or padded[1] * padded[2] > _WORKGROUPS * _COLUMNS_A_WORKGROUP
        or padded[0] * padded[1] > _WORKGROUPS * _ROWS_A_WORKGROUP
        or padded[2] > _WIDEST
    ):
        return False
    columns = channels * sum(each.columns for each in responses)
    # The upload, its planes and their crop come on top of a response's own arrays.
    work = max(each.work for each in responses) + 3
    arrays = [channels * max(each.columns for each in responses), *[channels] * work]
    buffers = [4 * count * math.prod(padded) for count in arrays]
    buffers += [size * math.prod(core) for size in (4 * columns, output.scratch, output.nbytes)]
    binding: int = ml.device().limits["max-storage-buffer-binding-size"]
    return max(buffers) <= binding - 4 and sum(buffers) <= min(_MEMORY, 4 * binding)


def _plan(
    grid: Sequence[int],
    halos: Sequence[int],
    fits: Callable[[Sequence[int], Sequence[int]], bool],
    tile: int | None,
    slabs: bool,
) -> list[Box]:
    """The fewest nearly equal boxes that fit. `slabs` span y and x, as a DeviceArray's views do."""
    if not math.prod(grid):
        return []
    cut = (0,) if slabs else (0, 1, 2)
    counts = [ceil_div(n, tile) if tile and axis in cut else 1 for axis, n in enumerate(grid)]
    while True:
        sides = [ceil_div(length, count) for length, count in zip(grid, counts, strict=True)]
        padded = [min(s + 2 * halo, n) for s, halo, n in zip(sides, halos, grid, strict=True)]
        if fits(sides, padded):
            return list(itertools.product(*map(pieces.spans, grid, sides)))
        # Cutting the side that is longest beside its halo adds the fewest voxels.
        axis = max(cut, key=lambda axis: (sides[axis] - 1) / (halos[axis] + 1))
        if sides[axis] == 1:
            advice = "Pass it as a NumPy array, or use" if slabs else "Use"
            raise InputError(
                f"no tile of this volume fits the device with its halos of {tuple(halos)} voxels. "
                f"{advice} fewer features or smaller scales"
            )
        counts[axis] = ceil_div(grid[axis], sides[axis] - 1)
