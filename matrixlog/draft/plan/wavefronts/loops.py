"""The loops of a tiled wavefront. Run in order, as any loops, they compute the same."""

from dataclasses import dataclass
from typing import Literal

from matrixlog.draft.plan.kernels import Form
from matrixlog.program.nodes import For

Barrier = tuple[Literal["workgroup", "storage"], str]
"""An address space, and a sentence on what the barrier protects."""


@dataclass(frozen=True)
class Wavefront(Form):
    """A workgroup for each tile, whose lanes go through its diagonals together."""

    lanes: int


@dataclass(frozen=True, eq=False)
class Tiles(For):
    """The outermost spread loop. Arrays made outside its `Lanes` are in workgroup memory."""

    form: Form | None = None


@dataclass(frozen=True, eq=False)
class Lanes(For):
    """A loop from 0 to a constant, whose iterations the lanes of a workgroup share."""

    purpose: str = ""
    """A sentence to print above it."""
    is_copy: bool = False
    """Whether it only moves cells, and so stands for no line of the source."""
    barriers: tuple[Barrier, ...] = ()
    """Those that follow it."""
