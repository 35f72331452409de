"""Runs images and tables through the device in pieces that bound its memory and the host's.

A tile carries a halo as wide as the filters reach, cut off at the image's border. So each pixel
meets the same operands in the same order as in one piece, and gets the same bits.
"""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

import matrixlog as ml
from gpu_ports.common.errors import DTypeError, InputError
from gpu_ports.common.kernels import ceil_div
from gpu_ports.common.word_arrays import ALIGNMENT
from gpu_ports.forest import filters, lazy
from gpu_ports.forest.filters import Response
from gpu_ports.forest.samples import Output, Samples

Progress = Callable[[float], object]
_MEMORY = 1536 << 20  # For one tile on the device. An adapter with small bindings gets less.
_LONGEST = 1 << 18  # Of a tile's side, to keep within 65,535 workgroups.
_NATIVE = (np.dtype(np.uint8), np.dtype(np.uint16), np.dtype(np.float32))


def as_array(array: Any, what: str) -> Any:
    """`array` itself if it can be sliced like a NumPy array, so that it stays where it is."""
    if hasattr(array, "toarray"):
        raise InputError(f"{what} must be dense: pass `.toarray()` of a sparse matrix")
    if not isinstance(getattr(array, "dtype", None), np.dtype) or isinstance(array, np.ndarray):
        try:
            array = np.asarray(array)
        except ValueError as error:
            raise InputError(f"{what} is not an array: {error}") from None
    if array.dtype.kind not in "biuf":
        raise DTypeError(f"{what} must hold booleans, integers or floats, not {array.dtype}")
    return array


def as_image(image: Any) -> Any:
    image = as_array(image, "the image")
    if len(image.shape) < 2 or channels(image) == 0:
        raise InputError(f"an image has the axes (y, x) or (..., y, x, channel), not {image.shape}")
    if isinstance(image, ml.DeviceArray) and image.dtype not in _NATIVE:
        raise DTypeError(f"an image on the device is uint8, uint16 or float32, not {image.dtype}")
    return image


def channels(image: Any) -> int:
    return 1 if len(image.shape) == 2 else int(image.shape[-1])


def grid_of(image: Any) -> tuple[int, ...]:
    """The shape without the channels."""
    return tuple(image.shape if len(image.shape) == 2 else image.shape[:-1])


def _capacity(buffers: Sequence[int]) -> int:
    """How many samples fit the device, if each takes that many bytes in each of `buffers`."""
    binding = ml.device().limits["max-storage-buffer-binding-size"]
    return min((binding - 4) // max(buffers), min(_MEMORY, 2 * binding) // sum(buffers))


def _checked_tile(tile: int | None) -> int | None:
    if tile is not None and not (isinstance(tile, int | np.integer) and tile > 0):
        raise InputError(f"`tile` must be a positive whole number, not {tile!r}")
    return tile if tile is None else operator.index(tile)


def _spans(length: int, most: int, multiple: int = 1) -> list[range]:
    """Nearly equal parts, which can then share their buffers. All start at a `multiple`."""
    most = max(multiple, most // multiple * multiple) if most < length else max(length, 1)
    step = multiple * ceil_div(length, multiple * max(1, ceil_div(length, most)))
    return [range(start, min(start + step, length)) for start in range(0, length, max(step, 1))]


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
    return list(itertools.product(_spans(height, high, 4 if bands else 1), _spans(width, wide)))


def _result(source: Any, shape: tuple[int, ...], output: Output, out: Any) -> Any:
    """The host array to fill, or None if the result is to be of the kind of `source`."""
    shape = (*shape, *output.shape)
    if out is None:
        elsewhere = isinstance(source, ml.DeviceArray) or lazy.is_dask(source)
        return None if elsewhere else np.empty(shape, output.dtype)
    if isinstance(source, ml.DeviceArray):
        raise InputError("`out` is not for a DeviceArray, whose result stays on the device")
    if isinstance(out, ml.DeviceArray) or getattr(out, "shape", None) != shape:
        raise InputError(f"`out` must be a host array of shape {shape}")
    if isinstance(out, np.ndarray):
        if not (out.flags.writeable and np.can_cast(output.dtype, out.dtype)):
            raise InputError(f"`out` must be writable and able to hold {output.dtype}")
        if isinstance(source, np.ndarray) and np.may_share_memory(out, source):
            raise InputError("`out` shares memory with the input")
    return out


def _index(piece: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(slice(p.start, p.stop) if isinstance(p, range) else p for p in piece)


def _download(cells: ml.DeviceArray, output: Output, out: Any, where: tuple[Any, ...]) -> None:
    if output.names is None and isinstance(out, np.ndarray):
        target = out[where]
        if target.flags.c_contiguous and target.dtype == cells.dtype:
            cells.numpy(out=target)
            return
    host = cells.numpy()
    out[where] = host.view(output.dtype) if output.names is None else output.names[host]


def _copy(target: ml.DeviceArray, source: ml.DeviceArray) -> None:
    """The device copies whole words, so up to three last bytes go by way of the host."""
    target, source = (each.reshape(-1).view(np.uint8) for each in (target, source))
    whole = len(source) // 4 * 4
    for part in (slice(0, whole), slice(whole, len(source))):
        if part.start < part.stop:
            target[part].write(source[part])


def _bindable(array: ml.DeviceArray) -> ml.DeviceArray:
    """The bytes of `array` as words, at an offset that every adapter can bind."""
    if array.offset % ALIGNMENT == 0 and array.nbytes % 4 == 0:
        return array.reshape(-1).view(np.uint32)
    words = ml.DeviceArray.zeros(ceil_div(array.nbytes, 4), np.uint32)
    _copy(words.view(np.uint8)[: array.nbytes], array)
    return words


def _planes(pixels: Any) -> ml.DeviceArray:
    shape = (*pixels.shape[:2], channels(pixels))
    if isinstance(pixels, ml.DeviceArray):
        return filters.split_channels(_bindable(pixels), shape, 8 * pixels.dtype.itemsize)
    dtype = pixels.dtype if pixels.dtype in _NATIVE else np.dtype(np.float32)
    flat = np.ascontiguousarray(pixels, dtype).reshape(-1)
    if spare := -len(flat) % (4 // dtype.itemsize):
        flat = np.concatenate([flat, np.zeros(spare, dtype)])
    words = ml.DeviceArray(flat)
    return filters.split_channels(words.view(np.uint32), shape, 8 * dtype.itemsize)


def _gather(
    pieces: Sequence[tuple[Any, ...]],
    samples_of: Callable[..., Samples],
    shape: tuple[int, ...],
    output: Output,
    out: Any,
    progress: Progress | None,
) -> Any:
    """Fills `out` piece by piece, or else a DeviceArray. Its pieces must follow one another."""
    result, filled = out, 0
    if out is None and len(pieces) != 1:
        result = ml.DeviceArray.empty((*shape, *output.shape), output.dtype)
    for done, piece in enumerate(pieces, start=1):
        cells = output.compute(samples_of(*piece))
        if out is not None:
            lengths = [len(part) for part in piece if isinstance(part, range)]
            _download(cells.reshape(*lengths, *output.shape), output, out, _index(piece))
        elif result is None:
            result = cells.reshape(*shape, *output.shape)
        else:
            _copy(result.reshape(-1)[filled : filled + cells.size], cells)
            filled += cells.size
        del cells  # Back to the pool before the next piece needs as much.
        if progress:
            progress(done / len(pieces))
    return result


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
    tile, count, shape = _checked_tile(tile), channels(image), grid_of(image)
    halo = max(response.halo for response in responses)
    out = _result(image, shape, output, out)
    if out is None and lazy.is_dask(image):
        block = partial(over_image, responses=responses, output=output, tile=tile)
        return lazy.over_blocks(image[..., None] if image.ndim == 2 else image, block, output, halo)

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
        planes = filters.respond(_planes(block), responses)
        inside = range(ys.start - top, ys.stop - top), range(xs.start - left, xs.stop - left)
        return Samples.of_planes(planes, *inside)

    pieces = [(*plane, *each) for plane in np.ndindex(*stack) for each in tiles]
    pieces = [piece for piece in pieces if wanted is None or wanted(_index(piece))]
    return _gather(pieces, samples_of, shape, output, out, progress)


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
    tile, shape, columns = _checked_tile(tile), tuple(table.shape[:-1]), table.shape[-1]
    out = _result(table, shape, output, out)
    if out is None and lazy.is_dask(table):
        return lazy.over_blocks(table, partial(over_table, output=output, tile=tile), output, 0)
    on_device = isinstance(table, ml.DeviceArray)
    if on_device and table.dtype != np.float32:
        raise DTypeError(f"features on the device must be float32, not {table.dtype}")
    most = min(_capacity([4 * columns, output.scratch, output.nbytes]), 8 * _LONGEST)
    most = max(1, min(most, tile or most))

    if on_device:
        rows = table.reshape(math.prod(shape), columns)
        spans = [(span,) for span in _spans(len(rows), most, 4)]

        def view(span: range) -> Samples:
            words = _bindable(rows[span.start : span.stop])
            return Samples.of_table(words.view(np.float32).reshape(-1, columns))

        return _gather(spans, view, shape, output, None, progress)

    # Pieces are whole along the later axes, and cut the first axis for which those fit.
    axis = next(n for n in range(len(shape)) if math.prod(shape[n + 1 :]) <= most)
    whole, inner = [range(n) for n in shape[axis + 1 :]], math.prod(shape[axis + 1 :])
    cuts = _spans(shape[axis], most // inner) if inner else []
    pieces = [(*lead, cut, *whole) for lead in np.ndindex(*shape[:axis]) for cut in cuts]

    def upload(*piece: Any) -> Samples:
        block = np.asarray(table[_index(piece)]).reshape(-1, columns)
        start = np.ravel_multi_index([getattr(part, "start", part) for part in piece], shape)
        return Samples.of_table(ml.DeviceArray(_finite(block, int(start))))

    return _gather(pieces, upload, shape, output, out, progress)
