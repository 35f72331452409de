"""Runs a dispatch that a program has recorded, with the access log where that is possible."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from matrixlog.gpu.commands import OUR_LABEL, Range, launch
from matrixlog.gpu.driver import Device
from matrixlog.gpu.logging.bound import Bound
from matrixlog.gpu.logging.dispatch import Dispatch
from matrixlog.gpu.logging.logger import Logger
from matrixlog.gpu.pipeline import Slot, buffer_layout, slot
from matrixlog.gpu.sanitize.report import Writer
from matrixlog.model.accesses import Triple
from matrixlog.model.gpu_errors import BindingError, LimitError, LoopCutError, ShaderError
from matrixlog.wgsl.entry import EntryPoint
from matrixlog.wgsl.references import is_followed
from matrixlog.wgsl.shader import Shader


@dataclass
class Module:
    code: str | bytes
    name: str

    @cached_property
    def shader(self) -> Shader:
        if isinstance(self.code, bytes) or self.code.lstrip().startswith("#version"):
            raise ShaderError(f"{self.name} is not WGSL")
        return Shader(self.code, self.name)


@dataclass
class Stage:
    """What a compute pipeline was made from."""

    device: Device
    module: Module
    entry: str | None
    constants: dict[Any, float]
    layout: dict[Slot, dict[str, Any]] | None
    """The entries of an explicit layout."""
    refusal: str = ""
    """Why it cannot be logged, once that is known."""

    @cached_property
    def logger(self) -> Logger:
        shader = self.module.shader
        names = shader.override_names()
        overrides = {names.get(str(key), key): value for key, value in self.constants.items()}
        entry = EntryPoint(shader, self.entry, overrides)
        # Buffers are bound afresh, with dynamic offsets added in, so they need no explicit layout.
        layout = dict(buffer_layout(each for each in entry.bindings if is_followed(each)))
        others = [slot(each) for each in entry.bindings if not is_followed(each)]
        layout |= {
            each: self.layout[each] for each in others if self.layout and each in self.layout
        }
        size = sum(each.type.size for each in entry.variables.values() if each.space == "immediate")
        complete = len(layout) == len(entry.bindings)
        return Logger(self.device, entry, layout if complete else None, size)


@dataclass
class Group:
    """What a bind group was made from."""

    resources: dict[int, Any]
    dynamic: list[int]
    """The bindings that take a dynamic offset, in order."""


@dataclass
class Job:
    """The state of a compute pass, and with `workgroups` one dispatch in it."""

    pipeline: Any = None
    stage: Stage | None = None
    groups: dict[int, tuple[Any, Group, list[int]]] = field(default_factory=dict)
    immediates: bytes = b""
    workgroups: Triple | Range = (0, 0, 0)

    def run(self, writer: Writer) -> None:
        stage = self.stage
        assert stage is not None
        reason = stage.refusal
        with stage.device.commands:
            try:
                if not reason:
                    writer.dispatched(self._logged(stage.logger))
            except ShaderError as error:
                reason = stage.refusal = str(error)
            except (BindingError, LimitError, LoopCutError) as error:
                reason = str(error)
            stage.device.commands.submit()
            if reason:
                writer.skipped(reason)
                self._plain(stage.device.raw)

    def _logged(self, logger: Logger) -> Dispatch:
        resources = {}
        for index, (_, group, offsets) in self.groups.items():
            shifts = dict(zip(group.dynamic, offsets, strict=False))
            for binding, resource in group.resources.items():
                if binding in shifts:
                    resource = resource._replace(offset=resource.offset + shifts[binding])
                resources[index, binding] = resource
        immediates = self.immediates[: logger.immediate_size]
        records, workgroups = logger.run(resources, self.workgroups, immediates)
        followed = filter(is_followed, logger.entry.bindings)
        bound = [Bound(each, resources[slot(each)].size) for each in followed]
        return Dispatch(logger, records, workgroups, bound)

    def _plain(self, raw: Any) -> None:
        encoder = raw.create_command_encoder(label=OUR_LABEL)
        compute = encoder.begin_compute_pass()
        compute.set_pipeline(self.pipeline)
        for index, (group, _, offsets) in self.groups.items():
            compute.set_bind_group(index, group, offsets)
        launch(compute, self.workgroups, self.immediates)
        compute.end()
        raw.queue.submit([encoder.finish()])
