"""The shapes of dispatches, for the scan and for the kernels that build on its WGSL."""

from typing import NamedTuple

import numpy as np

import matrixlog as ml
from gpu_ports.common.kernels import shader

_POST = 32  # As in look_back.wgsl.


class Tiling(NamedTuple):
    """A workgroup's size, the rows that each invocation holds, and whether teams are subgroups."""

    workgroup: int
    rows: int
    subgroups: bool

    def module(self, *files: str, **constants: int) -> ml.Kernel:
        """`files` with the teams, the operators, `WORKGROUP`, `ROWS` and further u32 constants."""
        teams = "scan/teams_subgroup.wgsl" if self.subgroups else "scan/teams_plain.wgsl"
        constants |= {"WORKGROUP": self.workgroup, "ROWS": self.rows}
        sizes = "".join(f"const {name} = {value}u;\n" for name, value in constants.items())
        return shader(*files, teams, "scan/operators.wgsl", generated=sizes)

    def or_small(self, rows: int) -> "Tiling":
        """On a software adapter, a small tile instead: a few thousand cells then fill several."""
        return Tiling(min(self.workgroup, 64), rows, self.subgroups) if is_software() else self


def is_software() -> bool:
    return ml.device().software


def has_subgroups() -> bool:
    return ml.device().subgroup_sizes is not None


def blank_posts(tiles: int) -> ml.DeviceArray:
    """The `posts` of look_back.wgsl."""
    return ml.DeviceArray.zeros(_POST * (tiles + 1), np.uint32)
