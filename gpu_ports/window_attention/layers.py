"""The layers that treat each token by itself, and the weights that they are made from."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_ports.common.errors import InputError
from gpu_ports.common.kernels import ceil_div
from gpu_ports.window_attention.arrays import Shape, host_floats
from gpu_ports.window_attention.launch import for_each
from matrixlog import DeviceArray

Weights = Mapping[str, NDArray[Any]]

NO_ROW = 0xFFFFFFFF
_TILE = 8  # As in linear.wgsl.
_ROW_LANES = 8  # As in rows.wgsl.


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
        quads, bands = ceil_div(self.inputs, 4), ceil_div(self.outputs, _TILE)
        padded = np.zeros((4 * quads, _TILE * bands), np.float32)
        padded[: self.inputs, : self.outputs] = weight.T
        offsets = np.zeros(_TILE * bands, np.float32)
        if bias is not None:
            offsets[: self.outputs] = bias
        self._weight, self._bias = DeviceArray(padded), DeviceArray(offsets)

    def __call__(
        self, x: DeviceArray, *, gelu: bool = False, add_to: DeviceArray | None = None
    ) -> DeviceArray:
        inputs, outputs = self._weight.shape
        out = DeviceArray.empty((len(x), outputs)) if add_to is None else resized(add_to, outputs)
        for_each(
            ceil_div(len(x), _TILE) * outputs // _TILE,
            "linear",
            "linear",
            sizes={"rows": len(x), "gelu": int(gelu), "accumulate": int(add_to is not None)},
            x=resized(x, inputs),
            weight=self._weight,
            bias=self._bias,
            out=out,
        )
        result = resized(out, self.outputs)
        if add_to is not None and result is not add_to:
            add_to.write(result)
        return result


class LayerNorm:
    """From `NAME.weight` and `NAME.bias`. Biased variance, epsilon 1e-5."""

    def __init__(self, weights: Weights, name: str, width: int) -> None:
        self._weight = DeviceArray(named(weights, f"{name}.weight", (width,)))
        self._bias = DeviceArray(named(weights, f"{name}.bias", (width,)))

    def __call__(self, x: DeviceArray) -> DeviceArray:
        affine = {"weight": self._weight, "bias": self._bias}
        return _by_rows("layer_norm", _ROW_LANES * len(x), x, x.shape, **affine)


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
