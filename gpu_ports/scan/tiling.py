"""The shapes of dispatches, for the scan and for the kernels that build on its WGSL."""

from typing import NamedTuple

import matrixlog as ml
from gpu_ports.common.build import has_full_tiles
from gpu_ports.common.kernels import shader
from gpu_ports.common.word_arrays import WORD

_STATUS_WORDS = 32  # `STRIDE` in look_back.wgsl.


class Tiling(NamedTuple):
    """A workgroup's size, the rows that each invocation holds, and whether to use subgroups."""

    workgroup: int
    rows: int
    subgroups: bool

    def constants(self, **more: int) -> str:
        """WGSL that declares `WORKGROUP`, `ROWS` and further u32 constants."""
        values = {**more, "WORKGROUP": self.workgroup, "ROWS": self.rows}
        return "".join(f"const {name} = {value}u;\n" for name, value in values.items())

    def module(self, *files: str, **more: int) -> ml.Kernel:
        """`files` with the subgroup functions, the operators and the `constants`."""
        collectives = "scan/subgroups.wgsl" if self.subgroups else "scan/no_subgroups.wgsl"
        return shader(*files, collectives, "scan/operators.wgsl", generated=self.constants(**more))

    def or_small(self, rows: int) -> "Tiling":
        """This tiling for a GPU. For a software adapter, a small one with so many rows."""
        return self if has_full_tiles() else Tiling(min(self.workgroup, 64), rows, self.subgroups)


def has_subgroups() -> bool:
    return ml.device().subgroup_sizes is not None


def blank_statuses(tiles: int) -> ml.DeviceArray:
    """The `statuses` of look_back.wgsl."""
    return ml.DeviceArray.zeros(_STATUS_WORDS * (tiles + 1), WORD)
