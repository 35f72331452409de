"""The shapes of dispatches, for the scan and for the kernels that build on its WGSL."""

from typing import NamedTuple

import numpy as np

import matrixlog as ml
from gpu_ports.common.kernels import shader

_STATUS_WORDS = 32  # As in look_back.wgsl.


class Tiling(NamedTuple):
    """A workgroup's size, the rows that each invocation holds, and whether to use subgroups."""

    workgroup: int
    rows: int
    subgroups: bool

    def module(self, *files: str, **constants: int) -> ml.Kernel:
        """`files`, the subgroup functions, the operators, and `WORKGROUP`, `ROWS`, `constants`."""
        collectives = "scan/subgroups.wgsl" if self.subgroups else "scan/no_subgroups.wgsl"
        constants |= {"WORKGROUP": self.workgroup, "ROWS": self.rows}
        sizes = "".join(f"const {name} = {value}u;\n" for name, value in constants.items())
        return shader(*files, collectives, "scan/operators.wgsl", generated=sizes)

    def or_small(self, rows: int) -> "Tiling":
        """On a software adapter, a small tile instead: a few thousand cells then fill several."""
        return Tiling(min(self.workgroup, 64), rows, self.subgroups) if is_software() else self


def is_software() -> bool:
    return ml.device().software


def has_subgroups() -> bool:
    return ml.device().subgroup_sizes is not None


def blank_statuses(tiles: int) -> ml.DeviceArray:
    """The `statuses` of look_back.wgsl."""
    return ml.DeviceArray.zeros(_STATUS_WORDS * (tiles + 1), np.uint32)
