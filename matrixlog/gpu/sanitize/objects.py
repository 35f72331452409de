"""Patches wgpu-py to note what each object is made from, and to leave room for the access log."""

import functools
from collections.abc import Callable, Mapping
from typing import Any
from weakref import WeakKeyDictionary

import wgpu
from wgpu.backends.wgpu_native import _api as native

from matrixlog.gpu.commands import Range, Usage
from matrixlog.gpu.driver import Device
from matrixlog.gpu.sanitize.patches import Patches, calling_line
from matrixlog.gpu.sanitize.replay import Group, Module, Stage
from matrixlog.gpu.sanitize.views import View
from matrixlog.gpu.textures import Sampler

_ROOM_FOR_THE_LOG = (
    "maxbuffersize",
    "maxstoragebufferbindingsize",
    "maxstoragebufferspershaderstage",
    "maxbindingsperbindgroup",
)

made_from: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
"""What is known of each wgpu object. No value refers to its key, which would keep it alive."""


def note_objects(patches: Patches) -> None:
    _widen_requests(patches)

    def noting(owner: type, name: str, note: Callable[..., Any]) -> None:
        """Keep `note(maker, **arguments)` for each object that a method creates."""

        @patches.around(owner, name)
        def create(original: Any, maker: Any, **arguments: Any) -> Any:
            made = original(maker, **arguments)
            made_from[made] = note(maker, **arguments)
            return made

    noting(native.GPUDevice, "create_shader_module", _module)
    noting(native.GPUDevice, "create_bind_group_layout", _group_layout)
    noting(native.GPUDevice, "create_pipeline_layout", _pipeline_layout)
    noting(native.GPUDevice, "create_bind_group", _group)
    noting(native.GPUDevice, "create_compute_pipeline", _stage)
    noting(native.GPUDevice, "create_sampler", _arguments)
    noting(native.GPUTexture, "create_view", _arguments)

    @patches.around(native.GPUDevice)
    def create_compute_pipeline(original: Any, device: Any, **arguments: Any) -> Any:
        stage = arguments["compute"]
        if module := made_from.get(stage["module"]):
            module.refuse_if_fatal(stage.get("entry_point"), stage.get("constants") or {})
        return original(device, **arguments)

    @patches.around(native.GPUDevice)
    def create_compute_pipeline_async(_: Any, device: Any, **arguments: Any) -> Any:
        pipeline = device.create_compute_pipeline(**arguments)
        promise = native.GPUPromise("create_compute_pipeline_async", None)
        promise._wgpu_set_input(pipeline)
        return promise


def _widen_requests(patches: Patches) -> None:
    """Give devices the limits that the log needs, and let all that a kernel can use be copied.

    Copies undo a run whose log was full, and show what the host put in a struct's padding.
    """

    @patches.around(native.GPUAdapter)
    def _request_device_async(
        original: Any, adapter: Any, label: str, features: Any, limits: Any, *rest: Any
    ) -> Any:
        # A limit that is not asked for is the adapter's.
        kept = {
            name: value
            for name, value in (limits or {}).items()
            if name.replace("-", "").replace("_", "").lower() not in _ROOM_FOR_THE_LOG
        }
        return original(adapter, label, features, kept, *rest)

    @patches.around(native.GPUDevice)
    def _create_buffer(
        original: Any, device: Any, label: str, size: int, usage: Any, mapped: bool
    ) -> Any:
        usage = native.str_flag_to_int(Usage, usage) if isinstance(usage, str) else usage
        bindable = usage & (Usage.STORAGE | Usage.UNIFORM | Usage.INDIRECT)
        added = (Usage.COPY_SRC | Usage.COPY_DST) * bool(bindable)
        # The logged copy declares a uniform with a matrix of two rows as storage.
        added |= Usage.STORAGE * bool(usage & Usage.UNIFORM)
        buffer = original(device, label, size, usage | added, mapped)
        buffer._usage, made_from[buffer] = usage, True
        return buffer

    @patches.around(native.GPUDevice)
    def create_texture(original: Any, device: Any, *, usage: Any, **arguments: Any) -> Any:
        flags = wgpu.TextureUsage
        usage = native.str_flag_to_int(flags, usage) if isinstance(usage, str) else int(usage)
        copied = (flags.COPY_SRC | flags.COPY_DST) * bool(usage & flags.STORAGE_BINDING)
        texture = original(device, usage=usage | copied, **arguments)
        texture._tex_info["usage"], made_from[texture] = usage, True
        return texture


def _arguments(_: Any, **arguments: Any) -> dict[str, Any]:
    return arguments


def _module(device: Any, *, code: str | bytes, label: str = "", **_: Any) -> Module:
    return Module(code, f"<{label.replace('/', ' ') or 'shader'} from {calling_line()}>")


def _group_layout(device: Any, *, entries: Any, **_: Any) -> dict[int, dict[str, Any]]:
    return {int(entry["binding"]): dict(entry) for entry in entries}


def _pipeline_layout(device: Any, *, bind_group_layouts: Any, **_: Any) -> dict[Any, Any]:
    return {
        (index, binding): entry
        for index, layout in enumerate(bind_group_layouts)
        for binding, entry in made_from.get(layout, {}).items()
    }


def _group(device: Any, *, layout: Any, entries: Any, **_: Any) -> Group | None:
    dynamic = [
        binding
        for binding, entry in sorted(made_from.get(layout, {}).items())
        if entry.get("buffer") and entry["buffer"].get("has_dynamic_offset")
    ]
    resources = {int(each["binding"]): _resource(each["resource"]) for each in entries}
    return Group(resources, dynamic) if None not in resources.values() else None


def _resource(resource: Any) -> Range | View | Sampler | None:
    """None for one that was made before the patches."""
    if isinstance(resource, wgpu.GPUBuffer):
        resource = {"buffer": resource}
    if isinstance(resource, Mapping):
        buffer, offset = resource["buffer"], int(resource.get("offset") or 0)
        size = min(int(resource.get("size") or buffer.size), buffer.size - offset)
        return Range(buffer, offset, size) if buffer in made_from else None
    if resource not in made_from:
        return None
    if isinstance(resource, wgpu.GPUSampler):
        return Sampler(resource, made_from[resource])
    return View(resource, **made_from[resource]) if resource.texture in made_from else None


@functools.cache
def _device(raw: Any) -> Device:
    return Device(raw)


def _stage(device: Any, *, layout: Any, compute: Any, **_: Any) -> Stage | None:
    explicit = not isinstance(layout, str)
    if compute["module"] not in made_from or (explicit and layout not in made_from):
        return None
    return Stage(
        _device(device),
        made_from[compute["module"]],
        compute.get("entry_point"),
        tuple((compute.get("constants") or {}).items()),
        made_from[layout] if explicit else None,
    )
