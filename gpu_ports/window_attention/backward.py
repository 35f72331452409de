"""The backward pass of attention within windows."""

from typing import Any

from gpu_ports.common.errors import InputError
from gpu_ports.common.kernels import ceil_div
from gpu_ports.window_attention.arrays import Array, Like, delivered, floats
from gpu_ports.window_attention.gpu import MAX_DEPTH, operands, padded, sizes_of
from gpu_ports.window_attention.launch import for_each, in_bands
from gpu_ports.window_attention.layers import resized
from gpu_ports.window_attention.windows import PerAxis, Windows, windows_of
from matrixlog import DeviceArray

_LANES = 32  # As in backward.wgsl.
# The workgroups' own bias tables, together: enough workgroups to fill a large GPU, in its cache.
_PARTIAL_CELLS = 1 << 23
_MOST_TABLES = 1 << 10  # For one head, since one invocation adds them up.


def window_attention_backward(
    coords: Array | Windows,
    q: Like,
    k: Array,
    v: Array,
    bias: Array | None,
    grad: Array,
    window: PerAxis = 7,
    shift: PerAxis = 0,
) -> tuple[Like, Like, Like, Any]:
    """The gradients of a loss by `q`, `k`, `v` and `bias`, each in its argument's shape.

    `grad` is its gradient by the result of `window_attention` with the same arguments, which need
    not have been kept. The results are float32, the same on every run, and DeviceArrays if `q` is
    one. The last is None if `bias` is.
    """
    windows = windows_of(coords, window, shift)
    queries, keys, table = operands(windows, q, k, bias)
    values, by_output = floats("v", v, queries.shape), floats("grad", grad, queries.shape)
    count, heads, depth = queries.shape
    if depth > MAX_DEPTH:
        raise InputError(
            f"the backward pass takes heads of up to {MAX_DEPTH} features, not {depth}"
        )
    quads, runs = ceil_div(depth, 4), ceil_div(count, _LANES)
    tables = 0 if bias is None else min(runs, max(1, _PARTIAL_CELLS // table.size), _MOST_TABLES)

    def run(items: int, entry: str, **bindings: object) -> None:
        sizes = sizes_of(windows, heads, depth)
        for_each(items, "backward", entry, f"const QUADS = {quads}u;", sizes=sizes, **bindings)

    pairs = {
        "slots": windows._slots,
        "q": padded(queries),
        "k": padded(keys),
        "v": padded(values),
        "grad": padded(by_output),
        "bias": table,
        "rows": DeviceArray.empty((count, heads, 4)),
    }
    by_q, by_k, by_v = (DeviceArray.empty((count, heads, 4 * quads)) for _ in range(3))
    partial = DeviceArray.zeros(max(1, tables * table.size))
    run(in_bands(count, heads), "by_query", grad_q=by_q, **pairs)
    own = {"tables": tables, "partial": partial}
    run((tables or runs) * heads * _LANES, "by_key", grad_k=by_k, grad_v=by_v, **own, **pairs)
    by_bias = None
    if bias is not None:
        by_table = DeviceArray.empty(table.shape)
        run(table.size, "sum_tables", grad_bias=by_table, **own)
        by_bias = delivered(by_table, q)
    first, second, third = (delivered(resized(each, depth), q) for each in (by_q, by_k, by_v))
    return first, second, third, by_bias
