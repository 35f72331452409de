"""The kernels against the traces of reference.py, and faults that must be found."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import gpu_ports.window_attention as port
from gpu_ports.verify import Case, Fault
from gpu_ports.window_attention import backward_checks, reference
from gpu_ports.window_attention.layers import Linear
from gpu_ports.window_attention.reference import Array
from gpu_ports.window_attention.samples import random_block
from matrixlog import DeviceArray

Inputs = dict[str, Any]


def partition(coords: Array, window: int, shift: int) -> tuple[Array, Array]:
    windows = port.Windows(coords, window, shift)
    return windows.order.numpy(), windows.starts.numpy()


def block_logits(coords: Array, q: Array, k: Array, bias: Array, window: int, shift: int) -> Array:
    return port.block_logits(port.Windows(coords, window, shift), q, k, bias)


def segmented_softmax(coords: Array, logits: Array, window: int, shift: int) -> Array:
    return port.segmented_softmax(port.Windows(coords, window, shift), logits)


def block_values(coords: Array, weights: Array, v: Array, window: int, shift: int) -> Array:
    return port.block_values(port.Windows(coords, window, shift), weights, v)


def linear(x: Array, weight: Array, bias: Array) -> Array:
    return Linear(weight, bias)(DeviceArray(x)).numpy()


def swin_block(coords: Array, x: Array, weights: Inputs, window: int, shift: int) -> Array:
    return port.SwinBlock(weights, window, shift)(coords, x)


def merge_patches(coords: Array, x: Array, weights: Inputs) -> tuple[Array, Array]:
    return port.PatchMerging(weights)(coords, x)


def expand_patches(parents: Array, x: Array, coords: Array, weights: Inputs) -> Array:
    return port.PatchExpansion(weights)(parents, x, coords)


def _step_inputs(rng: np.random.Generator, size: int, names: tuple[str, ...]) -> Inputs:
    given = reference.inputs(rng, size)
    rows = reference.block_rows(given["coords"], given["window"], given["shift"])
    shape = sum(len(others) for _, others in rows), given["q"].shape[1]
    given["logits"] = given["weights"] = rng.standard_normal(shape, np.float32)
    return {name: given[name] for name in ("coords", *names, "window", "shift")}


def _scattered_inputs(rng: np.random.Generator, size: int) -> Inputs:
    """Two clusters so far apart that the radix sort is used, with keys of several words."""
    given = reference.inputs_partition(rng, size)
    given["coords"][::2] += (0, 1 << 20, 0, 1 << 14)
    return given


def _linear_inputs(rng: np.random.Generator, size: int) -> Inputs:
    shapes = {"x": (size, 5), "weight": (9, 5), "bias": (9,)}
    return {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def _block_inputs(rng: np.random.Generator, size: int) -> Inputs:
    x = rng.standard_normal((size, 6), np.float32)
    return reference.inputs_partition(rng, size) | {"x": x, "weights": random_block(rng, 6, 2, 3)}


def _patch_weights(rng: np.random.Generator, name: str, outputs: int, normed: int) -> Inputs:
    shapes = {
        f"{name}.weight": (2, 2, 2, outputs, 3),
        "norm.weight": (normed,),
        "norm.bias": (normed,),
    }
    return {key: rng.standard_normal(shape, np.float32) for key, shape in shapes.items()}


def _merge_inputs(rng: np.random.Generator, size: int) -> Inputs:
    coords = reference.inputs_partition(rng, size)["coords"]
    x = rng.standard_normal((size, 3), np.float32)
    return {"coords": coords, "x": x, "weights": _patch_weights(rng, "reduction", 2, 3)}


def _expand_inputs(rng: np.random.Generator, size: int) -> Inputs:
    coords = reference.inputs_partition(rng, size)["coords"]
    parents = rng.permutation(np.unique(coords // np.array([1, 2, 2, 2], np.int32), axis=0))[1:]
    x = rng.standard_normal((len(parents), 3), np.float32)
    weights = _patch_weights(rng, "expand", 5, 5)
    return {"parents": parents, "x": x, "coords": coords, "weights": weights}


def _step(loop: Callable[..., Array], step: Callable[..., Array], *names: str) -> Case:
    return Case(step.__name__, loop, step, sizes=(65,), inputs=partial(_step_inputs, names=names))


_FUSED = Case(
    "fused",
    reference.window_attention,
    port.window_attention,
    sizes=(1, 65),
    gpu_size=65,
    generate=("--seeds", "1", "--sizes", "1,40"),
)
_PARTITION = Case("partition", reference.partition, partition, sizes=(1, 129, 520))

CASES = [
    _PARTITION,
    Case("long keys", reference.partition, partition, sizes=(20,), inputs=_scattered_inputs),
    _FUSED,
    _step(reference.block_logits, block_logits, "q", "k", "bias"),
    _step(reference.segmented_softmax, segmented_softmax, "logits"),
    _step(reference.block_values, block_values, "weights", "v"),
    Case("linear", reference.linear, linear, sizes=(513,), inputs=_linear_inputs),
    Case("block", reference.swin_block, swin_block, sizes=(18,), inputs=_block_inputs),
    Case("merging", reference.merge_patches, merge_patches, sizes=(40,), inputs=_merge_inputs),
    Case("expansion", reference.expand_patches, expand_patches, sizes=(26,), inputs=_expand_inputs),
    *backward_checks.CASES,
]

FAULTS = [
    Fault(
        "bias of the opposite offset",
        _FUSED,
        "window_attention/fused.wgsl",
        "sizes.centre + slot.y - key.y",
        "sizes.centre + key.y - slot.y",
        kinds=("value", "missing-dependency"),
        size=16,
    ),
    Fault(
        "a window is left in the order of arrival",
        _PARTITION,
        "window_attention/partition.wgsl",
        "out[start + lower] =",
        "out[position] =",
        kinds=("value", "race"),
        size=129,
    ),
    *backward_checks.FAULTS,
]
