"""Keeps what each dispatch wrote, while the GPU function is traced."""

import sys
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from matrixlog.check.cells import as_array, parts_of
from matrixlog.check.device_tracer import DeviceTracer
from matrixlog.gpu import DeviceArray
from matrixlog.gpu.driver import device
from matrixlog.gpu.logging.dispatch import Dispatch
from matrixlog.model.recording import Source

_MOST_BYTES = 1 << 26
"""Of all copies. A run that writes more is far beyond a usual check, and is not explained."""


@dataclass(frozen=True, eq=False)
class Written:
    """A buffer as one dispatch left it."""

    binding: str
    buffer: object
    """Equal for all writes to the same memory."""
    variables: frozenset[str]
    """The names by which the host code knew it."""
    values: NDArray[np.number]
    """Flat, with the numbers of a record side by side."""


@dataclass(frozen=True, eq=False)
class Step:
    number: int
    """From 1."""
    dispatch: Dispatch
    site: int
    """Of the call in the host's trace."""
    nodes: range
    """Those that it added to the host's trace."""
    written: list[Written]


class StepTracer(DeviceTracer):
    """A DeviceTracer that also fills `steps`. They are dropped if they grow too large."""

    def __init__(self) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self._bytes = 0

    def dispatched(self, dispatch: Dispatch) -> None:
        if not self._call:
            return
        rt, site = self._place
        first = rt.tape.size
        super().dispatched(dispatch)
        stored = [each for name, each in dispatch.bound.items() if dispatch.store_lines(name)]
        self._bytes += sum(each.nbytes for each in stored)
        if self._bytes > _MOST_BYTES:
            self.steps.clear()
            return
        written = [
            Written(each.variable.name, *_identity(each.value, rt.tape.sources), values)
            for each in stored
            if (values := _numbers(each.value)) is not None
        ]
        nodes = range(first, rt.tape.size)
        self.steps.append(Step(len(self.steps) + 1, dispatch, site, nodes, written))


def _numbers(value: object) -> NDArray[np.number] | None:
    if isinstance(value, DeviceArray):
        gpu = device()
        with gpu.commands:  # Not `numpy()`, which the trace would take for the host's own read.
            value = gpu.read(value.range).view(value.dtype)
    array = None if isinstance(value, dict) else as_array(value)
    return None if array is None or array.dtype.kind == "c" else parts_of(array).ravel()


def _memory(value: object) -> object:
    """A key that is equal for two views of the same cells."""
    if isinstance(value, DeviceArray):
        return value.memory, value.offset, value.nbytes
    if isinstance(value, np.ndarray):
        return value.ctypes.data, value.nbytes
    return id(value)


def _identity(value: object, sources: list[Source]) -> tuple[object, frozenset[str]]:
    """The value's memory, and the local variables of the host code that now refer to it."""
    key, paths, names = _memory(value), {each.path for each in sources}, set[str]()
    frame = sys._getframe()
    while frame := frame.f_back:  # type: ignore[assignment]
        if frame.f_code.co_filename in paths:
            names.update(name for name, own in frame.f_locals.items() if _memory(own) == key)
    return key, frozenset(names)
