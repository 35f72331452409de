"""Tries the adapter for the defects that change a kernel's results."""

import numpy as np

from matrixlog.gpu.driver import device
from matrixlog.gpu.kernel import Kernel
from matrixlog.model.gpu_errors import DeviceError

_PROBES = """
@group(0) @binding(0) var<storage, read_write> cells: array<i32>;
@compute @workgroup_size(1) fn arithmetic() {
    cells[2] = cells[0] + cells[1];
    cells[3] = cells[0] % cells[1];
}
"""


def find_defects() -> list[str]:
    """A description of each defect. Raises DeviceError if the adapter cannot even add."""
    gpu, probes, defects = device(), Kernel(_PROBES), []

    cells = np.array([-1, 12, 0, 0], np.int32)
    probes.entry("arithmetic")(cells=cells, workgroups=1)
    if cells[2] != 11:
        raise DeviceError(f"{gpu.name} computed -1 + 12 as {cells[2]}.")
    if cells[3] != -1:
        defects.append(
            f"The remainder of a negative integer is wrong: -1 % 12 gave {cells[3]}, not -1."
        )

    if gpu.cuts_loops:
        defects.append(
            "Long loops are cut: the loops of every 8 invocations may turn 65,535 times in all. "
            "matrixlog raises LoopCutError when that happens. Newer versions of Mesa, such as "
            "conda-forge's mesa-lavapipe, do not cut them."
        )

    if not gpu.zeroes_workgroups:
        defects.append(
            "Workgroup memory does not start as zeros, though WGSL promises it. "
            "matrixlog adds code that clears it; a plain wgpu program finds old data there."
        )

    if gpu.software:
        defects.append(
            "The invocations of a workgroup take turns in a fixed order, and stray indices do no "
            "visible harm, so a race, a divergent barrier or a bad index can still give right "
            "values. Workgroups run on several threads in no fixed order, so a race between them "
            "may show in one run and not in the next. `matrixlog check` and `matrixlog sanitize` "
            "find these faults from the accesses instead."
        )
    return defects
