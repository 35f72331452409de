"""Sparse window attention as plain loops, written to be read and traced.

`coords` has a row `(batch, c0, c1, c2)` for each token. `q`, `k` and `v` are `[token, head, d]`.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def neighbours(coords: Array, i: int, window: int, shift: int) -> list[int]:
    """The tokens in the window of token `i`, itself included."""
    found = []
    for j in range(len(coords)):
        same = coords[i, 0] == coords[j, 0]
        for axis in (1, 2, 3):
            if (coords[i, axis] - shift) // window != (coords[j, axis] - shift) // window:
                same = False
        if same:
            assert i == j or (coords[i] != coords[j]).any(), "duplicate voxel"
            found.append(j)
    return found


def logit(
    coords: Array, q: Array, k: Array, bias: Array, i: int, j: int, head: int, window: int
) -> Any:
    """How much token `i` heeds token `j`: a product, and a bias for the offset between them."""
    product = 0.0
    for d in range(q.shape[2]):
        product += q[i, head, d] * k[j, head, d]
    offset = 0
    for axis in (1, 2, 3):
        offset = offset * (2 * window - 1) + coords[i, axis] - coords[j, axis] + window - 1
    return product / math.sqrt(q.shape[2]) + bias[offset, head]


def softmax(logits: list[Any]) -> list[Any]:
    peak = max(logits)
    powers = [math.exp(each - peak) for each in logits]
    total = sum(powers)
    return [power / total for power in powers]


def window_attention(
    coords: Array, q: Array, k: Array, v: Array, bias: Array, window: int = 7, shift: int = 0
) -> Array:
    tokens, heads, depth = q.shape
    out = np.zeros((tokens, heads, depth), np.float32)
    for i in range(tokens):
        others = neighbours(coords, i, window, shift)
        for head in range(heads):
            weights = softmax([logit(coords, q, k, bias, i, j, head, window) for j in others])
            for j, weight in zip(others, weights, strict=True):
                for d in range(depth):
                    out[i, head, d] += weight * v[j, head, d]
    return out


def partition(coords: Array, window: int = 7, shift: int = 0) -> tuple[Array, Array]:
    """The tokens sorted by window and then by voxel, and where each window starts among them."""
    keys = []
    for batch, c0, c1, c2 in coords:
        cell = [(c0 - shift) // window, (c1 - shift) // window, (c2 - shift) // window]
        keys.append((batch, cell[0], cell[1], cell[2], c0, c1, c2))
    order = sorted(range(len(keys)), key=lambda token: keys[token])
    starts = [0]
    for position in range(1, len(order)):
        key, previous = keys[order[position]], keys[order[position - 1]]
        assert key != previous, "duplicate voxel"
        if key[:4] != previous[:4]:
            starts.append(position)
    starts.append(len(order))
    return np.array(order, np.uint32), np.array(starts, np.uint32)


def block_rows(coords: Array, window: int, shift: int) -> list[tuple[int, Array]]:
    """Each token with the tokens of its window, in the order in which the blocks are stored."""
    order, starts = partition(coords, window, shift)
    rows = []
    for number in range(len(starts) - 1):
        members = order[starts[number] : starts[number + 1]]
        for i in members:
            rows.append((i, members))
    return rows


def block_logits(
    coords: Array, q: Array, k: Array, bias: Array, window: int = 7, shift: int = 0
) -> Array:
    logits = []
    for i, others in block_rows(coords, window, shift):
        for j in others:
            logits.append([logit(coords, q, k, bias, i, j, h, window) for h in range(q.shape[1])])
    return np.array(logits, np.float32)


def segmented_softmax(coords: Array, logits: Array, window: int = 7, shift: int = 0) -> Array:
    weights = np.zeros_like(logits)
    end = 0
    for _, others in block_rows(coords, window, shift):
        first, end = end, end + len(others)
        for head in range(logits.shape[1]):
            weights[first:end, head] = softmax([logits[pair, head] for pair in range(first, end)])
    assert end == len(logits), "one logit for each pair"
    return weights


def block_values(coords: Array, weights: Array, v: Array, window: int = 7, shift: int = 0) -> Array:
    out = np.zeros_like(v)
    pair = 0
    for i, others in block_rows(coords, window, shift):
        for j in others:
            for head in range(v.shape[1]):
                out[i, head] += weights[pair, head] * v[j, head]
            pair += 1
    assert pair == len(weights), "one weight for each pair"
    return out


def layer_norm(x: Array, weight: Array, bias: Array) -> Array:
    out = np.zeros(x.shape, np.float32)
    for i in range(len(x)):
        centred = x[i] - x[i].mean()
        out[i] = centred / math.sqrt((centred * centred).mean() + 1e-5) * weight + bias
    return out


def linear(x: Array, weight: Array, bias: Array) -> Any:
    return x @ weight.T + bias


def swin_block(
    coords: Array, x: Array, weights: dict[str, Array], window: int = 7, shift: int = 0
) -> Array:
    def of(layer: str) -> tuple[Array, Array]:
        return weights[layer + ".weight"], weights[layer + ".bias"]

    table = weights["attn.relative_position_bias_table"]
    qkv = linear(layer_norm(x, *of("norm1")), *of("attn.qkv"))
    qkv = qkv.reshape(len(x), 3, table.shape[1], -1)
    mixed = window_attention(coords, qkv[:, 0], qkv[:, 1], qkv[:, 2], table, window, shift)
    x = x + linear(mixed.reshape(x.shape), *of("attn.proj"))
    hidden = linear(layer_norm(x, *of("norm2")), *of("mlp.fc1"))
    for i in range(len(hidden)):
        for c in range(hidden.shape[1]):
            hidden[i, c] *= 0.5 * (1 + math.erf(hidden[i, c] / math.sqrt(2)))
    return np.asarray(x + linear(hidden, *of("mlp.fc2")))


def merge_patches(coords: Array, x: Array, weights: dict[str, Array]) -> tuple[Array, Array]:
    """The parents `c // 2` in sorted order, and for each the sum over its children."""
    normed = layer_norm(x, weights["norm.weight"], weights["norm.bias"])
    matrices = weights["reduction.weight"]
    order, starts = partition(coords, window=2)
    parents = np.zeros((len(starts) - 1, 4), np.int32)
    out = np.zeros((len(parents), matrices.shape[3]), np.float32)
    for parent in range(len(parents)):
        for child in order[starts[parent] : starts[parent + 1]]:
            batch, c0, c1, c2 = coords[child]
            parents[parent] = batch, c0 // 2, c1 // 2, c2 // 2
            out[parent] += matrices[c0 % 2, c1 % 2, c2 % 2] @ normed[child]
    return parents, out


def expand_patches(parents: Array, x: Array, coords: Array, weights: dict[str, Array]) -> Array:
    """Features for the voxels `coords` from those of their `parents`, zero for a missing one."""
    matrices = weights["expand.weight"]
    out = np.zeros((len(coords), matrices.shape[3]), np.float32)
    for child in range(len(coords)):
        batch, c0, c1, c2 = coords[child]
        wanted = np.array([batch, c0 // 2, c1 // 2, c2 // 2])
        for parent in range(len(parents)):
            if (parents[parent] == wanted).all():
                out[child] = matrices[c0 % 2, c1 % 2, c2 % 2] @ x[parent]
    assert len(np.unique(parents, axis=0)) == len(parents), "duplicate voxel"
    return layer_norm(out, weights["norm.weight"], weights["norm.bias"])


def inputs_partition(rng: np.random.Generator, size: int = 40) -> dict[str, Any]:
    """Tokens in two batches around the origin, in up to a third of the voxels."""
    side = math.ceil((1.6 * size) ** (1 / 3))
    cells = np.unravel_index(rng.permutation(2 * side**3)[:size], (2, side, side, side))
    coords = np.stack(cells, axis=1) - (0, 1, 2, 2)
    return {"coords": coords.astype(np.int32), "window": 3, "shift": 1}


def inputs(rng: np.random.Generator, size: int = 16) -> dict[str, Any]:
    """Two heads of five features."""
    q, k, v = (rng.standard_normal((size, 2, 5), np.float32) for _ in range(3))
    bias = rng.standard_normal((125, 2), np.float32)
    return inputs_partition(rng, size) | {"q": q, "k": k, "v": v, "bias": bias}
