"""Runs images and tables through the device in pieces that bound its memory and the host's.

A tile carries a halo as wide as the filters reach, cut off at the image's border. So each pixel
meets the same operands in the same order as in one piece, and gets the same bits.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

import matrixlog as ml
from gpu_ports.common.errors import DTypeError, InputError
from gpu_ports.common.kernels import ceil_div
from gpu_ports.forest import filters, lazy
from gpu_ports.forest.filters import Response
from gpu_ports.forest.pieces import (
    Progress,
    bindable,
    channels,
    checked_tile,
    gather,
    grid_of,
    index_of,
    result_array,
    spans,
    upload_planes,
)
from gpu_ports.forest.samples import Output, Samples

_MEMORY = 1536 << 20  # For one tile on the device. An adapter with small bindings gets less.
_LONGEST = 1 << 18  # Of a tile's side, to keep within 65,535 workgroups.


def _capacity(buffers: Sequence[int]) -> int:
    """How many samples fit the device, if each takes that many bytes in each of `buffers`."""
    binding = ml.device().limits["max-storage-buffer-binding-size"]
    return min((binding - 4) // max(buffers), min(_MEMORY, 2 * binding) // sum(buffers))


def _plan(
    height: int, width: int, halo: int, pixels: int, tile: int | None, bands: bool
) -> list[tuple[range, range]]:
    """Tiles of at most `pixels` with their halos. `bands` span the width, four rows at a time."""

    def core(length: int, across: int) -> int:
        room = min(pixels // across, _LONGEST)
        return min(length if room >= length else room - 2 * halo, tile or length)

    if not height * width:
        return []
    side = math.isqrt(pixels)
    wide = width if bands else core(width, max(1, min(height, side)))
    high = core(height, min(width, max(wide, 1) + 2 * halo))
    if min(wide, high) < 1 or wide > _LONGEST or (bands and high < min(4, height, tile or 4)):
        advice = "Pass it as a NumPy array, or use" if bands else "Use"
        raise InputError(
            f"no tile of this image fits the device, which holds {pixels:,} pixels with these "
            f"features, halos of {halo:,} included. {advice} fewer features or smaller scales"
        )
    return list(itertools.product(spans(height, high, 4 if bands else 1), spans(width, wide)))


def over_image(
    image: Any,
    responses: Sequence[Response],
    output: Output,
    tile: int | None = None,
    out: Any = None,
    progress: Progress | None = None,
    wanted: Callable[[tuple[Any, ...]], bool] | None = None,
) -> Any:
    """`output` for the pixels of what `as_image` gave, as the same kind of array.

    With `wanted`, only for the tiles whose index it accepts.
    """
    tile, count, shape = checked_tile(tile), channels(image), grid_of(image)
    halo = max(response.halo(axis) for response in responses for axis in (-1, -2))
    out = result_array(image, shape, output, out)
    if out is None and lazy.is_dask(image):
        block = partial(over_image, responses=responses, output=output, tile=tile)
        return lazy.over_blocks(
            image[..., None] if image.ndim == 2 else image, block, output, (halo, halo)
        )

    *stack, height, width = shape
    on_device = isinstance(image, ml.DeviceArray)
    halo = 4 * ceil_div(halo, 4) if on_device else halo  # Four rows are always whole words.
    buffers = [4 * count * each for each in filters.buffers(responses)]
    pixels = _capacity([*buffers, output.scratch, output.nbytes])
    tiles = _plan(height, width, halo, pixels, tile, bands=on_device)

    def samples_of(*piece: Any) -> Samples:
        *plane, ys, xs = piece
        top, left = max(ys.start - halo, 0), max(xs.start - halo, 0)
        rows, columns = slice(top, ys.stop + halo), slice(left, xs.stop + halo)
        if on_device:
            block = image
            for index in (*plane, rows):
                block = block[index]
        else:
            block = np.asarray(image[(*plane, rows, columns)])
        planes = filters.respond(upload_planes(block), responses)
        inside = range(ys.start - top, ys.stop - top), range(xs.start - left, xs.stop - left)
        return Samples.of_planes(planes, *inside)

    pieces = [(*plane, *each) for plane in np.ndindex(*stack) for each in tiles]
    pieces = [piece for piece in pieces if wanted is None or wanted(index_of(piece))]
    return gather(pieces, samples_of, shape, output, out, progress)


def _finite(rows: Any, start: int) -> NDArray[np.float32]:
    with np.errstate(over="ignore"):
        table = np.ascontiguousarray(rows, np.float32)
    if (infinite := np.isinf(table)).any():
        row, column = np.argwhere(infinite)[0]
        raise InputError(
            f"feature {column} of sample {start + row} is infinite or too large for float32"
        )
    return table


def over_table(
    table: Any,
    output: Output,
    tile: int | None = None,
    out: Any = None,
    progress: Progress | None = None,
) -> Any:
    """`output` for the samples of a `table` (..., column), as the same kind of array."""
    tile, shape, columns = checked_tile(tile), tuple(table.shape[:-1]), table.shape[-1]
    out = result_array(table, shape, output, out)
    if out is None and lazy.is_dask(table):
        return lazy.over_blocks(table, partial(over_table, output=output, tile=tile), output, ())
    on_device = isinstance(table, ml.DeviceArray)
    if on_device and table.dtype != np.float32:
        raise DTypeError(f"features on the device must be float32, not {table.dtype}")
    most = min(_capacity([4 * columns, output.scratch, output.nbytes]), 8 * _LONGEST)
    most = max(1, min(most, tile or most))

    if on_device:
        rows = table.reshape(math.prod(shape), columns)
        runs = [(span,) for span in spans(len(rows), most, 4)]

        def view(span: range) -> Samples:
            words = bindable(rows[span.start : span.stop])
            return Samples.of_table(words.view(np.float32).reshape(-1, columns))

        return gather(runs, view, shape, output, None, progress)

    # Pieces are whole along the later axes, and cut the first axis for which those fit.
    axis = next(n for n in range(len(shape)) if math.prod(shape[n + 1 :]) <= most)
    whole, inner = [range(n) for n in shape[axis + 1 :]], math.prod(shape[axis + 1 :])
    cuts = spans(shape[axis], most // inner) if inner else []
    pieces = [(*lead, cut, *whole) for lead in np.ndindex(*shape[:axis]) for cut in cuts]

    def upload(*piece: Any) -> Samples:
        block = np.asarray(table[index_of(piece)]).reshape(-1, columns)
        start = np.ravel_multi_index([getattr(part, "start", part) for part in piece], shape)
        return Samples.of_table(ml.DeviceArray(_finite(block, int(start))))

    return gather(pieces, upload, shape, output, out, progress)
