"""Runs a call in a few microseconds if one of the same form has passed all checks before.

The form of a call is all that the checks look at, but for the values of its numbers: the buffer,
offset, shape and dtype of each DeviceArray, the keys of each dict, and the type of each number.
For each form a plan keeps the bind groups and a `struct` format. Whatever a plan cannot do, such as
packing a number that is out of range, is left to the full path, which has the error messages.

Each step here was weighed in tens of nanoseconds, with benchmarks/small_calls.py.
"""

import math
import struct
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import wgpu

from matrixlog.gpu.array import DeviceArray
from matrixlog.gpu.binding import Argument
from matrixlog.gpu.commands import Range
from matrixlog.gpu.driver import Device
from matrixlog.gpu.grid import workgroup_counts
from matrixlog.gpu.native import BindGroup
from matrixlog.gpu.pipeline import Pipeline, slot
from matrixlog.model.accesses import Triple
from matrixlog.model.errors import MatrixlogError
from matrixlog.wgsl.entry import EntryPoint
from matrixlog.wgsl.packing import pack
from matrixlog.wgsl.types import round_up

_MOST_PLANS = 1024  # Of one entry point. A loop over more views than this is checked in full.
_NUMBERS = frozenset(
    (bool, int, float, *(np.dtype(code).type for code in np.typecodes["AllInteger"] + "efd"))
)
_CODES = {"f2": "e", "f4": "f", "f8": "d", "i4": "i", "i8": "q", "u4": "I", "u8": "Q"}
_CANNOT_PACK = (struct.error, OverflowError, TypeError)

Form = tuple[Any, ...]


class _Packer(NamedTuple):
    """Lays the numbers of one call out in one block of bytes."""

    pack: Callable[..., bytes]
    """Takes the values of the dicts, and the bare numbers and tuples, in the call's order."""
    spans: list[tuple[int, int]]
    """The offset and size in the block of each binding that is given as numbers."""


class _Plan(NamedTuple):
    pipeline: Pipeline
    groups: Sequence[BindGroup]
    pack: Callable[..., bytes] | None
    moving: Sequence[tuple[Any, int]]
    """The dynamic offsets that follow the block of numbers: an array, and a place in it."""


class Repeats:
    """The plans of one entry point."""

    def __init__(self, device: Device, point: EntryPoint) -> None:
        self._device = device
        self._commands = device.commands
        self._point = point
        self._names = [each.name for each in point.bindings]
        self._declared = point.shader.bindings.keys()
        self._plans: dict[Form, _Plan] = {}
        self._packers: dict[Form, _Packer | None] = {}
        self._counts = lru_cache(maxsize=256, typed=True)(self._unfolded_counts)

    def _unfolded_counts(self, are_workgroups: bool, *given: Any) -> Triple | None:
        limit = self._device.limits["max-compute-workgroups-per-dimension"]
        workgroups, invocations = (given, None) if are_workgroups else (None, given)
        counts = workgroup_counts(workgroups, invocations, self._point.workgroup_size, limit)
        return counts if not isinstance(counts, Range) and max(counts) <= limit else None

    def _form(self, values: Mapping[str, Any], workgroups: object) -> tuple[Form, list[Any]]:
        """The form of a call, and its numbers."""
        form: list[Any] = []
        numbers: list[Any] = []
        for name in self._names:
            value = values[name]
            if type(value) is DeviceArray:
                form += value.memory.buffer, value.offset, value.shape, value.dtype
            elif type(value) is dict:
                form += value
                form.append(dict)
                numbers += value.values()
            else:
                form.append(None)
                numbers.append(value)
        for number in numbers:
            form.append(type(number))
        if type(workgroups) is DeviceArray:
            form += workgroups.memory.buffer, workgroups.offset, workgroups.shape, workgroups.dtype
        return tuple(form), numbers

    def run(self, values: Mapping[str, Any], workgroups: Any, invocations: Any) -> bool:
        """Queue the call if it has a plan. Otherwise do nothing, and return False."""
        if len(values) != len(self._names) and not values.keys() <= self._declared:
            return False
        counts: Triple | Range | None
        try:
            form, numbers = self._form(values, workgroups)
            pipeline, groups, pack_numbers, moving = self._plans[form]
            data = pack_numbers(*numbers) if pack_numbers else b""
            if invocations is not None and workgroups is not None:
                return False
            given = workgroups if invocations is None else invocations
            if type(given) is tuple:
                counts = self._counts(invocations is None, *given)
            elif type(workgroups) is DeviceArray:
                counts = workgroups.range
            else:
                counts = self._counts(invocations is None, given)
        except (KeyError, MatrixlogError, *_CANNOT_PACK):
            return False
        device, commands = self._device, self._commands
        if counts is None or commands.failure:
            return False
        try:
            with commands.lock:  # `with commands` would add a tenth to the time.
                if data:
                    offset = commands.place(data)
                    for offsets, place in moving:
                        offsets[place] = offset
                device.dispatch(pipeline, groups, counts)
        except wgpu.GPUError as error:
            raise commands.failed(error) from None
        return True

    def learn(
        self,
        values: Mapping[str, Any],
        workgroups: object,
        arguments: Sequence[Argument],
        pipeline: Pipeline,
        extra: Sequence[Range],
    ) -> None:
        """Make a plan, if one can be made, from a call that has passed all checks."""
        from_host = [each for each in arguments if type(each.value) is not DeviceArray]
        for each in from_host:
            if slot(each.variable) not in pipeline.dynamic or isinstance(each.value, DeviceArray):
                return
        form, numbers = self._form(values, workgroups)
        if form in self._plans:
            return
        keys = [(each.variable, *_keys(each.value)) for each in from_host]
        signature = (*keys, *map(type, numbers))
        if signature not in self._packers:
            _make_room(self._packers)
            self._packers[signature] = _packer(from_host, self._commands.parameter_alignment)
        if (packer := self._packers[signature]) is None:
            return
        spans = iter(packer.spans)
        resources = [
            each.resource
            if type(each.value) is DeviceArray
            else Range(self._commands.open_parameters(), *next(spans))
            for each in arguments
        ]
        groups = pipeline.bind_groups(*resources, *extra)
        places = [pipeline.dynamic[slot(each.variable)] for each in from_host]
        moving = [(groups[group].offsets, place) for group, place in places]
        _make_room(self._plans)
        self._plans[form] = _Plan(pipeline, groups, packer.pack if from_host else None, moving)


def _make_room(cache: dict[Form, Any]) -> None:
    if len(cache) >= _MOST_PLANS:
        del cache[next(iter(cache))]


def _keys(value: object) -> list[tuple[str, ...]]:
    """The path to each item of a dict, or the one empty path to a bare value."""
    return [(key,) for key in value] if type(value) is dict else [()]


def _packer(arguments: Sequence[Argument], alignment: int) -> _Packer | None:
    """None unless every value is a number, a flat tuple or list of them, or a dict of those."""
    fields: list[tuple[int, str, int]] = []  # The offset, the code, and 0 or a tuple's length.
    spans, end = [], 0
    for argument in arguments:
        value: Any = argument.value
        packed = argument.packed or pack(argument.variable, value)
        pieces = {piece.key: piece for piece in packed.pieces}
        for key in _keys(value):
            item, piece = value[key[0]] if key else value, pieces.get(key)
            if piece is None or piece.dtype.str[1:] not in _CODES:
                return None
            several = type(item) in (tuple, list) and _NUMBERS.issuperset(map(type, item))
            if not (several or type(item) in _NUMBERS):
                return None
            if not piece.view(packed.data).flags.c_contiguous:
                return None
            length = math.prod(piece.shape) if several else 0
            fields.append((end + piece.offset, _CODES[piece.dtype.str[1:]], length))
        spans.append((end, len(packed.data)))
        end = round_up(end + len(packed.data), alignment)

    order = sorted(range(len(fields)), key=fields.__getitem__)
    layout = "<"
    for offset, code, length in map(fields.__getitem__, order):
        layout += f"{offset - struct.calcsize(layout)}x{length or 1}{code}"
    pack_flat = struct.Struct(f"{layout}{end - struct.calcsize(layout)}x").pack
    steps = [(index, fields[index][2]) for index in order]
    if steps == [(index, 0) for index in range(len(steps))]:
        return _Packer(pack_flat, spans)

    def pack_items(*items: Any) -> bytes:
        flat = []
        for index, length in steps:
            item = items[index]
            if not length:
                flat.append(item)
            elif len(item) == length and _NUMBERS.issuperset(map(type, item)):
                flat += item
            else:
                raise TypeError
        return pack_flat(*flat)

    return _Packer(pack_items, spans)
