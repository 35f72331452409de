"""Decimation on the device. Between loading and reading back, only counts reach the host."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

import matrixlog as ml
from gpu_ports.common.batches import BATCH_WGSL, for_each
from gpu_ports.common.errors import InputError
from gpu_ports.common.kernels import ceil_div, shader
from gpu_ports.compaction import compact
from gpu_ports.decimate.matching import Ends, greedy_pairs, neighbour_edges
from gpu_ports.decimate.reference import NEIGHBOURS
from gpu_ports.edge_cost.columns import Columns
from gpu_ports.edge_cost.gpu import table_costs
from gpu_ports.edge_cost.reference import Splats
from gpu_ports.edge_cost.table import SPLAT_WGSL, Table
from gpu_ports.knn.tree import first_non_finite
from gpu_ports.scan import scan

_MASSES_TO_A_SUM = 256


def _kernel(entry: str, **overrides: bool) -> ml.Kernel:
    return shader("decimate/merge.wgsl", SPLAT_WGSL, BATCH_WGSL).entry(entry, **overrides)


def _ones(count: int) -> ml.DeviceArray:
    ones = ml.DeviceArray.empty(count, np.uint32)
    ones.fill(1)
    return ones


class GpuScene:
    """A `Scene` on the device."""

    def __init__(self, columns: Columns, count: int) -> None:
        gpu = ml.device()
        if count > (most := gpu.limits["max-buffer-size"] // (4 * NEIGHBOURS)):
            raise InputError(
                f"{count:,} splats are too many: one buffer of {gpu.name} holds the neighbours "
                f"of {most:,}"
            )
        self._table = Table(columns, count)
        self._heirs = scan(_ones(count))

    def __len__(self) -> int:
        return len(self._table)

    def runs(self) -> Iterator[slice]:
        return self._table.runs()

    def write(self, run: slice, splats: Splats) -> None:
        self._table.write(run, splats)

    def read(self, run: slice) -> tuple[NDArray[np.float32], NDArray[Any]]:
        return self._table.read(run), self._heirs[run].numpy()

    def first_non_finite(self) -> int | None:
        return first_non_finite(self._table.centres)

    def mass(self) -> float:
        masses = ml.DeviceArray.empty(ceil_div(len(self), _MASSES_TO_A_SUM))
        kernel = _kernel("sum_masses", LINEAR_OPACITY=self._table.columns.linear)
        for_each(kernel, len(masses), {"masses": masses}, **self._table.geometry)
        return float(masses.numpy().sum(dtype=np.float64))

    def edges(self) -> Ends:
        return neighbour_edges(self._table.centres, min(NEIGHBOURS, len(self) - 1))

    def costs(self, i: ml.DeviceArray, j: ml.DeviceArray) -> ml.DeviceArray:
        return table_costs(self._table, i, j)

    def pairs(self, i: ml.DeviceArray, j: ml.DeviceArray, cost: ml.DeviceArray, most: int) -> Ends:
        return greedy_pairs(i, j, cost, len(self), most)

    def merge(self, i: ml.DeviceArray, j: ml.DeviceArray) -> None:
        old, pairs = self._table, len(i)
        new = Table(old.columns, len(old) - pairs, old.capacity)
        heirs = ml.DeviceArray.empty(len(new), np.uint32)
        single = _ones(len(old))
        for_each(_kernel("mark_paired"), pairs, {"i": i, "j": j}, single=single)
        unpaired = compact(single, indices=True)

        def planes(source: ml.DeviceArray, target: ml.DeviceArray) -> dict[str, Any]:
            plane = {"width": source.size // len(old), "first_merged": len(unpaired)}
            return {"plane": plane, "old": source.view(np.uint32), "next": target.view(np.uint32)}

        for source, target in zip([*old.planes, self._heirs], [*new.planes, heirs], strict=True):
            cells = len(unpaired) * source.size // len(old)
            for_each(_kernel("copy_rows"), cells, i=unpaired, **planes(source, target))

        rows = {"i": i, "j": j, "shares": ml.DeviceArray.empty((pairs, 2))}
        lineage = planes(self._heirs, heirs)
        shapes = {"next_shapes": new.shapes, "next_rotations": new.rotations, **old.geometry}
        kernel = _kernel("merge_shapes", LINEAR_OPACITY=old.columns.linear, FLAT=old.columns.flat)
        for_each(kernel, pairs, rows, plane=lineage["plane"], **shapes)
        for_each(_kernel("choose_heirs"), pairs, rows, **lineage)
        blended = zip([old.centres, *old.colours], [new.centres, *new.colours], strict=True)
        for source, target in blended:
            cells = pairs * source.shape[1]
            for_each(_kernel("blend_rows"), cells, None, **rows, **planes(source, target))
        self._table, self._heirs = new, heirs
