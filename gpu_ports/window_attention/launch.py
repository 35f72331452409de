"""This port's kernels, and launches of one invocation for each item."""

from gpu_ports.common.kernels import ceil_div, grid, shader
from matrixlog import Kernel


def kernel(module: str, entry: str, generated: str = "", **overrides: object) -> Kernel:
    files = f"window_attention/{module}.wgsl", "window_attention/launch.wgsl"
    return shader(*files, generated=generated).entry(entry, **overrides)


def for_each(items: int, module: str, entry: str, **bindings: object) -> None:
    """Runs at least `items` invocations, or nothing if there are none."""
    if items:
        chosen = kernel(module, entry)
        chosen(bindings, workgroups=grid(ceil_div(items, chosen.workgroup_size[0])))
