"""`DraftCall`: all the boilerplate of a drafted function."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from matrixlog.draft.runtime import admission, scanning
from matrixlog.draft.runtime.call_arrays import CallArrays
from matrixlog.draft.runtime.faults import PerhapsZeroDivision
from matrixlog.draft.runtime.grid import Grid, fitted, variant
from matrixlog.draft.runtime.storage import (
    LARGEST_FLOAT,
    MAX_LENGTH,
    SMALLEST_FLOAT,
)
from matrixlog.gpu import DeviceArray, Kernel
from matrixlog.gpu.bulk import (
    read_together,
    start_if_idle,
    whole_words,
)
from matrixlog.model.errors import DraftError
from matrixlog.model.gpu_errors import BindingError, LayoutError
from matrixlog.program.libraries import call_on_copies, form_of

_MOST_READ_TOGETHER = 1 << 18
"""Cells of a dispatch's partial results. More would take longer to copy than a second wait."""


class DraftCall(CallArrays):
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
        super().__init__(source, requirements, float64)
        self._launches = self._partials_made_at = 0
        self._partials: list[DeviceArray] = []
        """Those of the latest dispatch that has any. They are read together."""
        self._partials_read: dict[DeviceArray, NDArray[Any]] = {}

    def expect(self, kind: type, /, **scalars: Any) -> None:
        """Raise unless each scalar is of this class, and an `int` small enough for 32 bits."""
        for name, value in scalars.items():
            self._check_class(name, value, kind)
            if kind is not int:
                self._fault.causes.scalar(value)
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
        modulus: float = 0,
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
                for number in each.values():
                    if number != number:  # Only a NaN matters, and a call for each dict is slow.
                        self._fault.causes.scalars([number])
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
        if array not in self._partials or self._partials_made_at != self._launches - 1:
            return super().read(array)
        if not self._partials_read:
            dtypes = [self._dtypes[each] for each in self._partials]
            with self._fault:
                found = read_together(self._partials, dtypes)
            self._partials_read = dict(zip(self._partials, found, strict=True))
        return self._partials_read[array]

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
            best = found.min() if rule.endswith("min") else found.max()
            chosen = chosen[(found == best) | np.isnan(found)]  # Only `argmax` would choose a NaN.
        pick = np.argmax if rule.startswith("last") else np.argmin
        return int(chosen[pick(iterations[chosen])]) if len(chosen) else None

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
