"""`DraftCall`: all the boilerplate of a drafted function."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import DTypeLike, NDArray

from matrixlog.draft import admission, scanning
from matrixlog.draft.fault_word import FaultWord
from matrixlog.draft.faults import PerhapsZeroDivision
from matrixlog.draft.grid import Grid, fitted, variant
from matrixlog.draft.storage import (
    LARGEST_FLOAT,
    MAX_LENGTH,
    SMALLEST_FLOAT,
    DType,
    converted,
    download,
    native,
    stored_as,
    uploaded,
)
from matrixlog.gpu import DeviceArray, Kernel
from matrixlog.gpu.bulk import (
    read_changes,
    read_together,
    run_deferred_checks,
    start_if_idle,
    whole_words,
)
from matrixlog.gpu.transfers import LEAST_KEPT, host_bytes
from matrixlog.model.errors import DraftError
from matrixlog.model.gpu_errors import BindingError, LayoutError
from matrixlog.program.libraries import call_on_copies, form_of

_MOST_READ_TOGETHER = 1 << 18
"""Cells of a dispatch's partial results. More would take longer to copy than a second wait."""
_STORED_AS = {each: cache(partial(stored_as, float64=each)) for each in (False, True)}


@dataclass(slots=True)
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

    class OutOfBounds(DraftError, IndexError):
        """An array is shorter than a loop over it. Python raises too, unless it skips the rest."""

    def __init__(
        self, source: str, requirements: Sequence[Exception] = (), *, float64: bool = False
    ) -> None:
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
        self._launches = self._partials_made_at = 0
        self._partials: list[DeviceArray] = []
        """Those of the latest dispatch that has any. They are read together."""
        self._partials_read: dict[DeviceArray, NDArray[Any]] = {}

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
            admission.check_class(name, type(value), kind)
            self._stand_ins.append((name, type(value), kind))

    def nonzero(self, divisor: Any, line: int) -> Any:
        """A divisor, or ZeroDivisionError."""
        if divisor == 0:
            raise PerhapsZeroDivision(f"{self._source}, line {line}: division by zero")
        return divisor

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
            if overwrites and all(
                count is None or count >= n
                for count, n in zip(overwrites, given.shape, strict=True)
            ):
                admission.check_size(name, given.shape)
                array = self.empty(given.shape, wanted)
            else:
                array = self._uploaded(given, name, stored)
        for other in self._arguments:
            if (writes or other.is_written) and admission.overlap(given, other.given):
                raise DraftError(
                    f"This draft assumes that {other.name} and {name} do not overlap, and they do."
                )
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

    grid = staticmethod(fitted)

    def partials(
        self, kernel: Kernel, invocations: Sequence[int] | Grid, dtype: DTypeLike
    ) -> DeviceArray:
        """A new array with a cell for each workgroup of a dispatch."""
        if isinstance(invocations, Grid):
            array = self.empty((invocations.workgroups,), dtype)
        else:
            array = self.empty((_workgroups(kernel, *invocations),), dtype)
        if self._partials_made_at != self._launches:
            self._partials, self._partials_made_at = [], self._launches
        if 0 < array.size <= _MOST_READ_TOGETHER:
            self._partials.append(array)
        return array

    def scan(
        self,
        steps: DeviceArray,
        rule: str,
        *,
        line: int,
        order: int = 1,
        resets: bool = False,
        modulus: int = 0,
    ) -> DeviceArray:
        """The running value at the start of each chunk of a loop, and then after the last.

        `steps` has the first value, and then what each chunk does to it. `rule` is an operator such
        as "add", or a kind of map such as "linear"; `scanning/rules.py` has their columns.
        """
        scan = scanning.scan_of(rule, steps.dtype, order, resets, modulus != 0)
        starts = self.empty(scan.shape_of_result(steps.shape), self._dtypes[steps])
        scan.run(self.launch, steps, starts, line, modulus)
        return starts

    def launch(self, kernel: Kernel, invocations: Sequence[int] | Grid, /, **bindings: Any) -> None:
        """Dispatch at least this many invocations along x, y and z; none if a count is under 1."""
        self._launches += 1
        if self._partials_read:
            self._partials_read = {}
        for each in bindings.values():
            if type(each) is dict:
                self._fault.causes.scalars(each.values())
        if self._has_packed:
            bindings = {name: _as_bound(value) for name, value in bindings.items()}
        if isinstance(invocations, Grid):
            for each in invocations.dispatches:
                self._dispatch(variant(kernel, each.overrides), each.invocations, bindings)
        elif min(invocations) > 0:
            self._dispatch(kernel, tuple(invocations), bindings)
        if self._launches == 1:
            start_if_idle()

    def _dispatch(
        self, kernel: Kernel, invocations: tuple[int, ...], bindings: dict[str, Any]
    ) -> None:
        if _can_fail(kernel):
            bindings["fault"] = self._fault.array()
        try:
            kernel.dispatch(bindings, None, invocations)
        except (BindingError, LayoutError):  # Rare, and looking for them costs as much as the call.
            bindings = {name: self._fitted(value) for name, value in bindings.items()}
            try:
                kernel.dispatch(bindings, None, invocations)
            except LayoutError as error:
                raise DraftError(f"A value does not fit this draft: {error}") from None

    def _fitted(self, value: Any) -> Any:
        """What can be bound for an empty array, or for floats beyond the range of 32 bits."""
        if type(value) is not dict:
            return value if value.size else DeviceArray.zeros(1, value.dtype)  # No index is valid.
        return value | {
            name: math.copysign(math.inf, each)
            for name, each in value.items()
            if isinstance(each, float) and abs(each) > LARGEST_FLOAT and not self._float64
        }

    def read(self, array: DeviceArray) -> NDArray[Any]:
        """Wait for the kernels, and return the contents in the dtype that the array stands for."""
        for each in self._arguments:
            if each.array is array and not each.is_written and isinstance(each.given, np.ndarray):
                return each.given
        if array in self._partials_read:
            return self._partials_read[array]
        self._fault.guard()
        if array in self._partials and self._partials_made_at == self._launches - 1:
            found = read_together(self._partials, [self._dtypes[each] for each in self._partials])
            self._partials_read = dict(zip(self._partials, found, strict=True))
            return self._partials_read[array]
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
        self._fault.guard()
        if on_host or not self._stays_on_device:
            run_deferred_checks()
        for each in on_host:
            _bring_back(each.array, each.given)

    def on_host(self, function: Callable[..., Any], /, *args: Any, gives: str, **named: Any) -> Any:
        """Call a library on the host. Raise unless it only reads, and `gives` these types."""
        result, fault = call_on_copies(function, args, named)
        if fault or form_of(result) != gives:
            name = getattr(function, "__name__", type(function).__name__)
            raise DraftError(
                f"{self._source}: this draft assumes that {name} makes a new {gives} and changes "
                f"nothing, but it {fault or f'gives {form_of(result)}'}."
            )
        return result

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


@lru_cache(maxsize=1024)
def _can_fail(kernel: Kernel) -> bool:
    return any(each.name == "fault" for each in kernel.used_bindings)


@lru_cache(maxsize=1024)
def _workgroups(kernel: Kernel, *invocations: int) -> int:
    sides = zip(invocations, kernel.workgroup_size, strict=False)
    return math.prod(max(0, -(-n // side)) for n, side in sides)


def _as_bound(value: Any) -> Any:
    is_packed = type(value) is DeviceArray and value.dtype.itemsize < 4
    return whole_words(value) if is_packed else value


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
