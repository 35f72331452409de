"""Attention forward and backward, against PyTorch's autograd over padded windows."""

import importlib
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import matrixlog as ml
from gpu_ports.bench import Benchmark, Contender, Run, torch_clock
from gpu_ports.window_attention import Windows, window_attention, window_attention_backward
from gpu_ports.window_attention.samples import surface_voxels

Array = NDArray[Any]
_WINDOW, _SHIFT, _HEADS, _DEPTH = 7, 3, 6, 16


@dataclass(frozen=True)
class Problem:
    arrays: tuple[Array, ...]
    """The coordinates, q, k, v, the bias, and the gradient by the output."""
    expected: list[Array]


def dense_gradients(
    coords: Array, q: Array, k: Array, v: Array, bias: Array, grad: Array, window: int, shift: int
) -> list[Array]:
    """The gradients by q, k, v and bias in float64, one dense block at a time."""
    cells = (coords - (0, shift, shift, shift)) // (1, window, window, window)
    _, number, sizes = np.unique(cells, axis=0, return_inverse=True, return_counts=True)
    results = [np.zeros(each.shape) for each in (q, k, v, bias)]
    scale, side = 1 / math.sqrt(q.shape[2]), 2 * window - 1
    for rows in np.split(np.argsort(number.ravel()), np.cumsum(sizes)[:-1]):
        queries, keys, values, given = (
            x[rows].swapaxes(0, 1).astype(float) for x in (q, k, v, grad)
        )
        offsets = (coords[rows, None, 1:] - coords[rows, 1:] + window - 1) @ [side**2, side, 1]
        logits = queries @ keys.mT * scale + bias.T[:, offsets]
        weights = np.exp(logits - logits.max(axis=2, keepdims=True))
        weights /= weights.sum(axis=2, keepdims=True)
        by_weight = given @ values.mT
        by_logit = weights * (by_weight - (weights * by_weight).sum(axis=2, keepdims=True))
        blocks = by_logit @ keys * scale, by_logit.mT @ queries * scale, weights.mT @ given
        for result, block in zip(results, blocks, strict=False):
            result[rows] = block.swapaxes(0, 1)
        for head, block in enumerate(by_logit):
            results[3][:, head] += np.bincount(offsets.ravel(), block.ravel(), len(bias))
    return results


def _make(rng: np.random.Generator, size: int) -> Problem:
    q, k, v, grad = rng.standard_normal((4, size, _HEADS, _DEPTH), np.float32)
    bias = rng.standard_normal(((2 * _WINDOW - 1) ** 3, _HEADS), np.float32)
    arrays = surface_voxels(rng, size), q, k, v, bias, grad
    return Problem(arrays, dense_gradients(*arrays, _WINDOW, _SHIFT))


def _error(results: list[Array], expected: list[Array]) -> float:
    """The largest difference in any of the four gradients, over that gradient's largest cell."""
    pairs = zip(results, expected, strict=True)
    return max(float(np.abs(a - b).max() / np.abs(b).max()) for a, b in pairs)


def _both_passes(coords: Any, q: Any, k: Any, v: Any, bias: Any, grad: Any) -> Any:
    windows = Windows(coords, _WINDOW, _SHIFT)
    window_attention(windows, q, k, v, bias, _WINDOW, _SHIFT)
    return window_attention_backward(windows, q, k, v, bias, grad, _WINDOW, _SHIFT)


def _ours(problem: Problem) -> Run:
    resident = [ml.DeviceArray(each) for each in problem.arrays]

    def fetch(results: Any) -> list[Array]:
        return [each.numpy() for each in results]

    def notes() -> dict[str, float]:
        with ml.device().memory_meter() as meter:
            results = _both_passes(*resident)
        error = _error(fetch(results), problem.expected)
        return {"peak MB": meter.peak_bytes / 1e6, "off float64 by": error}

    return Run(device=lambda: _both_passes(*resident), fetch=fetch, notes=notes)


def _theirs(problem: Problem) -> Run:
    peer = importlib.import_module("gpu_ports.window_attention.peer")
    coords, *learned, grad = peer.uploaded(problem.arrays)
    learned = [each.requires_grad_() for each in learned]

    def work() -> Any:
        out = peer.Padded(coords, _WINDOW, _SHIFT).attend(*learned)
        return peer.torch.autograd.grad(out, learned, grad)

    def fetch(results: Any) -> list[Array]:
        return [each.cpu().numpy() for each in results]

    def notes() -> dict[str, float]:
        peak_bytes, results = peer.metered(work)
        error = _error(list(_both_passes(*problem.arrays)), fetch(results))
        return {"peak MB": peak_bytes / 1e6, "off the port by": error}

    return Run(device=work, clock=torch_clock, fetch=fetch, notes=notes)


BENCHMARKS = [
    Benchmark(
        name="attention-backward",
        description="Forward and backward from coordinates; surfaces, window 7, 6 heads of 16",
        unit="voxels",
        sizes=(12_500, 200_000),
        quick_sizes=(60, 2_000),
        make=_make,
        check=lambda problem, results: _error(results, problem.expected) < 1e-4,
        contenders=[
            Contender("window_attention", _ours),
            Contender("PyTorch", _theirs, ("torch", "cuda")),
        ],
        baselines=("PyTorch",),
    )
]
