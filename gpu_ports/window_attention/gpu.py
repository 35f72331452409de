"""Attention within windows: fused, and as three steps on stored blocks. Inference only."""

import math

from gpu_ports.common.errors import InputError
from gpu_ports.common.kernels import ceil_div
from gpu_ports.window_attention.arrays import Array, Like, delivered, floats
from gpu_ports.window_attention.launch import for_each
from gpu_ports.window_attention.layers import resized
from gpu_ports.window_attention.windows import PerAxis, Windows, bias_rows, windows_of
from matrixlog import DeviceArray, device

_MAX_DEPTH = 128
_BAND = 16  # As in fused.wgsl.


def window_attention(
    coords: Array | Windows,
    q: Like,
    k: Array,
    v: Array,
    bias: Array,
    window: PerAxis = 7,
    shift: PerAxis = 0,
) -> Like:
    """For each token, the mean of `v` over its window, weighted by `softmax(q.k / sqrt(D) + bias)`.

    `coords` is `[N, 4]`, distinct rows `(batch, c0, c1, c2)`, or their `Windows` for this `window`
    and `shift`. `q`, `k`, `v` and the result are `[N, H, D]`, and `bias` is `[(2w - 1)**3, H]`.
    The result is float32, and a DeviceArray if `q` is one. The logits are never stored.
    """
    windows = windows_of(coords, window, shift)
    queries, keys, table = _operands(windows, q, k, bias)
    values = floats("v", v, queries.shape)
    count, heads, depth = queries.shape
    if depth > _MAX_DEPTH:
        raise InputError(
            f"the fused kernel takes heads of up to {_MAX_DEPTH} features, not {depth}: "
            "use block_logits, segmented_softmax and block_values"
        )
    quads = ceil_div(depth, 4)
    out = DeviceArray.empty((count, heads, 4 * quads))
    for_each(
        ceil_div(count, _BAND) * _BAND * heads,
        "fused",
        "attend",
        f"const QUADS = {quads}u;",
        sizes=_sizes(windows, heads, depth),
        slots=windows._slots,
        q=_padded(queries),
        k=_padded(keys),
        v=_padded(values),
        bias=table,
        out=out,
    )
    return delivered(resized(out, depth), q)


def block_logits(windows: Windows, q: Like, k: Array, bias: Array) -> Like:
    """`q.k / sqrt(D) + bias` for all pairs within windows, as `[windows.pairs, H]`.

    A window of n tokens has n * n consecutive pairs: query by query, in `windows.order`.
    """
    queries, keys, table = _operands(_partition(windows), q, k, bias)
    count, heads, depth = queries.shape
    out = _blocks(windows, heads)
    arrays = {"q": _padded(queries), "k": _padded(keys), "bias": table, "out": out}
    _step("block_logits", count * heads, windows, heads, depth, **arrays)
    return delivered(out, q)


def segmented_softmax(windows: Windows, logits: Like) -> Like:
    """The softmax of each row of each block, head by head, in the layout of `block_logits`."""
    blocks = floats("logits", logits, (_partition(windows).pairs, "H"))
    heads = blocks.shape[1]
    out = _blocks(windows, heads)
    _step(
        "segmented_softmax", len(windows.order) * heads, windows, heads, 1, blocks=blocks, out=out
    )
    return delivered(out, logits)


def block_values(windows: Windows, weights: Like, v: Array) -> Like:
    """For each token, its row of `weights` times the `v` of its window, as `[N, H, D]`."""
    values = _heads("v", v, _partition(windows))
    _, heads, depth = values.shape
    blocks = floats("weights", weights, (windows.pairs, heads))
    padded = _padded(values)
    out = DeviceArray.empty(padded.shape)
    _step("block_values", out.size // 4, windows, heads, depth, blocks=blocks, v=padded, mixed=out)
    return delivered(resized(out, depth), weights)


def _partition(windows: object) -> Windows:
    if not isinstance(windows, Windows):
        raise InputError(f"windows must be Windows(coords, ...), not {type(windows).__name__}")
    return windows


def _heads(name: str, array: Array, windows: Windows) -> DeviceArray:
    features = floats(name, array, (len(windows.order), "H", "D"))
    if 0 in features.shape[1:]:
        raise InputError(f"{name} needs at least one head and one feature, not {features.shape}")
    return features


def _operands(
    windows: Windows, q: Array, k: Array, bias: Array
) -> tuple[DeviceArray, DeviceArray, DeviceArray]:
    queries = _heads("q", q, windows)
    keys = floats("k", k, queries.shape)
    shape = bias_rows(windows.window), queries.shape[1]
    return queries, keys, floats(f"bias, for a window of {windows.window},", bias, shape)


def _padded(features: DeviceArray) -> DeviceArray:
    """With whole quads in each head, as the kernels load them."""
    return resized(features, 4 * ceil_div(features.shape[2], 4))


def _sizes(windows: Windows, heads: int, depth: int) -> dict[str, float]:
    quads, centre = ceil_div(depth, 4), bias_rows(windows.window) // 2
    return {"heads": heads, "quads": quads, "centre": centre, "scale": 1 / math.sqrt(depth)}


def _blocks(windows: Windows, heads: int) -> DeviceArray:
    limit = min(device().limits["max-storage-buffer-binding-size"] // 4, 1 << 31)
    if windows.pairs * heads > limit:
        raise InputError(
            f"the blocks have {windows.pairs * heads:,} cells, and this adapter binds {limit:,}: "
            "use window_attention, which does not store them"
        )
    return DeviceArray.empty((windows.pairs, heads))


def _step(
    entry: str, items: int, windows: Windows, heads: int, depth: int, **arrays: DeviceArray
) -> None:
    sizes = _sizes(windows, heads, depth)
    for_each(items, "steps", entry, sizes=sizes, slots=windows._slots, rows=windows._rows, **arrays)
