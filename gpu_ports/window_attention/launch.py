"""Launches of this port's kernels, with one invocation for each item."""

import matrixlog as ml
from gpu_ports.common.build import cached_per_build
from gpu_ports.common.kernels import ceil_div, grid, shader

_ATTENTION = ("fused", "steps", "backward")
"""The modules that need heads.wgsl."""
_BAND = 16  # As in heads.wgsl.


def in_bands(tokens: int, heads: int) -> int:
    """The invocations for every token and head, where each head takes whole bands of lanes."""
    return ceil_div(tokens, _BAND) * _BAND * heads


def for_each(
    items: int, module: str, entry: str, generated: str = "", /, **bindings: object
) -> None:
    """Runs at least `items` invocations in one dispatch, or nothing if there are none."""
    if items:
        kernel, lanes = _kernel(module, entry, generated)
        kernel(bindings, workgroups=grid(ceil_div(items, lanes)))


@cached_per_build
def _kernel(module: str, entry: str, generated: str) -> tuple[ml.Kernel, int]:
    names = module, "launch", *["heads"] * (module in _ATTENTION)
    files = [f"window_attention/{name}.wgsl" for name in names]
    kernel = shader(*files, generated=generated, finite_loops=True).entry(entry)
    return kernel, kernel.workgroup_size[0]
