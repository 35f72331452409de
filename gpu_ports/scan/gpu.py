"""Prefix sums, minima and maxima on the GPU."""

from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

import matrixlog as ml
from gpu_ports.common import word_arrays
from gpu_ports.common.batches import one_for_each
from gpu_ports.scan.tiling import Tiling, has_subgroups
from gpu_ports.scan.variants import VARIANTS, Job, room_for

OPS = ("sum", "min", "max")


@overload
def scan(
    a: ml.DeviceArray,
    inclusive: bool = ...,
    *,
    op: str = ...,
    variant: str | None = ...,
    subgroups: bool = ...,
) -> ml.DeviceArray: ...
@overload
def scan(
    a: NDArray[Any],
    inclusive: bool = ...,
    *,
    op: str = ...,
    variant: str | None = ...,
    subgroups: bool = ...,
) -> NDArray[Any]: ...
def scan(
    a: word_arrays.Array,
    inclusive: bool = False,
    *,
    op: str = "sum",
    variant: str | None = None,
    subgroups: bool = True,
) -> word_arrays.Array:
    """For each cell of `a`, the sum, min or max of the cells before it, or with `inclusive` to it.

    `a` is uint32, int32 or float32, and is taken flat as by `np.cumsum`. The result has its dtype
    and is on its side, host or device. Integer sums wrap. An exclusive scan starts with the
    identity: 0, or the type's greatest or least value. `variant` is one of `VARIANTS`, by default
    the fastest. With `subgroups=False` it uses none even where the adapter has them.
    """
    a = word_arrays.checked(a, "a").reshape(-1)
    word_arrays.check_choice("op", op, OPS)
    if variant is not None:
        word_arrays.check_choice("variant", variant, VARIANTS)
    # Signed sums have the bits of unsigned ones, which saves compiling a kernel.
    kind = 0 if op == "sum" and a.dtype.kind == "i" else word_arrays.type_code(a)
    job = Job(kind, OPS.index(op), bool(inclusive), _tiling(subgroups and has_subgroups()))
    variant = variant or _fastest(job, a.size)
    if a.size > word_arrays.binding_words():
        return _in_parts(job, variant, a)
    out = room_for(a.size)
    if a.size:
        VARIANTS[variant](job, word_arrays.on_device(a), out)
    return word_arrays.like(out[: a.size], a.dtype, a)


def _tiling(subgroups: bool) -> Tiling:
    return (Tiling(256, 8, True) if subgroups else Tiling(128, 4, False)).or_small(4)


def _fastest(job: Job, count: int) -> str:
    looks_back = job.tiling.subgroups and job.tiles(count) > 1
    return "single-pass" if looks_back else "reduce-then-scan"


def _in_parts(job: Job, variant: str, a: word_arrays.Array) -> word_arrays.Array:
    """Scans a binding at a time. Of a host array, only that much is ever on the device."""
    step = word_arrays.binding_words()
    resident = isinstance(a, ml.DeviceArray)
    out = room_for(a.size if resident else step)
    host = np.empty(0 if resident else a.size, a.dtype.name)
    carry = word_arrays.empty(1)
    for start in range(0, a.size, step):
        values = word_arrays.on_device(a[start : start + step])
        room = out[start : start + step] if resident else out[: (values.size + 3) // 4 * 4]
        VARIANTS[variant](job, values, room)
        scanned = room[: values.size]
        if start:
            add_carry = job.by_cell("scan/parts.wgsl", "add_carry")
            add_carry(scanned=scanned, carry=carry, workgroups=one_for_each(values.size))
        keep_carry = job.by_cell("scan/parts.wgsl", "keep_carry")
        keep_carry(values=values, scanned=scanned, carry=carry, workgroups=1)
        if not resident:
            scanned.view(host.dtype).numpy(out=host[start : start + step])
    return out[: a.size].view(a.dtype) if resident else host
