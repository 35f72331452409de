"""Chooses the size of a wavefront's tiles, and what they keep in workgroup memory."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from matrixlog.draft.plan.wavefronts.preparing import Prepared, values_to_prepare
from matrixlog.draft.plan.wavefronts.skews import Dependences
from matrixlog.draft.plan.wavefronts.stages import Stage, Tiling, stages_of
from matrixlog.draft.precision import bytes_of
from matrixlog.draft.runtime.storage import wgsl_type

MAX_BYTES = 32 * 1024
"""Of workgroup memory: what desktop adapters and the software driver all have."""
SQUARES = [(side, side, 1024) for side in (64, 60, 52, 44, 32, 16)]
"""Rows, diagonals and lanes, in order of preference. One sweep keeps few workgroups busy, so each
takes many diagonals and has many lanes to fetch them. The sides are about the largest at which one,
two, three and four arrays of words fit."""
OBLONGS = [(64, 32, 256), (32, 32, 256), (32, 16, 256)]
"""The same where planes overlap. Those fill the device, and small workgroups share it better."""
UNSTAGED = (64, 32, 64)
"""Steps in device memory are slow, and an oblong tile makes fewer of them in all."""


@dataclass(frozen=True)
class Layout:
    """A tile's size, and what it keeps in workgroup memory."""

    tiling: Tiling
    stages: list[Stage]
    prepared: list[Prepared]

    @property
    def size(self) -> int:
        """In bytes."""
        cells = math.prod(self.prepared_shape)
        own = sum(cells * bytes_of(wgsl_type(each.type.dtype)) for each in self.prepared)
        return own + sum(each.size(self.tiling) for each in self.stages)

    @property
    def prepared_shape(self) -> tuple[int, int]:
        return self.tiling.height, self.tiling.steps | 1


def layouts(dependences: Dependences, skew: int) -> Iterator[Layout]:
    """The largest tile that holds all that it should, and then one that copies nothing."""
    nest, root, ranges = dependences.nest, dependences.root, dependences.ranges
    stages, prepared = stages_of(nest, root, ranges), values_to_prepare(nest, root, ranges)
    written = [each for each in stages if each.writes]
    sizes = [Tiling(h, t, skew, lanes) for h, t, lanes in (OBLONGS if nest.plane else SQUARES)]
    wishes = [Layout(each, stages, prepared) for each in sizes[:-1]]
    wishes += [Layout(each, written, prepared) for each in sizes[:-1]]
    wishes += [Layout(each, written, []) for each in sizes]
    found = [each for each in wishes if 0 < each.size <= MAX_BYTES][:1]
    for layout in [*found, Layout(Tiling(*UNSTAGED[:2], skew, UNSTAGED[2]), [], [])]:
        tiling = layout.tiling
        lag = dependences.least_lag(skew, tiling.height, tiling.steps) if nest.plane else 1
        if lag is not None:
            yield replace(layout, tiling=replace(tiling, lag=lag))
