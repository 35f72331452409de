import math

import numpy as np
import pytest

import matrixlog as ml
from gpu_ports.window_attention import (
    PatchExpansion,
    PatchMerging,
    SwinBlock,
    Windows,
    block,
    reference,
)
from gpu_ports.window_attention.samples import random_block


def norm(x, weights, name):
    centred = x - x.mean(axis=1, keepdims=True, dtype=float)
    scaled = centred / np.sqrt((centred**2).mean(axis=1, keepdims=True) + 1e-5)
    return scaled * weights[f"{name}.weight"] + weights[f"{name}.bias"]


@pytest.fixture
def dense_block(dense):
    def forward(coords, x, weights, window, shift):
        def linear(x, name):
            return np.einsum("ni,oi->no", x, weights[f"{name}.weight"]) + weights[f"{name}.bias"]

        table = weights["attn.relative_position_bias_table"]
        parts = np.split(linear(norm(x, weights, "norm1"), "attn.qkv"), 3, axis=1)
        q, k, v = (part.reshape(len(x), table.shape[1], -1) for part in parts)
        x = x + linear(dense(coords, q, k, v, table, window, shift).reshape(x.shape), "attn.proj")
        hidden = linear(norm(x, weights, "norm2"), "mlp.fc1")
        return x + linear(hidden * np.vectorize(math.erfc)(-hidden / 2**0.5) / 2, "mlp.fc2")

    return forward


@pytest.fixture
def patch_weights(rng):
    def make(name, outputs, inputs):
        normed = inputs if name == "reduction" else outputs
        weight, bias = rng.standard_normal((2, normed))
        matrices = rng.standard_normal((2, 2, 2, outputs, inputs))
        return {f"{name}.weight": matrices, "norm.weight": weight, "norm.bias": bias}

    return make


@pytest.mark.parametrize(
    ("count", "width", "heads", "window", "shift"),
    [(300, 96, 6, 7, 3), (129, 15, 3, 4, 0), (1, 96, 6, 7, 0)],
)
def test_block(rng, cloud, dense_block, assert_close, count, width, heads, window, shift):
    coords, x = cloud(count), rng.standard_normal((count, width), np.float32)
    weights = random_block(rng, width, heads, window)
    weights["mlp.fc1.weight"] *= 3  # Reaches the tails of GELU.
    expected = dense_block(coords, x, weights, window, shift)
    assert_close(SwinBlock(weights, window, shift)(coords, x), expected)


def test_block_on_the_device_and_in_parts(rng, cloud, dense_block, assert_close, monkeypatch):
    monkeypatch.setattr(block, "_HIDDEN_CELLS", 64 * 60)
    coords, x = cloud(150), rng.standard_normal((150, 15), np.float32)
    weights, on_device = random_block(rng, 15, 3, 7), ml.DeviceArray(x)
    result = SwinBlock(weights, shift=3)(Windows(coords, shift=3), on_device)
    assert_close(result.numpy(), dense_block(coords, x, weights, 7, 3))
    assert np.array_equal(on_device.numpy(), x)


def test_the_reference_block_is_right(rng, cloud, dense_block, assert_close):
    coords, x = cloud(30, side=4), rng.standard_normal((30, 6), np.float32)
    arguments = coords, x, random_block(rng, 6, 2, 3), 3, 1
    assert_close(reference.swin_block(*arguments), dense_block(*arguments))


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("attn.proj.bias", None, "the weights lack 'attn.proj.bias'; they have: attn.rel"),
        ("mlp.fc2.weight", np.ones((48, 12)), r"'mlp.fc2.weight'\] must have shape \(12, 48\)"),
        ("attn.relative_position_bias_table", np.ones((125, 3)), r"shape \(2197, H\)"),
        ("attn.relative_position_bias_table", np.ones((2197, 5)), "12 features .* 5 heads"),
        ("attn.relative_position_bias_table", np.ones((2197, 0)), "is empty"),
    ],
)
def test_block_refuses_weights(rng, name, value, message):
    weights = random_block(rng, 12, 3, 7) | {name: value}
    with pytest.raises(ml.MatrixlogError, match=message):
        SwinBlock({key: array for key, array in weights.items() if array is not None})


def merged(coords, x, weights):
    parents, parent = np.unique(coords // (1, 2, 2, 2), axis=0, return_inverse=True)
    matrices = weights["reduction.weight"][tuple(coords[:, 1:].T % 2)]
    out = np.zeros((len(parents), matrices.shape[1]))
    np.add.at(out, parent.ravel(), np.einsum("noi,ni->no", matrices, norm(x, weights, "norm")))
    return parents, out


@pytest.mark.parametrize(("count", "width"), [(1, 4), (900, 21)])
def test_merging(rng, cloud, patch_weights, assert_close, count, width):
    # A mean far from zero would show a variance that cancels.
    coords, x = cloud(count), 20 + rng.standard_normal((count, width), np.float32)
    weights = patch_weights("reduction", 2 * width, width)
    parents, out = PatchMerging(weights)(coords, x)
    expected_parents, expected = merged(coords, x, weights)
    assert parents.dtype == np.int32
    assert np.array_equal(parents, expected_parents)
    assert_close(out, expected)


def test_merging_drops_parents_outside_the_extent(rng, cloud, patch_weights, assert_close):
    coords, x = cloud(900), rng.standard_normal((900, 4), np.float32)
    weights = patch_weights("reduction", 8, 4)
    parents, out = PatchMerging(weights)(coords, x, extent=(5, 6, 3))
    everyone, expected = merged(coords, x, weights)
    inside = ((everyone[:, 1:] >= 0) & (everyone[:, 1:] < (2, 3, 1))).all(axis=1)
    assert np.array_equal(parents, everyone[inside])
    assert_close(out, expected[inside])
    with pytest.raises(ml.MatrixlogError, match="extent must be from 0"):
        PatchMerging(weights)(coords, x, extent=-2)


@pytest.mark.parametrize("kept", [0, 1, 200, None])
def test_expansion_counts_a_missing_parent_as_zero(rng, cloud, patch_weights, assert_close, kept):
    coords, weights = cloud(700), patch_weights("expand", 9, 18)
    everyone, parent = np.unique(coords // (1, 2, 2, 2), axis=0, return_inverse=True)
    chosen = rng.permutation(len(everyone))[:kept]
    x = np.zeros((len(everyone), 18))
    x[chosen] = rng.standard_normal((len(chosen), 18))
    matrices = weights["expand.weight"][tuple(coords[:, 1:].T % 2)]
    expected = norm(np.einsum("noi,ni->no", matrices, x[parent.ravel()]), weights, "norm")
    assert_close(PatchExpansion(weights)(everyone[chosen], x[chosen], coords), expected)


def test_down_and_up_on_the_device(rng, cloud, patch_weights):
    coords, x = cloud(200), rng.standard_normal((200, 4), np.float32)
    down = PatchMerging(patch_weights("reduction", 8, 4))
    up = PatchExpansion(patch_weights("expand", 4, 8))
    cells = ml.DeviceArray(coords)
    result = up(*down(cells, ml.DeviceArray(x), extent=5), cells)
    assert np.array_equal(result.numpy(), up(*down(coords, x, extent=5), coords))


def test_no_tokens(rng, cloud, patch_weights):
    coords, x = cloud(0), np.zeros((0, 4))
    assert SwinBlock(random_block(rng, 4, 2, 7))(coords, x).shape == (0, 4)
    parents, out = PatchMerging(patch_weights("reduction", 8, 4))(coords, x)
    assert (parents.shape, out.shape) == ((0, 4), (0, 8))
    expand = PatchExpansion(patch_weights("expand", 2, 4))
    assert expand(coords, x, coords).shape == (0, 2)
    assert expand(cloud(3), np.ones((3, 4)), coords).shape == (0, 2)


def test_layers_refuse_duplicates_and_other_widths(rng, cloud, patch_weights):
    expand, good = PatchExpansion(patch_weights("expand", 2, 4)), cloud(2)
    for layer in (
        SwinBlock(random_block(rng, 4, 2, 7)),
        PatchMerging(patch_weights("reduction", 8, 4)),
        lambda coords, x: expand(coords, x, good),
        lambda coords, x: expand(good, x, coords),
    ):
        with pytest.raises(ml.MatrixlogError, match="duplicate voxel"):
            layer(good[[0, 0]], np.ones((2, 4)))
        with pytest.raises(ml.MatrixlogError, match=r"x must have shape \(2, 4\), not \(2, 5\)"):
            layer(good, np.ones((2, 5)))
