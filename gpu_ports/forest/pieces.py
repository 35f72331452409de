"""What tiling an image, a volume and a table share: checking it, and gathering its pieces' results.

A piece is a tuple with an index or a range for each axis of the grid of samples.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import matrixlog as ml
from gpu_ports.common.errors import DTypeError, InputError
from gpu_ports.common.kernels import ceil_div
from gpu_ports.common.word_arrays import ALIGNMENT
from gpu_ports.forest import filters, lazy
from gpu_ports.forest.samples import Output, Samples

Progress = Callable[[float], object]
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


def layouts(dimensions: int) -> str:
    """The axes that an image with two or three spatial dimensions may have, for messages."""
    axes = ", ".join("zyx"[-dimensions:])
    return f"({axes}) or (..., {axes}, channel)"


def as_image(image: Any, dimensions: int = 2) -> Any:
    image = as_array(image, "the image")
    if len(image.shape) < dimensions or channels(image, dimensions) == 0:
        raise InputError(f"an image has the axes {layouts(dimensions)}, not {image.shape}")
    if isinstance(image, ml.DeviceArray) and image.dtype not in _NATIVE:
        raise DTypeError(f"an image on the device is uint8, uint16 or float32, not {image.dtype}")
    return image


def channels(image: Any, dimensions: int = 2) -> int:
    return 1 if len(image.shape) == dimensions else int(image.shape[-1])


def grid_of(image: Any, dimensions: int = 2) -> tuple[int, ...]:
    """The shape without the channels."""
    return tuple(image.shape if len(image.shape) == dimensions else image.shape[:-1])


def checked_tile(tile: int | None) -> int | None:
    if tile is not None and not (isinstance(tile, int | np.integer) and tile > 0):
        raise InputError(f"`tile` must be a positive whole number, not {tile!r}")
    return tile if tile is None else operator.index(tile)


def spans(length: int, most: int, multiple: int = 1) -> list[range]:
    """Nearly equal parts, which can then share their buffers. All start at a `multiple`."""
    most = max(multiple, most // multiple * multiple) if most < length else max(length, 1)
    step = multiple * ceil_div(length, multiple * max(1, ceil_div(length, most)))
    return [range(start, min(start + step, length)) for start in range(0, length, max(step, 1))]


def result_array(source: Any, shape: tuple[int, ...], output: Output, out: Any) -> Any:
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


def index_of(piece: tuple[Any, ...]) -> tuple[Any, ...]:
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


def bindable(array: ml.DeviceArray) -> ml.DeviceArray:
    """The bytes of `array` as words, at an offset that every adapter can bind."""
    if array.offset % ALIGNMENT == 0 and array.nbytes % 4 == 0:
        return array.reshape(-1).view(np.uint32)
    words = ml.DeviceArray.zeros(ceil_div(array.nbytes, 4), np.uint32)
    _copy(words.view(np.uint8)[: array.nbytes], array)
    return words


def upload_planes(pixels: Any, dimensions: int = 2) -> ml.DeviceArray:
    """Planes of floats on the device, from one image or volume."""
    shape = (*pixels.shape[:dimensions], channels(pixels, dimensions))
    if isinstance(pixels, ml.DeviceArray):
        return filters.split_channels(bindable(pixels), shape, 8 * pixels.dtype.itemsize)
    dtype = pixels.dtype if pixels.dtype in _NATIVE else np.dtype(np.float32)
    flat = np.ascontiguousarray(pixels, dtype).reshape(-1)
    if spare := -len(flat) % (4 // dtype.itemsize):
        flat = np.concatenate([flat, np.zeros(spare, dtype)])
    words = ml.DeviceArray(flat)
    return filters.split_channels(words.view(np.uint32), shape, 8 * dtype.itemsize)


def gather(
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
            _download(cells.reshape(*lengths, *output.shape), output, out, index_of(piece))
        elif result is None:
            result = cells.reshape(*shape, *output.shape)
        else:
            _copy(result.reshape(-1)[filled : filled + cells.size], cells)
            filled += cells.size
        del cells  # Back to the pool before the next piece needs as much.
        if progress:
            progress(done / len(pieces))
    return result
