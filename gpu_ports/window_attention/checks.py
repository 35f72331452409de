"""The kernels against the traces of reference.py, and faults that must be found."""

from functools import partial
from typing import Any

import numpy as np

import gpu_ports.window_attention as port
from gpu_ports.verify import Case, Fault
from gpu_ports.window_attention import reference
from gpu_ports.window_attention.reference import Array
from gpu_ports.window_attention.samples import random_block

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


def swin_block(coords: Array, x: Array, weights: Inputs, window: int, shift: int) -> Array:
    return port.SwinBlock(weights, window, shift)(coords, x)


def merge_patches(coords: Array, x: Array, weights: Inputs) -> tuple[Array, Array]:
    return port.PatchMerging(weights)(coords, x)


def expand_patches(parents: Array, x: Array, coords: Array, weights: Inputs) -> Array:
    return port.PatchExpansion(weights)(parents, x, coords)


def _attention_inputs(rng: np.random.Generator, size: int, *, names: str, depth: int = 3) -> Inputs:
    given = reference.inputs_partition(rng, size)
    pairs = sum(len(others) for _, others in reference.block_rows(**given))
    shapes = {"bias": (125, 2), "logits": (pairs, 2), "weights": (pairs, 2)}
    for name in names.split():
        given[name] = rng.standard_normal(shapes.get(name, (size, 2, depth)), np.float32)
    return given


def _scattered_inputs(rng: np.random.Generator, size: int) -> Inputs:
    """Two clusters so far apart that the sort key takes several words."""
    given = reference.inputs_partition(rng, size)
    given["coords"][::2] += 1 << 20
    return given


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


def _attention_case(name: str, pair: tuple[Any, Any], names: str, *sizes: int) -> Case:
    return Case(name, *pair, sizes=sizes, inputs=partial(_attention_inputs, names=names))


_PARTITION = Case("partition", reference.partition, partition, sizes=(1, 129), generate=())
_FUSED = _attention_case(
    "fused", (reference.window_attention, port.window_attention), "q k v bias", 1, 67
)
_SOFTMAX = _attention_case(
    "softmax", (reference.segmented_softmax, segmented_softmax), "logits", 67
)

CASES = [
    _PARTITION,
    Case("long keys", reference.partition, partition, sizes=(20,), inputs=_scattered_inputs),
    _FUSED,
    _attention_case("logits", (reference.block_logits, block_logits), "q k bias", 67),
    _SOFTMAX,
    _attention_case("values", (reference.block_values, block_values), "weights v", 67),
    Case("block", reference.swin_block, swin_block, sizes=(20,), inputs=_block_inputs),
    Case("merging", reference.merge_patches, merge_patches, sizes=(40,), inputs=_merge_inputs),
    Case("expansion", reference.expand_patches, expand_patches, sizes=(40,), inputs=_expand_inputs),
]

FAULTS = [
    Fault(
        "keys replaced while they are read",
        _FUSED,
        "window_attention/fused.wgsl",
        "workgroupBarrier(); // The previous keys have been read.",
        "",
        kinds=("race",),
        size=67,
    ),
]
