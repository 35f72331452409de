"""The call that is checked, and private copies of its arguments."""

import copy
import random
import types
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from matrixlog.check.cells import put
from matrixlog.check.randomness import Randomness
from matrixlog.model.evidence import Changes
from matrixlog.tracer.contents import ATOMS, attributes
from matrixlog.tracer.linker import LIBRARIES
from matrixlog.tracer.record import named_arguments
from matrixlog.tracer.shadows import AnyArray

Function = Callable[..., Any]
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


@dataclass(frozen=True)
class Arguments:
    """Both functions with what they take. The object of a bound method counts as an argument."""

    cpu: Function
    gpu: Function
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    randomness: Randomness = field(default_factory=Randomness)
    """The state of the global random generators, from which every run of either side starts."""

    def named(self, function: Function | None = None) -> dict[str, Any]:
        """The arguments under the names that a trace of `function` (the reference) gives them."""
        return named_arguments(function or self.cpu, self.args, self.kwargs)

    def copy(self, changes: Changes | None = None) -> "Arguments":
        """Copies that share no cells with these, and overlap each other as these do."""
        whole = (self.cpu, self.gpu, self.args, self.kwargs)
        copier = _Copier(whole)
        shared = {id(value) for value in _inside(self.cpu)}
        # The GPU function's own object may hold device state, which a copy would lose.
        owner = getattr(self.gpu, "__self__", None)
        gpu = copier.copy(self.gpu) if id(owner) in shared else self.gpu
        args, kwargs = copier.copy((self.args, self.kwargs))
        fresh = Arguments(copier.copy(self.cpu), gpu, args, kwargs, self.randomness)
        for name, cells in (changes or {}).items():
            put(fresh.named(), name, cells)
        return fresh

    def replacing(self, pairs: Iterable[tuple[AnyArray, AnyArray]]) -> "Arguments":
        """A copy in which the second array of each pair stands wherever the first did."""
        copier = _Copier((self.args, self.kwargs))
        copier.copies |= {id(old): new for old, new in pairs}
        args, kwargs = copier.copy((self.args, self.kwargs))
        return Arguments(self.cpu, self.gpu, args, kwargs, self.randomness)

    def call(self, function: Function) -> dict[str, Any]:
        """Call `function` on these very arguments. Return them by name, and its "return"."""
        with self.randomness.replayed():
            result = function(*self.args, **self.kwargs)
        return self.named() | {"return": result}


def _is_users_object(value: Any) -> bool:
    """Whether the value is an instance, with attributes, of a class that the user wrote."""
    package = type(value).__module__.partition(".")[0]
    opaque = isinstance(value, (*ATOMS, types.FunctionType)) or package in LIBRARIES
    return not opaque and package not in ("builtins", "functools") and bool(attributes(value))


def _inside(value: Any) -> list[Any]:
    """The values that a container, a bound method or one of the user's objects holds."""
    if isinstance(value, types.MethodType):
        return [value.__self__]
    if isinstance(value, list | tuple | deque):
        return [item for item in value if not isinstance(item, int | float)]
    if isinstance(value, dict):
        return list(value.values())
    return list(attributes(value).values()) if _is_users_object(value) else []


class _Copier:
    """Copies arrays, containers and the user's objects. Libraries' objects are shared."""

    def __init__(self, whole: Any) -> None:
        self.copies: dict[int, Any] = {}
        found, stack = {}, [whole]
        while stack:
            if id(value := stack.pop()) not in found:
                found[id(value)] = value
                stack += _inside(value)
        arrays = [
            x for x in found.values() if type(x) in (np.ndarray, np.memmap, np.recarray) and x.size
        ]
        group: list[AnyArray] = []
        end = 0
        for array in sorted(arrays, key=byte_bounds):
            low, high = byte_bounds(array)
            if low >= end:
                self._overlap(group)
                group = []
            group.append(array)
            end = max(end, high)
        self._overlap(group)

    def _overlap(self, group: list[AnyArray]) -> None:
        """Copy arrays whose memory interleaves into one new buffer, where they overlap too."""
        if len(group) < 2 or any(array.dtype.hasobject for array in group):
            return
        lows, highs = zip(*map(byte_bounds, group), strict=True)
        dtype = group[0].dtype
        buffer = np.zeros(-(-(max(highs) - min(lows)) // dtype.itemsize), dtype)
        for array in group:
            offset = array.ctypes.data - min(lows)
            view: AnyArray = np.ndarray(array.shape, array.dtype, buffer, offset, array.strides)
            view[...] = array
            view.flags.writeable = array.flags.writeable
            self.copies[id(array)] = view.view(np.recarray) if type(array) is np.recarray else view

    def copy(self, value: Any) -> Any:
        """The copy of a value. A value that is met twice is copied once."""
        if isinstance(value, ATOMS):
            return value
        if id(value) not in self.copies:
            self.copies[id(value)] = self._new(value)
        return self.copies[id(value)]

    def _new(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            fresh: Any = np.array(value, order="K", subok=not isinstance(value, np.memmap))
            fresh.flags.writeable = value.flags.writeable
            return fresh
        if isinstance(value, types.MethodType):
            return types.MethodType(value.__func__, self.copy(value.__self__))
        if isinstance(value, tuple):
            return getattr(value, "_make", tuple)(map(self.copy, value))
        if isinstance(value, random.SystemRandom):  # It has no state.
            return value
        if isinstance(value, (np.void, set, bytearray, *_GENERATORS)):
            return copy.deepcopy(value)
        if not isinstance(value, list | deque | dict) and not _is_users_object(value):
            return value
        fresh = self.copies[id(value)] = copy.copy(value)
        if isinstance(value, dict):
            fresh.update({key: self.copy(item) for key, item in value.items()})
        elif isinstance(value, list | deque):
            fresh.clear()
            fresh.extend(map(self.copy, value))
        else:
            for name, item in attributes(value).items():
                object.__setattr__(fresh, name, self.copy(item))
        return fresh
