"""Stable compaction on the GPU."""

from typing import Any, NamedTuple, overload

import numpy as np
from numpy.typing import ArrayLike

import matrixlog as ml
from gpu_ports.common import word_arrays
from gpu_ports.common.batches import CELLS_WGSL, one_for_each
from gpu_ports.common.build import cached_per_build
from gpu_ports.common.errors import InputError
from gpu_ports.common.kernels import ceil_div, grid, shader
from gpu_ports.common.word_arrays import WORD, Array
from gpu_ports.compaction.rows import gather_rows, movable, row_words, rows_like, wide_flags
from gpu_ports.scan import scan
from gpu_ports.scan.tiling import Tiling, blank_statuses, has_subgroups

VARIANTS = ("flag-scan-scatter", "fused")
_KEEP, _VALUES, _INDICES = range(3)  # `SOURCE` in items.wgsl.
_ALL_BITS, _ALL_BUT_SIGN = 0xFFFFFFFF, 0x7FFFFFFF


class _Job(NamedTuple):
    a: Array
    """With one item at each index of its first axis."""
    mask: Array
    """A number for each item. It is `a` itself if the non-zero cells are kept."""
    indices: bool
    width: int
    """Words in an item of the result."""
    variant: str
    subgroups: bool

    @property
    def most(self) -> int:
        """How many items one binding holds."""
        words = max(self.width, self.mask.dtype.itemsize // 4, 1)
        if words > (limit := word_arrays.binding_words()):
            raise InputError(f"An item of `a` takes {words:,} words; a binding holds {limit:,}.")
        return limit // words

    def result(self, words: ml.DeviceArray, count: int) -> Array:
        words = word_arrays.first(words, count * self.width)
        if self.indices:
            return word_arrays.like(words, WORD, self.a)
        return rows_like(words, count, self.a)


@overload
def compact(
    a: ml.DeviceArray,
    keep: ArrayLike | None = ...,
    *,
    indices: bool = ...,
    variant: str = ...,
    subgroups: bool = ...,
) -> ml.DeviceArray: ...
@overload
def compact(
    a: ArrayLike,
    keep: ArrayLike | None = ...,
    *,
    indices: bool = ...,
    variant: str = ...,
    subgroups: bool = ...,
) -> Any: ...
def compact(
    a: ArrayLike,
    keep: ArrayLike | None = None,
    *,
    indices: bool = False,
    variant: str = "fused",
    subgroups: bool = True,
) -> Any:
    """The non-zero cells of `a`, or `a[keep != 0]`, in their order and on the side of `a`.

    `keep` has the shape of `a`, or of its first axes, and then whole rows are kept. With `indices`
    the result holds the flat indices of what is kept, as uint32. Its length comes from the device,
    so the call waits: see `compact_padded`.
    """
    job = _job(a, keep, indices, variant, subgroups)
    step, parts = job.most, []
    for start in range(0, max(len(job.a), 1), step):
        kept, count = _compact_part(job, start, start + step)
        parts.append(job.result(kept, int(count.numpy()[0])))
    if len(parts) == 1:
        return parts[0]
    if not isinstance(job.a, ml.DeviceArray):
        return np.concatenate(parts)
    shape = sum(map(len, parts)), *parts[0].shape[1:]
    joined, start = ml.DeviceArray.empty(shape, parts[0].dtype), 0
    for part in parts:
        joined[start : start + len(part)].write(part)
        start += len(part)
    return joined


def compact_padded(
    a: ArrayLike,
    keep: ArrayLike | None = None,
    *,
    indices: bool = False,
    variant: str = "fused",
    subgroups: bool = True,
) -> tuple[ml.DeviceArray, ml.DeviceArray]:
    """`compact` for use between kernels: it does not wait, and takes what one binding holds.

    Gives a DeviceArray with room for every item that starts with the kept ones, and one that holds
    their count as a uint32. The other items are arbitrary.
    """
    job = _job(a, keep, indices, variant, subgroups)
    items = len(job.a)
    if items > job.most:
        raise InputError(
            f"`a` has {items:,} items, and a binding of this adapter holds {job.most:,}. "
            "`compact` takes longer arrays."
        )
    kept, count = _compact_part(job, 0, items)
    if job.indices:
        return kept, count
    on_device = isinstance(job.a, ml.DeviceArray)
    cells = kept.view(job.a.dtype if on_device else word_arrays.held_as(job.a.dtype))
    return cells.reshape(job.a.shape), count


def _job(given: Any, keep: Any, indices: bool, variant: str, subgroups: bool) -> _Job:
    word_arrays.check_choice("variant", variant, VARIANTS)
    if keep is None:
        a = mask = word_arrays.flat(word_arrays.numbers(given, "a"))
    else:
        a, mask = movable(given, "a"), word_arrays.numbers(keep, "keep")
        if mask.shape != a.shape[: max(mask.ndim, 1)]:
            raise InputError(
                f"`keep` has shape {mask.shape}, and `a` has {a.shape}. It must have the shape of "
                "`a`, or of its first axes."
            )
        if mask.ndim != 1:
            a, mask = a.reshape(mask.size, *a.shape[mask.ndim :]), mask.reshape(mask.size)
    if indices and len(a) > 1 << 32:
        raise InputError(f"The indices of {len(a):,} cells do not fit in uint32.")
    width = 1 if indices else row_words(a, "a")
    return _Job(a, mask, bool(indices), width, variant, bool(subgroups))


def _compact_part(job: _Job, start: int, stop: int) -> tuple[ml.DeviceArray, ml.DeviceArray]:
    """The words of the items that are kept between `start` and `stop`, and their count."""
    a, mask = job.a, job.mask
    if stop < len(a) or start:
        a, mask = a[start:stop], mask[start:stop]
    if not mask.size:
        return word_arrays.empty(0), ml.DeviceArray.zeros(1, WORD)
    keep, significant = _keep_words(mask)
    gathers = job.width != 1
    source = _INDICES if job.indices or gathers else _KEEP if job.a is job.mask else _VALUES
    kept, count = word_arrays.empty(keep.size), word_arrays.empty(1)
    bindings = {
        "keep": keep,
        "values": word_arrays.on_device(a) if source == _VALUES else keep,
        "kept": kept,
        "count": count,
        "first_index": 0 if gathers else start,
    }
    if job.variant == "fused":
        kernel, tile = _fused(source, significant, job.subgroups)
        tiles = ceil_div(keep.size, tile)
        kernel(bindings, statuses=blank_statuses(tiles), workgroups=grid(tiles))
    else:
        steps = shader("compaction/steps.wgsl", "compaction/items.wgsl", CELLS_WGSL)
        overrides = {"SOURCE": source, "SIGNIFICANT": significant}
        flags, workgroups = word_arrays.empty(keep.size), one_for_each(keep.size)
        steps.entry("flag", **overrides)(keep=keep, flags=flags, workgroups=workgroups)
        places = scan(flags, subgroups=job.subgroups)
        steps.entry("scatter", **overrides)(bindings, places=places, workgroups=workgroups)
    if gathers:
        kept = gather_rows(word_arrays.on_device(a), job.width, kept, count)
    return kept, count


def _keep_words(mask: Array) -> tuple[ml.DeviceArray, int]:
    """A word on the device for each number of `mask`, and the bits that make it non-zero."""
    significant = _ALL_BUT_SIGN if mask.dtype.kind == "f" else _ALL_BITS
    if mask.dtype.itemsize <= 4:
        return word_arrays.on_device(mask), significant
    return wide_flags(word_arrays.on_device(mask), significant), _ALL_BITS


@cached_per_build
def _fused(source: int, significant: int, subgroups: bool) -> tuple[ml.Kernel, int]:
    """The fused kernel, and the number of cells in its tile."""
    subgroups = subgroups and has_subgroups()
    tiling = Tiling(256, 32 if subgroups else 16, subgroups).or_small(16)
    module = tiling.module("compaction/fused.wgsl", "compaction/items.wgsl", "scan/look_back.wgsl")
    kernel = module.entry("compact_fused", SOURCE=source, SIGNIFICANT=significant)
    return kernel, tiling.workgroup * tiling.rows
