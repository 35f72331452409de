"""Texture formats, and NumPy arrays as the texels of a texture.

An array's axes are those of the texture in reverse, `[layer or z, y, x]`, and then the channels,
which may be left out where there is one.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from matrixlog.model.accesses import Triple
from matrixlog.model.gpu_errors import BindingError
from matrixlog.wgsl import types as t
from matrixlog.wgsl.layout import fit
from matrixlog.wgsl.layout.fit import Misfit
from matrixlog.wgsl.layout.packing import Packed, Piece, empty_error
from matrixlog.wgsl.shader import Variable


@dataclass(frozen=True)
class TexelFormat:
    name: str
    channels: int
    dtype: fit.DType
    """Of one channel, as it is stored."""
    scalar: str
    """The type in which a shader sees a channel: `f32`, `u32` or `i32`."""

    @property
    def normalized(self) -> bool:
        """Whether integers are stored, which a shader sees as fractions of the greatest."""
        return self.scalar == "f32" and self.dtype.kind != "f"

    @property
    def step(self) -> float:
        """The distance between two values of a normalized format, and 0 for the others."""
        return 1 / np.iinfo(self.dtype).max if self.normalized else 0.0

    @property
    def nbytes(self) -> int:
        return self.channels * self.dtype.itemsize


_CHANNEL_TYPES = {
    "8unorm": ("u1", "f32"),
    "8snorm": ("i1", "f32"),
    "16unorm": ("<u2", "f32"),
    "16snorm": ("<i2", "f32"),
    "16float": ("<f2", "f32"),
    "32float": ("<f4", "f32"),
    **{f"{8 * n}uint": (f"<u{n}", "u32") for n in (1, 2, 4)},
    **{f"{8 * n}sint": (f"<i{n}", "i32") for n in (1, 2, 4)},
}
FORMATS = {
    channels + ending: TexelFormat(channels + ending, len(channels), np.dtype(code), scalar)
    for channels in ("r", "rg", "rgba", "bgra")
    for ending, (code, scalar) in _CHANNEL_TYPES.items()
    if channels != "bgra" or ending == "8unorm"
}
"""The formats whose channels are whole NumPy numbers, by name."""

_AXES = {
    "1d": ("width",),
    "2d": ("height", "width"),
    "2d-array": ("layers", "height", "width"),
    "3d": ("depth", "height", "width"),
    "cube": ("6", "side", "side"),
    "cube-array": ("6 * cubes", "side", "side"),
}


def pack_texture(variable: Variable, value: object) -> tuple[Packed, TexelFormat, Triple]:
    """The texels of `value`, their format, and the texture's width, height and depth or layers.

    Raises LayoutError where the array does not fit the texture's type.
    """
    kind = variable.type
    assert isinstance(kind, t.Texture)
    if not isinstance(value, np.ndarray):
        raise BindingError(
            f"`{variable.name}` is a {kind} and takes a NumPy array, not a {type(value).__name__}."
        )
    host = np.asarray(value)
    if host.size == 0:
        raise empty_error(variable)
    try:
        grid, channels = _split_shape(host.shape, kind)
        texel = _format_for(host.dtype, channels, kind)
        texels = np.empty((*grid, texel.channels), texel.dtype)
        steps = round(1 / texel.step) if texel.normalized and host.dtype.kind == "f" else 0
        cells = _quantized(host, texel, steps) if steps else fit.converted(host, texel.dtype)
    except Misfit as misfit:
        raise misfit.error(variable) from None
    texels[..., channels:] = 1 / (texel.step or 1)  # An opaque alpha for RGB.
    data, strides = texels.reshape(-1).view(np.uint8), texels.strides[: host.ndim]
    piece = Piece((), host, host.ndim, texel.dtype, 0, host.shape, strides, steps)
    piece.view(data)[...] = cells
    width, height, depth, *_ = *grid[::-1], 1, 1
    return Packed(variable, value, data, (piece,)), texel, (width, height, depth)


def _split_shape(shape: tuple[int, ...], kind: t.Texture) -> tuple[tuple[int, ...], int]:
    """The lengths of the texture's own axes, and the number of channels."""
    axes = _AXES[kind.dimension]
    grid, rest = shape[: len(axes)], shape[len(axes) :] or (1,)
    fits = len(grid) == len(axes) and len(rest) == 1 and rest[0] <= 4
    if fits and kind.dimension.startswith("cube"):
        fits = grid[1] == grid[2] and (grid[0] == 6 if axes[0] == "6" else grid[0] % 6 == 0)
    if not fits:
        raise Misfit(
            f"the array has shape {shape}. It needs the axes ({', '.join(axes)}), and may have a "
            "last one of up to 4 channels."
        )
    return grid, rest[0]


def _format_for(dtype: fit.DType, channels: int, kind: t.Texture) -> TexelFormat:
    """The declared format of a storage texture, or the one that suits a sampled array."""
    stored_channels = 4 if channels == 3 else channels  # No format has three.
    if not kind.format:
        candidates = [each for each in FORMATS.values() if each.channels == stored_channels]
    elif FORMATS[kind.format].channels == stored_channels:
        candidates = [FORMATS[kind.format]]
    else:
        raise Misfit(
            f"a texel has {FORMATS[kind.format].channels} channels there, and {channels} in the "
            "array, whose last axis holds them."
        )
    candidates = [each for each in candidates if each.scalar == kind.scalar]
    for each in candidates:
        if each.dtype == dtype.newbyteorder("<"):
            return each
    widest = max(candidates, key=lambda each: each.dtype.itemsize)
    if kind.scalar == "f32":
        fits = dtype.kind == "f"
    else:  # As for buffers: Python's integers and masks convert, the other sign does not.
        fits = dtype.kind in ("b", widest.dtype.kind) or dtype == np.int64
    if not fits:
        names = dict.fromkeys(str(each.dtype) for each in candidates)
        names |= dict.fromkeys(["float32"] if kind.scalar == "f32" else [])
        raise Misfit(f"the array holds {dtype}. Convert it to {' or '.join(names)}.")
    return widest


def _quantized(host: NDArray[Any], texel: TexelFormat, steps: int) -> NDArray[Any]:
    lowest = -1 if texel.dtype.kind == "i" else 0
    outside = ~((host >= lowest) & (host <= 1))
    if outside.any():
        cell = [int(index) for index in np.unravel_index(outside.argmax(), host.shape)]
        raise Misfit(
            f"the array holds {host[tuple(cell)]} at {cell}, and {texel.name} holds only values "
            f"from {lowest} to 1."
        )
    return np.asarray(np.rint(host.astype(np.float64) * steps), texel.dtype)
