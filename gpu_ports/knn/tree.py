"""A KD-tree that is built and searched on the device."""

from typing import NamedTuple

import numpy as np

import matrixlog as ml
from gpu_ports.common.batches import BATCH_WGSL, batches, for_each
from gpu_ports.common.build import cached_per_build
from gpu_ports.common.kernels import ceil_div, shader
from gpu_ports.scan import scan
from gpu_ports.sort import argsort

LEAF = 8
NONE = 0xFFFFFFFF
_WIDTH = 256  # As in build.wgsl.


class Cloud(NamedTuple):
    """Points of shape (n, 3), whose coordinates are `rounded + residuals`."""

    rounded: ml.DeviceArray
    residuals: ml.DeviceArray | None = None
    """What rounding to float32 took off. The points and their queries both have it, or neither."""


@cached_per_build
def _build(entry: str) -> ml.Kernel:
    return shader("knn/build.wgsl", BATCH_WGSL, finite_loops=True).entry(entry, LEAF=LEAF)


@cached_per_build
def _search(entry: str, k: int, with_distances: bool, has_residuals: bool) -> ml.Kernel:
    sizes = f"const K = {k}u;\nconst FOURS = {ceil_div(k, 4)}u;"
    return shader("knn/search.wgsl", BATCH_WGSL, generated=sizes, finite_loops=True).entry(
        entry, LEAF=LEAF, WITH_DISTANCES=with_distances, HAS_RESIDUALS=has_residuals
    )


def three_columns(points: ml.DeviceArray) -> ml.DeviceArray:
    """float32 `points` with a third column of zeros, or without their fourth."""
    count, columns = points.shape
    if columns == 3:
        return points
    triples = ml.DeviceArray.empty((count, 3))
    for_each(_build("take_triples"), count, {"points": points, "keys": triples}, columns=columns)
    return triples


def first_non_finite(points: ml.DeviceArray) -> int | None:
    """The first row with a NaN or an infinity. Waits for the device."""
    row = ml.DeviceArray.empty(1, np.uint32)
    row.fill(NONE)
    for_each(_build("find_non_finite"), len(points), {"points": points}, first_bad_row=row)
    found = int(row.numpy()[0])
    return None if found == NONE else found


class Tree:
    """Over finite float32 points of shape (n, 3), with n from 1 to what `check_rows` allows."""

    def __init__(self, points: ml.DeviceArray, residuals: ml.DeviceArray | None = None) -> None:
        count = len(points)
        self._points = Cloud(points, residuals)
        self._depth = (ceil_div(count, LEAF) - 1).bit_length()
        self._order = ml.DeviceArray.empty(count, np.uint32)
        self._leaves = ml.DeviceArray.empty((count, 4), np.uint32)
        for_each(
            _build("finish_leaves"),
            count,
            points=points,
            lists=_node_order(points, self._depth),
            leaves=self._leaves,
            divided=self._order,
        )
        self._boxes = ml.DeviceArray.empty((4 << self._depth, 4), np.uint32)
        nodes = 1 << self._depth
        for_each(
            _build("box_leaves"), nodes, first_node=nodes, leaves=self._leaves, boxes=self._boxes
        )
        while nodes > 1:
            for_each(_build("box_ancestors"), nodes, first_node=nodes, boxes=self._boxes)
            nodes //= _WIDTH

    def search(
        self,
        indices: ml.DeviceArray,
        distances: ml.DeviceArray | None = None,
        queries: Cloud | None = None,
    ) -> None:
        """Fills `indices`, of shape (queries, k), and `distances` if given. Does not wait.

        Without `queries`, the points are the queries and each is left out of its own answer.
        """
        count, k = indices.shape
        asked, asked_residuals = self._points if queries is None else queries
        points, residuals = self._points
        find = _search("find_nearest", k, distances is not None, residuals is not None)
        if residuals is None or asked_residuals is None:
            residuals, asked_residuals = points, asked  # Stand-ins.
        for run in batches(count, 4 * max(k, 3)):
            size = run.stop - run.start
            search = {
                "first_leaf": 1 << self._depth,
                "first_self": run.start if queries is None else NONE,
                "zero": 0,
            }
            if queries is None and size == count:
                order = self._order
            else:
                homes = ml.DeviceArray.empty(size, np.uint32)
                rows = {"queries": asked[run], "homes": homes}
                locate = _search("locate", 1, False, False)
                for_each(locate, size, rows, search=search, boxes=self._boxes)
                order = argsort(homes, bits=max(1, self._depth))
            for_each(
                find,
                size,
                {"order": order},
                search=search,
                leaves=self._leaves,
                boxes=self._boxes,
                residuals=residuals,
                queries=asked[run],
                query_residuals=asked_residuals[run],
                indices=indices[run],
                distances=ml.DeviceArray.empty(1) if distances is None else distances[run],
            )


def _node_order(points: ml.DeviceArray, depth: int) -> ml.DeviceArray:
    """The points' indices, such that each run of `_WIDTH` is a node of the tree."""
    count = len(points)
    if count <= _WIDTH:
        return ml.DeviceArray(np.arange(count, dtype=np.uint32))
    lists = ml.DeviceArray.empty(3 * count, np.uint32)
    keys = ml.DeviceArray.empty(count, np.float32)
    for axis in range(3):
        for_each(_build("take_axis"), count, {"points": points, "keys": keys}, key_axis=axis)
        lists[axis * count : (axis + 1) * count].write(argsort(keys))

    goes_right = ml.DeviceArray.empty(count, np.uint32)
    flags = ml.DeviceArray.empty(3 * count, np.uint32)
    divided = ml.DeviceArray.empty(3 * count, np.uint32)
    span = LEAF << depth
    while span > _WIDTH:
        level = {"points": count, "span": span}
        shared = {"level": level, "lists": lists, "goes_right": goes_right, "flags": flags}
        for_each(_build("choose_sides"), count, None, points=points, **shared)
        for_each(_build("flag_sides"), count, None, **shared)
        before = scan(flags)
        for_each(
            _build("divide_lists"), count, None, rights_before=before, divided=divided, **shared
        )
        lists, divided, span = divided, lists, span // 2
    return lists[:count]
