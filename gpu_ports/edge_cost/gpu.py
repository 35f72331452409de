"""`edge_cost`: checks its arguments and runs one invocation an edge."""

from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

import matrixlog as ml
from gpu_ports.common.batches import BATCH_WGSL, for_each
from gpu_ports.common.errors import DTypeError, InputError
from gpu_ports.common.kernels import shader
from gpu_ports.common.word_arrays import bindable
from gpu_ports.edge_cost.columns import Columns
from gpu_ports.edge_cost.reference import Splats
from gpu_ports.edge_cost.table import SPLAT_WGSL, Table


@overload
def edge_cost(splats: ml.DeviceArray, i: ArrayLike, j: ArrayLike) -> ml.DeviceArray: ...
@overload
def edge_cost(splats: Splats, i: ArrayLike, j: ArrayLike) -> Any: ...
def edge_cost(splats: Splats | ml.DeviceArray, i: ArrayLike, j: ArrayLike) -> Any:
    """The float32 cost of merging `splats[i[e]]` with `splats[j[e]]`, for every edge e.

    `splats` is a structured array of PLY columns, with spherical harmonics of degree 0 to 4. A
    cost can be negative, and is NaN where a splat holds one. The result is a DeviceArray if any
    argument is one. Raises InputError for a missing column or an index out of range.
    """
    resident = any(isinstance(each, ml.DeviceArray) for each in (splats, i, j))
    if not isinstance(splats, ml.DeviceArray):
        splats = np.asarray(splats)
    columns = Columns(splats)
    firsts, seconds = _ends(i, "i", len(splats)), _ends(j, "j", len(splats))
    if len(firsts) != len(seconds):
        raise InputError(f"i has {len(firsts):,} entries and j has {len(seconds):,}")
    if len(firsts):
        table = Table(columns, len(splats))
        for run in table.runs():
            table.write(run, splats)
        cost = table_costs(table, bindable(firsts), bindable(seconds))
    else:
        cost = ml.DeviceArray.empty(0)
    return cost if resident else cost.numpy()


def table_costs(table: Table, i: ml.DeviceArray, j: ml.DeviceArray) -> ml.DeviceArray:
    """`edge_cost` for uint32 indices that are known to be in range. Does not wait."""
    cost = ml.DeviceArray.empty(len(i))
    edges = {"i": i, "j": j, "cost": cost}
    kernel = _kernel("cost_geometry").entry(LINEAR_OPACITY=table.columns.linear)
    for_each(kernel, len(i), edges, **table.geometry)
    for plane in table.colours:
        vectors = plane.shape[1] // 4
        for_each(_kernel("cost_colours"), len(i), edges, colours=plane, colour_vectors=vectors)
    return cost


def _kernel(entry: str) -> ml.Kernel:
    return shader("edge_cost/cost.wgsl", SPLAT_WGSL, BATCH_WGSL).entry(entry)


def _ends(given: ArrayLike, name: str, count: int) -> NDArray[np.uint32] | ml.DeviceArray:
    """One end of every edge, as uint32."""
    ends = given if isinstance(given, ml.DeviceArray) else np.asarray(given)
    if ends.ndim != 1:
        raise InputError(f"{name} must have one axis, not shape {ends.shape}")
    if isinstance(ends, ml.DeviceArray):
        if ends.dtype not in (np.uint32, np.int32):
            raise DTypeError(f"{name} must be uint32 or int32 on the device, not {ends.dtype}")
        unsigned = bindable(ends).view(np.uint32)
        bad = ml.DeviceArray(np.array([len(ends)], np.uint32))
        kernel = _kernel("find_bad_edge")
        for_each(kernel, len(ends), {"i": unsigned}, splat_count=count, first_bad_edge=bad)
        if (edge := int(bad.numpy()[0])) < len(ends):
            raise _out_of_range(name, edge, ends[edge].numpy(), count)
        return unsigned
    if ends.size and ends.dtype.kind not in "iu":
        raise DTypeError(f"{name} must hold integers, not {ends.dtype}")
    if ends.size and not 0 <= ends.min() <= ends.max() < count:
        edge = int(np.argmax((ends < 0) | (ends >= count)))
        raise _out_of_range(name, edge, ends[edge], count)
    return ends.astype(np.uint32, copy=False)


def _out_of_range(name: str, edge: int, value: object, count: int) -> InputError:
    return InputError(f"{name}[{edge}] is {value}, but there are {count:,} splats")
