"""A Swin transformer block, for inference."""

import numpy as np
from numpy.typing import NDArray

from gpu_ports.common.batches import ROW_ALIGNMENT
from gpu_ports.common.errors import InputError
from gpu_ports.window_attention.arrays import Array, Like, delivered, floats
from gpu_ports.window_attention.gpu import window_attention
from gpu_ports.window_attention.layers import LayerNorm, Linear, Weights, named
from gpu_ports.window_attention.windows import (
    PerAxis,
    Windows,
    bias_rows,
    per_axis,
    window_widths,
    windows_of,
)
from matrixlog import DeviceArray

_TABLE = "attn.relative_position_bias_table"
_HIDDEN_CELLS = 1 << 25  # 128 MiB, which every adapter can bind.


def _bias_table(weights: Weights, rows: int, heads: int | None) -> NDArray[np.float32]:
    """The table of `weights`, or zeros for a block that has none."""
    if heads is not None and not (isinstance(heads, int | np.integer) and heads > 0):
        raise InputError(f"heads must be a positive whole number, not {heads!r}")
    if _TABLE in weights:
        return named(weights, _TABLE, (rows, "H" if heads is None else int(heads)))
    if heads is None:
        raise InputError(f"the weights lack {_TABLE!r}. For a block without one, give `heads`")
    return np.zeros((rows, heads), np.float32)


class SwinBlock:
    """`x += attention(norm1(x))`, then `x += mlp(norm2(x))`. Inference only.

    `weights` has NumPy arrays under the names, and in the shapes, of a PyTorch Swin block's state:
    `.weight` and `.bias` of `norm1`, `attn.qkv`, `attn.proj`, `norm2`, `mlp.fc1` and `mlp.fc2`,
    and `attn.relative_position_bias_table`. They go to the device once. Other entries are ignored.
    The MLP's layers may be `mlp.linear1` and `mlp.linear2`. `attn.qkv.bias` may be missing, and so
    may the table if `heads` gives their number.
    """

    def __init__(
        self, weights: Weights, window: PerAxis = 7, shift: PerAxis = 0, *, heads: int | None = None
    ) -> None:
        self._window, self._shift = window_widths(window), per_axis("shift", shift)
        table = _bias_table(weights, bias_rows(self._window), heads)
        width, heads = len(named(weights, "norm1.weight", ("C",))), table.shape[1]
        if width % heads:
            raise InputError(f"{width} features cannot be split among {heads} heads")
        mlp = "mlp.linear" if "mlp.linear1.weight" in weights else "mlp.fc"
        hidden = len(named(weights, f"{mlp}1.weight", ("hidden", width)))

        def linear(name: str, outputs: int, inputs: int) -> Linear:
            weight = named(weights, f"{name}.weight", (outputs, inputs))
            return Linear(weight, named(weights, f"{name}.bias", (outputs,)))

        qkv = named(weights, "attn.qkv.weight", (3 * width, width)).reshape(3, width, width)
        qkv_bias = named(
            {"attn.qkv.bias": np.zeros(3 * width), **weights}, "attn.qkv.bias", (3 * width,)
        ).reshape(3, width)
        self._qkv = [Linear(qkv[part], qkv_bias[part]) for part in range(3)]
        self._table = DeviceArray(table)
        self._project = linear("attn.proj", width, width)
        self._widen = linear(f"{mlp}1", hidden, width)
        self._narrow = linear(f"{mlp}2", width, hidden)
        self._norm1 = LayerNorm(weights, "norm1", width)
        self._norm2 = LayerNorm(weights, "norm2", width)

    def __call__(self, coords: Array | Windows, x: Like) -> Like:
        """The features `[N, C]` after the block. `Windows` for `coords` saves the partition."""
        windows = windows_of(coords, self._window, self._shift)
        stream = floats("x", x, (len(windows.order), self._project.outputs))
        if stream is x:
            stream = stream.copy()
        self._project(self._attend(windows, self._norm1(stream)), add_to=stream)
        step = ROW_ALIGNMENT * max(1, _HIDDEN_CELLS // self._widen.outputs // ROW_ALIGNMENT)
        for first in range(0, len(stream), step):
            rows = stream[first : first + step]
            self._narrow(self._widen(self._norm2(rows), gelu=True), add_to=rows)
        return delivered(stream, x)

    def _attend(self, windows: Windows, x: DeviceArray) -> DeviceArray:
        heads = self._table.shape[1]
        q, k, v = [part(x).reshape(len(x), heads, x.shape[1] // heads) for part in self._qkv]
        mixed = window_attention(windows, q, k, v, self._table, self._window, self._shift)
        return mixed.reshape(x.shape)
