"""Scans on the GPU."""

from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike

import matrixlog as ml
from gpu_ports.common import word_arrays
from gpu_ports.common.batches import one_for_each
from gpu_ports.common.build import cached_per_build
from gpu_ports.common.errors import InputError
from gpu_ports.common.word_arrays import Array, DType
from gpu_ports.scan.general import Level, scanned
from gpu_ports.scan.monoid import OPS, Operator, operands
from gpu_ports.scan.tiling import Tiling, has_subgroups
from gpu_ports.scan.variants import VARIANTS, Job, Variant, room_for


@overload
def scan(
    a: ml.DeviceArray,
    inclusive: bool = ...,
    *,
    op: str | Operator = ...,
    variant: str | None = ...,
    subgroups: bool = ...,
) -> ml.DeviceArray: ...
@overload
def scan(
    a: ArrayLike,
    inclusive: bool = ...,
    *,
    op: str | Operator = ...,
    variant: str | None = ...,
    subgroups: bool = ...,
) -> Any: ...
def scan(
    a: ArrayLike,
    inclusive: bool = False,
    *,
    op: str | Operator = "sum",
    variant: str | None = None,
    subgroups: bool = True,
) -> Any:
    """For each cell of `a`, the fold of the cells before it, or with `inclusive` up to itself.

    `op` is "sum", "min", "max" or an `Operator`. An exclusive scan starts with its identity. `a` is
    taken flat, and the result is on its side, host or device. The result has the dtype of `a`, and
    integer sums wrap; only bool and 8- and 16-bit integers are summed in 64 bits, as by NumPy.

    `variant` is one of `VARIANTS`, by default the fastest. With `subgroups=False` the scan uses
    none even where the adapter has them.
    """
    cells = word_arrays.numbers(a, "a")
    if variant is not None:
        word_arrays.check_choice("variant", variant, VARIANTS)
    if not (isinstance(op, str) and op in OPS and cells.dtype in word_arrays.TYPE_CODES):
        return _general(cells, bool(inclusive), op, variant)
    count = cells.size
    job, run, fits = _plan(cells.dtype, op, bool(inclusive), variant, bool(subgroups), count)
    if not fits:
        return _in_parts(job, run, word_arrays.flat(cells))
    out = room_for(count)
    if count:
        run(job, word_arrays.on_device(cells), out)
    return word_arrays.like(word_arrays.first(out, count), cells.dtype, cells)


def _general(a: Array, inclusive: bool, op: str | Operator, variant: str | None) -> Array:
    monoid, values = operands(a, op, wrap=True)
    if variant not in (None, "reduce-then-scan"):
        raise InputError(
            f"The variant {variant} takes only {', '.join(word_arrays.TYPES)}, and no Operator. "
            "Leave `variant` out."
        )
    return monoid.result(scanned(Level(monoid, values), inclusive), a)


@cached_per_build
def _plan(
    dtype: DType, op: str, inclusive: bool, variant: str | None, subgroups: bool, count: int
) -> tuple[Job, Variant, bool]:
    """What to scan `count` cells with, and whether one binding holds them."""
    # Signed sums have the bits of unsigned ones, which saves compiling a kernel.
    kind = 0 if op == "sum" and dtype.kind == "i" else word_arrays.TYPE_CODES[dtype]
    tiling = Tiling(256, 8, True) if subgroups and has_subgroups() else Tiling(128, 4, False)
    job = Job(kind, OPS.index(op), inclusive, tiling.or_small(4))
    return job, VARIANTS[variant or _fastest(job, count)], count <= word_arrays.binding_words()


def _fastest(job: Job, count: int) -> str:
    """The single pass reads the input once, but must clear its statuses and wait for them.

    That pays only once the input no longer fits in the cache.
    """
    looks_back = job.tiling.subgroups and not job.has_few_tiles(count)
    return "single-pass" if looks_back else "reduce-then-scan"


def _in_parts(job: Job, run: Variant, a: Array) -> Array:
    """Scans a binding at a time. Of a host array, only that much is ever on the device."""
    step = word_arrays.binding_words()
    resident = isinstance(a, ml.DeviceArray)
    out = room_for(a.size if resident else step)
    host = np.empty(0 if resident else a.size, a.dtype)
    carry = ml.DeviceArray.zeros(1, np.uint32)
    for start in range(0, a.size, step):
        values = word_arrays.on_device(a[start : start + step])
        room = out[start : start + step] if resident else out[: (values.size + 3) // 4 * 4]
        run(job, values, room)
        part = room[: values.size]
        if start:
            add_carry = job.by_cell("scan/parts.wgsl", "add_carry")
            add_carry(scanned=part, carry=carry, workgroups=one_for_each(values.size))
        keep_carry = job.by_cell("scan/parts.wgsl", "keep_carry")
        keep_carry(values=values, scanned=part, carry=carry, workgroups=1)
        if not resident:
            part.view(host.dtype).numpy(out=host[start : start + step])
    return out[: a.size].view(a.dtype) if resident else host
