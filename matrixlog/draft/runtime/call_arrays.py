"""The arrays of one call of a draft: to the device, there, and back."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import DTypeLike, NDArray

from matrixlog.draft.runtime import admission
from matrixlog.draft.runtime.fault_word import FaultWord
from matrixlog.draft.runtime.storage import (
    DType,
    converted,
    download,
    native,
    stored_as,
    uploaded,
)
from matrixlog.gpu import DeviceArray
from matrixlog.gpu.bulk import (
    read_changes,
    read_together,
    run_deferred_checks,
)
from matrixlog.gpu.transfers import LEAST_KEPT, host_bytes
from matrixlog.model.errors import DraftError
from matrixlog.model.gpu_errors import BindingError

_STORED_AS = {each: cache(partial(stored_as, float64=each)) for each in (False, True)}


@dataclass(slots=True)
class _Argument:
    name: str
    given: Any
    array: DeviceArray
    is_written: bool


class CallArrays:
    """The half of `DraftCall` that holds its arrays, and knows which dtype each stands for."""

    def __init__(self, source: str, requirements: Sequence[Exception], float64: bool) -> None:
        self._source, self._float64 = source, float64
        self._stored_as = _STORED_AS[float64]
        self._arguments: list[_Argument] = []
        self._dtypes: WeakKeyDictionary[Any, DType] = WeakKeyDictionary()
        self._stand_ins: list[tuple[str, type, type]] = []
        self._swapped: tuple[DType, ...] = ()
        """The dtypes of which new results get the other byte order."""
        self._results: dict[int, Any] = {}
        self._fault = FaultWord(source, requirements)
        self._stays_on_device = self._has_packed = False

    def upload(
        self,
        name: str,
        given: Any,
        dtype: DTypeLike,
        ndim: int,
        *,
        writes: bool = False,
        overwrites: Sequence[int | None] | None = None,
        packed: bool = False,
        byte_order: str = "",
    ) -> DeviceArray:
        """An argument on the device. With `writes`, `finish` brings its changes back.

        `overwrites` says that so many cells along each axis, or all for None, are written before
        any is read. If that is the whole array, its contents are not sent.
        With `packed`, integers of 8 or 16 bits stay several to a word, and are bound as words.
        With the `byte_order` "kept", new results of this dtype take the argument's, as they do from
        `np.zeros_like`. With "native", only the machine's is accepted.
        """
        wanted = native(dtype)
        stored = wanted if packed else self._stored_as(wanted)
        self._has_packed |= packed
        if isinstance(given, DeviceArray):
            admission.check_device_array(name, given, wanted, stored, ndim)
            array, self._stays_on_device = self._noted(self._adopt(given, stored), wanted), True
        else:
            given = admission.host_array(name, given, wanted, ndim, writes)
            if byte_order == "native" and not given.dtype.isnative:
                raise DraftError(f"This draft needs {name} in the machine's byte order.")
            if byte_order == "kept" and not given.dtype.isnative:
                self._swapped += (wanted,)
            if _covers(overwrites, given.shape):
                admission.check_size(name, given.shape)
                array = self.empty(given.shape, wanted)
            else:
                array = self._uploaded(given, name, stored)
        for other in self._arguments:
            if (writes or other.is_written) and admission.overlap(given, other.given):
                raise DraftError(
                    f"This draft assumes that {other.name} and {name} do not overlap, and they do."
                )
        if not _covers(overwrites, given.shape):
            self._fault.causes.argument(given, is_written=writes)
        self._arguments.append(_Argument(name, given, array, writes))
        return array

    def _adopt(self, given: DeviceArray, stored: DType) -> DeviceArray:
        # A part of a buffer may not be aligned for binding, and may share the buffer with another.
        is_shared = given.memory in [each.array.memory for each in self._arguments]
        return self._converted(given.copy() if given.offset or is_shared else given, stored)

    def _converted(self, array: DeviceArray, dtype: DType) -> DeviceArray:
        if array.dtype == dtype:
            return array
        return converted(array, dtype, self._fault.array() if array.dtype.itemsize == 8 else None)

    def array(self, host: NDArray[Any], name: str = "an array") -> DeviceArray:
        """A copy on the device of an array that the host has made."""
        self._fault.causes.array(host)
        return self._uploaded(host, name, self._stored_as(host.dtype))

    def _uploaded(self, host: NDArray[Any], name: str, stored: DType) -> DeviceArray:
        admission.check_size(name, host.shape)
        try:
            return self._noted(uploaded(host, stored), native(host.dtype))
        except BindingError as error:
            misfit = str(error).partition(": ")[2]
            message = f"This draft keeps floats in 32 bits, unless made with --float64. In {name}"
            raise DraftError(f"{message}: {misfit}") from None

    def _noted(self, array: DeviceArray, dtype: DType) -> DeviceArray:
        """Remember the dtype that an array on the device stands for."""
        for stand_in in self._stand_ins:
            admission.check_stand_in(*stand_in, dtype)
        self._dtypes[array] = dtype
        return array

    def empty(self, shape: Sequence[int], dtype: DTypeLike, *, packed: bool = False) -> DeviceArray:
        """A new array that stands for one of this dtype, whatever type the device keeps it in."""
        return self._new(DeviceArray.empty, tuple(shape), native(dtype), packed)

    def zeros(self, shape: Sequence[int], dtype: DTypeLike, *, packed: bool = False) -> DeviceArray:
        return self._new(DeviceArray.zeros, tuple(shape), native(dtype), packed)

    def _new(
        self, make: Callable[..., DeviceArray], shape: tuple[int, ...], dtype: DType, packed: bool
    ) -> DeviceArray:
        admission.check_size("a new array", shape)
        self._has_packed |= packed
        return self._noted(make(shape, dtype if packed else self._stored_as(dtype)), dtype)

    def full(self, shape: Sequence[int], value: Any, dtype: DTypeLike) -> DeviceArray:
        array = self.empty(shape, dtype)
        self._fault.causes.scalars([value])
        with np.errstate(over="ignore"):
            array.fill(np.full((), value, dtype).astype(array.dtype))
        return array

    def copy(self, array: DeviceArray) -> DeviceArray:
        """A copy as `empty` would keep it, and so not packed."""
        dtype = self._dtypes[array]
        made = self._converted(array, self._stored_as(dtype))
        return self._noted(array.copy() if made is array else made, dtype)

    def read(self, array: DeviceArray) -> NDArray[Any]:
        """Wait for the kernels, and return the contents in the dtype that the array stands for."""
        for each in self._arguments:
            if each.array is array and not each.is_written and isinstance(each.given, np.ndarray):
                return each.given
        with self._fault:
            return download(array, _host_array(array.shape, self._dtypes[array]))

    def cell(self, array: DeviceArray | NDArray[Any], index: Sequence[int], line: int) -> Any:
        """One cell. It waits for the kernels, unless it is a NumPy argument's that none writes."""
        if not all(-n <= at < n for at, n in zip(index, array.shape, strict=True)):
            raise IndexError(f"{self._source}, line {line}: an index is out of bounds")
        if isinstance(array, np.ndarray):
            return array[tuple(index)]
        for each in self._arguments:
            if each.array is array and not each.is_written and isinstance(each.given, np.ndarray):
                return each.given[tuple(index)]
        dtype = self._dtypes[array]
        for at in index if array.size > 1 else ():
            array = array[operator.index(at)]
        with self._fault:
            return read_together([array], [dtype])[0].flat[0]

    def finish(self) -> None:
        """Raise whatever a kernel has reported, or else bring the changes to the arguments back.

        If the arguments are on the device this does not wait, and the next read-back raises.
        """
        written = [each for each in self._arguments if each.is_written]
        for each in written:
            if isinstance(each.given, DeviceArray) and each.given is not each.array:
                each.given.write(self._converted(each.array, each.given.dtype))
        on_host = [each for each in written if isinstance(each.given, np.ndarray)]
        with self._fault:
            if on_host or not self._stays_on_device:
                run_deferred_checks()
        for each in on_host:
            _bring_back(each.array, each.given)

    def result(self, array: DeviceArray | NDArray[Any]) -> Any:
        """What to return for an array: the argument that it came from, or a new one."""
        if isinstance(array, np.ndarray):  # The host made it, and no kernel has needed it.
            if not self._stays_on_device:
                return array
            if id(array) not in self._results:
                self._results[id(array)] = self.result(self.array(array)), array
            return self._results[id(array)][0]
        for each in self._arguments:
            if each.array is array:
                return each.given
        if id(array) not in self._results:
            dtype = self._dtypes[array]
            if not self._stays_on_device:
                made: Any = self.read(array)
                made = made.astype(dtype.newbyteorder()) if dtype in self._swapped else made
            else:
                made = self._converted(array, dtype) if dtype.kind in "iu" else array
            self._results[id(array)] = made, array
        return self._results[id(array)][0]


def _host_array(shape: tuple[int, ...], dtype: DType) -> NDArray[Any]:
    """As `np.empty`. A large one may reuse the memory of a result that has been dropped."""
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes < LEAST_KEPT:
        return np.empty(shape, dtype)
    return host_bytes(nbytes).view(dtype).reshape(shape)


def _bring_back(array: DeviceArray, host: NDArray[Any]) -> None:
    """Copy to the host. A double that the kernels left alone keeps all its digits."""
    if host.dtype.kind in "fc" and host.dtype.itemsize > array.dtype.itemsize:
        read_changes(array, host)
    else:
        download(array, host)


def _covers(counts: Sequence[int | None] | None, shape: tuple[int, ...]) -> bool:
    """Whether so many cells along each axis, or all for None, are the whole array."""
    pairs = zip(counts or (), shape, strict=False)
    return bool(counts) and all(count is None or count >= n for count, n in pairs)
