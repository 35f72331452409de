"""Runs general.wgsl: the scans and reductions of any `Monoid`, at any length."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import matrixlog as ml
from gpu_ports.common import word_arrays
from gpu_ports.common.build import cached_per_build
from gpu_ports.common.kernels import ceil_div, grid, shader
from gpu_ports.common.word_arrays import Array
from gpu_ports.scan.monoid import Monoid
from gpu_ports.scan.tiling import Tiling

UNTAGGED = "scan/untagged.wgsl"


class Level(NamedTuple):
    """The values to fold: first the caller's, then the totals of their tiles, and so on."""

    monoid: Monoid
    values: Array
    """With one value at each index of the first axis."""
    tagging: str = UNTAGGED
    """The WGSL file that says what the tags mean."""
    tags: ml.DeviceArray | None = None


def reduced(level: Level) -> Level:
    """The level that holds the fold of all the values, of which there must be at least one."""
    level = _tile_totals(level)
    return level if len(level.values) == 1 else reduced(level)


def scanned(level: Level, inclusive: bool) -> ml.DeviceArray:
    """The words of the scan."""
    count, words = len(level.values), level.monoid.words
    out = word_arrays.empty(count * words)
    if not count:
        return out
    kernel, tile = _kernel(level.monoid, level.tagging, "scan_runs", level.tags is None, inclusive)
    if count <= _part(level, tile):  # Both steps read it, so upload it once.
        level = level._replace(values=_on_device(level.values))
    running = scanned(_tile_totals(level), True) if count > tile else word_arrays.empty(words)
    for start, stop, bindings in _parts(level, tile):
        kernel(
            bindings,
            running_totals=running,
            scanned=out[start * words : stop * words],
            workgroups=grid(ceil_div(stop - start, tile)),
        )
    return out


def _tile_totals(level: Level) -> Level:
    monoid, tagging = level.monoid, level.tagging
    kernel, tile = _kernel(monoid, tagging, "fold_tiles", level.tags is None, False)
    tiles = ceil_div(len(level.values), tile)
    totals = ml.DeviceArray.empty((tiles, monoid.words), word_arrays.WORD)
    tags = None if tagging == UNTAGGED else word_arrays.empty(tiles)
    for start, stop, bindings in _parts(level, tile):
        if tags is not None:
            bindings["total_tags"] = tags
        kernel(bindings, totals=totals, workgroups=grid(ceil_div(stop - start, tile)))
    return Level(monoid._replace(input_words=monoid.words), totals, tagging, tags)


def _on_device(values: Array) -> ml.DeviceArray:
    return word_arrays.on_device(values).reshape(len(values), -1)


def _part(level: Level, tile: int) -> int:
    """How many values go in one dispatch: whole tiles, whose results fit in a binding."""
    return word_arrays.binding_words() // level.monoid.words // tile * tile


def _parts(level: Level, tile: int) -> Iterator[tuple[int, int, dict[str, Any]]]:
    """Where each part starts and stops, and the bindings that hold it."""
    count, step = len(level.values), _part(level, tile)
    for start in range(0, count, step):
        stop = min(start + step, count)
        values = word_arrays.on_device(level.values if count <= step else level.values[start:stop])
        tags = values if level.tags is None else level.tags[start:stop]  # Or a stand-in.
        yield start, stop, {"first_tile": start // tile, "values": values, "tags": tags}


@cached_per_build
def _kernel(
    monoid: Monoid, tagging: str, entry: str, lacks_tags: bool, inclusive: bool
) -> tuple[ml.Kernel, int]:
    """An entry point of general.wgsl, and the number of values in its tile."""
    tiling = Tiling(256, 8, subgroups=False).or_small(4)
    sizes = tiling.constants(HAS_TAGS=int(not lacks_tags))
    module = shader("scan/general.wgsl", tagging, *monoid.files, generated=monoid.code + sizes)
    kernel = module.entry(entry, INCLUSIVE=inclusive, **dict(monoid.overrides))
    return kernel, tiling.workgroup * tiling.rows
