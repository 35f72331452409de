"""A WGSL module and its entry points, compiled for the device and shared between kernels."""

import struct
import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache

from matrixlog.gpu.binding import Argument, Binder
from matrixlog.gpu.commands import Range
from matrixlog.gpu.driver import device
from matrixlog.gpu.pipeline import Pipeline, compile_module, whole_layout
from matrixlog.gpu.repeats import Repeats
from matrixlog.model.accesses import Triple
from matrixlog.model.gpu_errors import BindingError
from matrixlog.wgsl.entry import EntryPoint
from matrixlog.wgsl.shader import Shader
from matrixlog.wgsl.spirv_faults import Fault, calls_outside_branches, faulty_calls


@lru_cache(maxsize=256)
def compiled(text: str, path: str, finite_loops: bool, zeroed: bool) -> "CompiledModule":
    """The module of this text, compiled once for the process. Raises ShaderError."""
    return CompiledModule(text, path, finite_loops, zeroed)


class CompiledModule:
    """A valid module. Kernels made from the same text share it, and so their pipelines."""

    def __init__(self, text: str, path: str, finite_loops: bool, zeroed: bool) -> None:
        self.shader = Shader(text, path)
        self.finite_loops, self.zeroed = finite_loops, zeroed
        self.device = device()
        with self.device.commands:
            self.raw = compile_module(self.device.raw, self.shader.code, path, finite_loops)
            if self.shader.move_uniforms():  # Only now, so that WGSL's rules for uniforms hold.
                self.raw = compile_module(self.device.raw, self.shader.code, path, finite_loops)
        self.faults = list(faulty_calls(self.shader)) if self.device.backend == "Vulkan" else []
        self.entry = lru_cache(maxsize=256)(self._entry)

    def _entry(self, name: str | None, *overrides: tuple[str, object]) -> "CompiledEntry":
        return CompiledEntry(self, EntryPoint(self.shader, name, dict(overrides)))


class CompiledEntry:
    """An entry point that the device can run."""

    def __init__(self, module: CompiledModule, point: EntryPoint) -> None:
        self.point = point
        self.device = module.device
        self._module = module
        for variable in point.variables.values():
            if variable.binding is None and variable.space not in ("workgroup", "private"):
                raise BindingError(
                    f"`{variable.name}` at line {variable.line} is no binding, so a Kernel cannot "
                    "give it a value. Declare it as a uniform."
                )
        _refuse_faults(module.faults, point)
        self.layout = whole_layout(point.bindings)
        module.device.check_entry(point)
        self.needs = frozenset(variable.name for variable in point.bindings)
        self.binder = Binder(module.device, point.bindings)
        self.repeats = Repeats(module.device, point)

    @cached_property
    def _plain(self) -> tuple[Pipeline, tuple[Range, ...]]:
        return self._pipeline(folded=False)

    @cached_property
    def _folded(self) -> tuple[Pipeline, tuple[Range, ...]]:
        return self._pipeline(folded=True)

    def _pipeline(self, folded: bool) -> tuple[Pipeline, tuple[Range, ...]]:
        module = self._module
        # wgpu also compiles, and dies on, functions that the entry point never calls.
        whole = None if module.faults else module.raw
        return self.device.pipeline(
            self.point, whole, module.finite_loops, zeroed=module.zeroed, folded=folded
        )

    def learn(
        self,
        values: Mapping[str, object],
        workgroups: object,
        arguments: Sequence[Argument],
        counts: Triple | Range,
    ) -> None:
        """Let `repeats` run calls of this form from now on. Call inside `device.commands`."""
        pipeline, extra, launched = self._launch(counts)
        folded = None if isinstance(counts, Range) or launched == counts else counts
        self.repeats.learn(values, workgroups, arguments, pipeline, extra, folded)

    def run(self, arguments: Sequence[Argument], workgroups: Triple | Range) -> None:
        """Queue one dispatch without the access log. Call inside `device.commands`."""
        pipeline, extra, launched = self._launch(workgroups)
        self.device.run(pipeline, (*[each.resource for each in arguments], *extra), launched)

    def _launch(self, counts: Triple | Range) -> tuple[Pipeline, tuple[Range, ...], Triple | Range]:
        """The pipeline, what to bind after the kernel's own bindings, and the counts to launch."""
        if isinstance(counts, Range) or (launched := self.device.folded(counts)) == counts:
            return *self._plain, counts
        pipeline, extra = self._folded
        return pipeline, (*extra, self.device.pool.constant(struct.pack("<3I", *counts))), launched


def _refuse_faults(faults: Sequence[Fault], point: EntryPoint) -> None:
    """Raise ShaderError for a faulty call, or warn if it does no harm unless a branch is taken."""
    for fault in faults:
        if fault.declaration in point.reachable:
            error = point.shader.source.error(fault.offset, fault.message)
            if fault.fatal or fault.offset in calls_outside_branches(point.function):
                raise error
            warnings.warn(str(error), RuntimeWarning, stacklevel=1)
