"""Checks the values of a call against a kernel's bindings, and puts them on the device."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import combinations
from typing import Any

import numpy as np

from matrixlog.gpu import textures
from matrixlog.gpu.array import DeviceArray
from matrixlog.gpu.commands import Range
from matrixlog.gpu.driver import Device
from matrixlog.gpu.memory import Memory
from matrixlog.gpu.textures import Sampler, Texture
from matrixlog.model.findings import Finding
from matrixlog.model.gpu_errors import BindingError, LayoutError, LimitError
from matrixlog.wgsl import types as t
from matrixlog.wgsl.layout import fit
from matrixlog.wgsl.layout.packing import Packed, empty_error, pack
from matrixlog.wgsl.layout.texels import pack_texture
from matrixlog.wgsl.shader import Variable

_CONSTANT_BYTES = 4096  # Read-only host data up to this size is kept on the device for reuse.
_NUMBERS = (int, float, np.number)


@dataclass(slots=True)
class Argument:
    """One binding of one call."""

    variable: Variable
    value: object
    resource: Range | Texture | Sampler
    packed: Packed | None = None
    """None for a DeviceArray or a sampler, and for numbers packed in an earlier call."""
    memory: Memory | None = None
    """Holds `range` for the length of the call."""

    @property
    def range(self) -> Range:
        """The resource of a buffer binding."""
        assert isinstance(self.resource, Range)
        return self.resource

    @property
    def nbytes(self) -> int:
        if isinstance(self.resource, Range):
            return self.resource.size
        return len(self.packed.data) if self.packed else 0


class Binder:
    """Binds the values of calls to one entry point, and remembers what it has checked."""

    def __init__(self, device: Device, variables: Sequence[Variable]) -> None:
        self._device = device
        self._variables = variables
        self._numbers: dict[tuple[Variable, str], Range] = {}
        self._check_type = lru_cache(maxsize=256)(self._check_device_type)

    def bind(self, values: Mapping[str, object]) -> list[Argument]:
        """Raises one LayoutError for all bindings that do not fit."""
        arguments = []
        findings: list[Finding] = []
        for variable in self._variables:
            value = values[variable.name]
            try:
                if variable.space == "handle":
                    arguments.append(self._handle(variable, value))
                elif isinstance(value, DeviceArray):
                    self._check_type(variable, value.shape, value.dtype, value.offset)
                    arguments.append(Argument(variable, value, value.range))
                else:
                    arguments.append(self._from_host(variable, value))
            except LayoutError as error:
                findings += error.findings
        if findings:
            raise LayoutError(*findings)
        _refuse_aliases(arguments)
        return arguments

    def _check_size(self, variable: Variable, nbytes: int) -> None:
        name = f"max-{variable.space}-buffer-binding-size"
        if nbytes > self._device.limits[name]:
            raise LimitError(
                f"`{variable.name}` has {nbytes:,} bytes, and the adapter's {name} is "
                f"{self._device.limits[name]:,}. Process the data in parts."
            )

    def _check_device_type(
        self, variable: Variable, shape: tuple[int, ...], dtype: fit.DType, offset: int
    ) -> None:
        nbytes = int(np.prod(shape)) * dtype.itemsize
        if nbytes == 0:
            raise empty_error(variable)
        try:
            fit.check_device_array(shape, dtype, variable.type)
        except fit.Misfit as misfit:
            raise misfit.error(variable) from None
        self._check_size(variable, nbytes)
        alignment = self._device.limits[f"min-{variable.compiled_space}-buffer-offset-alignment"]
        if offset % alignment:
            raise LimitError(
                f"`{variable.name}` is a view that starts at byte {offset:,}, and this adapter "
                f"binds only at multiples of {alignment} (256 suits all). Bind a .copy() of it."
            )

    def _handle(self, variable: Variable, value: object) -> Argument:
        if isinstance(variable.type, t.Sampler):
            return Argument(variable, value, textures.sampler(self._device, variable, value))
        packed, texel, size = pack_texture(variable, value)
        texture = textures.upload(self._device, variable, packed.data, texel, size)
        return Argument(variable, value, texture, packed)

    def _from_host(self, variable: Variable, value: object) -> Argument:
        device = self._device
        # Packing a dict takes longer than all the rest of a dispatch. `repr` keeps -0.0 from 0.0.
        key = (variable, repr(value)) if not variable.writable and _is_numbers(value) else None
        if key and key in self._numbers:
            return Argument(variable, value, self._numbers[key])
        packed = pack(variable, value)
        self._check_size(variable, len(packed.data))
        if variable.writable or len(packed.data) > _CONSTANT_BYTES:
            memory = device.pool.allocate(len(packed.data))
            device.transfers.write(memory.range, packed.data)
            return Argument(variable, value, memory.range, packed, memory)
        constant = device.pool.constant(packed.data.tobytes())
        if key:
            if len(self._numbers) >= 1024:
                self._numbers.clear()
            self._numbers[key] = constant
        return Argument(variable, value, constant, packed)

    def write_back(self, arguments: list[Argument]) -> None:
        for argument in arguments:
            if (packed := argument.packed) and argument.variable.written:
                if isinstance(argument.resource, Texture):
                    data = argument.resource.read(self._device)
                elif packed.in_place:
                    self._device.read(argument.range, packed.data)
                    continue
                else:
                    data = self._device.read(argument.range)
                packed.write_back(data)
                argument.packed = replace(packed, data=data)


def _is_numbers(value: Any) -> bool:
    if type(value) is dict:
        return all(isinstance(item, _NUMBERS) or _is_numbers(item) for item in value.values())
    if type(value) is tuple:
        return all(isinstance(item, _NUMBERS) for item in value)
    return isinstance(value, _NUMBERS)


def _refuse_aliases(arguments: list[Argument]) -> None:
    written = [each for each in arguments if each.packed and each.variable.written]
    for a, b in combinations(written, 2):
        arrays = isinstance(a.value, np.ndarray) and isinstance(b.value, np.ndarray)
        if a.value is b.value or (arrays and np.shares_memory(a.value, b.value)):
            raise BindingError(f"{_both(a, b)} are both writable and share memory.")
    arguments = [each for each in arguments if isinstance(each.resource, Range)]
    if len({each.range.buffer for each in arguments}) == len(arguments):
        return
    for a, b in combinations(arguments, 2):
        x, y = a.range, b.range
        if x.buffer is not y.buffer or not (a.variable.writable or b.variable.writable):
            continue
        if a.variable.writable != b.variable.writable:
            raise BindingError(
                f"{_both(a, b)} lie in one DeviceArray, and a dispatch cannot bind a buffer both "
                "read-only and writable. Bind a .copy(), or work in place through one binding."
            )
        if x.offset < y.offset + y.size and y.offset < x.offset + x.size:
            raise BindingError(f"{_both(a, b)} are both writable and share memory.")


def _both(a: Argument, b: Argument) -> str:
    return f"`{a.variable.name}` and `{b.variable.name}`"
