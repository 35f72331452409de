"""Five ways to scan what fits in one binding, from the slowest to the fastest."""

from collections.abc import Callable
from typing import NamedTuple

import matrixlog as ml
from gpu_ports.common import word_arrays
from gpu_ports.common.batches import CELLS_WGSL, one_for_each
from gpu_ports.common.build import cached_per_build
from gpu_ports.common.kernels import ceil_div, grid, shader
from gpu_ports.scan.tiling import Tiling, blank_statuses


class Job(NamedTuple):
    """One kind of scan. `type` and `op` are the overrides of operators.wgsl."""

    type: int
    op: int
    inclusive: bool
    tiling: Tiling

    def tiles(self, cells: int) -> int:
        return ceil_div(cells, 4 * self.tiling.rows * self.tiling.workgroup)

    def has_few_tiles(self, cells: int) -> bool:
        """Whether a tile can fold all earlier totals, at two for each of its invocations."""
        return self.tiles(cells) <= 2 * self.tiling.workgroup

    def by_cell(self, file: str, entry: str) -> ml.Kernel:
        module = shader(file, CELLS_WGSL, "scan/operators.wgsl")
        return module.entry(entry, TYPE=self.type, OP=self.op, INCLUSIVE=self.inclusive)


@cached_per_build
def _by_tile(job: Job, entry: str, are_scanned: bool) -> ml.Kernel:
    module = job.tiling.module("scan/tiles.wgsl", "scan/look_back.wgsl")
    return module.entry(
        entry, TYPE=job.type, OP=job.op, INCLUSIVE=job.inclusive, ARE_SCANNED=are_scanned
    )


Variant = Callable[[Job, ml.DeviceArray, ml.DeviceArray], None]
"""Scans `values` into `out`, whose length is rounded up to whole quads."""


def room_for(count: int) -> ml.DeviceArray:
    return ml.DeviceArray.empty((count + 3) // 4 * 4, word_arrays.WORD)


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


@cached_per_build
def _steps(job: Job, count: int) -> tuple[ml.Kernel, ml.Kernel, int, bool]:
    """The kernels of `reduce_then_scan`, its tiles, and whether their totals get a scan too."""
    are_scanned = not job.has_few_tiles(count)
    kernels = _by_tile(job, "reduce_tiles", False), _by_tile(job, "scan_tiles", are_scanned)
    return *kernels, job.tiles(count), are_scanned


def reduce_then_scan(job: Job, values: ml.DeviceArray, out: ml.DeviceArray) -> None:
    reduce_tiles, scan_tiles, tiles, are_scanned = _steps(job, values.size)
    quads, workgroups = word_arrays.quads(values), grid(tiles)
    totals = values  # A stand-in: a lone tile reads no totals.
    if tiles > 1:
        totals = word_arrays.empty(tiles)
        reduce_tiles(values=values, value_quads=quads, tile_totals=totals, workgroups=workgroups)
    if are_scanned:
        own_totals, totals = totals, room_for(tiles)
        reduce_then_scan(job._replace(inclusive=True), own_totals, totals)
        totals = totals[:tiles]
    scan_tiles(
        values=values, value_quads=quads, earlier_totals=totals, scanned=out, workgroups=workgroups
    )


def single_pass(job: Job, values: ml.DeviceArray, out: ml.DeviceArray) -> None:
    tiles = job.tiles(values.size)
    _by_tile(job, "scan_single_pass", False)(
        values=values,
        value_quads=word_arrays.quads(values),
        scanned=out,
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
