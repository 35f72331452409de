"""`DraftCall`: all the boilerplate of a drafted function."""

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import DTypeLike, NDArray

from matrixlog.draft.faults import KINDS, NUMBER_BITS, PerhapsZeroDivision
from matrixlog.draft.storage import (
    LARGEST_FLOAT,
    MAX_CELLS,
    MAX_LENGTH,
    SMALLEST_FLOAT,
    DType,
    converted,
    stored_as,
)
from matrixlog.gpu import DeviceArray, Kernel, device
from matrixlog.model.errors import DraftError
from matrixlog.model.gpu_errors import BindingError, LayoutError
from matrixlog.program.scalars import PYTHON_KINDS
from matrixlog.program.subject import overlaps_itself, share_memory

_ALIKE: dict[type, tuple[type, ...]] = {
    int: (np.int64,),
    float: (int, np.float64, np.int64),
    complex: (int, float, np.complex128),
    bool: (np.bool_,),
    np.int64: (int,),
    np.float64: (int, float),
}
"""What a scalar argument may be in place of the example's class. Beside arrays of 64-bit floats
these compute the same; beside others they can wrap or promote differently."""


@dataclass(frozen=True)
class _Argument:
    name: str
    given: Any
    array: DeviceArray
    is_written: bool


class DraftCall:
    """One call of a drafted function: its arguments, its arrays on the device, and its guards.

    NumPy arguments are changed only by `finish`, so a call that raises leaves them as they were.
    `source` names the original file in messages. `requirements` are the exceptions that kernels
    can raise by number, with `fail(REQUIREMENT, number)`. With `float64`, doubles stay doubles on
    the device, and otherwise they are narrowed to 32 bits.
    """

    def __init__(
        self, source: str, requirements: Sequence[Exception] = (), *, float64: bool = False
    ) -> None:
        self._source, self._requirements, self._float64 = source, requirements, float64
        self._stored_as = partial(stored_as, float64=float64)
        self._arguments: list[_Argument] = []
        self._dtypes: WeakKeyDictionary[Any, DType] = WeakKeyDictionary()
        self._stand_ins: list[tuple[str, type, type]] = []
        self._results: dict[int, Any] = {}
        self._fault: DeviceArray | None = None
        self._stays_on_device = self._may_have_failed = False

    def expect(self, kind: type, /, **scalars: Any) -> None:
        """Raise unless each scalar is of this class, and an `int` small enough for 32 bits."""
        for name, value in scalars.items():
            self._check_class(name, value, kind)
            if isinstance(value, float) and 0 < abs(value) < SMALLEST_FLOAT and not self._float64:
                raise DraftError(f"{name} is {value}, which is 0 in this draft's 32-bit floats.")
            if kind is int and abs(int(value)) > MAX_LENGTH:
                raise DraftError(
                    f"{name} is {value:,}, and this draft keeps it in 32 bits, within "
                    f"±{MAX_LENGTH:,}. Draft again from an example with a value this large."
                )

    def expect_wide(self, /, **scalars: Any) -> None:
        """Raise unless each scalar is an `int` that fits 64 bits."""
        for name, value in scalars.items():
            self._check_class(name, value, int)
            if not -(2**63) <= value < 2**63:
                raise DraftError(f"{name} is too large for this draft, which keeps it in 64 bits.")

    def _check_class(self, name: str, value: object, kind: type) -> None:
        if type(value) is not kind:
            if type(value) not in _ALIKE.get(kind, ()):
                raise _other_class(name, type(value), kind)
            self._stand_ins.append((name, type(value), kind))

    def nonzero(self, divisor: Any, line: int) -> Any:
        """A divisor, or ZeroDivisionError."""
        if divisor == 0:
            raise PerhapsZeroDivision(f"{self._source}, line {line}: division by zero")
        return divisor

    def upload(
        self, name: str, given: Any, dtype: DTypeLike, ndim: int, *, writes: bool = False
    ) -> DeviceArray:
        """An argument on the device. With `writes`, `finish` brings its changes back."""
        wanted = np.dtype(dtype)
        if isinstance(given, DeviceArray):
            array, self._stays_on_device = self._adopt(name, given, wanted, ndim), True
        else:
            if type(given) is list and not writes:
                given = _as_array(name, given, wanted)
            if type(given) not in (np.ndarray, np.memmap):
                raise DraftError(f"{name} is a {type(given).__name__}; this draft takes an array.")
            if (given.dtype.name, given.ndim) != (wanted.name, ndim):
                raise _other_type(name, given, wanted, ndim)
            if writes and (not given.flags.writeable or overlaps_itself(given)):
                raise DraftError(f"{name} is written to, but is read-only or overlaps itself.")
            array = self.array(given, name)
        for other in self._arguments:
            if (writes or other.is_written) and _overlap(given, other.given):
                raise DraftError(
                    f"This draft assumes that {other.name} and {name} do not overlap, and they do."
                )
        self._arguments.append(_Argument(name, given, array, writes))
        return array

    def _adopt(self, name: str, given: DeviceArray, wanted: DType, ndim: int) -> DeviceArray:
        """An array that is on the device already, as `DeviceArray(host)` or a draft left it."""
        narrowed = {"int64": "int32", "uint64": "uint32"}.get(wanted.name)
        names = (
            wanted.name if wanted.kind in "iu" else None,
            self._stored_as(wanted).name,
            narrowed,
        )
        is_widened = wanted.kind in "iu" and wanted.itemsize < 4 and given.dtype != wanted
        if given.dtype.name not in names or is_widened or given.ndim != ndim:
            raise _other_type(name, given, wanted, ndim)
        _check_size(name, given.shape)
        # A part of a buffer may not be aligned for binding, and may share the buffer with another.
        is_shared = any(given.memory is each.array.memory for each in self._arguments)
        array = given.copy() if given.offset or is_shared else given
        return self._noted(self._converted(array, self._stored_as(wanted)), wanted)

    def _converted(self, array: DeviceArray, dtype: DType) -> DeviceArray:
        return array if array.dtype == dtype else converted(array, dtype, self._fault_word())

    def array(self, host: NDArray[Any], name: str = "an array") -> DeviceArray:
        """A copy on the device of an array that the host has made."""
        _check_size(name, host.shape)
        try:
            return self._noted(DeviceArray(host, self._stored_as(host.dtype)), host.dtype)
        except BindingError as error:
            misfit = str(error).partition(": ")[2]
            message = f"This draft keeps floats in 32 bits, unless made with --float64. In {name}"
            raise DraftError(f"{message}: {misfit}") from None

    def _noted(self, array: DeviceArray, dtype: DType) -> DeviceArray:
        for name, given, kind in self._stand_ins:
            is_same = dtype.kind in "fc" and given is int and kind in PYTHON_KINDS
            is_same |= dtype.name in ("float64", "complex128")
            if not (is_same or (dtype.name == "int64" and {given, kind} == {int, np.int64})):
                raise _other_class(name, given, kind)
        self._dtypes[array] = np.dtype(dtype.name)
        return array

    def empty(self, shape: Sequence[int], dtype: DTypeLike) -> DeviceArray:
        """A new array that stands for one of this dtype, whatever type the device keeps it in."""
        _check_size("a new array", shape)
        return self._noted(
            DeviceArray.empty(shape, self._stored_as(np.dtype(dtype))), np.dtype(dtype)
        )

    def full(self, shape: Sequence[int], value: Any, dtype: DTypeLike) -> DeviceArray:
        array = self.empty(shape, dtype)
        with np.errstate(over="ignore"):
            array.fill(np.full((), value, dtype).astype(array.dtype))
        return array

    def zeros(self, shape: Sequence[int], dtype: DTypeLike) -> DeviceArray:
        _check_size("a new array", shape)
        return self._noted(
            DeviceArray.zeros(shape, self._stored_as(np.dtype(dtype))), np.dtype(dtype)
        )

    def copy(self, array: DeviceArray) -> DeviceArray:
        return self._noted(array.copy(), self._dtypes[array])

    def partials(self, kernel: Kernel, invocations: Sequence[int], dtype: DTypeLike) -> DeviceArray:
        """A new array with a cell for each workgroup of a dispatch."""
        sides = zip(invocations, kernel.workgroup_size, strict=False)
        return self.empty((math.prod(max(0, -(-n // side)) for n, side in sides),), dtype)

    def launch(self, kernel: Kernel, invocations: Sequence[int], /, **bindings: Any) -> None:
        """Dispatch at least this many invocations along x, y and z; none if a count is under 1."""
        if min(invocations) < 1:
            return
        for name, value in bindings.items():
            if type(value) is dict:
                bindings[name] = value if self._float64 else _fitted(value)
            elif not value.size:  # A binding cannot be empty. No valid index reaches this cell.
                bindings[name] = DeviceArray.zeros(1, value.dtype)
        if any(each.name == "fault" for each in kernel.used_bindings):
            bindings["fault"] = self._fault_word()
        try:
            kernel(bindings, invocations=tuple(invocations))
        except LayoutError as error:
            raise DraftError(f"A value does not fit this draft: {error}") from None

    def _fault_word(self) -> DeviceArray:
        if self._fault is None:
            self._fault = DeviceArray.zeros(1, np.uint32)
        self._may_have_failed = True
        return self._fault

    def _raise_fault(self, words: NDArray[Any]) -> None:
        code, number = divmod(int(words[0]), 1 << NUMBER_BITS)
        if code == KINDS["REQUIREMENT"][0]:
            raise self._requirements[number]
        for value, error, message in KINDS.values():
            if value == code:
                raise error(f"{self._source}{f', line {number}' * bool(number)}: {message}")

    def _guard(self) -> None:
        """Have the next read-back raise whatever a kernel has reported."""
        if self._may_have_failed and self._fault is not None:
            self._may_have_failed = False
            device().defer(self._fault, self._raise_fault)

    def read(self, array: DeviceArray) -> NDArray[Any]:
        """Wait for the kernels, and return the contents in the dtype that the array stands for."""
        for each in self._arguments:
            if each.array is array and not each.is_written and isinstance(each.given, np.ndarray):
                return each.given
        self._guard()
        return array.numpy(np.empty(array.shape, self._dtypes[array]))

    def cell(self, array: DeviceArray, index: Sequence[int], line: int) -> Any:
        """One cell. It waits for the kernels, unless it is a NumPy argument's that none writes."""
        if not all(-n <= at < n for at, n in zip(index, array.shape, strict=True)):
            raise IndexError(f"{self._source}, line {line}: an index is out of bounds")
        for each in self._arguments:
            if each.array is array and not each.is_written and isinstance(each.given, np.ndarray):
                return each.given[tuple(index)]
        for at in index:
            array, whole = array[operator.index(at)], array
            self._noted(array, self._dtypes[whole])
        return self.read(array)[()]

    def winner(
        self, order: DeviceArray, values: DeviceArray | None = None, rule: str = "last"
    ) -> int | None:
        """Which workgroup's choice a loop would have kept, or None if none made one.

        `order` has the iteration that each chose, or -1. `rule` is "last", or one such as
        "first min" or "last max" of the `values`.
        """
        iterations = self.read(order)
        chosen = np.flatnonzero(iterations >= 0)
        if len(chosen) and values is not None:
            found = self.read(values)[chosen]
            chosen = chosen[found == (found.min() if rule.endswith("min") else found.max())]
        pick = np.argmax if rule.startswith("last") else np.argmin
        return int(chosen[pick(iterations[chosen])]) if len(chosen) else None

    def finish(self) -> None:
        """Raise whatever a kernel has reported, or else bring the changes to the arguments back.

        If the arguments are on the device this does not wait, and the next read-back raises.
        """
        written = [each for each in self._arguments if each.is_written]
        for each in written:
            if isinstance(each.given, DeviceArray) and each.given is not each.array:
                each.given.write(self._converted(each.array, each.given.dtype))
        on_host = [each for each in written if isinstance(each.given, np.ndarray)]
        self._guard()
        if on_host or not self._stays_on_device:
            device().synchronize()
        for each in on_host:
            _bring_back(each.array, each.given)

    def result(self, array: DeviceArray) -> Any:
        """What to return for an array: the argument that it came from, or a new one."""
        for each in self._arguments:
            if each.array is array:
                return each.given
        if id(array) not in self._results:
            dtype = self._dtypes[array]
            if not self._stays_on_device:
                made: Any = self.read(array)
            else:
                made = self._converted(array, dtype) if dtype.kind in "iu" else array
            self._results[id(array)] = made, array
        return self._results[id(array)][0]


def _other_class(name: str, given: type, kind: type) -> DraftError:
    return DraftError(
        f"{name} is of type {given.__name__}, and this draft is for {kind.__name__}. "
        "Convert it, or draft again from such an example."
    )


def _as_array(name: str, given: list[Any], dtype: DType) -> NDArray[Any]:
    try:
        array = np.array(given) if given else np.empty(0, dtype)
    except ValueError:
        raise DraftError(f"The rows of {name} differ in length.") from None
    return array.astype(dtype) if dtype.kind == "f" and array.dtype.kind == "i" else array


def _other_type(name: str, given: Any, wanted: DType, ndim: int) -> DraftError:
    return DraftError(
        f"{name} is a {given.ndim}-D array of {given.dtype}, and this draft is for a {ndim}-D "
        f"array of {wanted}. Convert it, or draft again from such an example."
    )


def _check_size(name: str, shape: Sequence[int]) -> None:
    if min(shape) < 0:
        raise ValueError("negative dimensions are not allowed")
    if max(shape) > MAX_LENGTH or math.prod(map(int, shape)) > MAX_CELLS:
        raise DraftError(f"The shape of {name}, {tuple(shape)}, is too large for 32-bit indices.")


def _overlap(first: Any, second: Any) -> bool:
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return share_memory(first, second)
    if isinstance(first, DeviceArray) and isinstance(second, DeviceArray):
        start = max(first.offset, second.offset)
        stop = min(first.offset + first.nbytes, second.offset + second.nbytes)
        return first.memory is second.memory and start < stop
    return False


def _fitted(fields: Mapping[str, Any]) -> Mapping[str, Any]:
    """Uniform values, with floats beyond the range of 32 bits made infinite."""
    large = {
        name: math.copysign(math.inf, value)
        for name, value in fields.items()
        if isinstance(value, float) and abs(value) > LARGEST_FLOAT
    }
    return {**fields, **large} if large else fields


def _bring_back(array: DeviceArray, host: NDArray[Any]) -> None:
    """Copy to the host. A double that the kernels left alone keeps all its digits."""
    if host.dtype.kind not in "fc" or host.dtype.itemsize == array.dtype.itemsize:
        array.numpy(host)
        return
    before = host.copy()
    array.numpy(host)
    with np.errstate(over="ignore"):
        np.copyto(host, before, where=before.astype(array.dtype) == host)
