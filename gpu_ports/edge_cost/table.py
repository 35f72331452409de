"""Splats on the device."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

import matrixlog as ml
from gpu_ports.common.batches import (
    BATCH_WGSL,
    batches,
    binding_bytes,
    check_rows,
    for_each,
)
from gpu_ports.common.kernels import shader
from gpu_ports.common.word_arrays import bindable
from gpu_ports.edge_cost.columns import Columns
from gpu_ports.edge_cost.reference import CENTRE, ROTATION, SCALE, Splats

SPLAT_WGSL = "edge_cost/splat.wgsl"
_PADDING = 0xFFFFFFFF
_TRANSFER_BYTES = 128 << 20


class Table:
    """Room for `count` splats, in planes of a few columns each.

    Kernels read rows at random, so the split that makes each plane fit one binding is by column.
    Tables with the same `capacity`, which is `count` unless given, are split alike.
    """

    def __init__(self, columns: Columns, count: int, capacity: int = 0) -> None:
        self.columns, self.capacity = columns, capacity or count
        check_rows(self.capacity, "splats")
        width = 4 * (binding_bytes() // (16 * self.capacity))
        colours = columns.places(columns.colours)
        colours += [_PADDING] * (-len(colours) % 4)
        self._places = [
            *[columns.places(names) for names in (CENTRE, (*SCALE, columns.opacity), ROTATION)],
            *[colours[first : first + width] for first in range(0, len(colours), width)],
        ]
        self.planes = [ml.DeviceArray.empty((count, len(places))) for places in self._places]
        self.centres, self.shapes, self.rotations, *self.colours = self.planes

    def __len__(self) -> int:
        return len(self.centres)

    @property
    def geometry(self) -> dict[str, ml.DeviceArray]:
        """The bindings of splat.wgsl."""
        return {"centres": self.centres, "shapes": self.shapes, "rotations": self.rotations}

    def runs(self) -> Iterator[slice]:
        """Runs of rows of a size that suits `write` and `read`."""
        row_bytes = 4 * (self.columns.width + 3)
        return batches(len(self), row_bytes, max(64, _TRANSFER_BYTES // row_bytes))

    def write(self, run: slice, splats: Splats | ml.DeviceArray) -> None:
        """Copies `splats[run]` to the same rows here."""
        if isinstance(splats, ml.DeviceArray):
            cells = bindable(splats[run]).view(np.float32)
        else:
            cells = ml.DeviceArray(self.columns.cells(splats[run]))
        for plane, places in zip(self.planes, self._places, strict=True):
            self._move("take_columns", places, plane[run].size, cells, plane[run])

    def read(self, run: slice) -> NDArray[np.float32]:
        """Rows as `Columns.cells` gives them, with zeros for the columns that are not held."""
        cells = ml.DeviceArray.zeros((run.stop - run.start, self.columns.width))
        for plane, places in zip(self.planes, self._places, strict=True):
            self._move("put_columns", places, plane[run].size, plane[run], cells)
        return cells.numpy()

    def _move(
        self,
        entry: str,
        places: list[int],
        count: int,
        source: ml.DeviceArray,
        destination: ml.DeviceArray,
    ) -> None:
        for_each(
            shader("edge_cost/table.wgsl", BATCH_WGSL).entry(entry),
            count,
            row_width=self.columns.width,
            places=np.array(places, np.uint32),
            source=source,
            destination=destination,
        )
