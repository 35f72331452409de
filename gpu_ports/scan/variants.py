"""Five ways to scan what fits in one binding, from the slowest to the fastest."""

from collections.abc import Callable
from typing import NamedTuple

import matrixlog as ml
from gpu_ports.common import word_arrays
from gpu_ports.common.batches import CELLS_WGSL, one_for_each
from gpu_ports.common.kernels import ceil_div, grid, shader
from gpu_ports.scan.tiling import Tiling, blank_statuses


class Job(NamedTuple):
    """The overrides of operators.wgsl, and how to tile."""

    type: int
    op: int
    inclusive: bool
    tiling: Tiling

    def tiles(self, cells: int) -> int:
        return ceil_div(cells, 4 * self.tiling.rows * self.tiling.workgroup)

    def by_cell(self, file: str, entry: str) -> ml.Kernel:
        return self._entry(shader(file, CELLS_WGSL, "scan/operators.wgsl"), entry)

    def by_tile(self, entry: str) -> ml.Kernel:
        return self._entry(self.tiling.module("scan/tiles.wgsl", "scan/look_back.wgsl"), entry)

    def _entry(self, module: ml.Kernel, entry: str) -> ml.Kernel:
        return module.entry(entry, TYPE=self.type, OP=self.op, INCLUSIVE=self.inclusive)


Variant = Callable[[Job, ml.DeviceArray, ml.DeviceArray], None]
"""Scans `values` into `out`, whose length is rounded up to whole quads."""


def room_for(count: int) -> ml.DeviceArray:
    return word_arrays.empty(4 * ceil_div(count, 4))


def _strides(count: int) -> list[int]:
    return [1 << level for level in range((count - 1).bit_length())]


def _ladder(job: Job, entry: str) -> ml.Kernel:
    return job.by_cell("scan/ladder.wgsl", entry)


def naive(job: Job, values: ml.DeviceArray, out: ml.DeviceArray) -> None:
    strides, workgroups = _strides(values.size), one_for_each(values.size)
    newer, older = out[: values.size], word_arrays.empty(values.size)
    if len(strides) % 2:  # So that the last level lands in `out`.
        newer, older = older, newer
    _ladder(job, "start")(values=values, scanned=newer, workgroups=workgroups)
    for stride in strides:
        newer, older = older, newer
        level = {"stride": stride, "first": stride}
        _ladder(job, "double_runs")(values=older, scanned=newer, level=level, workgroups=workgroups)


def _sweeps(job: Job, values: ml.DeviceArray, out: ml.DeviceArray, launch_all: bool) -> None:
    count, scanned = values.size, out[: values.size]
    _ladder(job, "start")(values=values, scanned=scanned, workgroups=one_for_each(count))
    up = [(stride, 2 * stride - 1) for stride in _strides(count)]
    down = [(stride, 3 * stride - 1) for stride in reversed(_strides(count))]
    sweep = _ladder(job, "sweep_all" if launch_all else "sweep_needed")
    for stride, first in up + down:
        if first < count:
            invocations = count if launch_all else ceil_div(count - first, 2 * stride)
            level = {"stride": stride, "first": first}
            sweep(scanned=scanned, level=level, workgroups=one_for_each(invocations))


def sweep_all(job: Job, values: ml.DeviceArray, out: ml.DeviceArray) -> None:
    _sweeps(job, values, out, launch_all=True)


def sweep_needed(job: Job, values: ml.DeviceArray, out: ml.DeviceArray) -> None:
    _sweeps(job, values, out, launch_all=False)


def reduce_then_scan(job: Job, values: ml.DeviceArray, out: ml.DeviceArray) -> None:
    tiles = job.tiles(values.size)
    inputs = {"values": values, "value_quads": word_arrays.quads(values)}
    running = values  # A lone tile reads none.
    if tiles > 1:
        totals, running = word_arrays.empty(tiles), room_for(tiles)
        job.by_tile("reduce_tiles")(inputs, tile_totals=totals, workgroups=grid(tiles))
        reduce_then_scan(job._replace(inclusive=True), totals, running)
    job.by_tile("scan_tiles")(
        inputs, running_totals=running, scanned=word_arrays.quads(out), workgroups=grid(tiles)
    )


def single_pass(job: Job, values: ml.DeviceArray, out: ml.DeviceArray) -> None:
    tiles = job.tiles(values.size)
    job.by_tile("scan_single_pass")(
        values=values,
        value_quads=word_arrays.quads(values),
        scanned=word_arrays.quads(out),
        statuses=blank_statuses(tiles),
        workgroups=grid(tiles),
    )


VARIANTS: dict[str, Variant] = {
    "naive": naive,
    "sweep-all": sweep_all,
    "sweep-needed": sweep_needed,
    "reduce-then-scan": reduce_then_scan,
    "single-pass": single_pass,
}
