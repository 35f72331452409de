"""Patch merging and expansion: between a grid of voxels and one half as fine.

Either is one matrix product with all eight corners side by side, and a gather.
"""

import numpy as np
from numpy.typing import NDArray

from gpu_ports.common.errors import InputError
from gpu_ports.compaction import compact
from gpu_ports.window_attention.arrays import Array, Like, delivered, floats, voxels
from gpu_ports.window_attention.launch import for_each
from gpu_ports.window_attention.layers import NO_ROW, LayerNorm, Linear, Weights, gather, named
from gpu_ports.window_attention.windows import PerAxis, Windows, per_axis
from matrixlog import DeviceArray

_CORNERS = 8
_MATRICES = (2, 2, 2, "outputs", "inputs")
_SPCONV_EXPANSION = "expansion.weight"
_INT32 = np.iinfo(np.int32)


def _corner_matrices(weights: Weights, name: str) -> NDArray[np.float32]:
    """W as `[2, 2, 2, out, in]`, also from spconv's `[out, 2, 2, 2, in]`."""
    shape = np.shape(weights.get(name, ()))
    # With two outputs the shapes are alike, and only spconv's own name for the layer tells.
    if shape[1:4] == (2, 2, 2) and (shape[0] != 2 or name == _SPCONV_EXPANSION):
        return np.moveaxis(named(weights, name, ("outputs", 2, 2, 2, "inputs")), 0, 3)
    return named(weights, name, _MATRICES)


class PatchMerging:
    """Parent `c // 2` gets the sum of `W[c % 2] @ norm(x)` over its children. Inference only.

    `weights` has `norm.weight`, `norm.bias`, and W as `reduction.weight`, `[2, 2, 2, out, in]`
    or, as in spconv, `[out, 2, 2, 2, in]`.
    """

    def __init__(self, weights: Weights) -> None:
        matrices = _corner_matrices(weights, "reduction.weight")
        outputs, self._inputs = matrices.shape[3:]
        self._reduce = Linear(np.moveaxis(matrices, 3, 0).reshape(outputs, -1), None)
        self._norm = LayerNorm(weights, "norm", self._inputs)

    def __call__(self, coords: Array, x: Like, extent: PerAxis | None = None) -> tuple[Like, Like]:
        """The parents' coordinates, sorted, and their features.

        Given the `extent` of the children's grid, parents outside `range(extent // 2)` are dropped.
        """
        bounds, cells = _parent_bounds(extent), voxels("coords", coords)
        features = floats("x", x, (len(cells), self._inputs))
        windows = Windows(cells, 2)
        families = {"coords": cells, "order": windows.order, "starts": windows.starts}
        keep = DeviceArray.empty(len(windows), np.uint32)
        for_each(len(keep), "patches", "mark_parents", bounds=bounds, keep=keep, **families)
        kept = compact(keep, indices=True)

        parents = DeviceArray.empty((len(kept), 4), np.int32)
        children = DeviceArray.empty(_CORNERS * len(kept), np.uint32)
        children.fill(NO_ROW)
        tables = {"kept": kept, "parents": parents, "sources": children}
        for_each(len(kept), "patches", "list_children", **tables, **families)
        corners = gather(self._norm(features), children).reshape(len(kept), self._reduce.inputs)
        return delivered(parents, x), delivered(self._reduce(corners), x)


class PatchExpansion:
    """Child `c` gets `norm(W[c % 2] @ x)` from its parent `c // 2`. Inference only.

    `weights` has `norm.weight`, `norm.bias`, and W as `expand.weight` or `expansion.weight`, in
    either shape that `PatchMerging` takes.
    """

    def __init__(self, weights: Weights) -> None:
        name = _SPCONV_EXPANSION if _SPCONV_EXPANSION in weights else "expand.weight"
        matrices = _corner_matrices(weights, name)
        self._outputs, inputs = matrices.shape[3:]
        self._expand = Linear(matrices.reshape(-1, inputs), None)
        self._norm = LayerNorm(weights, "norm", self._outputs)

    def __call__(self, parents: Array, x: Like, coords: Array) -> Like:
        """Features for `coords`, the voxels before the merge. A dropped parent counts as zero."""
        coarse, cells = voxels("parents", parents), voxels("coords", coords)
        features = floats("x", x, (len(coarse), self._expand.inputs))
        order = Windows(coarse, 1).order
        Windows(cells, 1)  # Refuses duplicates.
        if len(coarse) == 0:
            return delivered(self._norm(DeviceArray.zeros((len(cells), self._outputs))), x)
        sources = DeviceArray.empty(len(cells), np.uint32)
        search = {"coords": cells, "coarse": coarse, "order": order, "sources": sources}
        for_each(len(cells), "patches", "find_parents", **search)
        corners = self._expand(features).reshape(-1, self._outputs)
        return delivered(self._norm(gather(corners, sources)), x)


def _parent_bounds(extent: PerAxis | None) -> dict[str, tuple[int, ...]]:
    if extent is None:
        return {"least": (_INT32.min,) * 3, "greatest": (_INT32.max,) * 3}
    extents = per_axis("extent", extent)
    if not 0 <= min(extents) <= max(extents) <= _INT32.max:
        raise InputError(f"extent must be from 0 to {_INT32.max:,}, not {extent!r}")
    return {"least": (0, 0, 0), "greatest": tuple(each // 2 - 1 for each in extents)}
