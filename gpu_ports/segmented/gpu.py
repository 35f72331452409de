"""Segmented scans and reductions on the GPU."""

from functools import partial
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike

import matrixlog as ml
from gpu_ports.common import word_arrays
from gpu_ports.common.batches import CELLS_WGSL, one_for_each
from gpu_ports.common.build import cached_per_build
from gpu_ports.common.errors import DTypeError, InputError
from gpu_ports.common.kernels import shader
from gpu_ports.common.word_arrays import WORD, Array, Host
from gpu_ports.scan.general import Level, scanned
from gpu_ports.scan.monoid import Monoid, Operator, operands


@overload
def segmented_scan(
    a: ml.DeviceArray, starts: ArrayLike, inclusive: bool = ..., *, op: str | Operator = ...
) -> ml.DeviceArray: ...
@overload
def segmented_scan(
    a: ArrayLike, starts: ArrayLike, inclusive: bool = ..., *, op: str | Operator = ...
) -> Any: ...
def segmented_scan(
    a: ArrayLike, starts: ArrayLike, inclusive: bool = False, *, op: str | Operator = "sum"
) -> Any:
    """`scan` of each segment of `a` by itself, in one array of the types that `scan` gives.

    Segment `i` is `a[starts[i]:starts[i + 1]]`, and the last runs to the end of `a`. So `starts`
    holds indices from 0 to `len(a)` that never fall. On the host it may instead be a bool mask of
    each segment's first cell. Any cells before the first start are scanned as one more segment.
    The call does not wait for the device, so a bad start there raises at the next read-back.
    """
    cells = word_arrays.numbers(a, "a")
    segments = _Segments(*operands(cells, op, wrap=True), starts)
    return segments.monoid.result(segments.scanned(bool(inclusive)), cells)


@overload
def segmented_reduce(
    a: ml.DeviceArray, starts: ArrayLike, op: str | Operator = ..., *, wrap: bool = ...
) -> ml.DeviceArray: ...
@overload
def segmented_reduce(
    a: ArrayLike, starts: ArrayLike, op: str | Operator = ..., *, wrap: bool = ...
) -> Any: ...
def segmented_reduce(
    a: ArrayLike, starts: ArrayLike, op: str | Operator = "sum", *, wrap: bool = False
) -> Any:
    """The sum, min or max of each segment of `a`, or its fold by an `Operator`.

    `starts` is as for `segmented_scan`, and the result has a value for each of them. That of an
    empty segment is the identity. The types, and `wrap`, are those of `reduce`.
    """
    cells = word_arrays.numbers(a, "a")
    segments = _Segments(*operands(cells, op, wrap=wrap), starts)
    return segments.monoid.result(segments.totals(), cells)


class _Segments:
    def __init__(self, monoid: Monoid, values: Array, starts: ArrayLike) -> None:
        self.monoid, self._values, self._count = monoid, values, len(values)
        self._given = _checked_starts(starts, self._count)
        most = word_arrays.binding_words() // monoid.words
        if (needed := max(self._count, len(self._given))) > most:
            raise InputError(
                f"{needed:,} values or segments are too many: a binding of this adapter holds "
                f"{most:,} of this type."
            )
        self._starts = word_arrays.on_device(self._given)

    def scanned(self, inclusive: bool) -> ml.DeviceArray:
        heads = ml.DeviceArray.zeros(max(self._count, 1), WORD)
        after_fault = ml.DeviceArray.zeros(1, WORD)
        self._for_each("mark_heads", heads=heads, after_fault=after_fault)
        if isinstance(self._given, ml.DeviceArray):
            ml.device().defer(after_fault, partial(_raise_fault, self._count))
        return scanned(Level(self.monoid, self._values, "segmented/heads.wgsl", heads), inclusive)

    def totals(self) -> ml.DeviceArray:
        through = self.scanned(inclusive=True)
        totals = word_arrays.empty(self._starts.size * self.monoid.words)
        values = through if through.size else word_arrays.empty(self.monoid.words)  # A stand-in.
        self._for_each("take_totals", values=values, totals=totals)
        return totals

    def _for_each(self, entry: str, **bindings: ml.DeviceArray) -> None:
        if segments := self._starts.size:
            kernel = _kernel(self.monoid, entry)
            workgroups = one_for_each(segments)
            kernel(bindings, starts=self._starts, cells=self._count, workgroups=workgroups)


@cached_per_build
def _kernel(monoid: Monoid, entry: str) -> ml.Kernel:
    code = monoid._replace(input_words=monoid.words).code
    module = shader("segmented/starts.wgsl", CELLS_WGSL, *monoid.files, generated=code)
    return module.entry(entry, **dict(monoid.overrides))


def _checked_starts(given: ArrayLike, count: int) -> Array:
    """`given` as 32-bit indices. The values of a DeviceArray are left to the kernel to check."""
    starts = word_arrays.as_array(given, "starts")
    if starts.ndim != 1:
        raise InputError(f"`starts` must have one axis, not shape {starts.shape}.")
    if isinstance(starts, ml.DeviceArray):
        if starts.dtype not in (np.uint32, np.int32):
            raise DTypeError(f"`starts` must be uint32 or int32 on the device, not {starts.dtype}.")
        return starts
    if starts.dtype.kind == "b":
        if len(starts) != count:
            raise InputError(f"The mask `starts` has {len(starts):,} cells, and `a` has {count:,}.")
        return np.flatnonzero(starts).astype(np.uint32)
    if starts.size and starts.dtype.kind not in "iu":
        raise DTypeError(f"`starts` must hold integers or be a bool mask, not {starts.dtype}.")
    _check_indices(starts, count)
    return starts.astype(np.uint32, copy=False)


def _check_indices(starts: Host, count: int) -> None:
    if (outside := (starts < 0) | (starts > count)).any():
        at = int(outside.argmax())
        raise InputError(f"starts[{at}] is {starts[at]}, and must be from 0 to {count:,}.")
    if (falls := starts[1:] < starts[:-1]).any():
        at = int(falls.argmax()) + 1
        raise InputError(f"starts[{at}] is {starts[at]}, less than the {starts[at - 1]} before it.")


def _raise_fault(count: int, after_fault: Host) -> None:
    if after_fault[0]:
        raise InputError(
            f"starts[{after_fault[0] - 1}] of a segmented scan or reduction is less than the one "
            f"before it, or not from 0 to {count:,}."
        )
