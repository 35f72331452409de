"""Arrays that stay on the device between kernels."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from matrixlog.gpu.commands import Range
from matrixlog.gpu.driver import device
from matrixlog.gpu.hooks import Hook
from matrixlog.gpu.memory import Memory
from matrixlog.gpu.transfers import host_bytes
from matrixlog.model.gpu_errors import BindingError
from matrixlog.wgsl import fit
from matrixlog.wgsl.packing import as_bytes

Shape = int | Sequence[int]


class ArrayObserver:
    """Is told of each act on a DeviceArray, just after it. Host arrays are the caller's objects."""

    def allocated(self, array: "DeviceArray") -> None:
        """`array` has new memory with arbitrary contents."""

    def uploaded(self, array: "DeviceArray", host: object) -> None:
        """The cells of `host` went to `array`."""

    def downloaded(self, array: "DeviceArray", host: object) -> None:
        """The cells of `array` went to `host`."""

    def copied(self, target: "DeviceArray", source: "DeviceArray") -> None:
        """The cells of `source` went to `target`."""

    def filled(self, array: "DeviceArray") -> None:
        """Every cell of `array` was set to one constant."""


array_observers: Hook[ArrayObserver] = Hook("array_observers")


def _converted(host: NDArray[Any], dtype: fit.DType) -> NDArray[Any]:
    try:
        return fit.converted(host, dtype)
    except fit.Misfit as misfit:
        raise BindingError(f"Cannot convert for a DeviceArray: {misfit}") from None


def _lengths(shape: Shape) -> tuple[int, ...]:
    return tuple(map(operator.index, shape if isinstance(shape, Sequence) else (shape,)))


class DeviceArray:
    """A C-contiguous array on the device.

    `DeviceArray(host)` uploads. Unless `dtype` says otherwise, 64-bit types narrow to 32 bits and
    bool becomes uint32; a value that does not fit raises BindingError.
    """

    __slots__ = ("__weakref__", "dtype", "memory", "offset", "shape", "size")
    shape: tuple[int, ...]
    size: int
    dtype: fit.DType
    memory: Memory
    offset: int
    """In bytes, within `memory`, which views share."""

    def __init__(self, host: ArrayLike, dtype: DTypeLike | None = None) -> None:
        cells = _cells(host)
        self._allocate(cells.shape, fit.narrowed(cells.dtype) if dtype is None else dtype)
        self.write(host)

    @classmethod
    def empty(cls, shape: Shape, dtype: DTypeLike = np.float32) -> "DeviceArray":
        """An array with arbitrary contents."""
        array = cls.__new__(cls)
        array._allocate(_lengths(shape), dtype)
        return array

    @classmethod
    def zeros(cls, shape: Shape, dtype: DTypeLike = np.float32) -> "DeviceArray":
        array = cls.empty(shape, dtype)
        array.fill(np.zeros((), array.dtype))
        return array

    def _allocate(self, shape: tuple[int, ...], dtype: DTypeLike) -> None:
        self.shape, self.size, self.offset = shape, math.prod(shape), 0
        self.dtype = np.dtype(dtype)
        if min(shape, default=0) < 0:
            raise BindingError(f"A DeviceArray cannot have shape {shape}.")
        numeric = self.dtype.kind in "iufc" or (self.dtype.names and not self.dtype.hasobject)
        if not (numeric and self.dtype.isnative):
            raise BindingError(f"A DeviceArray holds native numbers or records, not {self.dtype}.")
        gpu = device()
        with gpu.commands:
            self.memory = gpu.pool.allocate(self.nbytes)
        for observer in array_observers.get():
            observer.allocated(self)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def range(self) -> Range:
        return Range(self.memory.buffer, self.offset, self.size * self.dtype.itemsize)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A DeviceArray without axes has no length.")
        return self.shape[0]

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self.shape}, dtype={self.dtype})"

    def _view(self, shape: tuple[int, ...], dtype: fit.DType, skip: int = 0) -> "DeviceArray":
        view = DeviceArray.__new__(DeviceArray)
        view.shape, view.size, view.dtype = shape, math.prod(shape), dtype
        view.memory, view.offset = self.memory, self.offset + skip
        return view

    def __getitem__(self, rows: int | slice) -> "DeviceArray":
        """A view of one row, or of consecutive rows."""
        if not isinstance(rows, int | np.integer | slice) or getattr(rows, "step", 1) not in (
            None,
            1,
        ):
            raise BindingError("A DeviceArray takes one index, or one slice without a step.")
        picked = range(len(self))[rows]
        row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        if isinstance(picked, int):
            return self._view(self.shape[1:], self.dtype, picked * row_bytes)
        return self._view((len(picked), *self.shape[1:]), self.dtype, picked.start * row_bytes)

    def reshape(self, *shape: Shape) -> "DeviceArray":
        """A view in another shape. One length may be -1."""
        lengths = tuple(length for part in shape for length in _lengths(part))
        if lengths.count(-1) == 1 and (others := -math.prod(lengths)):
            lengths = tuple(self.size // others if n == -1 else n for n in lengths)
        if math.prod(lengths) != self.size or min(lengths, default=0) < 0:
            raise BindingError(f"Cannot reshape {self!r} to {lengths}.")
        return self._view(lengths, self.dtype)

    def view(self, dtype: DTypeLike) -> "DeviceArray":
        """The same bits as another type. The last axis takes up any change in size."""
        dtype = np.dtype(dtype)
        if dtype.itemsize == self.dtype.itemsize and not dtype.hasobject:
            return self._view(self.shape, dtype)
        row_bytes = math.prod(self.shape[-1:]) * self.dtype.itemsize
        if dtype.hasobject or not dtype.itemsize or row_bytes % dtype.itemsize:
            raise BindingError(f"Cannot view the rows of {self!r} as {dtype}.")
        return self._view((*self.shape[:-1], row_bytes // dtype.itemsize), dtype)

    def numpy(self, out: NDArray[Any] | None = None) -> NDArray[Any]:
        """Wait for the queued kernels and return the contents, in `out` if it is given."""
        if out is not None and (out.size != self.size or not out.flags.writeable):
            raise BindingError(
                f"`out` must be writable and have the {self.size:,} cells of {self!r}."
            )
        direct = out is not None and out.dtype == self.dtype and out.flags.c_contiguous
        if direct and out is not None:
            host = out
        else:
            host = host_bytes(self.nbytes).view(self.dtype).reshape(self.shape)
        gpu = device()
        with gpu.commands:
            gpu.read(self.range, as_bytes(host))
        if out is not None and not direct:
            out[...] = _converted(host, out.dtype).reshape(out.shape)
            host = out
        for observer in array_observers.get():
            observer.downloaded(self, host)
        return host

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("A DeviceArray reaches the host only as a copy.")
        return np.asarray(self.numpy(), dtype)

    def write(self, source: "ArrayLike | DeviceArray") -> None:
        """Replace the contents with as many cells from the host or from the device."""
        cells = _cells(source)
        if cells.size != self.size or (
            isinstance(cells, DeviceArray) and cells.dtype != self.dtype
        ):
            raise BindingError(f"Cannot write {cells.dtype} of shape {cells.shape} to {self!r}.")
        gpu = device()
        with gpu.commands:
            if isinstance(cells, DeviceArray):
                gpu.transfers.copy(self.range, cells.range)
            else:
                gpu.transfers.write(self.range, as_bytes(_converted(cells, self.dtype)))
        for observer in array_observers.get():
            if isinstance(source, DeviceArray):
                observer.copied(self, source)
            else:
                observer.uploaded(self, source)

    def copy(self) -> "DeviceArray":
        array = DeviceArray.empty(self.shape, self.dtype)
        array.write(self)
        return array

    def __reduce__(self) -> tuple[type["DeviceArray"], tuple[NDArray[Any], fit.DType]]:
        return DeviceArray, (self.numpy(), self.dtype)

    def fill(self, value: ArrayLike) -> None:
        """Set every cell to `value`."""
        cell = _converted(np.asarray(value), self.dtype)
        if cell.size != 1:
            raise BindingError(f"`fill` takes one value, not {cell.size}.")
        gpu = device()
        with gpu.commands:
            gpu.fill(self.range, cell.tobytes())
        for observer in array_observers.get():
            observer.filled(self)


def _cells(source: ArrayLike | DeviceArray) -> NDArray[Any] | DeviceArray:
    try:
        return source if isinstance(source, DeviceArray) else np.asarray(source)
    except ValueError as error:
        raise BindingError(f"Cannot make a DeviceArray of this: {error}") from None
