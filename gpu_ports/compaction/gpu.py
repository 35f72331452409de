"""Stable compaction on the GPU."""

from typing import Any, NamedTuple, overload

import numpy as np
from numpy.typing import NDArray

import matrixlog as ml
from gpu_ports.common import word_arrays
from gpu_ports.common.batches import CELLS_WGSL, one_for_each
from gpu_ports.common.errors import DTypeError, InputError
from gpu_ports.common.kernels import ceil_div, grid, shader
from gpu_ports.scan import scan
from gpu_ports.scan.tiling import Tiling, blank_statuses, has_subgroups

VARIANTS = ("flag-scan-scatter", "fused")
_KEEP, _VALUES, _INDICES = range(3)  # `SOURCE` in items.wgsl.


class _Job(NamedTuple):
    a: word_arrays.Array
    keep: word_arrays.Array | None
    indices: bool
    variant: str
    subgroups: bool

    @property
    def dtype(self) -> str:
        return "uint32" if self.indices else self.a.dtype.name


@overload
def compact(
    a: ml.DeviceArray,
    keep: word_arrays.Array | None = ...,
    *,
    indices: bool = ...,
    variant: str = ...,
    subgroups: bool = ...,
) -> ml.DeviceArray: ...
@overload
def compact(
    a: NDArray[Any],
    keep: word_arrays.Array | None = ...,
    *,
    indices: bool = ...,
    variant: str = ...,
    subgroups: bool = ...,
) -> NDArray[Any]: ...
def compact(
    a: word_arrays.Array,
    keep: word_arrays.Array | None = None,
    *,
    indices: bool = False,
    variant: str = "fused",
    subgroups: bool = True,
) -> word_arrays.Array:
    """The non-zero cells of `a`, or those where `keep` is non-zero, in their order.

    `a` is uint32, int32 or float32, and is taken flat. `keep` has its shape, and may also be bool.
    With `indices` the result holds the kept cells' flat indices, as uint32. It is on the side of
    `a`, host or device. Its length comes from the device, so the call waits: see `compact_padded`.
    """
    job = _job(a, keep, indices, variant, subgroups)
    step = word_arrays.binding_words()
    parts = []
    for start in range(0, max(job.a.size, 1), step):
        kept, count = _compact_part(job, start, start + step)
        parts.append(word_arrays.like(kept[: int(count.numpy()[0])], job.dtype, job.a))
    if len(parts) == 1:
        return parts[0]
    if not isinstance(job.a, ml.DeviceArray):
        return np.concatenate(parts)
    joined, start = ml.DeviceArray.empty(sum(part.size for part in parts), job.dtype), 0
    for part in parts:
        joined[start : start + part.size].write(part)
        start += part.size
    return joined


def compact_padded(
    a: word_arrays.Array,
    keep: word_arrays.Array | None = None,
    *,
    indices: bool = False,
    variant: str = "fused",
    subgroups: bool = True,
) -> tuple[ml.DeviceArray, ml.DeviceArray]:
    """`compact` for use between kernels: it does not wait, and takes what one binding holds.

    Gives a DeviceArray as long as `a` that starts with the kept cells, and one that holds their
    count as a uint32. The other cells are arbitrary.
    """
    job = _job(a, keep, indices, variant, subgroups)
    if job.a.size > word_arrays.binding_words():
        raise InputError(
            f"`a` has {job.a.size:,} cells, and a binding of this adapter holds "
            f"{word_arrays.binding_words():,}. `compact` takes longer arrays."
        )
    kept, count = _compact_part(job, 0, job.a.size)
    return kept.view(job.dtype), count


def _job(a: Any, keep: Any, indices: bool, variant: str, subgroups: bool) -> _Job:
    a = word_arrays.checked(a, "a")
    word_arrays.check_choice("variant", variant, VARIANTS)
    if indices and a.size > 1 << 32:
        raise InputError(f"The indices of {a.size:,} cells do not fit in uint32.")
    if keep is not None:
        keep = _mask(keep)
        if keep.shape != a.shape:
            raise InputError(f"`keep` has shape {keep.shape}, and `a` has {a.shape}.")
        keep = keep.reshape(-1)
    return _Job(a.reshape(-1), keep, bool(indices), variant, subgroups and has_subgroups())


def _mask(keep: Any) -> word_arrays.Array:
    if isinstance(keep, ml.DeviceArray | np.ma.MaskedArray):
        return word_arrays.checked(keep, "keep")
    mask: word_arrays.Host = np.asarray(keep)
    if mask.dtype.name in word_arrays.TYPES:
        return mask
    if mask.dtype.kind not in "biuf":
        raise DTypeError(f"`keep` has dtype {mask.dtype}, and must be bool or hold numbers.")
    return mask.astype(bool).astype(np.uint32)


def _compact_part(job: _Job, start: int, stop: int) -> tuple[ml.DeviceArray, ml.DeviceArray]:
    mask = (job.a if job.keep is None else job.keep)[start:stop]
    if not mask.size:
        return word_arrays.empty(0), ml.DeviceArray.zeros(1, np.uint32)
    source = _INDICES if job.indices else _KEEP if job.keep is None else _VALUES
    overrides = {"SOURCE": source, "SIGNIFICANT": 2 ** (31 if mask.dtype.kind == "f" else 32) - 1}
    keep = word_arrays.on_device(mask)
    values = word_arrays.on_device(job.a[start:stop]) if source == _VALUES else keep
    kept, count = word_arrays.empty(keep.size), word_arrays.empty(1)
    bindings = {"keep": keep, "values": values, "kept": kept, "count": count, "first_index": start}

    if job.variant == "fused":
        tiling = _tiling(job.subgroups)
        tiles = ceil_div(keep.size, tiling.workgroup * tiling.rows)
        fused = tiling.module(
            "compaction/fused.wgsl", "compaction/items.wgsl", "scan/look_back.wgsl"
        )
        fused.entry("compact_fused", **overrides)(
            bindings,
            statuses=blank_statuses(tiles),
            workgroups=grid(tiles),
        )
    else:
        steps = shader("compaction/steps.wgsl", "compaction/items.wgsl", CELLS_WGSL)
        flags, workgroups = word_arrays.empty(keep.size), one_for_each(keep.size)
        steps.entry("flag", **overrides)(keep=keep, flags=flags, workgroups=workgroups)
        places = scan(flags, subgroups=job.subgroups)
        steps.entry("scatter", **overrides)(bindings, places=places, workgroups=workgroups)
    return kept, count


def _tiling(subgroups: bool) -> Tiling:
    return Tiling(256, 32 if subgroups else 16, subgroups).or_small(16)
