"""Patches wgpu-py so that every compute dispatch runs with the access log.

The program keeps its real objects, and wgpu validates them as ever. But each dispatch is recorded
with no workgroups, and its command buffer is cut after the pass. On submit the pieces run in order,
with the real dispatches in between. This leans on private names, so wgpu's version is bounded.
"""

import functools
import inspect
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakKeyDictionary

import wgpu
from wgpu.backends.wgpu_native import _api as native

from matrixlog.gpu.commands import OUR_LABEL, Range, Usage
from matrixlog.gpu.driver import Device
from matrixlog.gpu.sanitize.replay import Group, Job, Module, Stage
from matrixlog.gpu.sanitize.report import Writer

_MOST_WORKGROUPS = "max-compute-workgroups-per-dimension"
_ROOM_FOR_THE_LOG = (
    "maxbuffersize",
    "maxstoragebufferbindingsize",
    "maxstoragebufferspershaderstage",
    "maxbindingsperbindgroup",
)

_made_from: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
"""For each wgpu object, what we know of it."""


@dataclass
class _Pass:
    encoder: Any
    state: Job = field(default_factory=Job)
    jobs: list[Job] = field(default_factory=list)


def _around(owner: type, name: str) -> Callable[[Callable[..., Any]], None]:
    """Replace a method by a function that gets the original first."""

    def install(replacement: Callable[..., Any]) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def method(self: Any, *args: Any, **kwargs: Any) -> Any:
            return replacement(original.__get__(self), self, *args, **kwargs)

        setattr(owner, name, method)

    return install


def _noting(owner: type, name: str, note: Callable[..., Any]) -> None:
    """Keep `note(device, **arguments)` for each object that a method creates."""

    @_around(owner, name)
    def create(original: Any, device: Any, **arguments: Any) -> Any:
        made = original(**arguments)
        _made_from[made] = note(device, **arguments)
        return made


def install(writer: Writer) -> None:
    _patch_creation()
    _patch_passes()

    @_around(native.GPUQueue, "submit")
    def submit(original: Any, queue: Any, command_buffers: Any) -> None:
        for commands in command_buffers:
            for step in _made_from.pop(commands, ()):
                if isinstance(step, Job):
                    step.run(writer)
                else:
                    original([step])
            original([commands])
        if not command_buffers:
            original([])


def _patch_creation() -> None:
    @_around(native.GPUAdapter, "_request_device_async")
    def request(original: Any, _: Any, label: str, features: Any, limits: Any, *rest: Any) -> Any:
        # A limit that is not asked for is the adapter's.
        kept = {
            name: value
            for name, value in (limits or {}).items()
            if name.replace("-", "").replace("_", "").lower() not in _ROOM_FOR_THE_LOG
        }
        return original(label, features, kept, *rest)

    @_around(native.GPUDevice, "_create_buffer")
    def create_buffer(
        original: Any, _: Any, label: str, size: int, usage: Any, mapped: bool
    ) -> Any:
        usage = native.str_flag_to_int(Usage, usage) if isinstance(usage, str) else usage
        copied = usage & (Usage.STORAGE | Usage.INDIRECT)  # To undo a run whose log was full.
        buffer = original(
            label, size, usage | (Usage.COPY_SRC | Usage.COPY_DST) * bool(copied), mapped
        )
        buffer._usage = usage
        return buffer

    _noting(native.GPUDevice, "create_shader_module", _module)
    _noting(native.GPUDevice, "create_bind_group_layout", _group_layout)
    _noting(native.GPUDevice, "create_pipeline_layout", _pipeline_layout)
    _noting(native.GPUDevice, "create_bind_group", _group)
    _noting(native.GPUDevice, "create_compute_pipeline", _stage)

    @_around(native.GPUDevice, "create_compute_pipeline_async")
    def create_later(_: Any, device: Any, **arguments: Any) -> Any:
        pipeline = device.create_compute_pipeline(**arguments)
        promise = native.GPUPromise("create_compute_pipeline_async", None)
        promise._wgpu_set_input(pipeline)
        return promise


def _module(device: Any, *, code: str | bytes, label: str = "", **_: Any) -> Module:
    libraries = (os.path.dirname(wgpu.__file__) + os.sep, __file__)
    frame = inspect.currentframe()
    while frame and frame.f_back and frame.f_code.co_filename.startswith(libraries):
        frame = frame.f_back
    place = f"{os.path.basename(frame.f_code.co_filename)} line {frame.f_lineno}" if frame else "?"
    return Module(code, f"<{label.replace('/', ' ') or 'shader'} from {place}>")


def _group_layout(device: Any, *, entries: Any, **_: Any) -> dict[int, dict[str, Any]]:
    return {int(entry["binding"]): dict(entry) for entry in entries}


def _pipeline_layout(device: Any, *, bind_group_layouts: Any, **_: Any) -> dict[Any, Any]:
    return {
        (index, binding): entry
        for index, layout in enumerate(bind_group_layouts)
        for binding, entry in _made_from.get(layout, {}).items()
    }


def _group(device: Any, *, layout: Any, entries: Any, **_: Any) -> Group:
    dynamic = [
        binding
        for binding, entry in sorted(_made_from.get(layout, {}).items())
        if entry.get("buffer") and entry["buffer"].get("has_dynamic_offset")
    ]
    return Group({int(each["binding"]): _resource(each["resource"]) for each in entries}, dynamic)


def _resource(resource: Any) -> Any:
    if isinstance(resource, wgpu.GPUBuffer):
        return Range(resource, 0, resource.size)
    if not isinstance(resource, Mapping):
        return resource
    buffer, offset = resource["buffer"], int(resource.get("offset") or 0)
    return Range(
        buffer, offset, min(int(resource.get("size") or buffer.size), buffer.size - offset)
    )


@functools.cache
def _device(raw: Any) -> Device:
    return Device(raw)


def _stage(device: Any, *, layout: Any, compute: Any, **_: Any) -> Stage:
    return Stage(
        _device(device),
        _made_from[compute["module"]],
        compute.get("entry_point"),
        dict(compute.get("constants") or {}),
        None if isinstance(layout, str) else _made_from[layout],
    )


def _patch_passes() -> None:
    encoder, compute = native.GPUCommandEncoder, native.GPUComputePassEncoder

    @_around(encoder, "begin_compute_pass")
    def begin(original: Any, self: Any, **arguments: Any) -> Any:
        begun = original(**arguments)
        if self.label != OUR_LABEL:
            _made_from[begun] = _Pass(self)
        return begun

    @_around(encoder, "finish")
    def finish(original: Any, self: Any, **arguments: Any) -> Any:
        commands = original(**arguments)
        _made_from[commands] = _made_from.pop(self, [])
        return commands

    # A group that was opened before a cut could not be closed after it.
    encoder.push_debug_group = encoder.pop_debug_group = lambda *_, **__: None

    def in_pass(change: Callable[..., Any]) -> None:
        """Call `change(original, pass, ...)` in place of the method of its name."""

        @_around(compute, change.__name__)
        def method(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
            if self not in _made_from:
                return original(*args, **kwargs)
            bound = inspect.signature(original).bind(*args, **kwargs)
            bound.apply_defaults()
            return change(original, self, _made_from[self], *bound.args)

    @in_pass
    def set_pipeline(original: Any, _: Any, ours: _Pass, pipeline: Any) -> None:
        original(pipeline)
        ours.state.pipeline, ours.state.stage = pipeline, _made_from[pipeline]

    @in_pass
    def set_bind_group(
        original: Any, _: Any, ours: _Pass, index: int, group: Any, *data: Any
    ) -> None:
        original(index, group, *data)
        offsets, start, length = data
        offsets = [int(each) for each in offsets][start:][:length]
        ours.state.groups = {**ours.state.groups, index: (group, _made_from[group], offsets)}

    @in_pass
    def set_immediates(original: Any, _: Any, ours: _Pass, offset: int, *data: Any) -> None:
        original(offset, *data)
        new = memoryview(data[0]).tobytes()[data[1] :][: data[2]]
        old = ours.state.immediates.ljust(offset, b"\0")
        ours.state.immediates = old[:offset] + new + old[offset + len(new) :]

    @in_pass
    def dispatch_workgroups(original: Any, self: Any, ours: _Pass, *counts: int) -> None:
        x, y, z = map(int, counts)
        valid = 0 <= min(counts) <= max(counts) <= self._device.limits[_MOST_WORKGROUPS]
        original(*((0, 0, 0) if valid else counts))
        ours.jobs.append(replace(ours.state, workgroups=(x, y, z)))

    @in_pass
    def dispatch_workgroups_indirect(_: Any, self: Any, ours: _Pass, buffer: Any, at: int) -> None:
        self.dispatch_workgroups(0)
        ours.jobs[-1].workgroups = Range(buffer, int(at), 12)

    @in_pass
    def end(original: Any, self: Any, ours: _Pass) -> None:
        original()
        piece, fresh = ours.encoder.finish(), self._device.create_command_encoder()
        ours.encoder._internal, fresh._internal = fresh._internal, ours.encoder._internal
        _made_from[ours.encoder] = [*_made_from.pop(piece), piece, *ours.jobs]
        del _made_from[self]
