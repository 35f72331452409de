"""The layers that treat each token by itself, and the weights that they are made from."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_ports.common.errors import InputError
from gpu_ports.common.kernels import ceil_div, grid
from gpu_ports.window_attention.arrays import Shape, host_floats
from gpu_ports.window_attention.launch import for_each, kernel
from matrixlog import DeviceArray

Weights = Mapping[str, NDArray[Any]]

NO_ROW = 0xFFFFFFFF
_TILE_ROWS, _TILE_COLUMNS, _SLICE = 128, 32, 16  # As in linear.wgsl.
_TEAM = 8  # As in rows.wgsl.


def named(weights: Weights, name: str, shape: Shape) -> NDArray[np.float32]:
    if name not in weights:
        raise InputError(f"the weights lack {name!r}; they have: {', '.join(weights) or 'nothing'}")
    array = host_floats(f"weights[{name!r}]", weights[name], shape)
    if array.size == 0:
        raise InputError(f"weights[{name!r}] is empty: it has shape {array.shape}")
    return array


class Linear:
    """`x @ weight.T + bias`."""

    def __init__(self, weight: NDArray[np.float32], bias: NDArray[np.float32] | None) -> None:
        self.outputs, self.inputs = weight.shape
        self._tiles = ceil_div(self.outputs, _TILE_COLUMNS)
        width = self._tiles * _TILE_COLUMNS
        padded = np.zeros((ceil_div(self.inputs, _SLICE) * _SLICE, width), np.float32)
        padded[: self.inputs, : self.outputs] = weight.T
        offsets = np.zeros(width, np.float32)
        if bias is not None:
            offsets[: self.outputs] = bias
        self._weight, self._bias = DeviceArray(padded), DeviceArray(offsets)

    def __call__(
        self, x: DeviceArray, *, gelu: bool = False, add_to: DeviceArray | None = None
    ) -> DeviceArray:
        out = DeviceArray.empty((len(x), self.outputs)) if add_to is None else add_to
        if len(x):
            kernel("linear", "linear", GELU=gelu, ACCUMULATE=add_to is not None)(
                sizes={"rows": len(x), "inputs": self.inputs, "outputs": self.outputs},
                x=x,
                weight=self._weight,
                bias=self._bias,
                out=out,
                workgroups=grid(ceil_div(len(x), _TILE_ROWS) * self._tiles),
            )
        return out


class LayerNorm:
    """From `NAME.weight` and `NAME.bias`. Biased variance, epsilon 1e-5."""

    def __init__(self, weights: Weights, name: str, width: int) -> None:
        self._weight = DeviceArray(named(weights, f"{name}.weight", (width,)))
        self._bias = DeviceArray(named(weights, f"{name}.bias", (width,)))

    def __call__(self, x: DeviceArray) -> DeviceArray:
        affine = {"weight": self._weight, "bias": self._bias}
        return _by_rows("layer_norm", _TEAM * len(x), x, x.shape, **affine)


def gather(x: DeviceArray, sources: DeviceArray) -> DeviceArray:
    """The rows `sources` of `x`, with zeros for NO_ROW."""
    shape = len(sources), x.shape[1]
    return _by_rows("gather", shape[0] * shape[1], x, shape, sources=sources)


def resized(x: DeviceArray, width: int) -> DeviceArray:
    """`x` with its last axis cut, or padded with zeros, to `width`."""
    if width == x.shape[-1]:
        return x
    return _by_rows("resize", x.size // x.shape[-1] * width, x, (*x.shape[:-1], width))


def _by_rows(
    entry: str, items: int, x: DeviceArray, shape: tuple[int, ...], **bindings: DeviceArray
) -> DeviceArray:
    out = DeviceArray.empty(shape)
    sizes = {"rows": out.size // shape[-1], "width": shape[-1], "source_width": x.shape[-1]}
    for_each(items, "rows", entry, sizes=sizes, x=x, out=out, **bindings)
    return out
