"""Samples on the device, and the results that are made of them."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import matrixlog as ml
from gpu_ports.common.batches import CELLS_WGSL, one_for_each
from gpu_ports.common.kernels import shader


class Samples(NamedTuple):
    """A grid of samples in `values`. The other fields are the struct in samples.wgsl."""

    values: ml.DeviceArray
    width: int
    height: int
    first: int
    x_stride: int
    y_stride: int
    column_stride: int
    columns: int

    @classmethod
    def of_table(cls, table: ml.DeviceArray) -> "Samples":
        rows, columns = table.shape
        return cls(table, rows, 1, 0, columns, 0, 1, columns)

    @classmethod
    def of_planes(cls, planes: ml.DeviceArray, ys: range, xs: range) -> "Samples":
        columns, height, width = planes.shape
        first = ys.start * width + xs.start
        return cls(planes, len(xs), len(ys), first, 1, width, height * width, columns)

    @property
    def size(self) -> int:
        return self.width * self.height

    @property
    def bindings(self) -> dict[str, object]:
        layout = self._asdict()
        return {"values": layout.pop("values"), "samples": layout}


class Output(NamedTuple):
    """What becomes of each sample: cells of `shape` and `dtype`."""

    compute: Callable[[Samples], ml.DeviceArray]
    """Gives them flat."""
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    scratch: int = 0
    """The bytes of the largest other buffer that `compute` needs, for each sample."""
    names: NDArray[Any] | None = None
    """If given, `compute` gives indices into this, since the device cannot hold its type."""

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * (self.dtype.itemsize if self.names is None else 4)


def interleave(samples: Samples) -> ml.DeviceArray:
    cells = ml.DeviceArray.empty(samples.size * samples.columns)
    kernel = shader("forest/interleave.wgsl", "forest/samples.wgsl", CELLS_WGSL)
    kernel(samples.bindings, cells=cells, workgroups=one_for_each(cells.size))
    return cells
