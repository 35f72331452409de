"""Dask arrays in, lazy Dask arrays out. No device is opened until a block is computed."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_ports.common.errors import InputError, require
from gpu_ports.forest.samples import Output

Block = Callable[[NDArray[Any]], NDArray[Any]]


def is_dask(array: object) -> bool:
    module = sys.modules.get("dask.array")
    return module is not None and isinstance(array, module.Array)


class _Work:
    """Not callable, so that Dask takes it for data: one key of the graph that all blocks share."""

    def __init__(self, block: Block) -> None:
        self.block = block


def _run(cells: NDArray[Any], work: _Work, add_axis: bool) -> NDArray[Any]:
    result = work.block(cells)
    return result[..., None] if add_axis else result


def over_blocks(array: Any, block: Block, output: Output, halos: tuple[int, ...]) -> Any:
    """`block` over whole runs of the last axis, and with `halos` on the axes just before it."""
    dask, overlap = require("dask", "dask"), require("dask.array.overlap", "dask")
    last = array.ndim - 1
    depth = dict.fromkeys(range(array.ndim), 0)
    chunks = {last: -1}
    for axis, halo in enumerate(halos, last - len(halos)):
        if np.isnan(array.shape[axis]):
            raise InputError("the image's chunks are unknown: call `compute_chunk_sizes()` first")
        if array.shape[axis] > halo:
            depth[axis] = halo
        else:
            chunks[axis] = -1
    array = array.rechunk(chunks)
    if halos:
        array = overlap.overlap(array, depth, boundary="none")
    result = array.map_blocks(
        _run,
        dask.delayed(_Work(block), traverse=False),
        not output.shape,
        chunks=(*array.chunks[:-1], output.shape or (1,)),
        meta=np.empty((0,) * array.ndim, output.dtype),
    )
    if halos:
        result = overlap.trim_internal(result, depth, boundary="none")
    return result if output.shape else result[..., 0]
