import numpy as np
import pytest


@pytest.fixture
def rng():
    return np.random.default_rng(8)


@pytest.fixture
def cloud(rng):
    """Makes distinct voxels in random order, in a cube around the origin."""

    def make(count, side=12, batches=2):
        shape = (batches, side, side, side)
        cells = np.unravel_index(rng.choice(np.prod(shape), count, replace=False), shape)
        return (np.stack(cells, axis=1) - (0, side // 2, side // 2, side // 2)).astype(np.int32)

    return make


@pytest.fixture
def dense():
    """Float64 attention over all N x N pairs, with a mask: no partition and no blocks."""

    def attention(coords, q, k, v, bias, window=7, shift=0):
        window, batch, c = np.broadcast_to(window, 3), coords[:, 0], coords[:, 1:].astype(np.int64)
        cell = (c - shift) // window
        allowed = (batch[:, None] == batch) & (cell[:, None] == cell).all(axis=2)
        delta = np.clip(c[:, None] - c + window - 1, 0, 2 * window - 2)
        index = np.ravel_multi_index(np.moveaxis(delta, 2, 0), 2 * window - 1)
        out = np.empty(q.shape)
        for head in range(q.shape[1]):
            logits = q[:, head].astype(float) @ k[:, head].T / np.sqrt(q.shape[2])
            logits = np.where(allowed, logits + bias[index, head], -np.inf)
            powers = np.exp(logits - logits.max(axis=1, keepdims=True))
            out[:, head] = powers @ v[:, head] / powers.sum(axis=1, keepdims=True)
        return out

    return attention


@pytest.fixture
def assert_close():
    def check(result, expected):
        assert (result.shape, result.dtype) == (expected.shape, np.float32)
        assert np.abs(result - expected).max() < 1e-5 * np.abs(expected).max()

    return check
