"""Notes which statements worked on whole arrays, and which arrays they named."""

import contextlib
import math
import re
import sys
import types
from collections import ChainMap, Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from matrixlog.model.recording import KEPT_RUNS, Operation, Pattern, Statement, StatementRun, View
from matrixlog.tracer.attributes import peek_attribute
from matrixlog.tracer.memory import Memory
from matrixlog.tracer.shadows import Shadow
from matrixlog.tracer.tape import NUMBERS

Result = tuple[str | tuple[str, ...], Any, int]
"""What a statement calls a value, or each item of it; the value; and its tag."""


class StatementLog:
    def __init__(self, memory: Memory) -> None:
        self._memory, self._tape = memory, memory.tape
        self._operations: dict[tuple[int, str], tuple[Pattern, str, int]] = {}
        self._counts: Counter[int] = Counter()
        self._runs: dict[int, list[StatementRun]] = defaultdict(list)

    def tie(self, site: int, pattern: Pattern, name: str) -> None:
        """Note that the operation `name`, about to be recorded, ties the cells of an array."""
        self._operations[site, pattern] = pattern, name, self._tape.size
        self._tape.bulk = self._tape.size + 1

    def end(self, site: int, start: int, paths: Sequence[str], results: Sequence[Result]) -> None:
        """Rewritten code calls this when a statement that began at the node `start` used arrays.

        `paths` are the names in the statement, such as `a` and `self.grid`.
        """
        self._counts[site] += 1
        if self._counts[site] > KEPT_RUNS:
            return
        frame = sys._getframe(1)
        names = ChainMap(frame.f_locals, frame.f_globals)
        made, numbers, is_outermost = [], [], self._tape.sites[site].scope == 1
        for name, value, tag in self._flattened(results):
            name = re.sub(r"^.*\(\)", "return", name) if is_outermost else name
            if shadow := self._shadow(value):
                made.append(_view(name, shadow))
            elif type(value) in NUMBERS and tag >= start:
                numbers.append(View(name, tag))
        operations = sorted(
            (Operation(*each) for each in self._operations.values() if each[2] >= start),
            key=lambda operation: operation.node,
        )
        self._runs[site].append(
            StatementRun(
                start=start,
                end=self._tape.size,
                operands=tuple(self._operands(paths, names)),
                arrays=tuple(made),
                numbers=tuple(numbers),
                operations=tuple(operations),
            )
        )

    def statements(self) -> tuple[Statement, ...]:
        """What has been noted, for the recording."""
        return tuple(
            Statement(site, self._counts[site], tuple(runs))
            for site, runs in self._runs.items()
            if site not in self._tape.muted
        )

    def _shadow(self, value: Any) -> Shadow | None:
        if isinstance(value, np.ndarray) and value.size and self._memory.knows(value):
            return self._memory.shadow(value, 0, None)
        return None

    def _flattened(self, results: Sequence[Result]) -> Iterator[tuple[str, Any, int]]:
        """The results, with each item of a tuple as one of its own."""
        for name, value, tag in results:
            if not isinstance(value, tuple):
                yield ", ".join(name) if isinstance(name, tuple) else name, value, tag
                continue
            frozen = self._memory.frozen.get(id(value))
            for k, item in enumerate(value):
                is_unpacked = isinstance(name, tuple) and len(name) == len(value)
                own = name[k] if is_unpacked else f"{''.join(name)}[{k}]"
                yield own, item, frozen.tags[k] if frozen else 0

    def _operands(self, paths: Sequence[str], names: Mapping[str, Any]) -> Iterator[View]:
        """One view for each buffer that the statement names, unless it names several parts."""
        by_buffer: dict[int, list[tuple[View, Shadow]]] = defaultdict(list)
        for path in paths:
            first, *attributes = path.split(".")
            value = names.get(first)
            if value is None or type(value) in NUMBERS or isinstance(value, types.ModuleType):
                continue
            with contextlib.suppress(AttributeError):
                for attribute in attributes:
                    if not isinstance(value, np.ndarray):
                        value, first = peek_attribute(value, attribute), f"{first}.{attribute}"
                if shadow := self._shadow(value):
                    by_buffer[shadow.buffer.start].append((_view(first, shadow), shadow))
        for views in by_buffer.values():
            view, shadow = max(views, key=lambda pair: pair[1].addresses.size)
            is_whole = shadow.addresses.size == shadow.buffer.addresses.size
            if is_whole or all(other is shadow for _, other in views):
                yield view


def _view(name: str, shadow: Shadow) -> View:
    addresses = shadow.addresses
    first = addresses.item(0)
    strides = tuple(
        addresses.item(math.prod(addresses.shape[axis + 1 :])) - first if length > 1 else 0
        for axis, length in enumerate(addresses.shape)
    )
    return View(name, first, addresses.shape, strides)
