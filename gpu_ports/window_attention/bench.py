"""Window attention against PyTorch's `scaled_dot_product_attention` over padded windows."""

import importlib
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import matrixlog as ml
from gpu_ports.bench import Benchmark, Contender, Run, torch_clock
from gpu_ports.window_attention import (
    SwinBlock,
    Windows,
    backward_bench,
    block_logits,
    block_values,
    segmented_softmax,
    window_attention,
)
from gpu_ports.window_attention.samples import random_block, surface_voxels

Array = NDArray[Any]
_WINDOW, _SHIFT, _HEADS, _DEPTH = 7, 3, 6, 16
_TORCH = ("torch", "cuda")


@dataclass(frozen=True)
class Problem:
    arrays: tuple[Array, ...]
    """The coordinates, and then q, k, v and the bias, or the block's features."""
    expected: Array
    weights: Mapping[str, Array]


def _dense(coords: Array, q: Array, k: Array, v: Array, bias: Array) -> Array:
    """In float64, one dense block at a time."""
    cells = (coords - (0, _SHIFT, _SHIFT, _SHIFT)) // (1, _WINDOW, _WINDOW, _WINDOW)
    _, number, sizes = np.unique(cells, axis=0, return_inverse=True, return_counts=True)
    out = np.empty(q.shape)
    table = bias.T.reshape(-1, *[2 * _WINDOW - 1] * 3)
    for rows in np.split(np.argsort(number.ravel()), np.cumsum(sizes)[:-1]):
        queries, keys, values = (x[rows].swapaxes(0, 1).astype(float) for x in (q, k, v))
        a, b, c = (axis[:, None] - axis + _WINDOW - 1 for axis in coords[rows, 1:].T)
        powers = np.exp(queries @ keys.mT / math.sqrt(_DEPTH) + table[:, a, b, c])
        out[rows] = (powers @ values / powers.sum(axis=2, keepdims=True)).swapaxes(0, 1)
    return out


def _attention_problem(rng: np.random.Generator, size: int) -> Problem:
    q, k, v = rng.standard_normal((3, size, _HEADS, _DEPTH), np.float32)
    bias = rng.standard_normal(((2 * _WINDOW - 1) ** 3, _HEADS), np.float32)
    arrays = surface_voxels(rng, size), q, k, v, bias
    return Problem(arrays, _dense(*arrays), {})


def _block_problem(rng: np.random.Generator, size: int) -> Problem:
    weights = random_block(rng, _HEADS * _DEPTH, _HEADS, _WINDOW)
    coords, x = surface_voxels(rng, size), rng.standard_normal((size, _HEADS * _DEPTH), np.float32)
    erf = importlib.import_module("scipy.special").erf

    def linear(name: str, x: Array) -> Any:
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def norm(name: str, x: Array) -> Any:
        x = (x - x.mean(axis=1, keepdims=True)) / np.sqrt(x.var(axis=1, keepdims=True) + 1e-5)
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    qkv = linear("attn.qkv", norm("norm1", x.astype(float))).reshape(size, 3, _HEADS, _DEPTH)
    q, k, v = qkv.swapaxes(0, 1)
    mixed = _dense(coords, q, k, v, weights["attn.relative_position_bias_table"])
    y = x + linear("attn.proj", mixed.reshape(x.shape))
    hidden = linear("mlp.fc1", norm("norm2", y))
    y += linear("mlp.fc2", hidden * (1 + erf(hidden / math.sqrt(2))) / 2)
    return Problem((coords, x), y, weights)


def _error(result: Array, expected: Array) -> float:
    return float(np.abs(result - expected).max() / np.abs(expected).max())


def _is_right(problem: Problem, result: Array) -> bool:
    return _error(result, problem.expected) < 1e-4


def _ours(problem: Problem, work: Callable[..., Any], partitioned: bool = False) -> Run:
    coords, *rest = map(ml.DeviceArray, problem.arrays)
    first = Windows(coords, _WINDOW, _SHIFT) if partitioned else coords

    def notes() -> dict[str, float]:
        with ml.device().memory_meter() as meter:
            result = work(first, *rest)
        return {
            "peak MB": meter.peak_bytes / 1e6,
            "off float64 by": _error(result.numpy(), problem.expected),
        }

    host = None if partitioned else lambda: work(*problem.arrays)
    return Run(host=host, device=lambda: work(first, *rest), notes=notes)


def _fused(coords: Any, q: Any, k: Any, v: Any, bias: Any) -> Any:
    return window_attention(coords, q, k, v, bias, _WINDOW, _SHIFT)


def _steps(windows: Windows, q: Any, k: Any, v: Any, bias: Any) -> Any:
    return block_values(windows, segmented_softmax(windows, block_logits(windows, q, k, bias)), v)


def _peer() -> Any:
    return importlib.import_module("gpu_ports.window_attention.peer")


def _theirs(
    problem: Problem,
    ours: Callable[..., Array],
    work: Callable[[], Any],
    host: Callable[[], Array] | None = None,
    finish: Callable[[Any], Any] = lambda result: result,
) -> Run:
    def fetch(result: Any) -> Any:
        return finish(result).cpu().numpy()

    def notes() -> dict[str, float]:
        peak_bytes, result = _peer().metered(work)
        return {
            "peak MB": peak_bytes / 1e6,
            "off the port by": _error(ours(*problem.arrays), fetch(result)),
        }

    return Run(host=host, device=work, clock=torch_clock, fetch=fetch, notes=notes)


def _torch_whole(problem: Problem, ours: Callable[..., Array], layer: Callable[..., Any]) -> Run:
    peer = _peer()
    tensors = peer.uploaded(problem.arrays)

    def work(coords: Any, *rest: Any) -> Any:
        return layer(peer.Padded(coords, _WINDOW, _SHIFT), *rest)

    def host() -> Any:
        return work(*peer.uploaded(problem.arrays)).cpu().numpy()

    return _theirs(problem, ours, lambda: work(*tensors), host)


def _torch_block(problem: Problem) -> Run:
    weights = dict(zip(problem.weights, _peer().uploaded(problem.weights.values()), strict=True))
    ours = SwinBlock(problem.weights, _WINDOW, _SHIFT)
    return _torch_whole(problem, ours, lambda padded, x: _peer().swin_block(padded, x, weights))


def _torch_partitioned(problem: Problem, call_alone: bool) -> Run:
    peer = _peer()
    coords, *rest = peer.uploaded(problem.arrays)
    padded = peer.Padded(coords, _WINDOW, _SHIFT)
    if not call_alone:
        return _theirs(problem, _fused, lambda: padded.attend(*rest))
    operands = padded.operands(*rest)
    attention = peer.functional.scaled_dot_product_attention
    return _theirs(problem, _fused, lambda: attention(*operands), finish=padded.unpad)


def _benchmark(
    name: str,
    description: str,
    *contenders: Contender,
    make: Callable[[np.random.Generator, int], Problem] = _attention_problem,
    needs: tuple[str, ...] = (),
) -> Benchmark:
    return Benchmark(
        name=name,
        description=f"{description}; surfaces, window 7, 6 heads of 16, float32",
        unit="voxels",
        sizes=(12_500, 50_000, 200_000),
        quick_sizes=(60, 2_000),
        make=make,
        check=_is_right,
        contenders=contenders,
        baselines=("PyTorch",),
        needs=needs,
    )


BENCHMARKS = [
    _benchmark(
        "attention",
        "Window attention from coordinates, partition included",
        Contender("window_attention", lambda problem: _ours(problem, _fused)),
        Contender(
            "PyTorch", lambda problem: _torch_whole(problem, _fused, _peer().Padded.attend), _TORCH
        ),
    ),
    _benchmark(
        "attention-partitioned",
        "Window attention with the partition at hand",
        Contender("window_attention", lambda problem: _ours(problem, _fused, partitioned=True)),
        Contender("three steps", lambda problem: _ours(problem, _steps, partitioned=True)),
        Contender("PyTorch", lambda problem: _torch_partitioned(problem, False), _TORCH),
        Contender("PyTorch, SDPA alone", lambda problem: _torch_partitioned(problem, True), _TORCH),
    ),
    _benchmark(
        "swin-block",
        "A whole Swin block from coordinates",
        Contender(
            "SwinBlock", lambda problem: _ours(problem, SwinBlock(problem.weights, _WINDOW, _SHIFT))
        ),
        Contender("PyTorch", _torch_block, _TORCH),
        make=_block_problem,
        needs=("scipy",),
    ),
    *backward_bench.BENCHMARKS,
]
