"""The size of a dispatch, from `workgroups=` or `invocations=`."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from matrixlog.gpu.array import DeviceArray
from matrixlog.gpu.commands import Range
from matrixlog.model.accesses import Triple
from matrixlog.model.gpu_errors import BindingError, LimitError, MissingSizeError

Counts = int | Sequence[int]
Workgroups = Counts | DeviceArray
_IDS = 1 << 32  # How many ids a u32 tells apart.


def workgroup_counts(
    workgroups: Workgroups | None, invocations: Counts | None, size: Triple, limit: int
) -> Triple | Range:
    """The workgroups along each axis, or where on the device they lie.

    `size` is that of a workgroup, and `limit` the most workgroups that the adapter launches along
    an axis. Only `invocations` may come to more than that.
    """
    if (workgroups is None) == (invocations is None):
        error = MissingSizeError if workgroups is None else BindingError
        raise error("A dispatch needs either `workgroups` or `invocations`, and not both.")
    if invocations is not None:
        wanted = _triple(invocations, "invocations")
        x, y, z = (-(-count // width) for count, width in zip(wanted, size, strict=True))
        most = min(limit * limit, _IDS - 2 * limit)
        too_long = any(n * width > _IDS for n, width in zip((x, y, z), size, strict=True))
        if too_long or (max(x, y, z) > limit and math.prod((x, y, z)) > most):
            raise LimitError(
                f"`invocations` is {invocations}. A dispatch has at most {_IDS:,} along an axis, "
                f"in at most {most:,} workgroups. Process the data in parts."
            )
        return x, y, z
    if isinstance(workgroups, DeviceArray):
        if workgroups.size != 3 or workgroups.dtype != np.uint32:
            raise BindingError(f"`workgroups` must hold three uint32, not be {workgroups!r}.")
        return workgroups.range
    counts = _triple(workgroups, "workgroups")
    if max(counts) > limit:
        raise LimitError(
            f"`workgroups` is {workgroups}, and the adapter's "
            f"max-compute-workgroups-per-dimension is {limit:,}. Spread them over two axes, or "
            "pass `invocations`, which does that for you."
        )
    return counts


def _triple(given: Any, name: str) -> Triple:
    try:
        several = hasattr(given, "__len__")
        counts = [] if isinstance(given, DeviceArray) else given if several else [given]
        counts = [*map(operator.index, counts)]
    except TypeError:
        counts = []
    if not 1 <= len(counts) <= 3 or min(counts) < 0:
        raise BindingError(f"`{name}` must be one to three counts, not {given!r}.")
    x, y, z, *_ = *counts, 1, 1
    return x, y, z
