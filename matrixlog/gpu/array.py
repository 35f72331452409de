"""Arrays that stay on the device between kernels."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, ClassVar, TypeGuard, Union

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from matrixlog.gpu.commands import Range
from matrixlog.gpu.driver import device
from matrixlog.gpu.hooks import Hook
from matrixlog.gpu.memory import Memory
from matrixlog.gpu.transfers import Transfers, host_bytes
from matrixlog.model.gpu_errors import BindingError
from matrixlog.wgsl.layout import casting, fit
from matrixlog.wgsl.layout.packing import as_bytes

Shape = int | Sequence[int]
Rows = Union[int, slice, "DeviceArray", NDArray[Any], Sequence[int]]


class ArrayObserver:
    """Is told of each act on a DeviceArray, just after it. Host arrays are the caller's objects."""

    def allocated(self, array: "DeviceArray") -> None:
        """`array` has new memory with arbitrary contents."""

    def left_empty(self, array: "DeviceArray") -> None:
        """`array` comes from `DeviceArray.empty`, so nothing is about to overwrite it."""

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
    if type(shape) is int:
        return (shape,)
    several = type(shape) is tuple or isinstance(shape, Sequence)  # The second test is slow.
    return tuple(map(operator.index, shape if several else (shape,)))  # type: ignore[arg-type]


def _is_range(rows: object) -> TypeGuard[int | slice]:
    if type(rows) is slice:
        return rows.step is None or rows.step == 1
    return isinstance(rows, (int, np.integer))


@lru_cache(maxsize=256)
def _integer_cell(value: int, dtype: fit.DType) -> bytes:
    return _converted(np.asarray(value), dtype).tobytes()


class DeviceArray:
    """A C-contiguous array on the device.

    `DeviceArray(host)` uploads. Unless `dtype` says otherwise, 64-bit types narrow to 32 bits and
    bool becomes uint32; a value that does not fit raises BindingError.
    """

    __slots__ = ("__weakref__", "dtype", "form", "memory", "offset", "shape", "size")
    shape: tuple[int, ...]
    size: int
    dtype: fit.DType
    memory: Memory
    offset: int
    """In bytes, within `memory`, which views share."""
    form: frozenset[Any]
    """Its buffer, offset, shape and dtype. Arrays that agree in these pass the same checks.

    It is a frozenset, and not a tuple, because that remembers its hash.
    """
    # indexing.py supplies these two.
    _gather: ClassVar[Callable[["DeviceArray", Any], "DeviceArray"]]
    _scatter: ClassVar[Callable[["DeviceArray", Any, Any], None]]

    def __init__(self, host: ArrayLike, dtype: DTypeLike | None = None) -> None:
        cells = _cells(host)
        self._allocate(cells.shape, fit.narrowed(cells.dtype) if dtype is None else dtype)
        self._write(host, cells, fresh=True)
        self.memory.is_mask = dtype is None and cells.dtype == bool

    @classmethod
    def empty(cls, shape: Shape, dtype: DTypeLike = np.float32) -> "DeviceArray":
        """An array with arbitrary contents."""
        array = cls.__new__(cls)
        array._allocate(_lengths(shape), dtype)
        for observer in array_observers.get():
            observer.left_empty(array)
        return array

    @classmethod
    def zeros(cls, shape: Shape, dtype: DTypeLike = np.float32) -> "DeviceArray":
        array = cls.__new__(cls)
        array._allocate(_lengths(shape), dtype)
        array._fill(bytes(array.dtype.itemsize))
        return array

    def _allocate(self, shape: tuple[int, ...], dtype: DTypeLike) -> None:
        self.shape, self.size, self.offset = shape, math.prod(shape), 0
        self.dtype = cell = np.dtype(dtype)
        if shape and min(shape) < 0:
            raise BindingError(f"A DeviceArray cannot have shape {shape}.")
        if not (cell.isnative and (cell.kind in "iufc" or (cell.names and not cell.hasobject))):
            raise BindingError(f"A DeviceArray holds native numbers or records, not {cell}.")
        self.memory = device().pool.allocate(self.size * cell.itemsize)
        self.form = frozenset((self.memory.buffer, 0, shape, cell))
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
        view.form = frozenset((self.memory.buffer, view.offset, shape, dtype))
        return view

    def __getitem__(self, rows: Rows) -> "DeviceArray":
        """A view of one row or of consecutive rows, or for an array of indices a copy of theirs."""
        if not _is_range(rows):
            return self._gather(rows)
        picked = range(len(self))[rows]
        row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        if isinstance(picked, int):
            return self._view(self.shape[1:], self.dtype, picked * row_bytes)
        return self._view((len(picked), *self.shape[1:]), self.dtype, picked.start * row_bytes)

    def __setitem__(self, rows: Rows, values: "ArrayLike | DeviceArray") -> None:
        """Assign to the rows that `self[rows]` has. Of equal indices, the last wins."""
        if not _is_range(rows):
            self._scatter(rows, values)
        elif isinstance(values, int | float | complex | np.generic):
            self[rows].fill(values)
        elif _cells(values).shape == (view := self[rows]).shape:
            view.write(values)
        else:  # It repeats the values, or says why they do not fit.
            self._scatter(np.asarray(np.arange(len(self))[rows]), values)

    def reshape(self, *shape: Shape) -> "DeviceArray":
        """A view in another shape. One length may be -1."""
        lengths: tuple[int, ...] = ()
        for part in shape:
            lengths += _lengths(part)
        if lengths.count(-1) == 1 and (others := -math.prod(lengths)):
            lengths = tuple([self.size // others if n == -1 else n for n in lengths])
        if math.prod(lengths) != self.size or (lengths and min(lengths) < 0):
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
        if out is None:
            out = self._read()
        elif out.size != self.size or not out.flags.writeable:
            raise BindingError(
                f"`out` must be writable and have the {self.size:,} cells of {self!r}."
            )
        elif out.dtype == self.dtype and out.flags.c_contiguous:
            self._read(out)
        elif self._converts_in_transit(out) and np.can_cast(self.dtype, out.dtype):
            gpu = device()
            with gpu.commands:
                gpu.read_cells(self.range, self.dtype, np.asarray(out).reshape(-1))
        else:
            out[...] = _converted(self._read(), out.dtype).reshape(out.shape)
        for observer in array_observers.get():
            observer.downloaded(self, out)
        return out

    def _read(self, out: NDArray[Any] | None = None) -> NDArray[Any]:
        data = host_bytes(self.nbytes) if out is None else as_bytes(out)
        gpu = device()
        with gpu.commands:
            gpu.read(self.range, data)
        return data.view(self.dtype).reshape(self.shape)

    def _converts_in_transit(self, host: NDArray[Any]) -> bool:
        """Whether `host` can be converted on its way, with no second copy of it on the host."""
        return (
            host.dtype != self.dtype
            and host.flags.c_contiguous
            and casting.is_direct(host.dtype, self.dtype)
            and not (self.offset | self.nbytes) % 4
            and not Transfers.is_small(self.range)
        )

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("A DeviceArray reaches the host only as a copy.")
        wide = self.dtype if dtype is None else np.dtype(dtype)
        if casting.is_direct(self.dtype, wide) and np.can_cast(self.dtype, wide):
            return self.numpy(host_bytes(self.size * wide.itemsize).view(wide).reshape(self.shape))
        return np.asarray(self.numpy(), dtype)

    def item(self) -> Any:
        """Wait for the queued kernels and return the only cell, as a Python number."""
        if self.size != 1:
            raise TypeError(f"Only a DeviceArray of one cell is a number, not {self!r}.")
        return self.numpy().item()

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __bool__(self) -> bool:
        """The truth of an array without axes, such as `a[0]`. Of any other, whether it has rows."""
        return bool(len(self) if self.shape else self.item())

    def write(self, source: "ArrayLike | DeviceArray") -> None:
        """Replace the contents with as many cells from the host or from the device."""
        self._write(source, _cells(source), fresh=False)

    def _write(self, source: object, cells: "NDArray[Any] | DeviceArray", fresh: bool) -> None:
        if cells.size != self.size or (
            isinstance(cells, DeviceArray) and cells.dtype != self.dtype
        ):
            raise BindingError(f"Cannot write {cells.dtype} of shape {cells.shape} to {self!r}.")
        gpu = device()
        with gpu.commands:
            if isinstance(cells, DeviceArray):
                # The padding of an allocation may go along. Only the host can split a word.
                is_last = self.offset + self.nbytes == self.memory.nbytes
                size = self.nbytes + -self.nbytes % 4 * (
                    is_last and not (self.offset | cells.offset) % 4
                )
                gpu.transfers.copy(
                    Range(self.memory.buffer, self.offset, size),
                    Range(cells.memory.buffer, cells.offset, size),
                )
            elif not (self._converts_in_transit(cells) and self._upload_converting(cells, fresh)):
                gpu.transfers.write(self.range, as_bytes(_converted(cells, self.dtype)))
        for observer in array_observers.get():
            if isinstance(source, DeviceArray):
                observer.copied(self, source)
            else:
                observer.uploaded(self, source)

    def _upload_converting(self, cells: NDArray[Any], fresh: bool) -> bool:
        """Returns False if a value does not fit. Unless `fresh`, the old contents then stay."""
        gpu = device()
        spare = None if fresh else gpu.pool.allocate(self.nbytes)
        fits = gpu.transfers.write_cells((spare or self).range, self.dtype, cells.reshape(-1))
        if fits and spare:
            gpu.transfers.copy(self.range, spare.range)
        return fits

    def copy(self) -> "DeviceArray":
        return DeviceArray(self, self.dtype)

    def __reduce__(self) -> tuple[type["DeviceArray"], tuple[NDArray[Any], fit.DType]]:
        return DeviceArray, (self.numpy(), self.dtype)

    def fill(self, value: ArrayLike) -> None:
        """Set every cell to `value`."""
        if type(value) is int:
            self._fill(_integer_cell(value, self.dtype))
            return
        cell = _converted(np.asarray(value), self.dtype)
        if cell.size != 1:
            raise BindingError(f"`fill` takes one value, not {cell.size}.")
        self._fill(cell.tobytes())

    def _fill(self, cell: bytes) -> None:
        gpu = device()
        with gpu.commands:
            gpu.fill(self.range, cell)
        for observer in array_observers.get():
            observer.filled(self)


def _cells(source: ArrayLike | DeviceArray) -> NDArray[Any] | DeviceArray:
    try:
        return source if isinstance(source, DeviceArray) else np.asarray(source)
    except ValueError as error:
        raise BindingError(f"Cannot make a DeviceArray of this: {error}") from None
