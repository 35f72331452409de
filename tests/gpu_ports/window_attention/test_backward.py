import numpy as np
import pytest

import matrixlog as ml
from gpu_ports.window_attention import (
    PatchExpansion,
    PatchMerging,
    SwinBlock,
    backward,
    window_attention,
    window_attention_backward,
)
from gpu_ports.window_attention.backward_bench import dense_gradients
from gpu_ports.window_attention.samples import random_block


def problem(rng, coords, heads=2, depth=5, window=3):
    q, k, v, grad = rng.standard_normal((4, len(coords), heads, depth), np.float32)
    return coords, q, k, v, rng.standard_normal(((2 * window - 1) ** 3, heads), np.float32), grad


@pytest.mark.parametrize(("count", "window", "heads"), [(33, 3, 1), (300, 3, 2), (400, 7, 3)])
def test_the_gradients_are_those_of_dense_blocks(rng, cloud, assert_close, count, window, heads):
    given = problem(rng, cloud(count, side=8), heads, window=window)
    found = window_attention_backward(*given, window, 1)
    for result, expected in zip(found, dense_gradients(*given, window, 1), strict=True):
        assert_close(result, expected)


def test_each_gradient_is_the_slope_of_the_forward_pass(rng, cloud, dense):
    coords, *learned, grad = problem(rng, cloud(120, side=6), window=3)
    for at, result in enumerate(window_attention_backward(coords, *learned, grad, 3)):
        step, losses = 1e-5 * rng.standard_normal(result.shape), []
        for sign in (1, -1):
            moved = [each + sign * step if n == at else each for n, each in enumerate(learned)]
            losses.append((dense(coords, *moved, window=3) * grad).sum())
        assert (result * step).sum() == pytest.approx((losses[0] - losses[1]) / 2, rel=1e-4)


def test_few_tables_masked_offsets_and_large_logits(rng, cloud, assert_close, monkeypatch):
    coords, q, k, v, bias, grad = problem(rng, cloud(200, side=6))
    bias[::4], bias[len(bias) // 2] = -np.inf, 0
    bias += 100
    monkeypatch.setattr(backward, "_PARTIAL_CELLS", 2 * bias.size)
    found = window_attention_backward(coords, ml.DeviceArray(q), k, v, bias, grad, 3)
    expected = dense_gradients(coords, q, k, v, bias, grad, 3, 0)
    for result, each in zip(found, expected, strict=True):
        assert np.abs(result.numpy() - each).max() < 1e-4 * np.abs(each).max()


def test_no_bias_and_no_tokens(rng, cloud):
    coords, q, k, v, bias, grad = problem(rng, cloud(70, side=5))
    zero = window_attention_backward(coords, q, k, v, 0 * bias, grad, 3)
    np.testing.assert_equal(
        window_attention_backward(coords, q, k, v, None, grad, 3), (*zero[:3], None)
    )
    forward = window_attention(coords, q, k, v, 0 * bias, 3)
    np.testing.assert_array_equal(window_attention(coords, q, k, v, window=3), forward)
    none = window_attention_backward(coords[:0], q[:0], k[:0], v[:0], bias, grad[:0], 3)
    assert none[0].shape == (0, 2, 5) and none[3].tolist() == np.zeros_like(bias).tolist()
    with pytest.raises(ml.MatrixlogError, match=r"grad must have shape \(70, 2, 5\)"):
        window_attention_backward(coords, q, k, v, bias, grad[1:], 3)


def test_a_block_takes_sparse_swins_names_and_needs_no_biases(rng, cloud):
    coords, x = cloud(50, side=5), rng.standard_normal((50, 8), np.float32)
    weights, optional = (
        random_block(rng, 8, 2, 3),
        ("attn.qkv.bias", "attn.relative_position_bias_table"),
    )
    theirs = {k.replace(".fc", ".linear"): v for k, v in weights.items() if k not in optional}
    zeroed = weights | {name: 0 * weights[name] for name in optional}
    expected = SwinBlock(zeroed, 3)(coords, x)
    np.testing.assert_array_equal(SwinBlock(theirs, 3, heads=2)(coords, x), expected)
    with pytest.raises(ml.MatrixlogError, match="give `heads`"):
        SwinBlock(theirs, 3)


def test_patch_layers_take_spconvs_names_and_layout(rng, cloud):
    coords, x = cloud(50, side=5), rng.standard_normal((50, 3), np.float32)
    matrices = rng.standard_normal((2, 2, 2, 3, 3), np.float32)
    norm = {"norm.weight": np.ones(3), "norm.bias": np.zeros(3)}
    spconv = np.moveaxis(matrices, 3, 0)
    merged = PatchMerging(norm | {"reduction.weight": matrices})(coords, x)
    np.testing.assert_equal(PatchMerging(norm | {"reduction.weight": spconv})(coords, x), merged)
    np.testing.assert_array_equal(
        PatchExpansion(norm | {"expansion.weight": spconv})(*merged, coords),
        PatchExpansion(norm | {"expand.weight": matrices})(*merged, coords),
    )
