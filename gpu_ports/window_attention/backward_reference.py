"""The gradients of window attention as plain loops, written to be read and traced."""

import math
from typing import Any

import numpy as np

from gpu_ports.window_attention import reference
from gpu_ports.window_attention.reference import Array, logit, neighbours, softmax


def backward(
    coords: Array,
    q: Array,
    k: Array,
    v: Array,
    bias: Array,
    grad: Array,
    window: int = 7,
    shift: int = 0,
) -> tuple[Array, Array, Array, Array]:
    """The gradients of a loss by q, k, v and bias, from `grad`, its gradient by the output."""
    tokens, heads, depth = q.shape
    grad_q, grad_k, grad_v = np.zeros_like(q), np.zeros_like(k), np.zeros_like(v)
    grad_bias = np.zeros_like(bias)
    for i in range(tokens):
        others = neighbours(coords, i, window, shift)
        for head in range(heads):
            weights = softmax([logit(coords, q, k, bias, i, j, head, window) for j in others])
            by_weight = [sum(grad[i, head] * v[j, head]) for j in others]
            mean = sum(weight * each for weight, each in zip(weights, by_weight, strict=True))
            for j, weight, each in zip(others, weights, by_weight, strict=True):
                by_logit = weight * (each - mean)
                offset = 0
                for axis in (1, 2, 3):
                    apart = coords[i, axis] - coords[j, axis]
                    offset = offset * (2 * window - 1) + apart + window - 1
                grad_bias[offset, head] += by_logit
                for d in range(depth):
                    grad_q[i, head, d] += by_logit * k[j, head, d] / math.sqrt(depth)
                    grad_k[j, head, d] += by_logit * q[i, head, d] / math.sqrt(depth)
                    grad_v[j, head, d] += weight * grad[i, head, d]
    return grad_q, grad_k, grad_v, grad_bias


def inputs(rng: np.random.Generator, size: int = 16) -> dict[str, Any]:
    given = reference.inputs(rng, size)
    return given | {"grad": rng.standard_normal(given["q"].shape, np.float32)}
