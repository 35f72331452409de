"""Compiled programs and their bind groups."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import wgpu

from matrixlog.gpu import native
from matrixlog.gpu.commands import Range, cause
from matrixlog.gpu.textures import Sampler, Texture, handle_layout
from matrixlog.model.gpu_errors import BindingError, LimitError, ShaderError
from matrixlog.wgsl import types as t
from matrixlog.wgsl.rewriting.rewrite import Program
from matrixlog.wgsl.shader import Variable

Slot = tuple[int, int]
"""A group and a binding."""
Layout = Mapping[Slot, Mapping[str, Any]]
"""For each slot, its bind group layout entry, less the binding and the visibility."""
_SMALL_BYTES = 1024  # More than this is data, and seldom given as Python numbers.
_MOST_DYNAMIC = 4  # WebGPU promises so many dynamic storage buffers, and more uniform ones.


def slot(variable: Variable) -> Slot:
    return variable.group or 0, variable.binding or 0


def buffer_layout(variables: Iterable[Variable]) -> Layout:
    def kind(variable: Variable) -> str:
        if variable.compiled_space == "uniform":
            return "uniform"
        return "storage" if variable.writable else "read-only-storage"

    return {slot(variable): {"buffer": {"type": kind(variable)}} for variable in variables}


def whole_layout(variables: Sequence[Variable]) -> Layout:
    """As `buffer_layout`, with textures and samplers. Raises BindingError for other handles."""
    filtered = any(isinstance(each.type, t.Sampler) for each in variables)
    handles = {slot(v): handle_layout(v, filtered) for v in variables if v.space == "handle"}
    return {**buffer_layout(variables), **handles}


def with_dynamic_offsets(layout: Layout, variables: Sequence[Variable]) -> Layout:
    """`layout`, with a dynamic offset for the read-only bindings that are only a few numbers."""
    small = [
        each
        for each in variables
        if each.space != "handle"
        and not (each.writable or t.open_end(each.type))
        and each.type.size <= _SMALL_BYTES
    ]
    changed = {
        slot(each): {"buffer": {**layout[slot(each)]["buffer"], "has_dynamic_offset": True}}
        for each in small[:_MOST_DYNAMIC]
    }
    return {**layout, **changed}


def _refusal(error: Exception, what: str, otherwise: type[Exception] = ShaderError) -> Exception:
    if "device is lost" in str(error):
        return error
    exceeded = any(word in str(error) for word in ("limit", "Too many", "exceeds", "at most"))
    kind = LimitError if exceeded and "ShaderModule" not in str(error) else otherwise
    return kind(f"{what}: {cause(error)}")


def compile_module(raw: Any, code: str, path: str, finite_loops: bool = False) -> Any:
    """With `finite_loops`, loops lack the 64-bit counter with which wgpu ends endless ones.

    That counter keeps NVIDIA's compiler from unrolling any loop, so local arrays fall out of
    registers. Bounds checks stay.
    """
    try:
        if not finite_loops:
            return raw.create_shader_module(code=code)
        return native.module_without_loop_counters(raw, code)
    except wgpu.GPUError as error:
        if "Capabilities::FLOAT64" in str(error):
            raise ShaderError(f"{path} has doubles, and this adapter lacks shader-f64.") from None
        raise _refusal(error, f"{path} is not valid WGSL") from None


class Pipeline:
    """A program, compiled. Its resources are those of `slots`, then its extra bindings.

    With no `layout`, wgpu derives one.
    """

    def __init__(
        self,
        raw: Any,
        module: Any,
        program: Program,
        slots: Sequence[Slot],
        layout: Layout | None,
        *,
        label: str,
        immediate_size: int = 0,
    ) -> None:
        self.label = label
        self.may_be_cut = False
        """Whether it leaves a mark on the device when the driver cuts one of its loops."""
        self.dynamic: dict[Slot, tuple[int, int]] = {}
        """For each slot with a dynamic offset, its group and its place among the group's."""
        for each, entry in sorted((layout or {}).items(), key=lambda item: item[0]):
            if (entry.get("buffer") or {}).get("has_dynamic_offset") and each in slots:
                self.dynamic[each] = each[0], self._dynamic_count(each[0])
        self._device = raw
        extra = [(0, binding) for binding in program.extra_bindings]
        self._slots = [*slots, *extra]
        groups = range(1 + max((group for group, _ in self._slots), default=-1))
        stage = {"module": module, "entry_point": program.entry, "constants": program.constants}
        try:
            pipeline_layout = "auto"
            if layout is not None:
                entries = {**layout, **{each: {"buffer": {"type": "storage"}} for each in extra}}
                self._layouts = [self._group_layout(entries, group) for group in groups]
                pipeline_layout = raw.create_pipeline_layout(
                    bind_group_layouts=self._layouts, immediate_size=immediate_size
                )
            self.raw = raw.create_compute_pipeline(layout=pipeline_layout, compute=stage)
            if layout is None:
                self._layouts = [self.raw.get_bind_group_layout(group) for group in groups]
        except wgpu.GPUError as error:
            raise _refusal(error, f"`{label}` cannot run") from None
        self.handle = native.handle(self.raw)
        self._cached_groups = lru_cache(maxsize=256)(self._bind_groups)

    def _dynamic_count(self, group: int) -> int:
        return sum(own == group for own, _ in self.dynamic)

    def bind_groups(self, *resources: Any) -> list[native.BindGroup]:
        # A texture lives for one call, and the cache would keep its memory.
        fleeting = Texture in map(type, resources)
        return (self._bind_groups if fleeting else self._cached_groups)(*resources)

    def _group_layout(self, entries: Layout, group: int) -> Any:
        return self._device.create_bind_group_layout(
            entries=[
                {**entries[each], "binding": each[1], "visibility": wgpu.ShaderStage.COMPUTE}
                for each in sorted(self._slots)
                if each[0] == group
            ]
        )

    def _bind_groups(self, *resources: Any) -> list[native.BindGroup]:
        entries: list[list[dict[str, Any]]] = [[] for _ in self._layouts]
        # wgpu checks dynamic offsets in the order of these entries, and uses them in that of slots.
        for (group, binding), resource in sorted(zip(self._slots, resources, strict=True)):
            entries[group].append({"binding": binding, "resource": _as_wgpu_takes(resource)})
        try:
            groups = [
                self._device.create_bind_group(layout=layout, entries=each)
                for layout, each in zip(self._layouts, entries, strict=True)
            ]
        except wgpu.GPUError as error:
            raise _refusal(
                error, f"`{self.label}` cannot take its bindings", BindingError
            ) from None
        return [native.bind_group(n, g, self._dynamic_count(n)) for n, g in enumerate(groups)]


def _as_wgpu_takes(resource: Any) -> Any:
    if isinstance(resource, Range):
        return resource._asdict()
    if isinstance(resource, Texture):
        return resource.view
    return resource.raw if isinstance(resource, Sampler) else resource
