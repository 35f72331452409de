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
from matrixlog.wgsl.rewrite import Program
from matrixlog.wgsl.shader import Variable

Slot = tuple[int, int]
"""A group and a binding."""
Layout = Mapping[Slot, Mapping[str, Any]]
"""For each slot, its bind group layout entry, less the binding and the visibility."""


def slot(variable: Variable) -> Slot:
    return variable.group or 0, variable.binding or 0


def buffer_layout(variables: Iterable[Variable]) -> Layout:
    def kind(variable: Variable) -> str:
        if variable.space == "uniform":
            return "uniform"
        return "storage" if variable.writable else "read-only-storage"

    return {slot(variable): {"buffer": {"type": kind(variable)}} for variable in variables}


def whole_layout(variables: Sequence[Variable]) -> Layout:
    """As `buffer_layout`, with textures and samplers. Raises BindingError for other handles."""
    filtered = any(isinstance(each.type, t.Sampler) for each in variables)
    handles = {slot(v): handle_layout(v, filtered) for v in variables if v.space == "handle"}
    return {**buffer_layout(variables), **handles}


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
        self._cached_groups = lru_cache(maxsize=256)(self._bind_groups)

    def bind_groups(self, *resources: Any) -> list[Any]:
        # A texture lives for one call, and the cache would keep its memory.
        fleeting = any(isinstance(each, Texture) for each in resources)
        return (self._bind_groups if fleeting else self._cached_groups)(*resources)

    def _group_layout(self, entries: Layout, group: int) -> Any:
        return self._device.create_bind_group_layout(
            entries=[
                {**entries[each], "binding": each[1], "visibility": wgpu.ShaderStage.COMPUTE}
                for each in self._slots
                if each[0] == group
            ]
        )

    def _bind_groups(self, *resources: Any) -> list[Any]:
        entries: list[list[dict[str, Any]]] = [[] for _ in self._layouts]
        for (group, binding), resource in zip(self._slots, resources, strict=True):
            entries[group].append({"binding": binding, "resource": _as_wgpu_takes(resource)})
        try:
            return [
                self._device.create_bind_group(layout=layout, entries=each)
                for layout, each in zip(self._layouts, entries, strict=True)
            ]
        except wgpu.GPUError as error:
            raise _refusal(
                error, f"`{self.label}` cannot take its bindings", BindingError
            ) from None


def _as_wgpu_takes(resource: Any) -> Any:
    if isinstance(resource, Range):
        return resource._asdict()
    if isinstance(resource, Texture):
        return resource.view
    return resource.raw if isinstance(resource, Sampler) else resource
