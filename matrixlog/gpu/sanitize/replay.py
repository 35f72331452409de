"""Runs the dispatches that a program has recorded, with the access log where that is due."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from typing import Any
from weakref import WeakSet

from matrixlog.gpu.commands import OUR_LABEL, Range, launch
from matrixlog.gpu.driver import Device
from matrixlog.gpu.logging.bound import Bound, BoundTexture
from matrixlog.gpu.logging.dispatch import Dispatch
from matrixlog.gpu.logging.logger import Logger
from matrixlog.gpu.logging.padding_findings import data_in_padding
from matrixlog.gpu.pipeline import Slot, buffer_layout, slot
from matrixlog.gpu.sanitize.listener import Listener
from matrixlog.gpu.sanitize.sampling import Series
from matrixlog.gpu.sanitize.views import View
from matrixlog.gpu.textures import Sampler
from matrixlog.gpu.trial import refuse_if_fatal
from matrixlog.model.accesses import Triple
from matrixlog.model.findings import Finding
from matrixlog.model.gpu_errors import BindingError, LimitError, LoopCutError, ShaderError
from matrixlog.model.recording import Source
from matrixlog.wgsl.entry import EntryPoint
from matrixlog.wgsl.references import is_followed, texture_dimension
from matrixlog.wgsl.shader import Shader

_TOO_EARLY = (
    "its pipeline or its bindings were made before the check began, so races and bad indices were "
    "not looked for. Make them in the GPU function, or run the program under `matrixlog sanitize`."
)
_written_by_kernels: WeakSet[Any] = WeakSet()
"""The buffers whose padding is no longer as the host left it."""


@dataclass(frozen=True)
class Module:
    code: str | bytes
    name: str

    @property
    def shader(self) -> Shader:
        if isinstance(self.code, bytes) or self.code.lstrip().startswith("#version"):
            raise ShaderError(f"{self.name} is not WGSL")
        return _parsed(self.code, self.name)

    def refuse_if_fatal(self, entry: str | None, constants: dict[Any, float]) -> None:
        """Raise ShaderError, with its line, if making this pipeline would kill the device."""
        try:
            shader = self.shader
        except ShaderError:  # Its dispatches will say why they cannot be checked.
            return
        refuse_if_fatal(shader, entry, constants)


_parsed = lru_cache(maxsize=64)(Shader)  # Some programs make their module anew for each step.


@dataclass(frozen=True)
class Stage:
    """What a compute pipeline was made from. Equal stages share their logged copy."""

    device: Device
    module: Module
    entry: str | None
    constants: tuple[tuple[Any, float], ...]
    layout: dict[Slot, dict[str, Any]] | None = field(hash=False)
    """The entries of an explicit layout."""

    def binding(self, place: Slot) -> tuple[Source, str, tuple[int, ...]]:
        """The module, the name and the line of the binding at `place`, as far as they are known."""
        unnamed = f"@group({place[0]}) @binding({place[1]})"
        if isinstance(logger := _logger(self), str):
            return Source(self.module.name, ""), unnamed, ()
        text = logger.entry.shader.source
        found = [each for each in logger.entry.bindings if slot(each) == place]
        source = Source(text.path, text.text)
        return (source, found[0].name, (found[0].line,)) if found else (source, unnamed, ())


@lru_cache(maxsize=256)
def _logger(stage: Stage) -> Logger | str:
    """The logged copy of a pipeline, or why there is none."""
    try:
        shader = stage.module.shader
        names = shader.override_names()
        overrides = {names.get(str(key), key): value for key, value in stage.constants}
        entry = EntryPoint(shader, stage.entry, overrides)
        # Buffers are bound afresh, with dynamic offsets added in, so they need no explicit layout.
        layout = dict(buffer_layout(each for each in entry.bindings if is_followed(each)))
        others = [slot(each) for each in entry.bindings if not is_followed(each)]
        layout |= {
            each: stage.layout[each] for each in others if stage.layout and each in stage.layout
        }
        size = sum(each.type.size for each in entry.variables.values() if each.space == "immediate")
        complete = len(layout) == len(entry.bindings)
        return Logger(stage.device, entry, layout if complete else None, size)
    except ShaderError as error:
        return str(error)


@dataclass
class Group:
    """What a bind group was made from."""

    resources: dict[int, Any]
    dynamic: list[int]
    """The bindings that take a dynamic offset, in order."""

    @cached_property
    def buffers(self) -> list[tuple[int, Any]]:
        return [(n, each.buffer) for n, each in self.resources.items() if isinstance(each, Range)]

    @cached_property
    def form(self) -> Hashable:
        """The sizes of the bindings."""
        return tuple(getattr(each, "size", None) for each in self.resources.values())


@dataclass
class Job:
    """The state of a compute pass, and with `workgroups` one dispatch in it.

    A stage or a Group is None if it was made before wgpu-py was patched.
    """

    pipeline: Any = None
    stage: Stage | None = None
    groups: dict[int, tuple[Any, Group | None, list[int]]] = field(default_factory=dict)
    immediates: bytes = b""
    workgroups: Triple | Range = (0, 0, 0)
    series: Series = field(default_factory=Series)
    required: bool = False
    """Whether it is to be checked even if its series has spent its budget."""

    def check(self, listener: Listener) -> bool:
        """Run it with the log. Returns False, having told why, if it has not run."""
        if not self.stage or not all(group for _, group, _ in self.groups.values()):
            listener.skipped(_TOO_EARLY)
            return False
        with self.stage.device.commands:
            try:
                if isinstance(logger := _logger(self.stage), str):
                    raise ShaderError(logger)
                dispatch = self._logged(logger)
            except (ShaderError, BindingError, LimitError, LoopCutError) as error:
                listener.skipped(str(error))
                return False
            finally:
                self.stage.device.commands.submit()
        self.series.charge(len(dispatch.log.records))
        listener.checked(dispatch)
        return True

    def _resources(self) -> dict[Slot, Any]:
        resources = {}
        for index, (_, group, offsets) in self.groups.items():
            assert group
            shifts = dict(zip(group.dynamic, offsets, strict=False))
            for binding, resource in group.resources.items():
                if binding in shifts:
                    resource = resource._replace(offset=resource.offset + shifts[binding])
                resources[index, binding] = resource
        return resources

    def _logged(self, logger: Logger) -> Dispatch:
        resources = self._resources()
        bound: list[Bound] = []
        samplers, padding = {}, list[Finding]()
        for variable in logger.entry.bindings:
            resource = resources[slot(variable)]
            if isinstance(resource, Sampler):
                samplers[variable.name] = resource.options
            elif isinstance(resource, View) and texture_dimension(variable.type):
                bound.append(BoundTexture(variable, 0, shape=resource.shape, place=resource.place))
            elif is_followed(variable):
                bound.append(Bound(variable, resource.size, place=resource[:2]))
                if resource.buffer not in _written_by_kernels:
                    read = partial(logger.device.transfers.read, resource)
                    padding += data_in_padding(variable, resource.size, read)
                if variable.writable:
                    _written_by_kernels.add(resource.buffer)
        immediates = self.immediates[: logger.immediate_size]
        records, workgroups = logger.run(resources, self.workgroups, immediates)
        return Dispatch(logger.facts, records, workgroups, bound, samplers, padding)


def replay(raw: Any, jobs: Sequence[Job], listener: Listener) -> Iterator[Any]:
    """Run those of `jobs` that are due with the log, and yield command buffers for the others.

    Each must be submitted before the next is asked for.
    """
    plain: list[Job] = []
    for job in jobs:
        if not (job.required or job.series.has_budget):
            listener.passed_over += 1
        else:
            if plain:
                yield _recorded(raw, plain)
                plain = []
            if job.check(listener):
                continue
        plain.append(job)
    if plain:
        yield _recorded(raw, plain)


def _recorded(raw: Any, jobs: Sequence[Job]) -> Any:
    encoder = raw.create_command_encoder(label=OUR_LABEL)
    compute, last = encoder.begin_compute_pass(), Job()
    for job in jobs:
        if job.pipeline is not last.pipeline:
            compute.set_pipeline(job.pipeline)
        if job.groups is not last.groups:
            for index, (group, _, offsets) in job.groups.items():
                compute.set_bind_group(index, group, offsets)
        launch(compute, job.workgroups, job.immediates)
        last = job
    compute.end()
    return encoder.finish()
