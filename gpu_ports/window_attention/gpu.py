"""Attention within windows: fused, and as three steps on stored blocks."""

import math

from gpu_ports.common.errors import InputError
from gpu_ports.common.kernels import ceil_div
from gpu_ports.window_attention.arrays import Array, Like, delivered, floats
from gpu_ports.window_attention.launch import for_each, in_bands
from gpu_ports.window_attention.layers import resized
from gpu_ports.window_attention.windows import PerAxis, Windows, bias_rows, windows_of
from matrixlog import DeviceArray, device

MAX_DEPTH = 128


def window_attention(
    coords: Array | Windows,
    q: Like,
    k: Array,
    v: Array,
    bias: Array | None = None,
    window: PerAxis = 7,
    shift: PerAxis = 0,
) -> Like:
    """For each token, the mean of `v` over its window, weighted by `softmax(q.k / sqrt(D) + bias)`.

    `coords` is `[N, 4]`, distinct rows `(batch, c0, c1, c2)`, or their `Windows` for this `window`
    and `shift`. `q`, `k`, `v` and the result are `[N, H, D]`, and `bias` is `[(2w - 1)**3, H]`
    or None. The result is float32, and a DeviceArray if `q` is one. The logits are never stored.
    """
    windows = windows_of(coords, window, shift)
    queries, keys, table = operands(windows, q, k, bias)
    values = floats("v", v, queries.shape)
    count, heads, depth = queries.shape
    if depth > MAX_DEPTH:
        raise InputError(
            f"the fused kernel takes heads of up to {MAX_DEPTH} features, not {depth}: "
            "use block_logits, segmented_softmax and block_values"
        )
    quads = ceil_div(depth, 4)
    out = DeviceArray.empty((count, heads, 4 * quads))
    for_each(
        in_bands(count, heads),
        "fused",
        "attend",
        f"const QUADS = {quads}u;",
        sizes=sizes_of(windows, heads, depth),
        slots=windows._slots,
        q=padded(queries),
        k=padded(keys),
        v=padded(values),
        bias=table,
        out=out,
    )
    return delivered(resized(out, depth), q)


def block_logits(windows: Windows, q: Like, k: Array, bias: Array | None = None) -> Like:
    """`q.k / sqrt(D) + bias` for all pairs within windows, as `[windows.pairs, H]`.

    A window of n tokens has n * n consecutive pairs: query by query, in `windows.order`.
    """
    queries, keys, table = operands(_partition(windows), q, k, bias)
    count, heads, depth = queries.shape
    out = _blocks(windows, heads)
    arrays = {"q": padded(queries), "k": padded(keys), "bias": table, "out": out}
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
    quads = padded(values)
    out = DeviceArray.empty(quads.shape)
    _step("block_values", out.size // 4, windows, heads, depth, blocks=blocks, v=quads, mixed=out)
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


def operands(
    windows: Windows, q: Array, k: Array, bias: Array | None
) -> tuple[DeviceArray, DeviceArray, DeviceArray]:
    """`q`, `k` and the bias table on the device, checked. No bias is a table of zeros."""
    queries = _heads("q", q, windows)
    keys = floats("k", k, queries.shape)
    shape = bias_rows(windows.window), queries.shape[1]
    if bias is None:
        return queries, keys, DeviceArray.zeros(shape)
    return queries, keys, floats(f"bias, for a window of {windows.window},", bias, shape)


def padded(features: DeviceArray) -> DeviceArray:
    """With whole quads in each head, as the kernels load them."""
    return resized(features, 4 * ceil_div(features.shape[2], 4))


def sizes_of(windows: Windows, heads: int, depth: int) -> dict[str, float]:
    """The kernels' struct `Sizes`."""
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
    sizes = sizes_of(windows, heads, depth)
    for_each(items, "steps", entry, sizes=sizes, slots=windows._slots, rows=windows._rows, **arrays)
