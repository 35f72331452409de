"""A KD-tree that is built and searched on the device."""

import numpy as np

import matrixlog as ml
from gpu_ports.common.batches import BATCH_WGSL, batches, for_each
from gpu_ports.common.kernels import ceil_div, shader
from gpu_ports.scan import scan
from gpu_ports.sort import argsort

LEAF = 8
NONE = 0xFFFFFFFF


def _build(entry: str) -> ml.Kernel:
    return shader("knn/build.wgsl", BATCH_WGSL).entry(entry, LEAF=LEAF)


def first_non_finite(points: ml.DeviceArray) -> int | None:
    """The first row with a NaN or an infinity. Waits for the device."""
    row = ml.DeviceArray(np.array([NONE], np.uint32))
    for_each(_build("find_non_finite"), len(points), {"points": points}, first_bad_row=row)
    found = int(row.numpy()[0])
    return None if found == NONE else found


class Tree:
    """Over finite float32 points of shape (n, 3), with n from 1 to what `check_rows` allows."""

    def __init__(self, points: ml.DeviceArray) -> None:
        count = len(points)
        self._points = points
        self._depth = (ceil_div(count, LEAF) - 1).bit_length()
        self._order = _leaf_order(points, self._depth)
        self._leaves = ml.DeviceArray.empty((count, 4), np.uint32)
        for_each(
            _build("gather_leaves"), count, points=points, lists=self._order, leaves=self._leaves
        )
        self._boxes = ml.DeviceArray.empty((4 << self._depth, 4), np.uint32)
        for depth in range(self._depth, -1, -1):
            kernel = _build("box_leaves" if depth == self._depth else "box_parents")
            nodes = 1 << depth
            for_each(kernel, nodes, first_node=nodes, leaves=self._leaves, boxes=self._boxes)

    def search(
        self,
        indices: ml.DeviceArray,
        distances: ml.DeviceArray | None = None,
        queries: ml.DeviceArray | None = None,
    ) -> None:
        """Fills `indices`, of shape (queries, k), and `distances` if given. Does not wait.

        Without `queries`, the points are the queries and each is left out of its own answer.
        """
        count, k = indices.shape
        asked = self._points if queries is None else queries
        sizes = f"const K = {k}u;\nconst FOURS = {ceil_div(k, 4)}u;"
        module = shader("knn/search.wgsl", BATCH_WGSL, generated=sizes)
        find = module.entry("find_nearest", LEAF=LEAF, WITH_DISTANCES=distances is not None)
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
                for_each(module.entry("locate"), size, rows, search=search, boxes=self._boxes)
                order = argsort(homes, bits=max(1, self._depth))
            for_each(
                find,
                size,
                {"order": order},
                search=search,
                leaves=self._leaves,
                boxes=self._boxes,
                queries=asked[run],
                indices=indices[run],
                distances=ml.DeviceArray.empty(1) if distances is None else distances[run],
            )


def _leaf_order(points: ml.DeviceArray, depth: int) -> ml.DeviceArray:
    """The points' indices, leaf by leaf."""
    count = len(points)
    lists = ml.DeviceArray.empty(3 * count, np.uint32)
    keys = ml.DeviceArray.empty(count, np.float32)
    for axis in range(3):
        for_each(_build("take_axis"), count, {"points": points, "keys": keys}, key_axis=axis)
        lists[axis * count : (axis + 1) * count].write(argsort(keys))

    goes_right = ml.DeviceArray.empty(count, np.uint32)
    flags = ml.DeviceArray.empty(3 * count, np.uint32)
    divided = ml.DeviceArray.empty(3 * count, np.uint32)
    for height in range(depth, 0, -1):
        level = {"points": count, "span": LEAF << height}
        shared = {"level": level, "lists": lists, "goes_right": goes_right, "flags": flags}
        for_each(_build("choose_sides"), count, None, points=points, **shared)
        for_each(_build("flag_sides"), count, None, **shared)
        before = scan(flags)
        for_each(
            _build("divide_lists"), count, None, rights_before=before, divided=divided, **shared
        )
        lists, divided = divided, lists
    return lists[:count]
