"""Sparse Swin attention: among the occupied voxels of each 3D window."""

from gpu_ports.window_attention.backward import window_attention_backward
from gpu_ports.window_attention.block import SwinBlock
from gpu_ports.window_attention.gpu import (
    block_logits,
    block_values,
    segmented_softmax,
    window_attention,
)
from gpu_ports.window_attention.patches import PatchExpansion, PatchMerging
from gpu_ports.window_attention.windows import Windows

__all__ = [
    "PatchExpansion",
    "PatchMerging",
    "SwinBlock",
    "Windows",
    "block_logits",
    "block_values",
    "segmented_softmax",
    "window_attention",
    "window_attention_backward",
]
