"""Runs the GPU side plainly, noting its kernels and filling each `DeviceArray.empty` with junk."""

import ast
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from matrixlog.check.arguments import Arguments, Function
from matrixlog.check.launch import Expected, gpu_function
from matrixlog.check.values.outputs import arrays_of
from matrixlog.check.values.reference import Roots
from matrixlog.gpu.array import ArrayObserver, DeviceArray, array_observers
from matrixlog.gpu.commands import Range
from matrixlog.gpu.driver import device
from matrixlog.gpu.kernel import Call, run_plainly, runners
from matrixlog.tracer.linker import is_users, numba_original
from matrixlog.tracer.source import NoSource, find_definition
from matrixlog.wgsl.entry import EntryPoint

HIGH_JUNK, LOW_JUNK = 0x7B, 0xFB
"""Bytes that make a large positive and a large negative number, as f16, f32 and i32 alike.

Neither is a NaN, which `max` and `min` would drop. Each hides from one of those two, so a function
that has such arrays is run with both.
"""


@dataclass(frozen=True)
class DeviceRun:
    roots: Roots
    seconds: float
    """Until the results were on the host."""
    entries: list[EntryPoint]
    """Of each dispatch."""
    has_empties: bool
    """Whether it made a DeviceArray that the host did not fill."""


class _Junk(ArrayObserver):
    def __init__(self, byte: int) -> None:
        self._byte = byte
        self.unset: set[int] = set()
        """The arrays that the host has not filled, by the order in which they were made."""
        self._latest: tuple[int, int] = (0, 0)

    def allocated(self, array: DeviceArray) -> None:
        if array.size:
            array.fill(np.full(array.dtype.itemsize, self._byte, np.uint8).view(array.dtype))
            self._latest = id(array), self._latest[1] + 1
            self.unset.add(self._latest[1])

    def filled(self, array: DeviceArray) -> None:
        if id(array) == self._latest[0]:
            self.unset.discard(self._latest[1])

    def uploaded(self, array: DeviceArray, host: object) -> None:
        self.filled(array)

    def copied(self, target: DeviceArray, source: DeviceArray) -> None:
        self.filled(target)


def run_on_device(given: Arguments, expected: Expected, junk: int = HIGH_JUNK) -> DeviceRun:
    """Call the GPU side on a copy of the arguments, with `junk` in the bytes of new arrays."""
    call, observer = given.copy(), _Junk(junk)
    entries: list[EntryPoint] = []

    def run(dispatch: Call) -> Callable[[], None]:
        entries.append(dispatch.entry.point)
        return run_plainly(dispatch)

    start = time.perf_counter()
    with runners.attach(run), array_observers.attach(observer):
        roots = call.call(gpu_function(call, expected))
    roots["return"] = _fetched(roots["return"])
    return DeviceRun(roots, time.perf_counter() - start, entries, bool(observer.unset))


def unobserved(given: Arguments, expected: Expected, *, waits: bool) -> Callable[[], object]:
    """A call of the GPU side as a user would make it. If it `waits`, that is for every kernel."""
    call = given.copy()
    function = gpu_function(call, expected)

    def run() -> object:
        result = _fetched(call.call(function)["return"])
        if waits:
            device().synchronize()
        return result

    return run


def most_workgroups(given: Arguments) -> int:
    """Run a GPU function, and return the most workgroups in any of its direct dispatches."""
    totals = [0]

    def run(dispatch: Call) -> Callable[[], None]:
        if not isinstance(dispatch.workgroups, Range):
            totals.append(math.prod(dispatch.workgroups))
        return run_plainly(dispatch)

    with runners.attach(run):
        given.copy().call(given.gpu)
    return max(totals)


def _fetched(result: object) -> object:
    """With DeviceArrays read back, which waits for the kernels that were only queued."""
    if type(result) in (tuple, list) and isinstance(result, tuple | list):
        return type(result)(map(_fetched, result))
    if type(result) is dict:
        return {key: _fetched(item) for key, item in result.items()}
    return result.numpy() if isinstance(result, DeviceArray) else result


def expected_of(function: Function, roots: Roots, written: list[str]) -> Expected:
    """What a Launch needs to know about a plain run that changed the arguments `written`."""
    arrays = arrays_of(roots)
    results = [name for name in arrays if name.startswith("return")]
    given = {id(array) for name, array in arrays.items() if name not in results}
    returned = {name: arrays[name] for name in results if id(arrays[name]) not in given}
    name = getattr(function, "__name__", type(function).__name__)
    return Expected(name, [*written, *results], roots["return"], returned, _locals(function))


def _locals(function: Function) -> dict[str, str]:
    """For `return low, high`: `{"low": "return[0]", "high": "return[1]"}`."""
    method: Any = getattr(function, "__func__", function)
    python = numba_original(method) or method
    try:
        body = find_definition(python).node.body if is_users(python) else None
    except NoSource:
        return {}
    value = getattr(body[-1], "value", None) if isinstance(body, list) else body
    parts: dict[str, ast.expr | None] = {"return": value}
    if isinstance(value, ast.Tuple):
        parts = {f"return[{at}]": item for at, item in enumerate(value.elts)}
    elif isinstance(value, ast.Dict):
        pairs = zip(value.keys, value.values, strict=True)
        parts = {f"return[{k.value!r}]": x for k, x in pairs if isinstance(k, ast.Constant)}
    return {node.id: name for name, node in parts.items() if isinstance(node, ast.Name)}
