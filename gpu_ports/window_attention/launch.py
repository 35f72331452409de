"""Launches of this port's kernels, with one invocation for each item."""

from gpu_ports.common.kernels import ceil_div, grid, shader


def for_each(
    items: int, module: str, entry: str, generated: str = "", /, **bindings: object
) -> None:
    """Runs at least `items` invocations in one dispatch, or nothing if there are none."""
    if items:
        files = f"window_attention/{module}.wgsl", "window_attention/launch.wgsl"
        kernel = shader(*files, generated=generated).entry(entry)
        kernel(bindings, workgroups=grid(ceil_div(items, kernel.workgroup_size[0])))
